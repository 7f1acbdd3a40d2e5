//! The process's log. A thread of its own writes it, so a slow reader never stalls traffic.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// Lines that may wait to be written. Later ones are dropped and counted.
const BACKLOG: usize = 4096;

/// How long exiting waits for a reader that has stalled.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

/// Dropping it writes out what is waiting.
pub(crate) struct Log(Arc<Queue>);

struct Queue {
    sender: SyncSender<Message>,
    dropped: Arc<AtomicU64>,
}

pub(crate) fn start(level: LevelFilter) -> io::Result<Log> {
    let (sender, receiver) = sync_channel(BACKLOG);
    let queue = Arc::new(Queue { sender, dropped: Arc::default() });
    let dropped = queue.dropped.clone();
    std::thread::Builder::new().name("log".into()).spawn(move || write_out(&receiver, &dropped))?;

    // Libraries stay silent: at their verbose levels they print headers, which hold tokens.
    let ours = Targets::new().with_target("postern", level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(queue.clone());
    tracing_subscriber::registry().with(ours).with(lines).try_init().map_err(io::Error::other)?;
    Ok(Log(queue))
}

fn write_out(messages: &Receiver<Message>, dropped: &AtomicU64) {
    // A log that cannot be written has nowhere to say so.
    for message in messages {
        match message {
            Message::Line(line) => drop(io::stderr().write_all(&line)),
            Message::Flush(done) => drop(done.send(())),
        }
        if let count @ 1.. = dropped.swap(0, Relaxed) {
            let _ = writeln!(io::stderr(), "{count} log lines were dropped: stderr is too slow");
        }
    }
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.sender.try_send(Message::Line(line.to_vec())).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = sync_channel(1);
        if self.0.sender.try_send(Message::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_PATIENCE);
        }
    }
}
