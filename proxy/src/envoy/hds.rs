//! The health discovery service: where it is, and the checks that it asks for.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::Cluster,
        core::v3::{ApiConfigSource, Node},
        endpoint::v3::{
            ClusterLoadAssignment, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
        },
    },
    service::health::v3::ClusterHealthCheck,
};
use postern_xds::Settings;
use prost::Message;

use super::{
    Translated,
    ads::{self, Statics},
    report::Report,
};
use crate::config;

pub(crate) struct Hds {
    pub settings: Settings,
    /// How to reach the control plane.
    pub cluster: config::Cluster,
}

pub(super) fn hds(
    cx: &mut Report,
    pb: ApiConfigSource,
    node: Node,
    statics: &Statics<'_>,
) -> Option<Hds> {
    ads::stream(cx, pb, node, statics).map(|(settings, cluster)| Hds { settings, cluster })
}

/// A static cluster of the endpoints that are to be checked.
pub(crate) fn checked_cluster(asked: ClusterHealthCheck) -> Translated<config::Cluster> {
    let localities = asked.locality_endpoints.into_iter().map(|place| {
        let endpoints = place.endpoints.into_iter().map(|endpoint| LbEndpoint {
            host_identifier: Some(HostIdentifier::Endpoint(endpoint)),
            ..LbEndpoint::default()
        });
        LocalityLbEndpoints { lb_endpoints: endpoints.collect(), ..LocalityLbEndpoints::default() }
    });
    let cluster = Cluster {
        // Kuma uses the names of real clusters, whose stats must not be mixed with these.
        alt_stat_name: format!("hds_{}", asked.cluster_name),
        name: asked.cluster_name,
        load_assignment: Some(ClusterLoadAssignment {
            endpoints: localities.collect(),
            ..Default::default()
        }),
        health_checks: asked.health_checks,
        transport_socket_matches: asked.transport_socket_matches,
        upstream_bind_config: asked.upstream_bind_config,
        ..Cluster::default()
    };
    super::cluster(&cluster.encode_to_vec())
}
