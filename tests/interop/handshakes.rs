//! Kuma's SNI formats between rustls and Envoy's BoringSSL, in both directions.
//!
//! Two of the formats are no DNS names, and pass through rustls under an alias. That relies on
//! how rustls hashes a handshake, so these tests must pass on each new version of it.

use std::net::SocketAddr;

use postern_lab::{Caller, Lab, Program, TlsVersion, kuma::*};
use serde_json::{Value, json};

use crate::rig::{SniFormat, Tap, envoy, subject};

#[tokio::test]
async fn each_sni_from_envoy_is_accepted_in_full_retried_and_resumed_handshakes() {
    for case in Case::all() {
        shake_hands(EnvoyIs::Sidecar, case).await;
    }
}

#[tokio::test]
async fn each_sni_is_sent_to_envoy_in_full_retried_and_resumed_handshakes() {
    for case in Case::all() {
        shake_hands(EnvoyIs::Egress, case).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EnvoyIs {
    Sidecar,
    Egress,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    version: TlsVersion,
    /// The egress takes only the sidecar's second choice of key exchange.
    hello_retry: bool,
}

/// One SNI, from the sidecar's port to the egress's, with a tap between.
struct Path {
    name: String,
    sni: String,
    outbound: SocketAddr,
    tap: Tap,
}

async fn shake_hands(role: EnvoyIs, case: Case) {
    let lab = Lab::new(subject()).await;
    let (mesh, address) = (Mesh::builtin("default"), lab.address());
    let paths = SniFormat::ALL.map(|format| Path {
        name: format!("{format:?}"),
        sni: format.sni(&mesh, "api"),
        outbound: lab.address(),
        tap: Tap::before(&lab, address),
    });
    let origins = paths.each_ref().map(|path| lab.origin().named(&path.name).greeting());

    let server_tls = mesh.egress_tls().with(curves(if case.hello_retry {
        &["P-256"]
    } else {
        &["X25519", "P-256"]
    }));
    let chains = paths.iter().map(|path| {
        sni_chain(&path.sni, [tcp_proxy(&path.name)]).with(secured(server_tls.clone()))
    });
    let egress = lab
        .bootstrap()
        .secrets(mesh.secrets(&mesh.egress))
        .listener(egress_listener(address, chains))
        .clusters(
            paths.iter().zip(&origins).map(|(path, origin)| cluster(&path.name, [origin.address])),
        );
    let client_tls = |path: &Path| {
        mesh.sidecar_tls(&path.sni).with(only_tls(case.version)).with(curves(&["X25519", "P-256"]))
    };
    let sidecar =
        lab.bootstrap()
            .secrets(mesh.secrets(&mesh.workload("web")))
            .listeners(
                paths.iter().map(|path| listener(path.outbound, [chain([tcp_proxy(&path.name)])])),
            )
            .clusters(paths.iter().map(|path| {
                cluster(&path.name, [path.tap.address]).with(secured(client_tls(path)))
            }));
    let egress = lab.launch().program(&role.program_of(EnvoyIs::Egress)).start(egress).await;
    let sidecar = lab.launch().program(&role.program_of(EnvoyIs::Sidecar)).start(sidecar).await;

    for (earlier, path) in (0..).zip(&paths) {
        let what = format!("{} in {case:?}", path.sni);
        for _ in 0..2 {
            let mut wire = Caller::to(path.outbound).connect().await;
            assert_eq!(wire.receive_until("\n").await, Some(format!("{}\n", path.name)), "{what}");
            assert!(wire.echoes().await, "{what}");
        }
        let recordings = path.tap.recordings();
        assert!(
            recordings.iter().all(|recording| recording.sni().as_ref() == Some(&path.sni)),
            "{what}"
        );
        assert_eq!(recordings[0].has_hello_retry(), case.hello_retry, "{what}");

        // Envoy is the witness of what was negotiated.
        let (witness, prefix, pairs) = match role {
            EnvoyIs::Sidecar => (&sidecar, format!("cluster.{}", path.name), 1),
            EnvoyIs::Egress => {
                (&egress, format!("listener.{}_{}", address.ip(), address.port()), earlier + 1)
            }
        };
        let version = if case.version == TlsVersion::V1_2 { "TLSv1.2" } else { "TLSv1.3" };
        witness.expect_stat(&format!("{prefix}.ssl.versions.{version}"), 2 * pairs).await;
        witness.expect_stat(&format!("{prefix}.ssl.session_reused"), pairs).await;
    }
}

impl EnvoyIs {
    fn program_of(self, position: Self) -> Program {
        if self == position { envoy() } else { subject() }
    }
}

impl Case {
    fn all() -> [Self; 3] {
        [(TlsVersion::V1_2, false), (TlsVersion::V1_3, false), (TlsVersion::V1_3, true)]
            .map(|(version, hello_retry)| Self { version, hello_retry })
    }
}

fn curves(names: &[&str]) -> Value {
    json!({"common_tls_context": {"tls_params": {"ecdh_curves": names}}})
}
