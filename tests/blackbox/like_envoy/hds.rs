//! Making the health checks that a control plane asks for, and reporting on them.

use std::net::SocketAddr;

use envoy_types::pb::{
    envoy::{
        config::{
            core::v3::{
                Address, HealthCheck, HealthStatus, SocketAddress, address,
                health_check::{HealthChecker, HttpHealthCheck},
                socket_address::PortSpecifier,
            },
            endpoint::v3::Endpoint,
        },
        service::health::v3::{
            ClusterHealthCheck, HealthCheckRequestOrEndpointHealthResponse as Sent,
            HealthCheckSpecifier, LocalityEndpoints,
            health_check_request_or_endpoint_health_response::RequestType,
        },
    },
    google::protobuf::{Duration, UInt32Value},
};
use postern_lab::{Exchange, Origin, Outflow, eventually_eq, grpc_message, kuma::*};
use prost::Message;
use serde_json::json;

use super::lab;

const OFTEN: Option<Duration> = Some(Duration { seconds: 0, nanos: 50_000_000 });

/// The control plane's end of a stream.
struct Stream(Exchange, Outflow);

impl Stream {
    async fn accept(server: &Origin<Exchange>) -> Self {
        let mut call = server.next().await;
        assert_eq!(
            call.request.target,
            "/envoy.service.health.v3.HealthDiscoveryService/StreamHealthCheck"
        );
        assert_eq!(call.request.header("authorization"), Some("token"));
        let replies = call.stream(200, &[("content-type", "application/grpc")]);
        let mut stream = Self(call, replies);
        let RequestType::HealthCheckRequest(greeting) = stream.receive().await else {
            panic!("a report came first");
        };
        assert_eq!(greeting.node.unwrap().id, "default.egress");
        stream
    }

    async fn receive(&mut self) -> RequestType {
        let prefix = self.0.body.receive(5).await;
        let length = u32::from_be_bytes(prefix[1..].try_into().unwrap());
        Sent::decode(self.0.body.receive(length as usize).await).unwrap().request_type.unwrap()
    }

    async fn ask(&self, cluster_health_checks: Vec<ClusterHealthCheck>) {
        let wanted = HealthCheckSpecifier { cluster_health_checks, interval: OFTEN };
        self.1.send(grpc_message(wanted.encode_to_vec())).await;
    }

    /// Reads reports as Kuma does: the first endpoint of each cluster.
    async fn expect(&mut self, expected: &[(&str, HealthStatus)]) {
        let expected: Vec<_> = expected.iter().map(|(name, is)| (name.to_string(), *is)).collect();
        eventually_eq("the report", expected, async || {
            let RequestType::EndpointHealthResponse(report) = self.receive().await else {
                return Vec::new();
            };
            let clusters = report.cluster_endpoints_health.into_iter().map(|cluster| {
                let first = &cluster.locality_endpoints_health[0].endpoints_health[0];
                (cluster.cluster_name, first.health_status())
            });
            clusters.collect()
        })
        .await;
    }
}

fn check(name: &str, at: SocketAddr, checker: HealthChecker) -> ClusterHealthCheck {
    let address = address::Address::SocketAddress(SocketAddress {
        address: at.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(at.port().into())),
        ..SocketAddress::default()
    });
    let endpoint =
        Endpoint { address: Some(Address { address: Some(address) }), ..Endpoint::default() };
    ClusterHealthCheck {
        cluster_name: name.into(),
        locality_endpoints: vec![LocalityEndpoints { locality: None, endpoints: vec![endpoint] }],
        health_checks: vec![HealthCheck {
            timeout: Some(Duration { seconds: 20, nanos: 0 }),
            interval: OFTEN,
            no_traffic_interval: OFTEN,
            healthy_threshold: Some(UInt32Value { value: 1 }),
            unhealthy_threshold: Some(UInt32Value { value: 1 }),
            health_checker: Some(checker),
            ..HealthCheck::default()
        }],
        ..ClusterHealthCheck::default()
    }
}

#[tokio::test]
async fn the_control_plane_hears_how_its_checks_turn_out() {
    use HealthStatus::{Healthy, Unhealthy};
    let lab = lab().await;
    let (server, mut application) = (lab.origin().manual_http(), lab.origin().echo());
    let bootstrap = lab.bootstrap().cluster(cluster("ads_cluster", [server.address]).with(http2()));
    let ready = HttpHealthCheck { path: "/ready".into(), ..HttpHealthCheck::default() };
    let admin = check("kuma:envoy:admin", bootstrap.admin, HealthChecker::HttpHealthCheck(ready));
    let inbound = check(
        "localhost:80",
        application.address,
        HealthChecker::TcpHealthCheck(Default::default()),
    );
    let _proxy = lab
        .start(bootstrap.with(json!({"hds_config": {
            "api_type": "GRPC",
            "transport_api_version": "V3",
            "set_node_on_first_message_only": true,
            "grpc_services": [{
                "envoy_grpc": {"cluster_name": "ads_cluster"},
                "initial_metadata": [{"key": "authorization", "value": "token"}],
            }],
        }})))
        .await;

    let mut stream = Stream::accept(&server).await;
    stream.ask(vec![admin.clone(), inbound]).await;
    stream.expect(&[("kuma:envoy:admin", Healthy), ("localhost:80", Healthy)]).await;

    application.stop().await;
    stream.expect(&[("kuma:envoy:admin", Healthy), ("localhost:80", Unhealthy)]).await;

    stream.1.finish_with(&[("grpc-status", "14")]).await;
    let mut stream = Stream::accept(&server).await;
    stream.ask(vec![admin]).await;
    stream.expect(&[("kuma:envoy:admin", Healthy)]).await;
}
