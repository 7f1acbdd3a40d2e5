use std::future::poll_fn;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    net::TcpListener,
};

use super::*;
use crate::net::Socket;

impl Duplex for DuplexStream {
    fn bare(&self) -> Option<&TcpStream> {
        None
    }

    fn close_notify(&mut self) -> Option<&mut CloseNotify> {
        None
    }
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

async fn socket_pair() -> (Socket, Socket) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near.into(), listener.accept().await.unwrap().0.into())
}

/// The origin answers only after the caller has shut down its side.
async fn assert_relays<S: Duplex>(caller: (S, S), origin: (S, S), len: usize) {
    let ((mut caller, mut near), (mut far, mut origin)) = (caller, origin);
    let (request, response) = (noise(1, len), noise(2, len + 7));
    let mut relay = Relay::default();
    let (outcome, (), ()) = tokio::join!(
        poll_fn(|cx| relay.poll(cx, &mut near, &mut far)),
        async {
            caller.write_all(&request).await.unwrap();
            caller.shutdown().await.unwrap();
            let mut received = Vec::new();
            caller.read_to_end(&mut received).await.unwrap();
            assert!(received == response);
        },
        async {
            let mut received = Vec::new();
            origin.read_to_end(&mut received).await.unwrap();
            assert!(received == request);
            origin.write_all(&response).await.unwrap();
            origin.shutdown().await.unwrap();
        },
    );
    outcome.unwrap();
    assert_eq!(relay.delivered(), (len as u64, len as u64 + 7));
}

#[tokio::test]
async fn short_writes_lose_nothing() {
    assert_relays(duplex(4096), duplex(13), 50_000).await;
}

#[tokio::test]
async fn spliced_bytes_arrive_whole_and_after_those_given_back() {
    assert_relays(socket_pair().await, socket_pair().await, 8 << 20).await;

    let ((mut caller, mut near), (mut far, mut origin)) =
        (socket_pair().await, socket_pair().await);
    let early = noise(3, BUFFER * 2);
    near.unread(early.clone());
    caller.write_all(b"late").await.unwrap();
    let mut received = vec![0; early.len() + 4];
    let mut relay = Relay::default();
    tokio::select! {
        outcome = poll_fn(|cx| relay.poll(cx, &mut near, &mut far)) => panic!("{outcome:?}"),
        read = origin.read_exact(&mut received) => read.unwrap(),
    };
    assert!(received == [&early[..], b"late"].concat());
}

#[tokio::test]
async fn the_last_words_of_an_origin_that_stops_reading_are_delivered() {
    let ((mut caller, mut near), (mut far, mut origin)) = (duplex(64), duplex(64));
    caller.write_all(b"request").await.unwrap();
    origin.write_all(b"go away").await.unwrap();
    drop(origin);

    let mut relay = Relay::default();
    let outcome = poll_fn(|cx| relay.poll(cx, &mut near, &mut far)).await;
    assert!(matches!(outcome, Err(Broken::Origin(_))));
    let mut received = String::new();
    caller.read_to_string(&mut received).await.unwrap();
    assert_eq!(received, "go away");
}
