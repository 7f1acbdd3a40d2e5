//! Certificates, keys and trust, in place or as SDS resources.

use envoy_types::pb::envoy::{
    config::core::v3::{DataSource, TypedExtensionConfig},
    extensions::transport_sockets::tls::v3::{
        self as pb, secret::Type, subject_alt_name_matcher::SanType,
    },
};

use super::{
    matcher,
    report::{Harmless, Report, take},
    value::{self, allow_false},
};
use crate::config::{Code, Data, Identity, Roots, SanKind, SanMatch, Secret, Trust};

/// What Envoy's configuration dumps show in place of a secret.
const REDACTED: &[u8] = b"[redacted]";

pub(super) fn secret(cx: &mut Report, mut pb: pb::Secret) -> Option<Secret> {
    take!(cx.field, pb.name, value::name);
    let secret = match pb.r#type.take() {
        Some(Type::TlsCertificate(pb)) => {
            cx.field("tls_certificate", pb, identity).map(Secret::Identity)
        }
        Some(Type::ValidationContext(pb)) => {
            cx.field("validation_context", pb, trust).map(Secret::Trust)
        }
        other => cx.other(&mut pb.r#type, other, "tls_certificate or validation_context"),
    };
    cx.finish(&pb);
    secret
}

pub(super) fn identity(cx: &mut Report, mut pb: pb::TlsCertificate) -> Option<Identity> {
    let chain = take!(cx.field, pb.certificate_chain, required_material);
    let key = take!(cx.field, pb.private_key, required_material);
    let tuning = &["watched_directory", "ocsp_staple", "signed_certificate_timestamp"];
    cx.finish_but(&pb, Harmless::tuning(tuning));
    Some(Identity { chain: chain?, key: key? })
}

/// Gives no value if the roots are unusable, so that they are not taken for absent.
pub(super) fn trust(cx: &mut Report, mut pb: pb::CertificateValidationContext) -> Option<Trust> {
    let roots = cx.checked(|cx| {
        let system = pb.system_root_certs.take().map(|_| Roots::System);
        let bundle = take!(cx.optional, pb.trusted_ca, material).map(Roots::Bundle);
        Some(take!(cx.optional, pb.custom_validator_config, spiffe).or(bundle).or(system))
    });
    let by_domain = matches!(roots, Some(Some(Roots::Spiffe(_))));

    let mut names = take!(cx.list, pb.match_typed_subject_alt_names, |cx, pb| {
        let name = typed_name(cx, pb)?;
        if by_domain && name.kind != SanKind::Uri {
            return cx.unsupported("only URI matchers are supported beside the SPIFFE validator");
        }
        Some(name)
    });
    let untyped = take!(cx.list, pb.match_subject_alt_names, matcher::string);
    if names.is_empty() {
        let all = [SanKind::Uri, SanKind::Dns, SanKind::Ip, SanKind::Email];
        for kind in all.into_iter().filter(|kind| !by_domain || *kind == SanKind::Uri) {
            names.extend(untyped.iter().map(|test| SanMatch { kind, test: test.clone() }));
        }
    } else if !untyped.is_empty() {
        let message = "is ignored beside match_typed_subject_alt_names";
        cx.warn_at("match_subject_alt_names", Code::Conflict, message);
    }

    allow_false(&mut pb.require_signed_certificate_timestamp);
    let harmless = Harmless {
        no_effect: &["only_verify_leaf_cert_crl"],
        tuning: &["watched_directory", "suppress_client_ca_list"],
    };
    cx.finish_but(&pb, harmless);
    Some(Trust { roots: roots?, names })
}

/// A certificate, a key or a CA bundle. What it holds is parsed when it is put to use.
pub(super) fn material(cx: &mut Report, source: DataSource) -> Option<Data> {
    let fault = match value::data(cx, source)? {
        Data::Inline(bytes) if bytes.is_empty() => "is empty",
        Data::Inline(bytes) if bytes == REDACTED => "is redacted",
        data => return Some(data),
    };
    cx.error(Code::Secret, fault);
    None
}

pub(super) fn required_material(cx: &mut Report, source: Option<DataSource>) -> Option<Data> {
    if source.is_none() {
        cx.error(Code::Secret, "is required");
    }
    material(cx, source?)
}

fn typed_name(cx: &mut Report, mut pb: pb::SubjectAltNameMatcher) -> Option<SanMatch> {
    let kind = take!(cx.variant, pb.san_type).and_then(|kind| match kind {
        SanType::Dns => Some(SanKind::Dns),
        SanType::Uri => Some(SanKind::Uri),
        SanType::IpAddress => Some(SanKind::Ip),
        SanType::Email => Some(SanKind::Email),
        SanType::OtherName => cx.unsupported("the san_type OTHER_NAME is not supported"),
        SanType::Unspecified => cx.invalid("needs a san_type"),
    });
    let test = take!(cx.required, pb.matcher, matcher::string);
    cx.finish(&pb);
    Some(SanMatch { kind: kind?, test: test? })
}

fn spiffe(cx: &mut Report, mut pb: TypedExtensionConfig) -> Option<Roots> {
    take!(cx.required, pb.typed_config, |cx, any| {
        let mut pb: pb::SpiffeCertValidatorConfig = cx.unpack(&any)?;
        if pb.trust_domains.is_empty() && pb.trust_bundles.is_none() {
            cx.error_at("trust_domains", Code::Invalid, "must not be empty");
        }
        let mut domains = take!(cx.list, pb.trust_domains, |cx, mut pb| {
            let name = take!(cx.field, pb.name, value::name);
            let bundle = take!(cx.field, pb.trust_bundle, required_material);
            cx.finish(&pb);
            Some((name?.to_string(), bundle?))
        });
        domains.sort_by(|a, b| a.0.cmp(&b.0));
        for same in domains.chunk_by(|a, b| a.0 == b.0) {
            if let [(name, _), _, ..] = same {
                cx.error_at("trust_domains", Code::Conflict, format!("{name:?} appears twice"));
            }
        }
        cx.finish(&pb);
        Some(Roots::Spiffe(domains))
    })
}
