//! Drives a handshake one record at a time, so that the SNI alias can edit the hellos.

use std::io;

use rustls::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::alias::Alias;
use crate::net::{Socket, hello::RECORD_HEADER};

/// Room for a usual flight of certificates in one read.
const READ_SIZE: usize = 4096;

/// The record types that TLS defines.
const RECORD_TYPES: std::ops::RangeInclusive<u8> = 20..=24;

/// A failure of TLS itself is an `io::Error` that wraps a `rustls::Error`.
pub(super) async fn complete(
    socket: &mut Socket,
    connection: &mut Connection,
    mut alias: Option<Alias>,
) -> io::Result<()> {
    let mut incoming = Vec::new();
    loop {
        let processed = process_records(&mut incoming, connection, &mut alias);
        // After an error this sends the alert.
        let sent = send(socket, connection, alias.as_ref()).await;
        processed.and(sent)?;
        if !connection.is_handshaking() {
            socket.unread(incoming);
            return Ok(());
        }
        incoming.reserve(READ_SIZE);
        if socket.read_buf(&mut incoming).await? == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "closed during the TLS handshake",
            ));
        }
    }
}

fn process_records(
    incoming: &mut Vec<u8>,
    connection: &mut Connection,
    alias: &mut Option<Alias>,
) -> io::Result<()> {
    let mut rest = incoming.as_mut_slice();
    while connection.is_handshaking()
        && let &mut [kind, _, _, high, low, ..] = rest
    {
        // What is not TLS has no length to wait for: rustls refuses it by the header alone.
        let body = if RECORD_TYPES.contains(&kind) { u16::from_be_bytes([high, low]) } else { 0 };
        let Some(record) = rest.split_off_mut(..RECORD_HEADER + usize::from(body)) else { break };
        if let Some(alias) = alias {
            alias.edit_incoming(record);
        }
        let mut record = &*record;
        while !record.is_empty() && connection.read_tls(&mut record)? > 0 {
            Alias::in_force(alias, || connection.process_new_packets())
                .map_err(io::Error::other)?;
        }
    }
    let left = rest.len();
    incoming.drain(..incoming.len() - left);
    Ok(())
}

async fn send(
    socket: &mut Socket,
    connection: &mut Connection,
    alias: Option<&Alias>,
) -> io::Result<()> {
    let mut records = Vec::new();
    while connection.wants_write() {
        connection.write_tls(&mut records)?;
    }
    if let Some(alias) = alias {
        alias.edit_outgoing(&mut records);
    }
    socket.write_all(&records).await
}
