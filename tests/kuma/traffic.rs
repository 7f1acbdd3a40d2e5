//! Traffic from the sidecar through the egress to an external service.

use postern_lab::{Request, eventually, noise};

use crate::zone::{TLS_HOST, Zone};

pub(crate) async fn http_flows(zone: &Zone) {
    zone.answers("http", 200).await;

    let body = noise(200_000, 1);
    let reply = zone.caller("http").send(Request::post("/orders?page=2").body(body.clone())).await;
    assert_eq!(reply.status, 200);
    assert!(reply.body == body, "the body changed on its way");
    assert_eq!(zone.origins.http.last_request().target, "/orders?page=2");
}

pub(crate) async fn tcp_flows(zone: &Zone) {
    eventually("an echo", async || zone.caller("tcp").echoes().await).await;

    let (mut wire, bytes) = (zone.caller("tcp").connect().await, noise(30_000, 2));
    wire.send(&bytes).await;
    assert!(wire.receive(bytes.len()).await == bytes, "the bytes changed on their way");
}

pub(crate) async fn tls_is_originated(zone: &Zone) {
    zone.answers("tls", 200).await;

    let request = zone.origins.tls.last_request();
    let session = request.tls.unwrap();
    assert_eq!(request.host, TLS_HOST);
    assert_eq!(session.sni.as_deref(), Some(TLS_HOST));
    assert!(session.peer_is(&zone.origins.client_identity));
}
