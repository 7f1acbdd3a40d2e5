//! Someone who calls the proxy: where to, from where, and with which TLS and HTTP.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::Version;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};
use tokio_rustls::{TlsConnector, TlsStream};

use crate::{
    Call, Client, Identity, Outflow, Reply, Request, TlsSession, TlsVersion, Wire,
    tls::{Sessions, TlsSettings},
    wire::Transport,
    within,
};

/// Settings only: each method that sends something opens a new connection. Each method that
/// changes a setting returns a copy, so one caller can be the base of many.
#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    source: Option<IpAddr>,
    http: Version,
    /// With none, plaintext.
    server_name: Option<String>,
    tls: TlsSettings,
    sessions: Option<Arc<Sessions>>,
    preamble: Vec<u8>,
    /// Whether the preamble is a `CONNECT`, whose answer comes before anything else.
    tunnels: bool,
}

impl Caller {
    /// Plaintext, and HTTP/1.1.
    pub fn to(address: SocketAddr) -> Self {
        let stays_here = address.ip().is_loopback() || crate::namespaces::is_inside();
        assert!(stays_here, "the lab calls only loopback, not {address}");
        let tls = TlsSettings::default();
        Self {
            address,
            source: None,
            http: Version::HTTP_11,
            server_name: None,
            tls,
            sessions: None,
            preamble: Vec::new(),
            tunnels: false,
        }
    }

    /// The same caller, calling somewhere else.
    pub fn at(&self, address: SocketAddr) -> Self {
        Self { address: Self::to(address).address, ..self.clone() }
    }

    pub fn from(&self, source: impl Into<IpAddr>) -> Self {
        Self { source: Some(source.into()), ..self.clone() }
    }

    /// Sends these bytes first, before any TLS.
    pub fn after(&self, preamble: impl Into<Vec<u8>>) -> Self {
        Self { preamble: preamble.into(), tunnels: false, ..self.clone() }
    }

    /// Does all else, TLS included, inside a `CONNECT` with these header lines.
    pub fn inside(&self, target: &str, headers: &str) -> Self {
        let request = format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{headers}\r\n");
        Self { tunnels: true, ..self.after(request) }
    }

    /// With prior knowledge: it offers no ALPN of its own accord.
    pub fn http2(&self) -> Self {
        self.http(Version::HTTP_2)
    }

    pub fn http(&self, version: Version) -> Self {
        Self { http: version, ..self.clone() }
    }

    /// TLS that accepts any certificate. `sni` must be a DNS name, or an IP address to send none.
    pub fn tls(&self, sni: &str) -> Self {
        Self { server_name: Some(sni.into()), ..self.clone() }
    }

    /// Shows this certificate when asked for one, and forgets any sessions.
    pub fn identity(&self, identity: &Identity) -> Self {
        let tls = TlsSettings { identity: Some(identity.clone()), ..self.tls.clone() };
        Self { tls, sessions: None, ..self.clone() }
    }

    pub fn tls_version(&self, version: TlsVersion) -> Self {
        Self { tls: TlsSettings { version: Some(version), ..self.tls.clone() }, ..self.clone() }
    }

    pub fn alpn(&self, protocols: &[&str]) -> Self {
        let alpn = protocols.iter().map(|name| name.to_string()).collect();
        Self { tls: TlsSettings { alpn, ..self.tls.clone() }, ..self.clone() }
    }

    /// Keeps TLS sessions, shares them with its copies, and offers them under any SNI.
    pub fn resuming(&self) -> Self {
        Self { sessions: Some(Sessions::new(&self.tls)), ..self.clone() }
    }

    pub async fn connect(&self) -> Wire {
        self.try_connect().await.expect("connecting")
    }

    /// Under TLS 1.3 this succeeds even if the server goes on to refuse the client's certificate.
    pub async fn try_connect(&self) -> io::Result<Wire> {
        let socket = within("a connection", self.dial()).await?;
        self.secure(socket).await
    }

    /// Speaks its own TLS and HTTP inside a connection that is open already.
    pub async fn client_over(&self, wire: Wire) -> Client {
        Client::new(self.secure(wire).await.expect("a handshake"), self.http).await.unwrap()
    }

    pub(crate) async fn secure(&self, socket: impl Transport + 'static) -> io::Result<Wire> {
        let Some(name) = self.server_name.clone() else { return Ok(Wire::new(socket, None)) };

        let mut config = self.tls.client();
        if let Some(sessions) = &self.sessions {
            sessions.lend_to(&mut config);
        }
        let name = name.try_into().expect("an SNI that rustls can send");
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket);
        let stream = within("a TLS handshake", handshake).await?;
        let session = TlsSession::of(stream.get_ref().1);
        Ok(Wire::new(TlsStream::from(stream), Some(session)))
    }

    /// Whether a new connection reaches an echo origin.
    pub async fn echoes(&self) -> bool {
        match self.try_connect().await {
            Ok(mut wire) => wire.echoes().await,
            Err(_) => false,
        }
    }

    /// Sends `opening`, and returns the name of the [greeting](crate::OriginBuilder::greeting)
    /// origin that answers, if one does.
    pub async fn greeted_by(&self, opening: impl AsRef<[u8]>) -> Option<String> {
        let mut wire = self.try_connect().await.ok()?;
        wire.try_send(opening).await.ok()?;
        Some(wire.receive_until("\n").await?.trim_end().into())
    }

    /// A connection for several requests.
    pub async fn client(&self) -> Client {
        self.try_client().await.expect("connecting")
    }

    pub async fn try_client(&self) -> io::Result<Client> {
        Client::new(self.try_connect().await?, self.http).await
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.send(Request::get(target)).await
    }

    pub async fn try_get(&self, target: &str) -> io::Result<Reply> {
        self.try_send(Request::get(target)).await
    }

    pub async fn send(&self, request: Request) -> Reply {
        self.try_send(request).await.expect("a whole response")
    }

    pub async fn try_send(&self, request: Request) -> io::Result<Reply> {
        self.try_client().await?.try_send(request).await
    }

    /// Sends a whole request without waiting for its response.
    pub async fn start(&self, request: Request) -> Call {
        let mut client = self.client().await;
        let mut call = client.start(request).await;
        call.client = Some(client);
        call
    }

    /// Sends a request's head. Its body is for the test to write.
    pub async fn stream(&self, request: Request) -> (Outflow, Call) {
        let mut client = self.client().await;
        let (body, mut call) = client.stream(request).await;
        call.client = Some(client);
        (body, call)
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let socket =
            if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
        }
        let mut stream = socket.connect(self.address).await?;
        stream.write_all(&self.preamble).await?;
        let mut answer = Vec::new();
        while self.tunnels && !answer.ends_with(b"\r\n\r\n") {
            answer.push(stream.read_u8().await?);
        }
        match !self.tunnels || answer.starts_with(b"HTTP/1.1 200 ") {
            true => Ok(stream),
            false => Err(io::Error::other(String::from_utf8_lossy(&answer))),
        }
    }
}
