use super::encoded;
use crate::envoy;

#[test]
fn credentials_that_the_api_does_not_mark_are_redacted_too() {
    for (message, text) in [
        ("core.v3.Node", "{id: kept, metadata: {dataplane.token: s3cret}}"),
        ("core.v3.HttpUri", "{cluster: kept, uri: 'http://user:s3cret@collector/'}"),
        ("core.v3.HttpService", "request_headers_to_add: {header: {key: kept, value: s3cret}}"),
        (
            "core.v3.HealthCheck",
            "{alt_port: 1, event_log_path: kept, tcp_health_check: {send: {text: s3cret}}}",
        ),
        ("route.v3.HeaderMatcher", "{name: kept-token, string_match: {exact: s3cret}}"),
    ] {
        let message = format!("envoy.config.{message}");
        let printed = envoy::print(&message, &encoded(text, &message)).to_string();
        assert!(printed.contains("kept") && !printed.contains("s3cret"), "{printed}");
    }
}
