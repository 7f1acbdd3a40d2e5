//! Transport sockets: terminating and originating TLS.

use std::mem;

use envoy_types::pb::envoy::{
    config::core::v3::{TransportSocket, transport_socket::ConfigType},
    extensions::transport_sockets::{
        raw_buffer::v3::RawBuffer,
        tls::v3::{
            self as pb, common_tls_context::ValidationContextType as Context,
            downstream_tls_context::SessionTicketKeysType as Tickets,
        },
    },
};

use super::{
    report::{Harmless, Report, is, take},
    secret,
    secret_source::secret_name,
    tls_parameters::parameters,
    value::{allow_false, count, flag, text},
};
use crate::config::{
    ClientTls, Code, Guard, Identity, Provided, ServerTls, TlsParameters, TlsVersion, Trust,
    Validation,
};

/// Gives no value for plaintext. Notes in `guard` who is let in, even if the rest is unusable.
pub(super) fn downstream(
    cx: &mut Report,
    socket: TransportSocket,
    guard: &mut Guard,
) -> Option<ServerTls> {
    transport_socket(cx, socket, |cx, mut pb: pb::DownstreamTlsContext| {
        let context = take!(cx.field, pb.common_tls_context, |cx, pb| {
            shared(cx, pb.unwrap_or_default(), Side::Server)
        });
        let require_client_certificate = flag(&mut pb.require_client_certificate) == Some(true);
        if require_client_certificate && context.verifies_nothing {
            let message = "needs a validation context with a CA";
            cx.error_at("require_client_certificate", Code::Invalid, message);
        }
        let no_tickets = (pb.session_ticket_keys_type)
            .take_if(|keys| matches!(keys, Tickets::DisableStatelessSessionResumption(_)))
            == Some(Tickets::DisableStatelessSessionResumption(true));
        let no_sessions = mem::take(&mut pb.disable_stateful_session_resumption);
        allow_false(&mut pb.require_sni);
        let harmless = Harmless {
            no_effect: &["full_scan_certs_on_sni_mismatch"],
            tuning: &[
                "session_ticket_keys",
                "session_ticket_keys_sds_secret_config",
                "session_timeout",
                "prefer_client_ciphers",
            ],
        };
        cx.finish_but(&pb, harmless);

        guard.terminates_tls = true;
        guard.validation.clone_from(&context.validation);
        guard.require_client_certificate = require_client_certificate;
        Some(ServerTls {
            identity: context.identity?,
            validation: context.validation,
            require_client_certificate,
            parameters: context.parameters,
            resumption: !no_tickets && !no_sessions,
        })
    })
}

/// Gives no value for plaintext. Sets `unverified` if any certificate would be accepted.
pub(super) fn upstream(
    cx: &mut Report,
    socket: TransportSocket,
    unverified: &mut bool,
) -> Option<ClientTls> {
    transport_socket(cx, socket, |cx, mut pb: pb::UpstreamTlsContext| {
        let context = take!(cx.field, pb.common_tls_context, |cx, pb| {
            shared(cx, pb.unwrap_or_default(), Side::Client)
        });
        if context.verifies_nothing && !mem::replace(unverified, true) {
            cx.warn(Code::Insecure, "has no CA, so any certificate is accepted");
        }
        let sni = text(&mut pb.sni);
        if sni.as_ref().is_some_and(|sni| sni.len() > 255 || sni.contains('\0')) {
            cx.error_at("sni", Code::Invalid, "must be at most 255 bytes, none of them zero");
        }
        if mem::take(&mut pb.allow_renegotiation) {
            let message = "allows renegotiation, which is always refused";
            cx.warn_at("allow_renegotiation", Code::Insecure, message);
        }
        let resumption = count(&mut pb.max_session_keys) != Some(0);
        cx.finish_but(&pb, Harmless::tuning(&["enforce_rsa_key_usage"]));
        let Shared { identity, validation, parameters, .. } = context;
        Some(ClientTls { sni, identity, validation, parameters, resumption })
    })
}

fn transport_socket<M: prost::Name + Default, T>(
    cx: &mut Report,
    mut socket: TransportSocket,
    translate: impl FnOnce(&mut Report, M) -> Option<T>,
) -> Option<T> {
    let config = socket.config_type.take().map(|ConfigType::TypedConfig(any)| any);
    let tls = cx.required("typed_config", config, |cx, any| {
        let context = if is::<RawBuffer>(&any) { None } else { cx.unpack(&any) };
        translate(cx, context?)
    });
    socket.name.clear();
    cx.finish(&socket);
    tls
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Server,
    Client,
}

/// What both sides have.
struct Shared {
    identity: Option<Provided<Identity>>,
    validation: Option<Validation>,
    /// There is no validation, and that is not because of an error.
    verifies_nothing: bool,
    parameters: TlsParameters,
}

fn shared(cx: &mut Report, mut pb: pb::CommonTlsContext, side: Side) -> Shared {
    let default_max = if side == Side::Server { TlsVersion::V1_3 } else { TlsVersion::V1_2 };
    let identity = cx.beside_access(|cx| identity(cx, &mut pb, side));
    let mut parameters = cx.beside_access(|cx| {
        take!(cx.field, pb.tls_params, |cx, pb| parameters(cx, pb.unwrap_or_default(), default_max))
    });
    parameters.alpn = cx.beside_access(|cx| take!(cx.list, pb.alpn_protocols, alpn)).concat();
    let validation = cx.checked(|cx| {
        let validation = validation(cx, &mut pb);
        cx.finish_but(&pb, Harmless::tuning(&["key_log"]));
        validation
    });
    let verifies_nothing = validation == Some(None);
    Shared { identity, validation: validation.flatten(), verifies_nothing, parameters }
}

fn identity(
    cx: &mut Report,
    pb: &mut pb::CommonTlsContext,
    side: Side,
) -> Option<Provided<Identity>> {
    match pb.tls_certificates.len() + pb.tls_certificate_sds_secret_configs.len() {
        0 if side == Side::Server => cx.error(Code::Secret, "has no certificate"),
        0 | 1 => {}
        _ => cx.error(Code::Unsupported, "more than one certificate is not supported"),
    }
    let inline = take!(cx.list, pb.tls_certificates, secret::identity).pop();
    let named = take!(cx.list, pb.tls_certificate_sds_secret_configs, secret_name).pop();
    inline.map(Provided::Inline).or(named.map(Provided::Secret))
}

fn validation(cx: &mut Report, pb: &mut pb::CommonTlsContext) -> Option<Option<Validation>> {
    let (inline, secret) = match pb.validation_context_type.take() {
        None => return Some(None),
        Some(Context::ValidationContext(pb)) => {
            (cx.field("validation_context", pb, secret::trust)?, None)
        }
        Some(Context::ValidationContextSdsSecretConfig(pb)) => {
            let name = cx.field("validation_context_sds_secret_config", pb, secret_name)?;
            (Trust::default(), Some(name))
        }
        Some(Context::CombinedValidationContext(pb)) => {
            cx.field("combined_validation_context", pb, |cx, mut pb| {
                let inline = take!(cx.required, pb.default_validation_context, secret::trust);
                let name = take!(cx.required, pb.validation_context_sds_secret_config, secret_name);
                cx.finish(&pb);
                Some((inline?, Some(name?)))
            })?
        }
        other => return cx.other(&mut pb.validation_context_type, other, "a validation context"),
    };
    match (&inline.roots, &secret) {
        (None, None) if inline.names.is_empty() => Some(None),
        (None, None) => {
            let message = "SAN matchers need a trusted_ca, or anyone could claim those names";
            cx.error_at("validation_context", Code::Invalid, message);
            None
        }
        _ => Some(Some(Validation { inline, secret })),
    }
}

/// One item may hold several protocols, with commas between them.
fn alpn(cx: &mut Report, item: String) -> Option<Vec<String>> {
    let protocols = item.split(',').filter(|protocol| !protocol.is_empty());
    let protocol = |protocol: &str| match protocol.len() {
        ..=255 => Some(protocol.to_owned()),
        _ => cx.invalid("must be at most 255 bytes"),
    };
    protocols.map(protocol).collect()
}
