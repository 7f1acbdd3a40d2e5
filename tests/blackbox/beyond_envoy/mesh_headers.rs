//! What describes the mesh does not reach a third party.

use postern_lab::{Request, kuma::*};
use serde_json::json;

use super::lab;
use crate::plan::serve;

#[tokio::test]
async fn an_origin_sees_only_the_mesh_headers_that_its_route_adds() {
    let lab = lab().await;
    let origin = lab.origin().http();
    let added =
        json!({"request_headers_to_add": [{"header": {"key": "x-kuma-added", "value": "route"}}]});
    let manager = hcm("api").with(routes([route("/", "api").with(added)]));
    let (_proxy, caller) = serve(&lab, manager, cluster("api", [origin.address])).await;
    let sent = [
        "x-kuma-tags",
        "x-kuma-added",
        "x-envoy-attempt-count",
        "x-forwarded-client-cert",
        "x-kumamoto",
    ];

    caller
        .send(sent.iter().fold(Request::get("/"), |request, name| request.header(name, "caller")))
        .await;

    let seen = origin.last_request();
    assert_eq!(
        sent.map(|name| seen.header(name)),
        [None, Some("route"), None, None, Some("caller")]
    );
}
