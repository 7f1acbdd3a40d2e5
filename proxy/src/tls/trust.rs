//! Trust stores: whether a certificate chain leads to a CA that may vouch for it.

use std::{cell::Cell, collections::BTreeMap, ops::RangeInclusive};

use bytes::Bytes;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{
    SecretError,
    outline::{Outline, key_usage::*},
    peer::Names,
    pem::{Authority, authorities},
    provider::FULL,
    verifier::Untrusted,
};

pub(crate) enum Anchors {
    Bundle(Store),
    /// A bundle that the operating system keeps.
    System(Store),
    /// By trust domain.
    Spiffe(BTreeMap<String, Store>),
    Any,
}

impl Anchors {
    pub(super) fn system() -> Result<Self, SecretError> {
        let all = rustls_native_certs::load_native_certs().certs.into_iter();
        let store = Store::new(all.map(Authority::from).collect());
        store.map(Self::System).map_err(|_| SecretError::NoSystemRoots)
    }

    pub(super) fn bundle(pem: &[u8]) -> Result<Self, SecretError> {
        Store::parse(pem).map(Self::Bundle)
    }

    pub(super) fn system_file(pem: &[u8]) -> Result<Self, SecretError> {
        Store::parse(pem).map(Self::System)
    }

    pub(super) fn spiffe(domains: &[(&str, Bytes)]) -> Result<Self, SecretError> {
        let stores =
            domains.iter().map(|(domain, pem)| Ok(((*domain).to_owned(), Store::parse(pem)?)));
        stores.collect::<Result<_, _>>().map(Self::Spiffe)
    }

    /// Gives the time, in seconds since 1970, until which the verdict holds.
    pub(super) fn verify(&self, chain: &Chain<'_>, names: &Names) -> Result<i64, Untrusted> {
        let leaf = &chain.outline;
        let until = match self {
            Self::Any => return Ok(i64::MAX),
            // A CA certificate that is itself trusted may be the leaf, as Kuma's control plane's is.
            Self::Bundle(store) | Self::System(store) => {
                store.verify_listed(chain).unwrap_or_else(|| store.verify(chain))?
            }
            // X.509-SVID, section 5.2. With no `keyUsage` it may do anything, and Envoy refuses it too.
            Self::Spiffe(_) if leaf.may(KEY_CERT_SIGN | CRL_SIGN) => {
                return Err(Untrusted::Usage);
            }
            Self::Spiffe(stores) => store_for(stores, names)?.verify(chain)?,
        };
        leaf.may(chain.role.key_usages()).then_some(until).ok_or(Untrusted::Usage)
    }
}

pub(super) fn store_for<'a>(
    stores: &'a BTreeMap<String, Store>,
    names: &Names,
) -> Result<&'a Store, Untrusted> {
    // A rule for a principal's name is tested against DNS names too.
    if names.dns.iter().any(|name| name.contains([':', '/'])) {
        return Err(Untrusted::DisguisedUri);
    }
    let domain = trust_domain(names).ok_or(Untrusted::NoSpiffeId)?;
    stores.get(domain).ok_or_else(|| Untrusted::Domain(domain.to_owned()))
}

/// `None` unless all SPIFFE IDs agree: access rules look at each, and one domain's CA must not be
/// able to vouch for another's.
fn trust_domain(names: &Names) -> Option<&str> {
    let mut domains = names.uris.iter().filter_map(|uri| {
        let (scheme, rest) = uri.split_once("://")?;
        scheme.eq_ignore_ascii_case("spiffe").then(|| rest.split('/').next())?
    });
    let first = domains.next()?;
    domains.all(|other| other == first).then_some(first)
}

/// For a time that [`Anchors::verify`] gave.
pub(super) fn has_passed(time: i64) -> bool {
    seconds(UnixTime::now()) > time
}

fn seconds(time: UnixTime) -> i64 {
    time.as_secs().try_into().unwrap_or(i64::MAX)
}

/// A peer's certificates, and the use and time for which they are judged.
pub(super) struct Chain<'a> {
    leaf: &'a CertificateDer<'a>,
    /// Of the leaf.
    pub outline: Outline<'a>,
    intermediates: &'a [CertificateDer<'a>],
    role: Role,
    at: UnixTime,
}

impl<'a> Chain<'a> {
    pub(super) fn new(
        leaf: &'a CertificateDer<'a>,
        intermediates: &'a [CertificateDer<'a>],
        role: Role,
        at: UnixTime,
    ) -> Result<Self, Untrusted> {
        let outline = Outline::of(leaf).ok_or(webpki::Error::BadDer)?;
        Ok(Self { leaf, outline, intermediates, role, at })
    }
}

/// A peer's side of the handshake.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Server,
    Client,
}

impl Role {
    pub(super) const BOTH: [Self; 2] = [Self::Server, Self::Client];

    /// The OID of `serverAuth` or `clientAuth`.
    pub(super) fn purpose(self) -> &'static [u8] {
        match self {
            Self::Server => &[0x2b, 6, 1, 5, 5, 7, 3, 1],
            Self::Client => &[0x2b, 6, 1, 5, 5, 7, 3, 2],
        }
    }

    /// One is enough, as in OpenSSL: servers that sign with a key for encipherment are common.
    fn key_usages(self) -> u8 {
        match self {
            Self::Server => DIGITAL_SIGNATURE | KEY_AGREEMENT | KEY_ENCIPHERMENT,
            Self::Client => DIGITAL_SIGNATURE | KEY_AGREEMENT,
        }
    }
}

pub(crate) struct Store {
    anchors: Vec<TrustAnchor<'static>>,
    /// One for each anchor.
    sources: Vec<Source>,
}

/// An anchor's certificate, and what webpki does not look at in it.
struct Source {
    der: CertificateDer<'static>,
    validity: RangeInclusive<i64>,
    /// False if it says that it is no CA. It may still be listed to vouch for itself.
    may_sign: bool,
    roles: Vec<Role>,
}

impl Source {
    fn read(Authority { der, roles }: Authority) -> Option<Self> {
        let (_, certificate) = X509Certificate::from_der(&der).ok()?;
        let dates = certificate.validity();
        let validity = dates.not_before.timestamp()..=dates.not_after.timestamp();
        let may_sign = certificate.basic_constraints().ok().flatten().is_none_or(|it| it.value.ca)
            && certificate.key_usage().ok().flatten().is_none_or(|it| it.value.key_cert_sign());
        Some(Self { der, validity, may_sign, roles })
    }

    fn expiry_if_valid_at(&self, at: UnixTime) -> Option<i64> {
        self.validity.contains(&seconds(at)).then_some(*self.validity.end())
    }
}

impl Store {
    fn parse(pem: &[u8]) -> Result<Self, SecretError> {
        Self::new(authorities(pem)?)
    }

    /// Passes over what cannot be parsed: system bundles hold a few ancient certificates.
    fn new(certificates: Vec<Authority>) -> Result<Self, SecretError> {
        let usable = certificates.into_iter().filter_map(|authority| {
            let anchor = webpki::anchor_from_trusted_cert(&authority.der).ok()?.to_owned();
            Some((anchor, Source::read(authority)?))
        });
        let (anchors, sources): (Vec<_>, _) = usable.unzip();
        if anchors.is_empty() {
            return Err(SecretError::BadCertificate);
        }
        Ok(Self { anchors, sources })
    }

    pub(super) fn longest_lived(&self) -> Option<&CertificateDer<'static>> {
        self.sources.iter().max_by_key(|source| source.validity.end()).map(|source| &source.der)
    }

    /// `None` if the leaf is not itself in the store.
    fn verify_listed(&self, chain: &Chain<'_>) -> Option<Result<i64, Untrusted>> {
        let mut listed = self.sources.iter().filter(|source| source.roles.contains(&chain.role));
        let source = listed.find(|source| source.der == *chain.leaf)?;
        Some(source.expiry_if_valid_at(chain.at).ok_or(Untrusted::Expired))
    }

    fn verify(&self, chain: &Chain<'_>) -> Result<i64, Untrusted> {
        // webpki stops at the first path that passes.
        let until = Cell::new(i64::MIN);
        let judge = |path: &VerifiedPath<'_>| self.judge(path, chain).map(|it| until.set(it));
        let usage = match chain.role {
            Role::Server => KeyUsage::server_auth(),
            Role::Client => KeyUsage::client_auth(),
        };
        EndEntityCert::try_from(chain.leaf)?.verify_for_usage(
            FULL.signature_verification_algorithms.all,
            &self.anchors,
            chain.intermediates,
            chain.at,
            usage,
            None,
            Some(&judge),
        )?;
        Ok(until.get())
    }

    /// The checks of a path that webpki leaves out. Gives its first expiry.
    fn judge(&self, path: &VerifiedPath<'_>, chain: &Chain<'_>) -> Result<i64, webpki::Error> {
        use webpki::Error::{BadDer, EndEntityUsedAsCa, InvalidCertValidity, UnknownIssuer};
        let mut sources = self.anchors.iter().zip(&self.sources);
        let (_, source) = sources
            .find(|(anchor, _)| std::ptr::eq(*anchor, path.anchor()))
            .filter(|(_, source)| source.roles.contains(&chain.role))
            .ok_or(UnknownIssuer)?;
        if !source.may_sign {
            return Err(EndEntityUsedAsCa);
        }
        let until = source.expiry_if_valid_at(chain.at).ok_or(InvalidCertValidity)?;
        let mut until = until.min(chain.outline.expiry().ok_or(BadDer)?);
        for intermediate in path.intermediate_certificates() {
            let der = intermediate.der();
            let outline = Outline::of(&der).ok_or(BadDer)?;
            if !outline.may(KEY_CERT_SIGN) {
                return Err(EndEntityUsedAsCa);
            }
            until = until.min(outline.expiry().ok_or(BadDer)?);
        }
        Ok(until)
    }
}
