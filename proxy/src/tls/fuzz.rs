//! Properties of a connection's first bytes: a PROXY header, a ClientHello and its alias.

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;

use super::alias::{Alias, as_on_the_wire};
use crate::net::{
    hello::{self, Hello, RECORD_HEADER},
    proxy_header,
};

pub(crate) fn opening(mut wire: &[u8]) {
    if let Ok(Some(header)) = proxy_header::parse(wire) {
        let (own, rest) = wire.split_at(header.length);
        assert_eq!(proxy_header::parse(own.split_at(own.len() - 1).0), Ok(None));
        assert_eq!(proxy_header::parse(own), Ok(Some(header)));
        wire = rest;
    }
    let whole = read(wire, wire.len());
    assert_eq!(whole, read(wire, wire.len() / 3), "a split changes the hello");
    let (Some(name), &[_, _, _, high, low, ..]) = (whole.and_then(|it| it.server_name), wire)
    else {
        return;
    };
    alias(&name, wire.split_at(RECORD_HEADER + usize::from(u16::from_be_bytes([high, low]))).0);
}

fn read(wire: &[u8], split: usize) -> Option<Hello> {
    let (first, second) = wire.split_at(split);
    hello::read(&mut first.chain(second), &mut Vec::new()).now_or_never()?.ok()?
}

/// rustls is shown the alias or the record as it came, and always hashes what came.
fn alias(name: &[u8], record: &[u8]) {
    let (Some(mut accepting), Some(sending)) =
        (Alias::for_accepting(name), Alias::for_sending(name))
    else {
        return;
    };
    let mut edited = record.to_vec();
    accepting.edit_incoming(&mut edited);
    if edited != record {
        let shown = read(&edited, 0).and_then(|hello| hello.server_name);
        assert_eq!(shown.as_deref(), Some(accepting.shown().as_ref().as_bytes()));

        let mut sent = edited.clone();
        sending.edit_outgoing(&mut sent);
        assert_eq!(sent, record);
    }
    let [message, original] = [&edited, record].map(|it| it.split_at(RECORD_HEADER).1);
    assert_eq!(Alias::in_force(&mut Some(accepting), || as_on_the_wire(message)), original);
}
