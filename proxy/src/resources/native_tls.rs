//! The `tls` block of the native resource, on a service or on one instance.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;

use super::{
    field::{Field, Object},
    host::Host,
    origination::{ClientIdentity, Origination, Verification},
    secrets::{Part, Sources},
    tls_values::{alt_names, max_version, min_version, verification},
};
use crate::config::{Code, Data, Identity, Roots, SanMatch, Starttls, TlsParameters, TlsVersion};

pub(super) const FIELDS: &[&str] = &[
    "enabled",
    "caCert",
    "clientCert",
    "clientKey",
    "proxyIdentity",
    "serverName",
    "sni",
    "verification",
    "subjectAltNames",
    "minVersion",
    "maxVersion",
    "starttls",
];

/// Settings keep their fields, so that a fault that shows only when an instance's are laid over
/// the service's is still reported where it was written.
#[derive(Default)]
pub(super) struct TlsSettings<'a> {
    block: Option<Field<'a>>,
    enabled: Option<Setting<'a, bool>>,
    ca: Option<Setting<'a, Data>>,
    certificate: Option<Setting<'a, Data>>,
    key: Option<Setting<'a, Data>>,
    /// `clientCert: false`.
    anonymous: bool,
    proxy_identity: Option<Setting<'a, bool>>,
    server_name: Option<Host>,
    sni: Option<bool>,
    verification: Option<Verification>,
    alt_names: Option<Setting<'a, Vec<SanMatch>>>,
    min_version: Option<TlsVersion>,
    max_version: Option<Setting<'a, TlsVersion>>,
    /// `starttls: false` has no value.
    starttls: Option<Setting<'a, Starttls>>,
}

/// A field that was written. It has no value if it was at fault.
#[derive(Clone)]
struct Setting<'a, T> {
    field: Field<'a>,
    value: Option<T>,
}

impl<'a, T> Setting<'a, T> {
    fn of(field: Option<Field<'a>>, read: impl FnOnce(&Field<'a>) -> Option<T>) -> Option<Self> {
        field.map(|field| Self { value: read(&field), field })
    }
}

impl<'a> TlsSettings<'a> {
    pub(super) fn read(block: Option<Field<'a>>, sources: &Sources<'_>) -> Self {
        let Some(object) = block.as_ref().and_then(|block| block.object(FIELDS)) else {
            return Self::default();
        };
        // A blank `caCert` must not quietly become the system's roots.
        let source = |name| Setting::of(object.written(name), |field| data(field, sources));
        let anonymous = object.get("clientCert").is_some_and(|field| field.is_false());
        let settings = Self {
            block,
            enabled: Setting::of(object.get("enabled"), Field::flag),
            ca: source("caCert"),
            certificate: if anonymous { None } else { source("clientCert") },
            key: source("clientKey"),
            anonymous,
            proxy_identity: Setting::of(object.get("proxyIdentity"), Field::flag),
            server_name: object.get("serverName").and_then(|field| field.host()),
            sni: object.get("sni").and_then(|field| field.flag()),
            verification: object.get("verification").and_then(|field| verification(&field)),
            alt_names: Setting::of(object.written("subjectAltNames"), alt_names),
            min_version: object.get("minVersion").and_then(|field| min_version(&field)),
            max_version: Setting::of(object.get("maxVersion"), max_version),
            starttls: Setting::of(object.written("starttls"), starttls),
        };
        settings.check_one_identity(&object);
        settings
    }

    fn check_one_identity(&self, object: &Object<'_>) {
        let given = (object.get("clientKey"))
            .or_else(|| Some(self.certificate.clone()?.field))
            .or_else(|| object.get("clientCert").filter(|_| self.anonymous));
        if let Some(field) = given.filter(|_| self.lends_identity()) {
            let message = format!("{} cannot stand beside proxyIdentity; keep one", field.name);
            field.error(Code::Conflict, message);
        }
    }

    fn lends_identity(&self) -> bool {
        self.proxy_identity.as_ref().is_some_and(|setting| setting.value == Some(true))
    }

    /// Takes each field that is not set here from `defaults`, unless what is set here rules it out.
    pub(super) fn over(self, defaults: &Self) -> Self {
        fn inherit<T: Clone>(own: Option<T>, default: &Option<T>, wanted: bool) -> Option<T> {
            own.or_else(|| default.clone().filter(|_| wanted))
        }
        let checks = self.verification.unwrap_or(Verification::Secured);
        let takes_given = !self.anonymous && !self.lends_identity();
        let takes_lent = !self.anonymous && self.certificate.is_none() && self.key.is_none();
        let is_off = self.enabled.as_ref().is_some_and(|enabled| enabled.value == Some(false));
        Self {
            starttls: inherit(self.starttls, &defaults.starttls, !is_off),
            block: self.block.or_else(|| defaults.block.clone()),
            enabled: self.enabled.or_else(|| defaults.enabled.clone()),
            ca: inherit(self.ca, &defaults.ca, checks.checks_issuer()),
            certificate: inherit(self.certificate, &defaults.certificate, takes_given),
            key: inherit(self.key, &defaults.key, takes_given),
            anonymous: self.anonymous,
            proxy_identity: inherit(self.proxy_identity, &defaults.proxy_identity, takes_lent),
            server_name: self.server_name.or_else(|| defaults.server_name.clone()),
            sni: self.sni.or(defaults.sni),
            verification: self.verification.or(defaults.verification),
            alt_names: inherit(self.alt_names, &defaults.alt_names, checks.checks_name()),
            min_version: self.min_version.or(defaults.min_version),
            max_version: self.max_version.or_else(|| defaults.max_version.clone()),
        }
    }

    /// For when `cause` decides whether TLS is on, unless the settings say.
    pub(super) fn enabled_by_default(self, cause: &Field<'a>, on: bool) -> Self {
        let default = || Some(Setting { field: cause.clone(), value: Some(on) });
        Self { enabled: self.enabled.or_else(default), ..self }
    }

    /// `None` for plaintext, or after a fault.
    pub(super) fn into_origination(self) -> Option<Origination> {
        let Some(enabled) = &self.enabled else {
            return self.block?.invalid("does not say whether it is on; add `enabled: true`");
        };
        let (identity, parameters) = (self.identity(), self.parameters());
        let starttls = self.starttls.as_ref().and_then(|it| Some((&it.field, it.value?)));
        if !enabled.value? {
            return starttls?.0.invalid("needs TLS, and never falls back; set `enabled: true`");
        }
        let verification = self.verification.unwrap_or(Verification::Secured);
        let unused = [
            self.ca.as_ref().filter(|_| !verification.checks_issuer()).map(|it| &it.field),
            self.alt_names.as_ref().filter(|_| !verification.checks_name()).map(|it| &it.field),
        ];
        for field in unused.into_iter().flatten() {
            let message = format!("{} has no effect, since verification skips it", field.name);
            field.warn(Code::Conflict, message);
        }
        let roots = match self.ca {
            Some(ca) => ca.field.located(Roots::Bundle(ca.value?)),
            None => enabled.field.located(Roots::System),
        };
        let origination = Origination {
            // A list pins the names, so it must not leave another way to pass.
            accepts_own_name: self.alt_names.is_none(),
            alt_names: self.alt_names.map_or(Some(Vec::new()), |names| names.value)?,
            identity,
            server_name: self.server_name,
            sni: self.sni.unwrap_or(true),
            parameters: parameters?,
            starttls: starttls.map(|(field, protocol)| field.located(protocol)),
            ..Origination::verified_by(roots)
        };
        Some(origination.relaxed_to(verification))
    }

    fn identity(&self) -> Option<ClientIdentity> {
        if self.lends_identity() {
            return Some(ClientIdentity::Proxy(self.proxy_identity.clone()?.field.path));
        }
        let Some(chain) = &self.certificate else {
            return self
                .key
                .as_ref()?
                .field
                .invalid("needs a clientCert; add clientCert beside it");
        };
        // With no clientKey, the key is looked for beside the certificates.
        let key = self.key.as_ref().unwrap_or(chain).value.clone()?;
        let identity = Identity { chain: chain.value.clone()?, key };
        Some(ClientIdentity::Given(chain.field.located(identity)))
    }

    fn parameters(&self) -> Option<TlsParameters> {
        let mut parameters = TlsParameters::default();
        parameters.min_version = self.min_version.unwrap_or(parameters.min_version);
        if let Some(Setting { field, value }) = &self.max_version {
            parameters.max_version = (*value)?;
            if parameters.max_version < parameters.min_version {
                return field.invalid("is below minVersion");
            }
        }
        Some(parameters)
    }
}

fn starttls(field: &Field<'_>) -> Option<Starttls> {
    let choices = [Starttls::Postgres, Starttls::Smtp].map(|protocol| (protocol.name(), protocol));
    if field.is_false() { None } else { field.choice(&choices) }
}

pub(super) fn data(field: &Field<'_>, sources: &Sources<'_>) -> Option<Data> {
    const SOURCES: &[&str] = &["file", "inline", "inlineString", "secret"];
    const ONE_SOURCE: &str = "needs exactly one of file, inline, inlineString and secret";
    if !field.is_map() {
        return field.invalid(format!("{ONE_SOURCE}; write it like {{file: name.pem}}"));
    }
    let object = field.object(SOURCES)?;
    let given: Vec<_> = SOURCES.iter().filter_map(|name| object.get(name)).collect();
    let [source] = given.as_slice() else {
        return field.invalid(ONE_SOURCE);
    };
    let text = source.text()?;
    match source.name {
        "file" => sources.file(source),
        "inlineString" => Some(Data::Inline(Bytes::from(format!("{text}\n")))),
        "inline" => {
            let unwrapped: String = text.trim_end_matches('=').split_whitespace().collect();
            match BASE64_STANDARD_NO_PAD.decode(unwrapped) {
                Ok(bytes) => Some(Data::Inline(bytes.into())),
                Err(_) => source.invalid("is not base64; give PEM as inlineString"),
            }
        }
        _ => sources.secret(source, Part::for_field(field.name)),
    }
}
