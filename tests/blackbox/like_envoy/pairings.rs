//! The four ways to pair a caller's HTTP version with an origin's.

use std::net::SocketAddr;

use http::Version;
use postern_lab::{Caller, Lab, Proxy, kuma::*};
use serde_json::{Value, json};

use crate::plan::Plan;

/// A caller of one HTTP version, whose requests go on to the origin in another.
pub(super) struct Pairing {
    pub caller: Caller,
    pub downstream: Version,
    pub upstream: Version,
}

/// Starts a proxy that reaches `origin` in all four pairings of HTTP/1.1 and HTTP/2.
pub(super) async fn pairings(
    lab: &Lab,
    origin: SocketAddr,
) -> (Proxy, impl Iterator<Item = Pairing>) {
    pairings_with(lab, origin, json!({}), json!({})).await
}

/// Likewise, with these options of HTTP/1.1 and of HTTP/2 on both sides.
pub(super) async fn pairings_with(
    lab: &Lab,
    origin: SocketAddr,
    http1: Value,
    http2: Value,
) -> (Proxy, impl Iterator<Item = Pairing>) {
    let http1 = json!({"http_protocol_options": http1});
    let http2 = json!({"http2_protocol_options": http2});
    let (mut plan, mut pairings) = (Plan::new(lab), Vec::new());
    for (name, upstream, options) in
        [("h1", Version::HTTP_11, &http1), ("h2", Version::HTTP_2, &http2)]
    {
        let port = plan.service(
            hcm(name).with(http1.clone()).with(http2.clone()),
            cluster(name, [origin]).with(http_options(json!({"explicit_http_config": options}))),
        );
        for downstream in [Version::HTTP_11, Version::HTTP_2] {
            pairings.push(Pairing { caller: port.http(downstream), downstream, upstream });
        }
    }
    // A failing test's output then ends with the pairing that failed.
    let announce = |next: &Pairing| println!("{:?} to {:?}", next.downstream, next.upstream);
    (plan.start().await, pairings.into_iter().inspect(announce))
}
