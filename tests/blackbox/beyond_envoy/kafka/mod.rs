//! `protocol: kafka`: how clients find each broker, and who may.

mod cluster;
mod frames;
mod neighbours;
mod parent;

use std::net::SocketAddr;

use postern_lab::{Ca, Caller, Lab, client_hello, kuma::With};
use serde_json::{Value, json};

use self::cluster::{Cluster, brokers, connect, log_in, who};
use super::{lab, service, service_at};

/// The proxy's port for a node. `listen` is just below that of node 0.
fn port(lab: &Lab, node: i32) -> SocketAddr {
    (lab.ip(9), (9100 + node) as u16).into()
}

fn listen(lab: &Lab) -> SocketAddr {
    port(lab, -1)
}

fn spec(lab: &Lab, kafka: Value) -> Value {
    let kafka = json!({"brokerPorts": "9100-9103"}).with(kafka);
    json!({"protocol": "kafka", "port": 9092, "listen": listen(lab).to_string(), "kafka": kafka})
}

fn bus(lab: &Lab, bootstrap: SocketAddr, kafka: Value) -> Value {
    service_at("bus", bootstrap, spec(lab, kafka))
}

async fn who_is_on(lab: &Lab, node: i32) -> Option<i32> {
    who(&mut connect(port(lab, node)).await).await
}

#[tokio::test]
async fn each_broker_has_a_port_that_follows_it_and_leads_to_no_other() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let [first, mut second] = [1, 2].map(|node| cluster.broker(node, lab.origin(), None));
    let proxy = lab.run([bus(&lab, first.address, json!({}))]).await;
    let mut bootstrap = connect(listen(&lab)).await;

    assert_eq!(brokers(&mut bootstrap).await, [1, 2].map(|node| port(&lab, node).to_string()));
    assert_eq!((who_is_on(&lab, 1).await, who_is_on(&lab, 2).await), (Some(1), Some(2)));
    assert_eq!(who_is_on(&lab, 3).await, None);
    proxy.log_line(&["cause=no_endpoint", "no live broker with node id 3"]).await;

    // The second moves, and a third joins at its old address.
    second.stop().await;
    let _moved = cluster.broker(2, lab.origin(), None);
    let _third = cluster.broker(3, lab.origin().at(second.address), None);
    assert_eq!((who_is_on(&lab, 3).await, who_is_on(&lab, 2).await), (Some(3), Some(2)));
}

#[tokio::test]
async fn a_route_that_fails_is_learned_again_even_with_the_bootstrap_broker_down() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let [mut first, _second] = [1, 2].map(|node| cluster.broker(node, lab.origin(), None));
    let _proxy = lab.run([bus(&lab, first.address, json!({}))]).await;
    assert_eq!(who_is_on(&lab, 1).await, Some(1));

    first.stop().await;
    let _moved = cluster.broker(1, lab.origin(), None);

    assert_eq!((who_is_on(&lab, 1).await, who_is_on(&lab, 1).await), (None, Some(1)));
}

#[tokio::test]
async fn with_the_bootstrap_down_other_brokers_are_tried_until_one_answers() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let [mut first, mut second, _third] =
        [0, 1, 2].map(|it| cluster.broker(it, lab.origin(), None));
    let _proxy = lab.run([bus(&lab, first.address, json!({}))]).await;
    assert_eq!(who_is_on(&lab, 0).await, Some(0));

    first.stop().await;
    second.stop().await;
    let _fourth = cluster.broker(3, lab.origin(), None);

    assert_eq!(who_is_on(&lab, 3).await, Some(3));
}

#[tokio::test]
async fn a_second_bootstrap_address_closes_no_connection() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let origins = [1, 2].map(|node| cluster.broker(node, lab.origin(), None));
    let write = |origins: &[postern_lab::Origin]| {
        let instance = |at: SocketAddr| json!({"address": at.ip(), "port": at.port()});
        let instances = Vec::from_iter(origins.iter().map(|origin| instance(origin.address)));
        let spec = spec(&lab, json!({})).with(json!({"instances": instances}));
        lab.resources("all.yaml", [service("bus", spec)])
    };
    let proxy = lab.launch().run(&write(&origins[..1])).await;
    let mut open = connect(port(&lab, 2)).await;
    assert_eq!(who(&mut open).await, Some(2));

    write(&origins);
    proxy.reload().await;

    assert_eq!(who(&mut open).await, Some(2));
}

#[tokio::test]
async fn a_connection_opened_before_a_change_of_cluster_teaches_the_new_one_nothing() {
    let lab = lab().await;
    let [old, new] = [(); 2].map(|()| Cluster::default().broker(1, lab.origin(), None));
    let file = lab.resources("all.yaml", [bus(&lab, old.address, json!({}))]);
    let proxy = lab.launch().run(&file).await;
    let mut silent = connect(listen(&lab)).await;
    postern_lab::eventually("the dial", async || old.connections().len() == 1).await;

    lab.resources("all.yaml", [bus(&lab, new.address, json!({}))]);
    proxy.reload().await;

    assert_eq!((who(&mut silent).await, who_is_on(&lab, 1).await), (None, Some(1)));
    assert_eq!(old.connections().len(), 1);
}

#[tokio::test]
async fn a_cold_proxy_learns_with_a_clients_sasl_and_remembers_across_a_reload() {
    let (lab, cluster) = (lab().await, Cluster::with_sasl());
    let [first, second] = [1, 2].map(|node| cluster.broker(node, lab.origin(), None));
    let service = bus(&lab, first.address, json!({}));
    let proxy = lab.launch().run(&lab.resources("all.yaml", [service.clone()])).await;
    let attempt = async || {
        let mut wire = connect(port(&lab, 2)).await;
        log_in(&mut wire).await;
        who(&mut wire).await
    };

    assert_eq!((attempt().await, second.connections().len()), (None, 0));
    lab.resources("all.yaml", [service.with(json!({"spec": {"timeouts": {"connect": "9s"}}}))]);
    proxy.reload().await;

    assert_eq!((attempt().await, first.connections().len()), (Some(2), 1));
}

#[tokio::test]
async fn routes_are_forgotten_when_the_service_is_pointed_at_another_cluster() {
    let lab = lab().await;
    let [old, new] = [(); 2].map(|()| Cluster::default().broker(1, lab.origin(), None));
    let file = lab.resources("all.yaml", [bus(&lab, old.address, json!({}))]);
    let proxy = lab.launch().run(&file).await;
    let mut open = connect(port(&lab, 1)).await;
    assert_eq!(who(&mut open).await, Some(1));

    lab.resources("all.yaml", [bus(&lab, new.address, json!({}))]);
    proxy.reload().await;

    let before = old.connections().len();
    assert_eq!((who(&mut open).await, who_is_on(&lab, 1).await), (None, Some(1)));
    assert_eq!(old.connections().len(), before);
}

#[tokio::test]
async fn a_node_id_outside_the_range_is_reported_and_the_others_still_work() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let [first, _far] = [1001, 7].map(|node| cluster.broker(node, lab.origin(), None));
    let kafka = json!({"nodeIdOffset": 1000, "advertisedHost": "egress.test"});
    let proxy = lab.run([bus(&lab, first.address, kafka)]).await;

    let told = brokers(&mut connect(listen(&lab)).await).await;

    assert_eq!(told, ["egress.test:9101", "node-id-outside-broker-ports.postern.invalid:9092"]);
    proxy.log_line(&["cause=misconfigured", "broker 7 has no port", "1000 to 1003"]).await;
    assert_eq!(who_is_on(&lab, 1).await, Some(1001));
}

#[tokio::test]
async fn a_response_opens_no_way_to_a_host_or_an_address_that_is_not_allowed() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let first = cluster.broker(0, lab.origin(), None);
    let others =
        [(1, "b.other.test"), (2, "b.kafka.test"), (3, "denied.kafka.test")].map(|(node, host)| {
            lab.dns.host(host, [lab.ip(2)]);
            cluster.broker(node, lab.origin().at((lab.ip(2), 9000 + node as u16)), Some(host))
        });
    let denied = json!({"type": "denyList", "metadata": {"name": "no"}, "spec": {"hostnames": ["denied.kafka.test"]}});
    let proxy =
        lab.run([bus(&lab, first.address, json!({"brokerHosts": ["*.kafka.test"]})), denied]).await;

    for node in 0..4 {
        assert_eq!(who_is_on(&lab, node).await, None);
    }

    assert!(others.iter().all(|broker| broker.connections().is_empty()));
    proxy.log_line(&["cause=address_denied", "add b.other.test to kafka.brokerHosts"]).await;
    proxy.log_line(&["cause=address_denied", "add it to allowAddresses"]).await;
    proxy.log_line(&["cause=denied", "on the deny list no"]).await;
}

#[tokio::test]
async fn a_reload_cuts_the_broker_connections_that_it_no_longer_allows() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let first = cluster.broker(1, lab.origin(), None);
    let allowed = bus(&lab, first.address, json!({}));
    let proxy = lab.launch().run(&lab.resources("all.yaml", [allowed.clone()])).await;

    for change in [
        json!({"callers": {"addresses": ["192.0.2.1"]}}),
        json!({"kafka": {"brokerHosts": ["b.test"]}}),
    ] {
        lab.resources("all.yaml", [allowed.clone()]);
        proxy.reload().await;
        let mut open = connect(port(&lab, 1)).await;
        assert_eq!(who(&mut open).await, Some(1));
        proxy.reload().await;
        assert_eq!(who(&mut open).await, Some(1));

        lab.resources("all.yaml", [allowed.clone().with(json!({"spec": change}))]);
        proxy.reload().await;
        assert_eq!((who(&mut open).await, who_is_on(&lab, 1).await), (None, None));
    }
}

#[tokio::test]
async fn tls_is_originated_under_each_brokers_own_name_and_clients_may_speak_it_too() {
    let (lab, cluster, ca) = (lab().await, Cluster::default(), Ca::new("kafka"));
    let (own, front) = (ca.issue(&["app"]), ca.issue(&["egress.test"]));
    let origins = [(1, "b1", "b1"), (2, "b2", "b2"), (3, "b3", "b1")].map(|(node, host, san)| {
        let [host, san] = [host, san].map(|label| format!("{label}.kafka.test"));
        lab.dns.host(&host, [lab.ip(1)]);
        cluster.broker(node, lab.origin().mtls(&ca.issue(&[&san]), &ca), Some(&host))
    });
    let pem = |text: &str| json!({"inlineString": text});
    let spec = spec(&lab, json!({})).with(json!({
        "callerTls": {"cert": pem(&front.chain), "key": pem(&front.key)},
        "hostname": "b1.kafka.test",
        "port": origins[0].address.port(),
        "allowAddresses": [lab.ip(1).to_string()],
        "tls": {"enabled": true, "caCert": pem(&ca.pem), "clientCert": pem(&own.chain), "clientKey": pem(&own.key)},
    }));
    let proxy = lab.run([service("bus", spec)]).await;
    let ask = async |node| {
        who(&mut Caller::to(port(&lab, node)).tls("egress.test").connect().await).await
    };

    assert_eq!((ask(2).await, ask(3).await, ask(-1).await), (Some(2), None, Some(1)));

    let session = origins[1].connections()[0].tls.clone().unwrap();
    assert!(session.sni.as_deref() == Some("b2.kafka.test") && session.peer_is(&own));
    proxy.log_line(&["cause=tls_certificate", "b3.kafka.test"]).await;
}

#[tokio::test]
async fn a_client_of_the_gateway_port_keeps_each_brokers_own_name() {
    let (lab, cluster) = (lab().await, Cluster::default());
    let hosts = [(1, "b1.kafka.test"), (2, "b2.kafka.test")];
    let origins = hosts.map(|(node, host)| {
        lab.dns.host(host, [lab.ip(1)]);
        cluster.broker(node, lab.origin(), Some(host))
    });
    let own = [0, 1].map(|at| format!("{}:{}", hosts[at].1, origins[at].address.port()));
    let spec = json!({
        "protocol": "kafka",
        "port": 9092,
        "instances": [{"address": hosts[0].1, "port": origins[0].address.port()}],
        "allowAddresses": [lab.ip(1).to_string()],
    });
    let proxy = lab.run([service("bus", spec)]).await;
    let gateway = proxy.gateway();

    // Only the bootstrap's port is open until a response names another.
    assert_eq!(who(&mut gateway.tunnel(&own[0]).await).await, Some(1));
    assert_eq!(brokers(&mut gateway.tunnel("bus.test:9092").await).await, own);
    assert_eq!(who(&mut gateway.tunnel(&own[1]).await).await, Some(2));
    assert!(gateway.tunnel_refusal("b2.kafka.test:22").await.starts_with("HTTP/1.1 403 "));
}

#[tokio::test]
async fn a_bootstrap_name_that_turns_out_to_be_a_brokers_leads_to_that_broker_alone() {
    let (lab, cluster) = (lab().await, Cluster::default());
    lab.dns.host("b2.kafka.test", [lab.ip(1)]);
    let first = cluster.broker(1, lab.origin(), None);
    let second = cluster.broker(2, lab.origin(), Some("b2.kafka.test"));
    let spec = json!({
        "protocol": "kafka",
        "hostname": "b2.kafka.test",
        "port": second.address.port(),
        "kafka": {"brokerHosts": ["*.kafka.test", lab.ip(1).to_string()]},
    });
    let proxy = lab.run([service_at("bus", first.address, spec)]).await;
    let target = format!("b2.kafka.test:{}", second.address.port());
    let ask = async || who(&mut proxy.gateway().tunnel(&target).await).await;

    assert_eq!((ask().await, ask().await), (Some(1), Some(2)));
}

#[tokio::test]
async fn a_clients_own_tls_passes_through_the_gateway_port_but_not_listen() {
    let lab = lab().await;
    let origin = lab.origin().echo();
    let proxy = lab.run([bus(&lab, origin.address, json!({}))]).await;

    let mut wire = connect(listen(&lab)).await;
    wire.send(client_hello(Some("bus.test"), &[])).await;
    proxy.log_line(&["cause=bad_request", "add callerTls"]).await;

    let tunnel = proxy.gateway().tunnel("bus.test:9092").await;
    assert!(super::tunnels::passes(tunnel, Some("bus.test")).await);
    assert_eq!(proxy.stats().await["kafka.bus.request.failure"], 1);
}

#[tokio::test]
async fn a_brokers_port_takes_a_proxy_header_from_a_balancer_alone() {
    use super::proxy_protocol::{balancer, behind_balancer, text};
    let (lab, cluster) = (lab().await, Cluster::default());
    let broker = cluster.broker(1, lab.origin(), None);
    let callers = json!({"spec": {"callers": {"addresses": ["192.0.2.7", lab.ip(21)]}}});
    let proxy = behind_balancer(&lab).serve([bus(&lab, broker.address, json!({})).with(callers)]);
    let proxy = proxy.await;
    let ask = async |from, source| {
        who(&mut Caller::to(port(&lab, 1)).from(from).after(text(source)).connect().await).await
    };

    assert_eq!(ask(lab.ip(21), "192.0.2.7").await, None);
    proxy.log_line(&["cause=proxy_protocol"]).await;
    assert_eq!(ask(balancer(&lab), "192.0.2.8").await, None);
    assert_eq!(ask(balancer(&lab), "192.0.2.7").await, Some(1));
}
