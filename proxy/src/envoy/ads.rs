//! The connection to the control plane, and the config sources that point at it.

use std::{collections::HashSet, mem, time::Duration};

use envoy_types::pb::envoy::config::{
    bootstrap::v3::bootstrap::DynamicResources,
    core::v3::{
        self as pb,
        api_config_source::ApiType,
        config_source::ConfigSourceSpecifier,
        grpc_service::{EnvoyGrpc, TargetSpecifier},
    },
};
use http::{HeaderName, uri::Authority};
use postern_xds::{Settings, Token, Variant};

use super::{
    google_grpc::google_grpc,
    report::{Harmless, Report, take},
    value::{self, text},
};
use crate::config::{Cluster, Code, Discovery};

const INITIAL_FETCH_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Ads {
    pub settings: Settings,
    /// How to reach the control plane.
    pub cluster: Cluster,
    /// Whether CDS is subscribed to.
    pub clusters: bool,
    /// Whether LDS is subscribed to.
    pub listeners: bool,
    /// How long readiness waits for the first clusters and listeners.
    pub initial_fetch_timeout: Option<Duration>,
}

/// The bootstrap's own clusters.
pub(super) struct Statics<'a> {
    /// The names of all, with those that could not be translated.
    pub declared: &'a HashSet<String>,
    pub clusters: &'a [Cluster],
}

/// Where the control plane is, and the headers that it wants.
pub(super) struct Target {
    pub cluster: Cluster,
    pub authority: Authority,
    pub metadata: Vec<(HeaderName, Token)>,
}

pub(super) fn ads(
    cx: &mut Report,
    mut pb: DynamicResources,
    node: pb::Node,
    statics: &Statics<'_>,
) -> Option<Ads> {
    let clusters = take!(cx.optional, pb.cds_config, root_source);
    let listeners = take!(cx.optional, pb.lds_config, root_source);
    if pb.ads_config.is_none() && clusters.or(listeners).is_some() {
        cx.error_at("ads_config", Code::Invalid, "is required by a source of `ads`");
    }
    let stream = take!(cx.optional, pb.ads_config, |cx, pb| stream(cx, pb, node, statics));
    cx.finish(&pb);
    let (settings, cluster) = stream?;
    let timeouts: Option<Vec<_>> = clusters.into_iter().chain(listeners).collect();
    Some(Ads {
        settings,
        cluster,
        clusters: clusters.is_some(),
        listeners: listeners.is_some(),
        initial_fetch_timeout: timeouts
            .map(|all| all.into_iter().max().unwrap_or(INITIAL_FETCH_TIMEOUT)),
    })
}

/// Checks the source of a route table, an assignment or a secret.
pub(super) fn source(cx: &mut Report, mut pb: pb::ConfigSource) -> Option<()> {
    let source = match pb.config_source_specifier.take() {
        Some(ConfigSourceSpecifier::Ads(_) | ConfigSourceSpecifier::Self_(_)) => Some(()),
        other => cx.other(&mut pb.config_source_specifier, other, "`ads: {}`"),
    };
    take!(cx.field, pb.resource_api_version, api_version);
    cx.finish_but(&pb, Harmless::tuning(&["initial_fetch_timeout"]));
    source
}

/// Checks the source of clusters or listeners, and gives its timeout.
fn root_source(cx: &mut Report, mut pb: pb::ConfigSource) -> Option<Option<Duration>> {
    let timeout = take!(cx.optional, pb.initial_fetch_timeout, value::timeout);
    source(cx, pb).map(|()| timeout.unwrap_or(Some(INITIAL_FETCH_TIMEOUT)))
}

pub(super) fn api_version(cx: &mut Report, version: i32) {
    if version == i32::from(pb::ApiVersion::V2) {
        cx.error(Code::Unsupported, "only V3 is supported");
    }
}

pub(super) fn stream(
    cx: &mut Report,
    mut pb: pb::ApiConfigSource,
    node: pb::Node,
    statics: &Statics<'_>,
) -> Option<(Settings, Cluster)> {
    let variant = take!(cx.variant, pb.api_type).and_then(|api_type| match api_type {
        ApiType::Grpc | ApiType::AggregatedGrpc => Some(Variant::StateOfTheWorld),
        ApiType::DeltaGrpc | ApiType::AggregatedDeltaGrpc => Some(Variant::Delta),
        _ => cx.invalid("api_type must be GRPC or DELTA_GRPC"),
    });
    take!(cx.field, pb.transport_api_version, api_version);
    match pb.grpc_services.len() {
        0 => cx.error_at("grpc_services", Code::Invalid, "is required"),
        1 => {}
        _ => cx.error_at("grpc_services", Code::Unsupported, "more than one is not supported"),
    }
    let target = take!(cx.list, pb.grpc_services, |cx, pb| service(cx, pb, statics)).pop();
    let first_message_only = mem::take(&mut pb.set_node_on_first_message_only);
    let harmless = Harmless {
        no_effect: &["refresh_delay", "request_timeout"],
        tuning: &["rate_limit_settings"],
    };
    cx.finish_but(&pb, harmless);

    let Target { cluster, authority, metadata } = target?;
    let mut settings = Settings::new(node, variant?, authority);
    settings.metadata = metadata;
    settings.secure = cluster.transports.iter().any(|transport| transport.tls.is_some());
    settings.node_on_first_message_only = first_message_only;
    Some((settings, cluster))
}

fn service(cx: &mut Report, mut pb: pb::GrpcService, statics: &Statics<'_>) -> Option<Target> {
    let target = match pb.target_specifier.take() {
        Some(TargetSpecifier::EnvoyGrpc(pb)) => {
            cx.field("envoy_grpc", pb, |cx, pb| envoy_grpc(cx, pb, statics))
        }
        Some(TargetSpecifier::GoogleGrpc(pb)) => cx.field("google_grpc", pb, google_grpc),
        None => cx.invalid("needs envoy_grpc or google_grpc"),
    };
    let metadata = take!(cx.list, pb.initial_metadata, |cx, mut header| {
        let name = take!(cx.field, header.key, header_name);
        let token = take!(cx.field, header.value, fixed_token);
        cx.finish(&header);
        name.zip(token)
    });
    cx.finish_but(&pb, Harmless::tuning(&["timeout", "retry_policy"]));
    let mut target = target?;
    target.metadata.extend(metadata);
    Some(target)
}

fn envoy_grpc(cx: &mut Report, mut pb: EnvoyGrpc, statics: &Statics<'_>) -> Option<Target> {
    let cluster = take!(cx.field, pb.cluster_name, |cx, name| {
        match statics.clusters.iter().find(|cluster| *cluster.name == name) {
            Some(Cluster { endpoints: Discovery::Named(_), .. }) => {
                cx.invalid("must not be an EDS cluster")
            }
            Some(cluster) => Some(cluster.clone()),
            None if statics.declared.contains(&name) => None,
            None => cx.invalid(format!("there is no static cluster called {name:?}")),
        }
    });
    let authority = text(&mut pb.authority);
    let harmless = Harmless {
        no_effect: &["skip_envoy_headers"],
        tuning: &["retry_policy", "max_receive_message_length"],
    };
    cx.finish_but(&pb, harmless);
    let cluster = cluster?;
    let authority = Authority::try_from(authority.as_deref().unwrap_or(&cluster.name)).ok();
    let authority = authority.or_else(|| cx.invalid("needs an authority that is a host name"))?;
    Some(Target { cluster, authority, metadata: Vec::new() })
}

pub(super) fn header_name(cx: &mut Report, name: String) -> Option<HeaderName> {
    HeaderName::try_from(name).ok().or_else(|| cx.invalid("is not a header name"))
}

/// A token that was pasted from a file often ends in a newline.
pub(super) fn fixed_token(cx: &mut Report, token: String) -> Option<Token> {
    let token = token.trim();
    value::header_value(cx, token.to_owned()).map(|_| Token::Fixed(token.to_owned()))
}
