//! Reading a bootstrap, starting up, and the admin port.

use postern_lab::{Caller, eventually_eq, kuma::*};
use serde_json::json;

use super::lab;
use crate::plan::serve;

const SNAKE_CASE_YAML: &str = r#"
admin:
  address: {socket_address: {address: $IP, port_value: $ADMIN}}
static_resources:
  listeners:
  - address: {socket_address: {address: $IP, port_value: $PORT}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.tcp_proxy
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: echo
          cluster: echo
  clusters:
  - name: echo
    load_assignment:
      cluster_name: echo
      endpoints:
      - lb_endpoints:
        - endpoint:
            address: {socket_address: {address: $IP, port_value: $ORIGIN}}
"#;

const CAMEL_CASE_JSON: &str = r#"{
  "admin": {"address": {"socketAddress": {"address": "$IP", "portValue": $ADMIN}}},
  "staticResources": {
    "listeners": [{
      "address": {"socketAddress": {"address": "$IP", "portValue": "$PORT"}},
      "filterChains": [{"filters": [{
        "name": "envoy.filters.network.tcp_proxy",
        "typedConfig": {
          "statPrefix": "echo",
          "cluster": "echo",
          "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy"
        }
      }]}]
    }],
    "clusters": [{
      "name": "echo",
      "loadAssignment": {"clusterName": "echo", "endpoints": [{"lbEndpoints": [
        {"endpoint": {"address": {"socketAddress": {"address": "$IP", "portValue": $ORIGIN}}}}
      ]}]}
    }]
  }
}"#;

async fn assert_carries_traffic(file_name: &str, template: &str) {
    let lab = lab().await;
    let (origin, admin, port) = (lab.origin().echo(), lab.address(), lab.address());
    let text = template
        .replace("$IP", &lab.ip(1).to_string())
        .replace("$ADMIN", &admin.port().to_string())
        .replace("$PORT", &port.port().to_string())
        .replace("$ORIGIN", &origin.address.port().to_string());

    let proxy = lab.launch().spawn_file(&lab.file(file_name, text), admin);
    proxy.ready().await;

    assert!(Caller::to(port).echoes().await);
}

#[tokio::test]
async fn yaml_with_the_field_names_of_the_protos() {
    assert_carries_traffic("bootstrap.yaml", SNAKE_CASE_YAML).await;
}

#[tokio::test]
async fn json_in_camel_case_with_a_quoted_number() {
    assert_carries_traffic("bootstrap.json", CAMEL_CASE_JSON).await;
}

#[tokio::test]
async fn yaml_in_both_spellings_as_a_windows_editor_saves_it() {
    let mixed = SNAKE_CASE_YAML.replace("_address", "Address").replace("_config", "Config");
    let saved = format!("\u{feff}{}", mixed.replace('\n', "\r\n"));
    assert_carries_traffic("bootstrap.yaml", &saved).await;
}

#[tokio::test]
async fn a_misspelt_field_stops_the_start_and_is_named() {
    let lab = lab().await;
    let misspelt = cluster("api", [lab.address()]).with(json!({"conect_timeout": "1s"}));

    let proxy = lab.launch().spawn(lab.bootstrap().cluster(misspelt));

    assert_eq!(proxy.exited().await.code(), Some(1));
    proxy.log_line(&["conect_timeout"]).await;
}

#[tokio::test]
async fn a_port_that_is_taken_stops_the_start_and_is_named() {
    let lab = lab().await;
    let squatter = lab.origin().echo();
    let bootstrap = lab
        .bootstrap()
        .listener(egress_listener(squatter.address, [chain([tcp_proxy("api")])]))
        .cluster(cluster("api", [lab.address()]));

    let proxy = lab.launch().spawn(bootstrap);

    assert_eq!(proxy.exited().await.code(), Some(1));
    proxy.log_line(&[&squatter.address.to_string(), "in use"]).await;
}

#[tokio::test]
async fn a_proxy_that_has_not_heard_from_its_control_plane_is_not_ready() {
    let lab = lab().await;
    let control_plane = lab.origin().manual_http();
    let proxy = lab.launch().spawn(lab.bootstrap().ads(control_plane.address, Xds::Delta));

    let _unanswered = control_plane.next().await;

    let status = async || proxy.admin.try_get("/ready").await.ok().map(|reply| reply.status);
    eventually_eq("readiness", Some(503), status).await;
}

#[tokio::test]
async fn the_admin_port_reports_readiness_and_traffic() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let (proxy, caller) = serve(&lab, hcm("api"), cluster("api", [origin.address])).await;

    let mut client = caller.client().await;
    for _ in 0..3 {
        client.get("/").await;
    }

    assert_eq!(proxy.admin.get("/ready").await.text(), "LIVE\n");
    proxy.expect_stat("http.api.downstream_rq_total", 3).await;
    proxy.expect_stat("http.api.downstream_rq_2xx", 3).await;
    proxy.expect_stat("cluster.api.upstream_rq_total", 3).await;
    proxy.expect_stat("cluster.api.upstream_cx_total", 1).await;
}
