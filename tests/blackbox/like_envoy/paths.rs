//! A path is normalised first, so that access rules judge the one that the origin will get.

use postern_lab::{Caller, Lab, Origin, Proxy, kuma::*};
use serde_json::{Value, json};

use super::lab;
use crate::plan::serve;

/// A service that denies everything below `/admin`.
async fn guarded(lab: &Lab, path_rules: Value) -> (Proxy, Caller, Origin) {
    let origin = lab.origin().http();
    let admin = json!({"url_path": {"path": {"prefix": "/admin"}}});
    let policy = json!({"permissions": [admin], "principals": [anyone()]});
    let access = http_rbac(json!({"rules": {"action": "DENY", "policies": {"admin": policy}}}));
    let manager = hcm("api").with(http_filters([access])).with(path_rules);
    let (proxy, caller) = serve(lab, manager, cluster("api", [origin.address])).await;
    (proxy, caller, origin)
}

#[tokio::test]
async fn no_spelling_of_a_denied_path_gets_through() {
    let lab = lab().await;
    let path_rules = json!({
        "normalize_path": true,
        "merge_slashes": true,
        "path_with_escaped_slashes_action": "UNESCAPE_AND_FORWARD",
    });
    let (_proxy, caller, origin) = guarded(&lab, path_rules).await;

    for caller in [caller.http2(), caller] {
        for path in [
            "/admin",
            "/./admin",
            "/public/../admin",
            "/../../admin",
            "/public/%2e%2E/admin",
            "/public/.%2e/admin",
            "/public/..;x/admin",
            "/.;/admin",
            "/%61dmin",
            "//admin",
            "/public/..%2Fadmin",
            "/public/..%5cadmin",
            "/public\\..\\admin",
        ] {
            assert_eq!(caller.get(path).await.status, 403, "{path}");
        }
    }
    assert_eq!(origin.requests().len(), 0);
}

#[tokio::test]
async fn the_origin_gets_the_normalised_path_and_the_query_untouched() {
    let lab = lab().await;
    let (_proxy, caller, origin) = guarded(&lab, json!({"normalize_path": true})).await;

    for (sent, seen) in [
        ("/admin/../public?next=/a/../%62", "/public?next=/a/../%62"),
        ("/a/./b/..", "/a/"),
        ("/a//b", "/a//b"),
        ("/{a}|b?{c}", "/%7Ba%7D%7Cb?{c}"),
        ("/%7Euser/a%20b", "/~user/a%20b"),
        ("/a%2Fb/%252e%252e/c", "/a%2Fb/%252e%252e/c"),
        ("/.well-known/..data", "/.well-known/..data"),
    ] {
        assert_eq!(caller.get(sent).await.status, 200, "{sent}");
        assert_eq!(origin.last_request().target, seen);
    }
    assert_eq!(caller.get("/a%00b").await.status, 400);
}

#[tokio::test]
async fn an_escaped_slash_can_be_refused() {
    let lab = lab().await;
    let (_proxy, caller, _origin) =
        guarded(&lab, json!({"path_with_escaped_slashes_action": "REJECT_REQUEST"})).await;

    assert_eq!(caller.get("/a%2fb").await.status, 400);
    assert_eq!(caller.get("/a?b=%2f").await.status, 200);
}

#[tokio::test]
async fn an_escaped_slash_can_be_redirected() {
    let lab = lab().await;
    let (_proxy, caller, origin) =
        guarded(&lab, json!({"path_with_escaped_slashes_action": "UNESCAPE_AND_REDIRECT"})).await;

    let reply = caller.get("/a%2Fb?c=1").await;

    assert_eq!((reply.status, reply.header("location")), (307, Some("/a/b?c=1")));
    assert_eq!(origin.requests().len(), 0);
}
