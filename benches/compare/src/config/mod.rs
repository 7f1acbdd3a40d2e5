//! Each proxy's configuration for a scenario, and the command that runs it.

pub(crate) mod bootstrap;
mod haproxy;
mod nginx;
mod resources;

use std::{net::SocketAddr, process::Command};

use postern_lab::{Lab, kuma::Bootstrap};

use crate::{
    program::{Kind, Program},
    scenario::Shape,
    tls::Credentials,
};

/// Without this, OpenSSL makes two session tickets for each handshake, though none is ever used.
const OPENSSL_WITHOUT_TICKETS: &str = "\
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = defaults
[defaults]
NumTickets = 0
";

/// What a configuration is made from.
pub(crate) struct Site<'a> {
    pub(crate) shape: Shape,
    pub(crate) credentials: &'a Credentials,
    pub(crate) listen: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) origin: SocketAddr,
    /// For Envoy and postern. The others have one.
    pub(crate) workers: usize,
    /// How many callers the proxy's limits must let in.
    pub(crate) connections: usize,
}

pub(crate) fn command(program: &Program, lab: &Lab, site: &Site) -> Command {
    let mut command = Command::new(&program.path);
    let openssl = || lab.file("openssl.cnf", OPENSSL_WITHOUT_TICKETS);
    match program.kind {
        Kind::Envoy | Kind::Postern => {
            let bootstrap = bootstrap::with_one_service(lab, site);
            return from_bootstrap(program, lab, bootstrap, site.workers);
        }
        Kind::Haproxy => command
            .args(["-db", "-f"])
            .arg(lab.file("haproxy.cfg", haproxy::configuration(lab, site)))
            .env("OPENSSL_CONF", openssl()),
        Kind::Nginx => command
            .args(["-e", "stderr", "-p"])
            .arg(lab.folder())
            .arg("-c")
            .arg(lab.file("nginx.conf", nginx::configuration(&program.path, lab, site)))
            .env("OPENSSL_CONF", openssl()),
        Kind::PosternRun => command
            .arg("run")
            .arg(lab.resources("services.yaml", [resources::service(lab, site)]))
            .args(["--access-log", "/dev/null"])
            .args(["--workers", "1", "--listen", &lab.address().to_string()])
            .args(["--admin", &site.admin.to_string()])
            .args(["--dns-server", &lab.dns.address.to_string()]),
    };
    command
}

pub(crate) fn from_bootstrap(
    program: &Program,
    lab: &Lab,
    mut bootstrap: Bootstrap,
    workers: usize,
) -> Command {
    if program.kind == Kind::Envoy {
        bootstrap = bootstrap::tuned_for_envoy(bootstrap);
    }
    let mut command = Command::new(&program.path);
    command.arg("-c").arg(lab.file("bootstrap.json", format!("{:#}", bootstrap.json)));
    command.args(["--concurrency", &workers.to_string()]);
    command.args(["--disable-hot-restart", "--log-level", "warn"]);
    command
}
