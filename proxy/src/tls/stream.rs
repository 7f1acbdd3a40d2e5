//! A connection that may or may not be encrypted.
//!
//! rustls is driven directly rather than through tokio-rustls, which reads 4 KiB for each system
//! call. Here one call fills the worker's buffer, and one sends all the records of a write.

use std::{
    cell::RefCell,
    io::{self, BufRead, IoSlice, Write},
    pin::Pin,
    task::{Context, Poll, ready},
};

use rustls::{Connection, HandshakeKind, ProtocolVersion};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use super::{records::Records, verifier::Renegotiation};
use crate::net::{CloseNotify, Duplex, Socket};

/// The most that one system call moves, and so the most that waits for a slow peer.
const BATCH: usize = 256 * 1024;

/// Reading less than a whole record could yield nothing.
const LARGEST_RECORD: usize = 18 * 1024;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH]);
}

pub(crate) struct Stream {
    socket: Socket,
    session: Option<Box<Session>>,
}

struct Session {
    connection: Connection,
    /// Plaintext that was read too early and given back.
    unread: Vec<u8>,
    /// An error that waits for the plaintext before it to be taken.
    error: Option<io::Error>,
    /// The origin asked to renegotiate, and has sent no data since. If it gives up now, that is why.
    declined_renegotiation: bool,
    records: Records,
    close_notify: CloseNotify,
}

impl Stream {
    pub(crate) fn plain(socket: Socket) -> Self {
        Self { socket, session: None }
    }

    pub(super) fn secured(socket: Socket, mut connection: Connection) -> Self {
        connection.set_buffer_limit(Some(BATCH));
        let session = Session {
            connection,
            unread: Vec::new(),
            error: None,
            declined_renegotiation: false,
            records: Records::default(),
            close_notify: CloseNotify::default(),
        };
        Self { socket, session: Some(Box::new(session)) }
    }

    pub(crate) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.session.is_none()
    }

    /// The protocol that ALPN chose.
    pub(crate) fn protocol(&self) -> Option<&[u8]> {
        self.session.as_ref()?.connection.alpn_protocol()
    }

    pub(super) fn connection(&self) -> Option<&Connection> {
        Some(&self.session.as_ref()?.connection)
    }

    pub(crate) fn is_resumed(&self) -> bool {
        let kind = self.session.as_ref().and_then(|session| session.connection.handshake_kind());
        kind == Some(HandshakeKind::Resumed)
    }

    /// Makes `bytes` the next thing that is read.
    pub(crate) fn unread(&mut self, mut bytes: Vec<u8>) {
        match &mut self.session {
            None => self.socket.unread(bytes),
            Some(session) => {
                bytes.append(&mut session.unread);
                session.unread = bytes;
            }
        }
    }
}

impl Session {
    fn poll_read(
        &mut self,
        socket: &mut Socket,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        if !self.unread.is_empty() {
            let rest = self.unread.split_off(self.unread.len().min(buf.remaining()));
            buf.put_slice(&std::mem::replace(&mut self.unread, rest));
        }
        loop {
            let ended = self.take_plaintext(buf);
            if buf.filled().len() > before || buf.remaining() == 0 {
                return Poll::Ready(Ok(()));
            }
            if ended {
                return Poll::Ready(self.end(Ok(())));
            }
            if let Some(error) = self.error.take() {
                return Poll::Ready(self.end(Err(error)));
            }
            let closed = ready!(CIPHERTEXT.with_borrow_mut(|scratch| -> Poll<io::Result<bool>> {
                let len = buf.remaining().clamp(LARGEST_RECORD, BATCH);
                let mut read = ReadBuf::new(scratch.get_mut(..len).unwrap_or_default());
                ready!(Pin::new(&mut *socket).poll_read(cx, &mut read))?;
                let mut ciphertext = read.filled();
                self.error = self.decrypt(&mut ciphertext, buf).err();
                let taken = read.filled().len() - ciphertext.len();
                self.records.follow(read.filled().get(..taken).unwrap_or_default());
                socket.unread(ciphertext.to_vec());
                Poll::Ready(Ok(read.filled().is_empty()))
            }))?;
            if closed {
                let outcome = self.records.closed(&mut self.close_notify);
                return Poll::Ready(self.end(outcome));
            }
            if self.connection.wants_write() {
                // An alert, which has no writer to wait for. Failing to send it changes nothing.
                let _ = self
                    .connection
                    .write_tls(&mut Sink(|parts: &[IoSlice<'_>]| socket.try_write(parts)));
            }
        }
    }

    fn end(&self, outcome: io::Result<()>) -> io::Result<()> {
        if self.declined_renegotiation { Err(Renegotiation.into()) } else { outcome }
    }

    /// Stops early when `buf` is full, or the peer has said that it is done.
    fn decrypt(&mut self, ciphertext: &mut &[u8], buf: &mut ReadBuf<'_>) -> io::Result<()> {
        while !ciphertext.is_empty()
            && buf.remaining() > 0
            && self.connection.read_tls(ciphertext)? > 0
        {
            let was_silent = !self.connection.wants_write();
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            if state.plaintext_bytes_to_read() > 0 {
                self.declined_renegotiation = false;
                self.take_plaintext(buf);
            } else if was_silent && state.tls_bytes_to_write() > 0 {
                // rustls does not report it, but answers nothing else that a TLS 1.2 server sends.
                self.declined_renegotiation = matches!(self.connection, Connection::Client(_))
                    && self.connection.protocol_version() == Some(ProtocolVersion::TLSv1_2);
            }
        }
        Ok(())
    }

    /// Returns whether the end was reached.
    fn take_plaintext(&mut self, buf: &mut ReadBuf<'_>) -> bool {
        let mut reader = self.connection.reader();
        while buf.remaining() > 0 {
            let Ok(chunk) = reader.fill_buf() else { break };
            if chunk.is_empty() {
                return true;
            }
            let taken = chunk.get(..buf.remaining()).unwrap_or(chunk);
            buf.put_slice(taken);
            let len = taken.len();
            reader.consume(len);
        }
        false
    }

    fn poll_send(&mut self, socket: &mut Socket, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.connection.wants_write() {
            let write = |parts: &[IoSlice<'_>]| match Pin::new(&mut *socket)
                .poll_write_vectored(cx, parts)
            {
                Poll::Ready(written) => written,
                Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
            };
            match self.connection.write_tls(&mut Sink(write)) {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// Lets rustls write through a closure.
struct Sink<F>(F);

impl<F: FnMut(&[IoSlice<'_>]) -> io::Result<usize>> Write for Sink<F> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Duplex for Stream {
    fn bare(&self) -> Option<&TcpStream> {
        self.socket.bare().filter(|_| self.session.is_none())
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        match &mut self.session {
            Some(session) => Some(&mut session.close_notify),
            None => self.socket.close_notify(),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => session.poll_read(socket, cx, buf),
            Self { socket, session: None } => Pin::new(socket).poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => {
                ready!(session.poll_send(socket, cx))?;
                Poll::Ready(session.connection.writer().write_vectored(parts))
            }
            Self { socket, session: None } => Pin::new(socket).poll_write_vectored(cx, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self { socket, session: Some(session) } => session.poll_send(socket, cx),
            Self { session: None, .. } => Poll::Ready(Ok(())),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, session } = self.get_mut();
        if let Some(session) = session {
            if !session.close_notify.withheld {
                session.connection.send_close_notify();
            }
            ready!(session.poll_send(socket, cx))?;
        }
        Pin::new(socket).poll_shutdown(cx)
    }
}
