//! Traffic to a service that does not change is not disturbed by anything else that does.

use std::cell::Cell;

use futures_util::future::join_all;
use postern_lab::{Ca, eventually, kuma::*};

use crate::rig::{Kind, Outbound, Protocol, Service, Type, Zone};

in_both_variants!(no_request_fails_while_services_certificates_and_the_control_plane_change);

/// Each is three updates, for more than a hundred in all.
const ROUNDS: usize = 34;
const ROUNDS_PER_RESTART: usize = 12;
const CALLERS_PER_SERVICE: usize = 2;

async fn no_request_fails_while_services_certificates_and_the_control_plane_change(xds: Xds) {
    let mut zone = Zone::new(xds).await;
    let mut steady = zone.add_one_of_each().to_vec();
    steady.push(zone.add(Service::by_eds(&zone, "discovered", Protocol::Http1)));
    let passing: Vec<_> = (0..ROUNDS)
        .map(|round| Service::by_eds(&zone, &format!("passing-{round}"), Protocol::ALL[round % 3]))
        .collect();
    let ways: Vec<_> = passing.iter().map(|service| Outbound::to(&zone, service)).collect();
    zone.start().await;
    let sidecar = zone.sidecar(steady.iter().chain(&ways)).await;
    let mut streams = join_all(steady.iter().map(Outbound::open)).await;

    let load = Load::new(&steady);
    let changes = async {
        for (round, (service, way)) in passing.into_iter().zip(&ways).enumerate() {
            zone.services.push(service);
            zone.apply().await;
            way.assert_served().await;

            rotate_secrets(&mut zone).await;
            load.advance().await;

            zone.remove(&way.service);
            if round % ROUNDS_PER_RESTART == 0 {
                apply_across_a_restart(&mut zone, &load).await;
            } else {
                zone.apply().await;
            }
            assert!(
                zone.caller(&zone.mesh.hashed_sni(&way.service, 80)).try_connect().await.is_err()
            );
            for (stream, outbound) in streams.iter_mut().zip(&steady) {
                assert!(
                    stream.echoes().await,
                    "the stream to {} broke in round {round}",
                    outbound.service
                );
            }
        }
        load.stop();
    };
    tokio::join!(load.run(), changes);

    for outbound in steady.iter().filter(|outbound| outbound.protocol != Protocol::Tcp) {
        let closed = sidecar.stat(&outbound.stat("upstream_cx_destroy_remote")).await;
        assert_eq!(closed, Some(0), "the egress closed connections to {}", outbound.service);
    }
}

/// A new certificate, and a bundle that still holds the callers' CA.
async fn rotate_secrets(zone: &mut Zone) {
    zone.rotate_certificate();
    zone.trust = ca_secret(&zone.mesh.trust_name(), &[&Ca::new("next"), &zone.mesh.ca]);
    zone.apply().await;
    assert!(zone.shows("tcp", &zone.mesh.egress).await, "the certificate did not rotate");
}

/// The proxy must find out what was removed while it was not connected.
async fn apply_across_a_restart(zone: &mut Zone, load: &Load<'_>) {
    zone.plane.kill();
    zone.egress().expect_stat("control_plane.connected_state", 0).await;
    load.advance().await;
    assert!(zone.egress().is_ready().await);

    zone.plane.restart().await;
    zone.apply().await;
    for of in [Type::Cds, Type::Lds] {
        let request = zone.plane.wait_for(Kind::Request, Some(of)).await;
        assert_eq!(request.json["resumes"], true, "{of:?} started again from nothing");
    }
}

/// Callers that call without a pause, and fail the test at their first failure.
struct Load<'a> {
    /// Each with its count of calls.
    callers: Vec<(&'a Outbound, Cell<usize>)>,
    stopping: Cell<bool>,
}

impl<'a> Load<'a> {
    fn new(outbounds: &'a [Outbound]) -> Self {
        let callers = outbounds.iter().flat_map(|outbound| [outbound; CALLERS_PER_SERVICE]);
        Self {
            callers: callers.map(|outbound| (outbound, Cell::new(0))).collect(),
            stopping: false.into(),
        }
    }

    async fn run(&self) {
        join_all(self.callers.iter().map(async |(outbound, calls)| {
            while !self.stopping.get() {
                outbound.assert_served().await;
                calls.set(calls.get() + 1);
            }
        }))
        .await;
    }

    /// Waits until every caller has begun and finished another call.
    async fn advance(&self) {
        let counts = || self.callers.iter().map(|(_, calls)| calls.get());
        let before: Vec<_> = counts().collect();
        eventually("more calls", async || {
            counts().zip(&before).all(|(now, before)| now > before + 1)
        })
        .await;
    }

    fn stop(&self) {
        self.stopping.set(true);
    }
}
