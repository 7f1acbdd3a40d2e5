//! The proxy's allocator, and the socket on which it tells what it has counted.

use std::{
    alloc::System,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// In the proxy's process. Answering allocates nothing.
pub(crate) fn serve(address: &str) {
    let listener = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || {
        let (mut test, _) = listener.accept().unwrap();
        while test.read_exact(&mut [0]).is_ok() {
            let stats = ALLOCATOR.stats();
            let calls = stats.allocations + stats.reallocations;
            let held = stats.bytes_allocated - stats.bytes_deallocated;
            test.write_all([calls, held].map(usize::to_ne_bytes).as_flattened()).unwrap();
        }
    });
}

/// The test's end.
pub(crate) struct Counter(TcpStream);

pub(crate) struct Reading {
    /// How often memory was allocated or resized.
    pub calls: usize,
    /// In bytes.
    pub held: usize,
}

impl Counter {
    pub(crate) fn at(address: SocketAddr) -> Self {
        Self(TcpStream::connect(address).unwrap())
    }

    pub(crate) fn read(&mut self) -> Reading {
        let mut answer = [[0; size_of::<usize>()]; 2];
        self.0.write_all(&[0]).unwrap();
        self.0.read_exact(answer.as_flattened_mut()).unwrap();
        let [calls, held] = answer.map(usize::from_ne_bytes);
        Reading { calls, held }
    }
}
