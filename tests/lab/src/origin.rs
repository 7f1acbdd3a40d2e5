//! Servers for the proxy to reach, which remember what they saw.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use rustls::{ServerConfig, server::Acceptor};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Mutex as AsyncMutex, mpsc},
    task::JoinSet,
};
use tokio_rustls::{LazyConfigAcceptor, TlsStream};

use crate::{Ca, Identity, SeenRequest, TlsSession, TlsVersion, Wire, tls::TlsSettings, within};

/// A running server. Dropping it closes its port and its connections.
///
/// A manual origin hands each [`Wire`] or [`Exchange`](crate::Exchange) to the test, as its `T`.
pub struct Origin<T = ()> {
    pub address: SocketAddr,
    seen: Arc<Seen>,
    arrivals: AsyncMutex<mpsc::UnboundedReceiver<T>>,
    server: JoinSet<()>,
}

/// Where an origin listens and with which TLS. A last call picks the protocol and starts it.
pub struct OriginBuilder {
    address: SocketAddr,
    pub(crate) name: String,
    tls: TlsSettings,
    client_ca: Option<String>,
}

#[derive(Clone, Debug)]
pub struct SeenConnection {
    pub source: SocketAddr,
    /// `None` for plaintext, and for a handshake that has not succeeded.
    pub tls: Option<TlsSession>,
}

#[derive(Default)]
pub(crate) struct Seen {
    connections: Mutex<Vec<SeenConnection>>,
    pub requests: Mutex<Vec<SeenRequest>>,
    tally: Arc<AtomicUsize>,
}

/// A connection that is ready for its protocol.
pub(crate) struct Accepted<T> {
    pub wire: Wire,
    /// Its place in [`Origin::connections`].
    pub index: usize,
    pub seen: Arc<Seen>,
    pub test: mpsc::UnboundedSender<T>,
}

impl<T> Origin<T> {
    /// The next connection or request of a manual origin.
    pub async fn next(&self) -> T {
        within("the origin to be called", self.arrivals.lock().await.recv()).await.unwrap()
    }

    /// All that were ever accepted, in order.
    pub fn connections(&self) -> Vec<SeenConnection> {
        self.seen.connections.lock().unwrap().clone()
    }

    /// How many connections the origin's end still holds.
    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.seen.tally) - 1
    }

    /// All that it has read, over all connections and inside any TLS.
    pub fn bytes_received(&self) -> usize {
        self.seen.tally.load(Ordering::Relaxed)
    }

    /// Every HTTP request whose head has arrived, in order.
    pub fn requests(&self) -> Vec<SeenRequest> {
        self.seen.requests.lock().unwrap().clone()
    }

    /// Frees the record of requests, each of which keeps a read buffer alive.
    pub fn forget_requests(&self) {
        self.seen.requests.lock().unwrap().clear();
    }

    pub fn last_request(&self) -> SeenRequest {
        self.seen.requests.lock().unwrap().last().expect("a request at the origin").clone()
    }

    /// Like dropping it, but the port is closed by the time that this returns.
    pub async fn stop(&mut self) {
        self.server.shutdown().await;
    }
}

impl OriginBuilder {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, name: "origin".into(), tls: TlsSettings::default(), client_ca: None }
    }

    pub fn at(self, address: impl Into<SocketAddr>) -> Self {
        Self { address: address.into(), ..self }
    }

    /// What it answers or greets with.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn tls(mut self, identity: &Identity) -> Self {
        self.tls.identity = Some(identity.clone());
        self
    }

    /// TLS that demands a client certificate from `client_ca`.
    pub fn mtls(self, identity: &Identity, client_ca: &Ca) -> Self {
        Self { client_ca: Some(client_ca.pem.clone()), ..self.tls(identity) }
    }

    pub fn tls_version(mut self, version: TlsVersion) -> Self {
        self.tls.version = Some(version);
        self
    }

    /// A client that offers only other protocols is refused.
    pub fn alpn(mut self, protocols: &[&str]) -> Self {
        self.tls.alpn = protocols.iter().map(|name| name.to_string()).collect();
        self
    }

    /// Sends back what it receives.
    pub fn echo(self) -> Origin {
        self.script(async |wire| drop(wire.echo().await))
    }

    /// Speaks first, with its name and a newline, and then echoes.
    pub fn greeting(self) -> Origin {
        let greeting = format!("{}\n", self.name);
        self.script(move |mut wire| {
            let greeting = greeting.clone();
            async move {
                if wire.try_send(greeting).await.is_ok() {
                    drop(wire.echo().await);
                }
            }
        })
    }

    /// Runs `script` on each connection.
    pub fn script<F>(self, script: impl Fn(Wire) -> F + Send + Sync + 'static) -> Origin
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.start(move |accepted| script(accepted.wire))
    }

    /// Leaves each connection to the test, which takes it with [`Origin::next`].
    pub fn manual(self) -> Origin<Wire> {
        self.start(async |accepted: Accepted<Wire>| drop(accepted.test.send(accepted.wire)))
    }

    pub(crate) fn start<T: Send + 'static, F: Future<Output = ()> + Send + 'static>(
        self,
        serve: impl Fn(Accepted<T>) -> F + Send + Sync + 'static,
    ) -> Origin<T> {
        let listener = listen(self.address).expect("listening");
        let address = listener.local_addr().unwrap();
        let (tls, serve) = (self.tls.server(self.client_ca.as_deref()), Arc::new(serve));
        let (test, arrivals) = mpsc::unbounded_channel();
        let mut origin = Origin {
            address,
            seen: Arc::default(),
            arrivals: arrivals.into(),
            server: JoinSet::new(),
        };

        let seen = origin.seen.clone();
        origin.server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, source) = listener.accept().await.expect("accepting");
                let index = seen.connection_from(source);
                let (tls, serve, seen, test) =
                    (tls.clone(), serve.clone(), seen.clone(), test.clone());
                connections.spawn(async move {
                    let tally = seen.tally.clone();
                    let Ok(mut wire) = handshake(socket, tls).await else { return };
                    wire.tally = tally;
                    seen.connections.lock().unwrap()[index].tls = wire.tls.clone();
                    serve(Accepted { wire, index, seen, test }).await;
                });
                while connections.try_join_next().is_some() {}
            }
        });
        origin
    }
}

impl Seen {
    fn connection_from(&self, source: SocketAddr) -> usize {
        let mut connections = self.connections.lock().unwrap();
        connections.push(SeenConnection { source, tls: None });
        connections.len() - 1
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn handshake(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Wire> {
    let Some(config) = tls else { return Ok(Wire::new(socket, None)) };
    let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
    let hello = start.client_hello();
    let sni = hello.server_name().map(String::from);
    let offered = hello.alpn().into_iter().flatten();
    let offered_alpn = offered.map(|name| String::from_utf8_lossy(name).into()).collect();

    let stream = start.into_stream(config).await?;
    let session = TlsSession { sni, offered_alpn, ..TlsSession::of(stream.get_ref().1) };
    Ok(Wire::new(TlsStream::from(stream), Some(session)))
}
