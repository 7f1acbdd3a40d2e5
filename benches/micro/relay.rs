//! One message through the relay, over loopback. The time includes sending and receiving it.

use std::future::poll_fn;

use divan::{Bencher, counter::BytesCount};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::net::{Relay, Socket};

/// The small message is copied, and the large one spliced.
#[divan::bench(args = [1 << 10, 1 << 20])]
fn message(bencher: Bencher<'_, '_>, size: usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ((mut caller, mut near), (mut far, mut origin)) =
        runtime.block_on(async { (pair().await, pair().await) });
    runtime.spawn(async move {
        let mut relay = Relay::default();
        poll_fn(|cx| relay.poll(cx, &mut near, &mut far)).await
    });
    let (sent, mut received) = (vec![7; size], vec![0; size]);

    bencher.counter(BytesCount::new(size)).bench_local(|| {
        runtime
            .block_on(async {
                tokio::try_join!(caller.write_all(&sent), origin.read_exact(&mut received))
            })
            .unwrap()
    });
}

async fn pair() -> (Socket, Socket) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ends = [
        TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
        listener.accept().await.unwrap().0,
    ];
    ends.map(|end| {
        end.set_nodelay(true).unwrap();
        Socket::from(end)
    })
    .into()
}
