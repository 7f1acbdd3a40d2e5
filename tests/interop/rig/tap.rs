//! A TCP relay that keeps what passed through it, to show what a handshake put on the wire.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use postern_lab::{Lab, Origin, Wire, server_name};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    net::TcpStream,
};

/// The start of the random value that marks a ServerHello as a HelloRetryRequest (RFC 8446, 4.1.3).
const RETRY_RANDOM: &[u8] = b"\xcf\x21\xad\x74\xe5\x9a\x61\x11";
/// After the headers of the record and the message, and the version.
const RANDOM_OFFSET: usize = 11;

pub(crate) struct Tap {
    pub(crate) address: SocketAddr,
    recordings: Arc<Mutex<Vec<Arc<Recording>>>>,
    _relay: Origin,
}

#[derive(Default)]
pub(crate) struct Recording {
    from_client: Mutex<Vec<u8>>,
    from_server: Mutex<Vec<u8>>,
}

impl Tap {
    pub(crate) fn before(lab: &Lab, server: SocketAddr) -> Self {
        let recordings = Arc::<Mutex<Vec<_>>>::default();
        let shared = Arc::clone(&recordings);
        let relay = lab.origin().script(move |client| {
            let recording = Arc::<Recording>::default();
            shared.lock().unwrap().push(Arc::clone(&recording));
            async move { drop(recording.relay(client, server).await) }
        });
        Self { address: relay.address, recordings, _relay: relay }
    }

    /// One for each connection, in order.
    pub(crate) fn recordings(&self) -> Vec<Arc<Recording>> {
        self.recordings.lock().unwrap().clone()
    }
}

impl Recording {
    pub(crate) fn sni(&self) -> Option<String> {
        server_name(&self.from_client.lock().unwrap())
    }

    pub(crate) fn has_hello_retry(&self) -> bool {
        self.from_server.lock().unwrap()[RANDOM_OFFSET..].starts_with(RETRY_RANDOM)
    }

    async fn relay(&self, client: Wire, server: SocketAddr) -> io::Result<((), ())> {
        let (client, server) = (split(client), TcpStream::connect(server).await?.into_split());
        tokio::try_join!(
            copy(client.0, server.1, &self.from_client),
            copy(server.0, client.1, &self.from_server)
        )
    }
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    kept: &Mutex<Vec<u8>>,
) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(16 * 1024);
    while from.read_buf(&mut bytes).await? > 0 {
        kept.lock().unwrap().extend(&bytes);
        to.write_all(&bytes).await?;
        bytes.clear();
    }
    to.shutdown().await
}
