//! postern against real peers: Envoy, and a control plane on go-control-plane.
//!
//! `tests/interop/run` installs them and runs this suite.

#![cfg(test)]

/// Makes a test of each `async fn(Xds)` for each variant of the protocol.
macro_rules! in_both_variants {
    ($($story:ident),+ $(,)?) => {$(
        mod $story {
            use postern_lab::kuma::Xds;

            #[tokio::test]
            async fn state_of_the_world() {
                super::$story(Xds::StateOfTheWorld).await;
            }

            #[tokio::test]
            async fn delta() {
                super::$story(Xds::Delta).await;
            }
        }
    )+};
}

mod ads;
mod archive;
mod audit;
mod callers;
mod churn;
mod clients;
mod differential;
mod discovery;
mod dump;
mod front_page;
mod hand_off;
mod handshakes;
mod images;
mod isolation;
mod kafka;
mod kds;
mod openssl;
mod parent_proxy;
mod post_renderer;
mod readiness;
mod resolv_conf;
mod revocation;
mod rig;
mod schema;
mod standalone_sidecar;
mod starttls;
mod traffic;
mod warming;
