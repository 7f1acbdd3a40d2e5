//! The endpoints of a cluster.

use std::{mem, net::IpAddr, sync::Arc};

use envoy_types::pb::envoy::config::{
    core::v3::{self as core, HealthStatus},
    endpoint::v3::{self as pb, lb_endpoint::HostIdentifier},
};

use super::{
    address,
    report::{Harmless, Report, take},
    value::{self, text, within},
};
use crate::config::{Address, Assignment, Code, Endpoint, Locality, Location};

/// The namespace of the metadata that `transport_socket_matches` selects on.
const TRANSPORT: &str = "envoy.transport_socket_match";

const MAX_PRIORITY: u32 = 128;

/// What the hosts of a cluster's endpoints may be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hosts {
    Addresses,
    Names,
}

pub(super) fn assignment(
    cx: &mut Report,
    mut pb: pb::ClusterLoadAssignment,
    hosts: Hosts,
) -> Option<Assignment> {
    let groups = take!(cx.list, pb.endpoints, |cx, pb| Some(locality(cx, pb, hosts)));
    let overprovisioning = take!(cx.optional, pb.policy, |cx, mut pb| {
        let factor = take!(cx.optional, pb.overprovisioning_factor, within(1..=u32::MAX));
        cx.finish_but(&pb, Harmless::tuning(&["endpoint_stale_after", "weighted_priority_health"]));
        factor
    });
    pb.cluster_name.clear();
    cx.finish(&pb);
    Some(Assignment {
        endpoints: groups.concat(),
        overprovisioning: overprovisioning.unwrap_or(Assignment::default().overprovisioning),
    })
}

fn locality(cx: &mut Report, mut pb: pb::LocalityLbEndpoints, hosts: Hosts) -> Vec<Endpoint> {
    let priority = mem::take(&mut pb.priority);
    if priority > MAX_PRIORITY {
        cx.error_at("priority", Code::Invalid, format!("must be at most {MAX_PRIORITY}"));
    }
    let core::Locality { region, zone, sub_zone } = pb.locality.take().unwrap_or_default();
    // Envoy refuses a weight of zero, yet its dumps write one where there is none.
    let weight = pb.load_balancing_weight.take().map_or(0, |weight| weight.value);
    let locality = Arc::new(Locality { region, zone, sub_zone, weight });
    let endpoints =
        take!(cx.list, pb.lb_endpoints, |cx, pb| endpoint(cx, pb, hosts, priority, &locality));
    pb.metadata.take_if(|metadata| !metadata.filter_metadata.contains_key(TRANSPORT));
    cx.finish_but(&pb, Harmless::no_effect(&["proximity"]));
    endpoints
}

fn endpoint(
    cx: &mut Report,
    mut pb: pb::LbEndpoint,
    hosts: Hosts,
    priority: u32,
    locality: &Arc<Locality>,
) -> Option<Endpoint> {
    let host = match pb.host_identifier.take() {
        Some(HostIdentifier::Endpoint(pb)) => {
            cx.field("endpoint", pb, |cx, pb| host(cx, pb, hosts))
        }
        other => cx.other(&mut pb.host_identifier, other, "an endpoint"),
    };
    let weight = take!(cx.optional, pb.load_balancing_weight, within(1..=u32::MAX)).unwrap_or(1);
    let health = take!(cx.variant, pb.health_status);
    if health == Some(HealthStatus::Degraded) {
        let message = "DEGRADED is not supported, and counts as unhealthy";
        cx.warn_at("health_status", Code::Unsupported, message);
    }
    let mut metadata = pb.metadata.take().unwrap_or_default();
    cx.finish(&pb);
    let (location, hostname) = host?;
    Some(Endpoint {
        location,
        hostname,
        function: None,
        weight,
        priority,
        locality: locality.clone(),
        healthy: matches!(health?, HealthStatus::Unknown | HealthStatus::Healthy),
        labels: value::namespace(&mut metadata, value::BALANCING),
        transport_labels: value::namespace(&mut metadata, TRANSPORT),
    })
}

fn host(cx: &mut Report, mut pb: pb::Endpoint, hosts: Hosts) -> Option<(Location, Option<String>)> {
    let location = take!(cx.required, pb.address, |cx, address| match hosts {
        Hosts::Addresses => address::resolved(cx, address).map(Location::Address),
        Hosts::Names => address::location(cx, address),
    });
    let hostname = cx.optional("hostname", text(&mut pb.hostname), |cx, name| {
        value::header_value(cx, name.clone()).map(|_| name)
    });
    // Envoy's dumps give every endpoint an empty one.
    pb.health_check_config.take_if(|config| *config == Default::default());
    let tuning = &["health_check_config", "additional_addresses", "observability_name"];
    cx.finish_but(&pb, Harmless::tuning(tuning));
    // In a DNS cluster, Envoy takes even an IP address for the endpoint's name.
    let literal = match &location {
        Some(Location::Address(Address::Ip(address))) if hosts == Hosts::Names => {
            Some(match address.ip() {
                IpAddr::V4(ip) => ip.to_string(),
                IpAddr::V6(ip) => format!("[{ip}]"),
            })
        }
        _ => None,
    };
    Some((location?, hostname.or(literal)))
}
