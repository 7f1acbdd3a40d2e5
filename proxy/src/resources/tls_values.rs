//! The values in a `tls` block that say what is checked and which versions are spoken.

use super::{
    field::{Field, Object},
    host::Host,
    origination::Verification,
};
use crate::config::{Code, SanKind, SanMatch, StringMatch, TlsVersion};

/// Each endpoint has its own copy of the list.
const MAX_ALT_NAMES: usize = 64;

pub(super) fn verification(field: &Field<'_>) -> Option<Verification> {
    let text = field.text()?;
    let named = Verification::NAMED.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let Some((name, verification)) = named else {
        let names = Verification::NAMED.map(|(name, _)| name).join(", ");
        return field.invalid(format!("must be one of {names}"));
    };
    let accepted = match verification {
        Verification::Secured => return Some(verification),
        Verification::SkipSan => "any certificate from a trusted CA, whoever it is for",
        Verification::SkipCa => "any certificate that claims the name, which anyone can make",
        Verification::SkipAll => "any certificate",
    };
    field.warn(Code::Insecure, format!("{name} accepts {accepted}"));
    Some(verification)
}

pub(super) fn alt_names(field: &Field<'_>) -> Option<Vec<SanMatch>> {
    let names: Vec<_> = few(field)?.items("a name")?.iter().map(alt_name).collect();
    names.into_iter().collect()
}

/// The items of Kuma's or Istio's `subjectAltNames`, which may be absent or empty.
pub(super) fn alt_name_fields<'a>(object: &Object<'a>) -> Vec<Field<'a>> {
    let list = object.get("subjectAltNames").filter(|list| few(list).is_some());
    list.map(|list| object.each(list.name, "a name")).unwrap_or_default()
}

fn few<'f, 'a>(list: &'f Field<'a>) -> Option<&'f Field<'a>> {
    match list.node.as_list().is_some_and(|names| names.len() > MAX_ALT_NAMES) {
        true => list.invalid(format!("may have at most {MAX_ALT_NAMES} names")),
        false => Some(list),
    }
}

pub(super) fn alt_name(field: &Field<'_>) -> Option<SanMatch> {
    let text = field.text()?;
    let exact = |kind, text| Some(SanMatch { kind, test: StringMatch::exact(text) });
    if text.contains("://") || text.starts_with("urn:") {
        return match text.split_once('*') {
            None => exact(SanKind::Uri, text.to_owned()),
            Some((prefix, "")) => {
                Some(SanMatch { kind: SanKind::Uri, test: StringMatch::prefix(prefix) })
            }
            Some(_) => field.invalid("may have `*` only at its end, if it is a URI"),
        };
    }
    // `*.domain` is the SAN that a wildcard certificate has, and is no pattern.
    let domain = text.strip_prefix("*.");
    match (domain.unwrap_or(text).parse(), domain) {
        (Ok(Host::Ip(ip)), None) => exact(SanKind::Ip, ip.to_string()),
        (Ok(Host::Name { name, .. }), None) => exact(SanKind::Dns, name),
        (Ok(Host::Name { name, .. }), Some(_)) => exact(SanKind::Dns, format!("*.{name}")),
        _ => field.invalid("must be a DNS name, an IP address or a URI"),
    }
}

pub(super) fn min_version(field: &Field<'_>) -> Option<TlsVersion> {
    version(field, || {
        field.warn(Code::Insecure, "minVersion allows TLS below 1.2, which is never negotiated");
        Some(TlsVersion::V1_2)
    })
}

pub(super) fn max_version(field: &Field<'_>) -> Option<TlsVersion> {
    version(field, || {
        field.error(Code::Unsupported, "TLS below 1.2 is not supported");
        None
    })
}

/// Takes `1.2`, and the spellings of OpenSSL (`TLSv1.2`), Envoy (`TLSv1_2`) and Kuma (`TLS12`).
fn version(field: &Field<'_>, obsolete: impl FnOnce() -> Option<TlsVersion>) -> Option<TlsVersion> {
    let text = field.text()?.to_ascii_lowercase().replace(['.', '_', ' '], "");
    match text.trim_start_matches("tls").trim_start_matches('v') {
        "13" => Some(TlsVersion::V1_3),
        "12" => Some(TlsVersion::V1_2),
        "1" | "10" | "11" => obsolete(),
        _ => field.invalid("must be 1.2 or 1.3"),
    }
}

#[cfg(test)]
mod tests {
    use crate::resources::samples::{only_finding, served, web};

    #[test]
    fn a_mistake_gets_one_message_at_its_field() {
        for (fields, is_error, expected) in [
            ("verification: none", true, "verification: verification must be one of Secured, "),
            ("verification: skipall", false, "verification: SkipAll accepts any certificate"),
            ("subjectAltNames: []", true, "subjectAltNames: subjectAltNames is an empty list"),
            ("subjectAltNames: ~", true, "subjectAltNames: subjectAltNames is empty"),
            ("subjectAltNames: ['a.*']", true, "subjectAltNames[0]: a name must be a DNS name"),
            ("subjectAltNames: ['a://*/b']", true, "subjectAltNames[0]: a name may have `*` only"),
            ("minVersion: 1.4", true, "minVersion: minVersion must be 1.2 or 1.3"),
            ("minVersion: TLSv1", false, "minVersion: minVersion allows TLS below 1.2"),
            ("maxVersion: 1.1", true, "maxVersion: TLS below 1.2 is not supported"),
            ("minVersion: TLSv1_3, maxVersion: 1.2", true, "maxVersion: maxVersion is below"),
            ("proxyIdentity: true, clientCert: false", true, "clientCert: clientCert cannot"),
            ("proxyIdentity: true, clientCert: {file: a}", true, "clientCert: clientCert cannot"),
            ("clientCert: false, clientKey: {file: a}", true, "clientKey: clientKey needs a"),
        ] {
            let found = only_finding(&web(&format!("tls: {{enabled: true, {fields}}}")));
            assert!(found.to_string().starts_with(&format!("spec.tls.{expected}")), "{found}");
            assert_eq!(found.is_error(), is_error, "{found}");
        }
    }

    #[test]
    fn the_spellings_of_a_version_are_alike() {
        let with =
            |version| served(&web(&format!("tls: {{enabled: true, minVersion: {version}}}")));
        for version in ["'1.3'", "TLSv1.3", "TLSv1_3", "tls13", "TLS 1.3"] {
            assert_eq!(with(version).clusters, with("1.3").clusters);
        }
        assert_ne!(with("1.2").clusters, with("1.3").clusters);
    }
}
