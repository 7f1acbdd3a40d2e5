//! Asks an origin for TLS in its protocol's own way. Whatever is not consent ends the connection.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod smtp;

use std::net::Ipv4Addr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::smtp::Reply;
pub(super) use self::smtp::greeting;
use super::stage::quoted;
use crate::{
    config::Starttls,
    net::{Cause, Failure, Socket},
};

/// PostgreSQL's `SSLRequest`: its length, and a version that no server has.
pub(crate) const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

const READ_SIZE: usize = 1024;

/// Returns when the next thing on `socket` is to be the handshake.
pub(super) async fn negotiate(protocol: Starttls, socket: &mut Socket) -> Result<(), Failure> {
    match protocol {
        Starttls::Postgres => {
            let mut answer = Vec::new();
            socket.write_all(&SSL_REQUEST).await.map_err(broken)?;
            receive(socket, &mut answer).await?;
            postgres_consent(&answer)
        }
        Starttls::Smtp => {
            expect(socket, 220, "the connection").await?;
            let own = socket.local_address().map_or(Ipv4Addr::LOCALHOST.into(), |own| own.ip());
            socket.write_all(smtp::hello(own).as_bytes()).await.map_err(broken)?;
            if !expect(socket, 250, "EHLO").await?.offers_starttls {
                return Err(refused("the SMTP server does not offer STARTTLS".into()));
            }
            socket.write_all(b"STARTTLS\r\n").await.map_err(broken)?;
            expect(socket, 220, "STARTTLS").await.map(drop)
        }
    }
}

fn postgres_consent(answer: &[u8]) -> Result<(), Failure> {
    match answer {
        b"S" => Ok(()),
        [b'N'] => Err(refused("the PostgreSQL server has TLS turned off".into())),
        // Anyone on the path could have written its text, so libpq does not show it either.
        [b'E', ..] => Err(refused("the PostgreSQL server answered with an error".into())),
        [b'S', ..] => Err(violation("more than PostgreSQL's consent came before the handshake")),
        _ => Err(violation(&format!("this is not PostgreSQL's answer: {}", quoted(answer)))),
    }
}

/// The reply to `what`, which must have this code, and after which the server must be silent.
async fn expect(socket: &mut Socket, code: u16, what: &str) -> Result<Reply, Failure> {
    let mut received = Vec::new();
    loop {
        receive(socket, &mut received).await?;
        let Some(reply) = Reply::read(&received).map_err(|why| violation(&why))? else { continue };
        return if reply.code != code {
            Err(refused(format!("the SMTP server refused {what}: {}", reply.first_line)))
        } else if reply.length < received.len() {
            Err(violation(&format!("more than the reply to {what} came before the handshake")))
        } else {
            Ok(reply)
        };
    }
}

async fn receive(socket: &mut Socket, received: &mut Vec<u8>) -> Result<(), Failure> {
    received.reserve(READ_SIZE);
    match socket.read_buf(received).await.map_err(broken)? {
        0 => Err(violation("the origin closed the connection before it agreed to TLS")),
        _ => Ok(()),
    }
}

fn refused(detail: String) -> Failure {
    Failure::new(Cause::StarttlsRefused, detail)
}

fn violation(detail: &str) -> Failure {
    Failure::new(Cause::StarttlsProtocol, detail.to_owned())
}

fn broken(error: std::io::Error) -> Failure {
    violation(&format!("the connection broke before the origin agreed to TLS: {error}"))
}
