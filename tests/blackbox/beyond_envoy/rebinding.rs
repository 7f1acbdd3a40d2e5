//! A web page that points its own name at a service's port.

use postern_lab::{Caller, Request};
use serde_json::json;

use super::{lab, service_at};

#[tokio::test]
async fn a_port_on_loopback_does_not_answer_to_the_name_of_a_web_page() {
    let lab = lab().await;
    let (origin, port) = (lab.origin().http(), lab.address());
    let spec = json!({"hostname": "pay.example.com", "listen": port});
    let _proxy = lab.run([service_at("pay", origin.address, spec)]).await;
    let status =
        async |host| Caller::to(port).send(Request::get("/").header("host", host)).await.status;

    for host in ["page.example.com", "page.example.com.:80", "a$b.example.com", "localhost.com"] {
        assert_eq!(status(host).await, 403, "{host}");
    }
    assert!(origin.connections().is_empty());
    for host in ["pay.example.com", "localhost:80", "[::1]", "desk", "host.docker.internal"] {
        assert_eq!(status(host).await, 200, "{host}");
    }
}
