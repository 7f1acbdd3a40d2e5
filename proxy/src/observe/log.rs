//! The process's log. A thread of its own writes it, so a slow reader never stalls traffic.

use std::{
    io::{self, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::Duration,
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Registry, filter::Targets, layer::SubscriberExt, reload, util::SubscriberInitExt,
};

/// Lines that may wait to be written. Later ones are dropped and counted.
const BACKLOG: usize = 4096;

/// How long exiting waits for a reader that has stalled.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Envoy's levels.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Level {
    Trace,
    Debug,
    Info,
    #[value(alias = "warn")]
    Warning,
    #[value(alias = "critical")]
    Error,
    Off,
}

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

pub(crate) fn start(level: Level) -> io::Result<Log> {
    let (sender, receiver) = sync_channel(BACKLOG);
    let queue = Arc::new(Queue { sender, dropped: Arc::default() });
    let dropped = queue.dropped.clone();
    std::thread::Builder::new().name("log".into()).spawn(move || write_out(&receiver, &dropped))?;

    let (ours, filter) = reload::Layer::new(level.targets());
    FILTER.get_or_init(|| filter);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(queue.clone());
    tracing_subscriber::registry().with(ours).with(lines).try_init().map_err(io::Error::other)?;
    Ok(Log(queue))
}

pub(crate) fn level() -> Level {
    match LevelFilter::current() {
        LevelFilter::TRACE => Level::Trace,
        LevelFilter::DEBUG => Level::Debug,
        LevelFilter::INFO => Level::Info,
        LevelFilter::WARN => Level::Warning,
        LevelFilter::ERROR => Level::Error,
        _ => Level::Off,
    }
}

pub(crate) fn set_level(level: Level) {
    // It fails only if there is no log.
    let _ = FILTER.get().map(|filter| filter.reload(level.targets()));
}

impl Level {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Trace => "trace",
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Error => "error",
            Self::Off => "off",
        }
    }

    /// Libraries stay silent: at their verbose levels they print headers, which hold tokens.
    fn targets(self) -> Targets {
        let filter = match self {
            Self::Trace => LevelFilter::TRACE,
            Self::Debug => LevelFilter::DEBUG,
            Self::Info => LevelFilter::INFO,
            Self::Warning => LevelFilter::WARN,
            Self::Error => LevelFilter::ERROR,
            Self::Off => LevelFilter::OFF,
        };
        Targets::new().with_target("postern", filter)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_backlog_are_dropped_and_counted() {
        let (sender, _unread) = sync_channel(BACKLOG);
        let queue = Queue { sender, dropped: Arc::default() };
        for (lines, dropped) in [(4096, 0), (1, 1)] {
            (0..lines).for_each(|_| (&queue).write_all(b"line").unwrap());
            assert_eq!(queue.dropped.load(Relaxed), dropped);
        }
    }
}
