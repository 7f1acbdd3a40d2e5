//! Reaching an endpoint through a parent proxy's tunnel.

mod connect;
mod credentials;
mod scope;

use std::{net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::oneshot,
};

use self::connect::Reply;
pub(super) use self::{credentials::Credentials, scope::is_given};
use super::{
    link::{Link, passable},
    stage::Stage,
};
use crate::{
    config::{self, Address, AddressGuard, DnsOptions, Family, Location, ParentUrl},
    dns::Resolver,
    net::{Cause, Failure, Socket},
    tls::{ClientContext, ClientSettings},
};

const DNS: DnsOptions = DnsOptions {
    family: Family::Both,
    respect_ttl: true,
    full_names_first: true,
    ..DnsOptions::DEFAULT
};

/// Enough for the head of most replies in one read.
const READ_SIZE: usize = 1024;

/// Where the proxy takes calls now. A parent that is there would be asked for its own tunnel.
pub(crate) type OwnPorts = ArcSwap<Vec<SocketAddr>>;

pub(crate) struct Parent {
    pub(super) config: Arc<config::Parent>,
    tls: Option<ClientContext>,
    credentials: Option<Arc<Credentials>>,
    resolver: Resolver,
    own_ports: Arc<OwnPorts>,
}

impl Parent {
    /// `tls` has the settings of `config.tls`.
    pub(crate) fn new(
        config: Arc<config::Parent>,
        tls: Option<ClientSettings>,
        resolver: &Resolver,
        own_ports: &Arc<OwnPorts>,
    ) -> Self {
        Self {
            tls: tls.map(ClientContext::new),
            credentials: config.credentials.as_deref().map(Credentials::of),
            config,
            resolver: resolver.clone(),
            own_ports: own_ports.clone(),
        }
    }

    pub(super) fn url(&self) -> &ParentUrl {
        &self.config.url
    }

    pub(super) fn carries(&self, location: &Location) -> bool {
        is_given(&self.config, location)
    }

    /// What the origin has already sent is left to be read.
    pub(super) async fn tunnel(
        &self,
        link: &Link,
        target: &Address,
        stage: &mut Stage,
    ) -> Result<Socket, Failure> {
        *stage = Stage::Parent;
        let authorization = match &self.credentials {
            Some(credentials) => Some(credentials.clone().authorization().await?),
            None => None,
        };
        let mut socket = self.connect(link, stage).await?;
        *stage = Stage::Tunnel;
        let broken = |error| self.failure(Cause::ParentProtocol, format!("broke off: {error}"));
        let request = connect::request(target, authorization.as_deref());
        socket.write_all(request.as_bytes()).await.map_err(broken)?;
        let mut received = Vec::new();
        loop {
            received.reserve(READ_SIZE);
            let reply = match socket.read_buf(&mut received).await.map_err(broken)? {
                0 => Reply::Refused(Cause::ParentProtocol, "closed without a reply".into()),
                _ => Reply::read(&received, authorization.is_some()),
            };
            match reply {
                Reply::Unfinished => {}
                Reply::Refused(cause, what) => {
                    return Err(self.failure(cause, format!("was asked for {target}, and {what}")));
                }
                Reply::Open { head } => {
                    socket.unread(received.split_off(head));
                    return Ok(socket);
                }
            }
        }
    }

    async fn connect(&self, link: &Link, stage: &mut Stage) -> Result<Socket, Failure> {
        let unreachable = |why: Failure| match why.cause() {
            Cause::Loop => self.failure(Cause::Loop, format!("is this proxy: {}", why.detail())),
            _ => {
                let what = format!("cannot be reached: {}", why.detail());
                self.failure(Cause::ParentUnreachable, what)
            }
        };
        let untrusted = |why: Failure| {
            self.failure(Cause::ParentTls, format!("failed the TLS handshake: {}", why.detail()))
        };
        let addresses = self.addresses().await.map_err(unreachable)?;
        let addresses = passable(&self.guard(link), addresses).map_err(unreachable)?;
        let socket = link.connect(&addresses).await.map_err(unreachable)?;
        let Some(tls) = &self.tls else { return Ok(socket) };
        *stage = Stage::ParentTls;
        tls.wrap(socket, &["http/1.1"]).await.map_err(untrusted)
    }

    async fn addresses(&self) -> Result<Vec<Address>, Failure> {
        let ParentUrl { host, port, .. } = self.url().clone();
        if let Some(ip) = self.url().ip() {
            return Ok(vec![Address::Ip(SocketAddr::new(ip, port))]);
        }
        let (resolver, (sender, answer)) = (self.resolver.clone(), oneshot::channel());
        self.resolver.spawn(async move {
            // The call may have given up.
            let _ = sender.send(resolver.resolve(&host, port, &DNS).await.found);
        });
        let targets = answer.await.map_err(|why| Failure::from_error(Cause::DnsError, &why))??;
        Ok(targets.into_iter().flat_map(|target| target.addresses).map(Address::Ip).collect())
    }

    /// The process's parent is the operator's choice, so no deny list applies to it.
    fn guard(&self, link: &Link) -> AddressGuard {
        let (of_cluster, bound) = (link.guard.load(), self.own_ports.load());
        let own = of_cluster.own.iter().chain(bound.iter()).copied().collect();
        let denied =
            if self.config.is_of_service { of_cluster.denied.clone() } else { Arc::default() };
        AddressGuard {
            denied,
            own,
            virtual_range: of_cluster.virtual_range,
            ..AddressGuard::default()
        }
    }

    /// `what` completes "the parent proxy ...".
    pub(super) fn failure(&self, cause: Cause, what: String) -> Failure {
        Failure::new(cause, format!("the parent proxy {} {what}", self.url()))
    }
}

impl PartialEq for Parent {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.tls.as_ref().map(ClientContext::settings));
        self.config == other.config && own == others
    }
}
