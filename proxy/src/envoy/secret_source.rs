//! Where a named secret comes from: the bootstrap, ADS, or an SDS server of its own.

use envoy_types::pb::envoy::{
    config::core::v3::{
        self as pb, api_config_source::ApiType, config_source::ConfigSourceSpecifier,
        grpc_service::TargetSpecifier,
    },
    extensions::transport_sockets::tls::v3::SdsSecretConfig,
};

use super::{
    ads,
    report::{Harmless, Report, take},
    value,
};
use crate::config::{Code, Name, ServedSecret};

/// Without a source, the name is that of a static secret.
pub(super) fn secret_name(cx: &mut Report, mut pb: SdsSecretConfig) -> Option<Name> {
    let server = take!(cx.optional, pb.sds_config, source).flatten();
    let name = take!(cx.field, pb.name, value::name);
    cx.finish(&pb);
    match server {
        Some(cluster) => Some(ServedSecret { name: &name?, cluster: &cluster }.key()),
        None => name,
    }
}

/// The server's cluster, unless the source is ADS.
fn source(cx: &mut Report, mut pb: pb::ConfigSource) -> Option<Option<Name>> {
    let cluster = match pb.config_source_specifier.take() {
        Some(ConfigSourceSpecifier::ApiConfigSource(api)) => {
            cx.field("api_config_source", api, server)
        }
        other => {
            pb.config_source_specifier = other;
            return ads::source(cx, pb).map(|()| None);
        }
    };
    take!(cx.field, pb.resource_api_version, ads::api_version);
    cx.finish_but(&pb, Harmless::tuning(&["initial_fetch_timeout"]));
    cluster.map(Some)
}

fn server(cx: &mut Report, mut pb: pb::ApiConfigSource) -> Option<Name> {
    if take!(cx.variant, pb.api_type).is_some_and(|api_type: ApiType| api_type != ApiType::Grpc) {
        cx.error_at("api_type", Code::Unsupported, "only GRPC is supported for a secret's server");
    }
    take!(cx.field, pb.transport_api_version, ads::api_version);
    match pb.grpc_services.len() {
        0 => cx.error_at("grpc_services", Code::Invalid, "is required"),
        1 => {}
        _ => cx.error_at("grpc_services", Code::Unsupported, "more than one is not supported"),
    }
    let cluster = take!(cx.list, pb.grpc_services, service).pop();
    let harmless = Harmless {
        no_effect: &["refresh_delay", "request_timeout", "set_node_on_first_message_only"],
        tuning: &["rate_limit_settings"],
    };
    cx.finish_but(&pb, harmless);
    cluster
}

fn service(cx: &mut Report, mut pb: pb::GrpcService) -> Option<Name> {
    let cluster = match pb.target_specifier.take() {
        Some(TargetSpecifier::EnvoyGrpc(pb)) => cx.field("envoy_grpc", pb, |cx, mut pb| {
            let cluster = take!(cx.field, pb.cluster_name, value::name);
            cx.finish_but(&pb, Harmless::tuning(&["retry_policy", "max_receive_message_length"]));
            cluster
        }),
        other => cx.other(&mut pb.target_specifier, other, "envoy_grpc"),
    };
    cx.finish_but(&pb, Harmless::tuning(&["timeout", "retry_policy"]));
    cluster
}
