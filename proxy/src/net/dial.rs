//! Opens a connection to the first of an endpoint's addresses that answers (RFC 8305).

use std::{
    io,
    net::{SocketAddr, UdpSocket},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::{TcpSocket, UnixStream};

use super::{Socket, bind::kernel_path, descriptors, own_dials};
use crate::config::{Address, SourceBinding};

/// How long an attempt runs alone before the next one joins it, as RFC 8305 recommends.
const HEAD_START: Duration = Duration::from_millis(250);

/// If all fail, the error is that of the first, which is the preferred address.
pub(crate) async fn dial(addresses: &[Address]) -> io::Result<Socket> {
    dial_from(None, addresses).await
}

pub(crate) async fn dial_from(
    source: Option<&SourceBinding>,
    addresses: &[Address],
) -> io::Result<Socket> {
    let dial_one = |address| dial_one(source, address);
    if let [only] = addresses {
        return dial_one(only).await;
    }
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut first_error = None;
    loop {
        attempts.extend(untried.next().map(dial_one));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(socket))) => return Ok(socket),
            Ok(Some(Err(error))) => first_error = first_error.or(Some(error)),
            Ok(None) => return Err(first_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            Err(_still_waiting) => {}
        }
    }
}

async fn dial_one(source: Option<&SourceBinding>, address: &Address) -> io::Result<Socket> {
    match address {
        Address::Ip(address) => {
            let (stream, own_dial) = match source {
                None => own_dials::connect(*address).await?,
                Some(source) => (bound(source, *address)?.connect(*address).await?, None),
            };
            stream.set_nodelay(true)?;
            let mut socket = Socket::from(stream);
            socket.own_dial = own_dial;
            Ok(socket)
        }
        Address::Unix(path) => {
            let stream = UnixStream::connect(kernel_path(path)).await?;
            descriptors::check(&stream).map(|()| stream.into())
        }
        Address::Unresolved(..) => Err(io::ErrorKind::AddrNotAvailable.into()),
    }
}

fn bound(source: &SourceBinding, peer: SocketAddr) -> io::Result<TcpSocket> {
    let socket = descriptors::tcp_socket(peer)?;
    let alike = source.addresses.iter().find(|local| local.is_ipv4() == peer.is_ipv4());
    let Some(&local) = alike.or(source.addresses.first()) else { return Ok(socket) };
    if source.freebind {
        // Linux takes this option on sockets of both families.
        SockRef::from(&socket).set_freebind_v4(true)?;
    }
    socket.bind(local).map_err(|error| {
        io::Error::other(format!("binding the source address {local}: {error}"))
    })?;
    Ok(socket)
}

/// Whether `address` is one of this machine's. Finding out sends nothing, but takes a descriptor.
pub(crate) fn is_local(mut address: SocketAddr) -> io::Result<bool> {
    address.set_ip(address.ip().to_canonical());
    let mut any_port = address;
    any_port.set_port(0);
    // With `ip_nonlocal_bind` any address can be bound, but no route leads from a foreign one.
    locality(UdpSocket::bind(any_port).and_then(|socket| socket.connect(address)))
}

/// A want of descriptors, memory or ports says nothing of the address.
fn locality(connected: io::Result<()>) -> io::Result<bool> {
    const FOREIGN: [Errno; 6] = [
        Errno::ADDRNOTAVAIL,
        Errno::NETUNREACH,
        Errno::HOSTUNREACH,
        Errno::AFNOSUPPORT,
        // For a link-local address with no interface, and for a broadcast address.
        Errno::INVAL,
        Errno::ACCESS,
    ];
    match connected {
        Err(error) if Errno::from_io_error(&error).is_some_and(|it| FOREIGN.contains(&it)) => {
            Ok(false)
        }
        other => other.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn a_shortage_is_not_taken_for_a_foreign_address() {
        assert!(is_local("127.0.0.9:80".parse().unwrap()).unwrap());
        assert!(!locality(Err(Errno::ADDRNOTAVAIL.into())).unwrap());
        for shortage in [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::ADDRINUSE] {
            assert!(locality(Err(shortage.into())).is_err());
        }
    }

    #[tokio::test]
    async fn a_dead_address_gives_way_to_the_next() {
        let dead = TcpSocket::new_v4().unwrap();
        dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [dead, live_address] =
            [dead.local_addr(), live.local_addr()].map(|address| Address::Ip(address.unwrap()));

        let socket = dial(&[dead.clone(), live_address]).await.unwrap();
        assert_eq!(socket.local_address(), Some(live.accept().await.unwrap().1));

        let error = dial(&[dead.clone(), dead]).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
