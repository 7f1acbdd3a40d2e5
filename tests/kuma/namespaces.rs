//! Runs a test where only loopback exists: `kuma-cp` listens on every interface, at fixed ports.

use std::{env, process::Command};

use postern_lab::Lab;
use tokio::net::UdpSocket;

const INSIDE: &str = "POSTERN_TEST_IN_NAMESPACES";

/// Starts this program again in new namespaces, for the test `name` alone, which there runs `test`.
/// The namespace of processes ends whatever the test leaves behind.
pub(crate) fn isolate(name: &str, test: impl Future<Output = ()>) {
    if env::var_os(INSIDE).is_some() {
        succeed(Command::new("ip").args(["link", "set", "lo", "up"]));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        return runtime.unwrap().block_on(test);
    }

    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"])
        .arg(env::current_exe().unwrap())
        .args(["--exact", name, "--nocapture"])
        .env(INSIDE, "1")
        .output()
        .expect("running unshare");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let summary = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && summary.contains(" 1 passed"), "{name} did not pass");
}

/// Makes the lab's DNS server the system's, because Kuma's bootstrap names no resolver.
pub(crate) async fn resolve_through(lab: &Lab) {
    let configuration = lab.file("resolv.conf", "nameserver 127.0.0.1\n");
    succeed(Command::new("mount").arg("--bind").arg(configuration).arg("/etc/resolv.conf"));

    // `resolv.conf` cannot name a port.
    let front = UdpSocket::bind("127.0.0.1:53").await.unwrap();
    let back = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    back.connect(lab.dns.address).await.unwrap();
    tokio::spawn(async move {
        let mut packet = [0; 4096];
        loop {
            let (length, resolver) = front.recv_from(&mut packet).await.unwrap();
            back.send(&packet[..length]).await.unwrap();
            let length = back.recv(&mut packet).await.unwrap();
            front.send_to(&packet[..length], resolver).await.unwrap();
        }
    });
}

fn succeed(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("running {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
