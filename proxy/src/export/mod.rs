//! Drains the queues of access logs and tracers to files and collectors.
//!
//! Each file has a thread, as a write to it may block. Each collector has a task on the control
//! thread, which only joins what the workers have encoded.

mod collector;
mod envelope;
mod file;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::envelope::Envelope;
use crate::{
    config::{self, Collector, Dialect, LogSink, Name, Node, OtlpLog, Output},
    observe::{AccessLog, Backlog, Drain, Queue, Stats, Tally, trace::Tracer},
    upstream::Slots,
};

/// How long exiting waits for sinks that have stalled.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
const FLUSH_POLL: Duration = Duration::from_millis(5);

static BACKLOGS: Mutex<Vec<Weak<Backlog>>> = Mutex::new(Vec::new());

/// The sinks in use. Chains that name the same sink share its queue.
pub(crate) struct Sinks {
    node: Arc<Node>,
    /// These are never closed: kuma-dp stops reading its FIFO for good when the writer leaves.
    files: HashMap<Output, Queue>,
    collectors: Vec<(Collector, Envelope, Queue)>,
}

impl Sinks {
    pub(crate) fn new(node: Node) -> Self {
        Self { node: Arc::new(node), files: HashMap::new(), collectors: Vec::new() }
    }

    pub(crate) fn logs(&mut self, all: &[config::AccessLog], slots: &mut Slots) -> Vec<AccessLog> {
        let open = |config: &config::AccessLog| {
            let queue = match &config.sink {
                LogSink::Lines { output, .. } => self.file(output),
                LogSink::Otlp(log) => self.otlp_log(log, slots),
            };
            AccessLog { config: config.clone(), queue }
        };
        all.iter().map(open).collect()
    }

    /// `scope` names the connection manager's stats.
    pub(crate) fn tracer(
        &mut self,
        config: &config::Tracing,
        scope: &Name,
        slots: &mut Slots,
    ) -> Tracer {
        let (provider, envelope) = match &config.dialect {
            Dialect::OpenTelemetry { service } => {
                let resource = vec![("service.name".into(), service.as_str().into())];
                ("opentelemetry", Envelope::Otlp { resource })
            }
            Dialect::Zipkin { json: true, .. } => ("zipkin", Envelope::ZipkinJson),
            Dialect::Zipkin { json: false, .. } => ("zipkin", Envelope::ZipkinProto),
            Dialect::Datadog { .. } => ("datadog", Envelope::Datadog),
        };
        let tally = Tally::Spans(Stats::new(format!("tracing.{provider}")));
        let queue = self.collector(&config.collector, envelope, tally, slots);
        Tracer::new(config.clone(), self.node.clone(), queue, scope)
    }

    /// Lets go of the collectors that no chain uses. What they have waiting is still sent.
    pub(crate) fn prune(&mut self) {
        self.collectors.retain(|(.., queue)| queue.is_shared());
    }

    pub(crate) fn file(&mut self, output: &Output) -> Queue {
        let start = || {
            let (queue, drain) = watched(Tally::Lines(Stats::new("filesystem".into())));
            file::start(output.clone(), drain);
            queue
        };
        self.files.entry(output.clone()).or_insert_with(start).clone()
    }

    fn otlp_log(&mut self, log: &OtlpLog, slots: &mut Slots) -> Queue {
        let Node { id, cluster, zone } = &*self.node;
        let labels = log.name.iter().flat_map(|name| {
            [("log_name", name), ("zone_name", zone), ("cluster_name", cluster), ("node_name", id)]
        });
        let labels = labels.map(|(key, value)| (key.to_owned(), Value::from(value.as_str())));
        let resource = labels.chain(log.resource.iter().cloned()).collect();
        let prefix = format!("access_logs.open_telemetry_access_log.{}", log.stat_prefix);
        let tally = Tally::Records(Stats::new(prefix.trim_end_matches('.').into()));
        self.collector(&log.collector, Envelope::Otlp { resource }, tally, slots)
    }

    fn collector(
        &mut self,
        config: &Collector,
        envelope: Envelope,
        tally: Tally,
        slots: &mut Slots,
    ) -> Queue {
        let known =
            self.collectors.iter().find(|known| (&known.0, &known.1) == (config, &envelope));
        if let Some((.., queue)) = known {
            return queue.clone();
        }
        let (queue, drain) = watched(tally);
        collector::start(config.clone(), envelope.clone(), slots.get(&config.cluster), drain);
        self.collectors.push((config.clone(), envelope, queue.clone()));
        queue
    }
}

/// A queue that [`flush`] waits for.
fn watched(tally: Tally) -> (Queue, Drain) {
    let (queue, drain) = Queue::new(tally);
    let mut backlogs = BACKLOGS.lock().unwrap_or_else(PoisonError::into_inner);
    backlogs.retain(|backlog| backlog.strong_count() > 0);
    backlogs.push(Arc::downgrade(&drain.backlog));
    (queue, drain)
}

/// Waits until all that was recorded has been delivered or given up.
pub(crate) async fn flush() {
    let is_done = || {
        let backlogs = BACKLOGS.lock().unwrap_or_else(PoisonError::into_inner);
        backlogs.iter().filter_map(Weak::upgrade).all(|backlog| backlog.is_empty())
    };
    let flushed = async {
        while !is_done() {
            sleep(FLUSH_POLL).await;
        }
    };
    if timeout(FLUSH_PATIENCE, flushed).await.is_err() {
        tracing::warn!(
            "some log entries or spans are lost, as their sink did not take them in time"
        );
    }
}

/// Logs when a sink starts to fail and when it recovers, but not each batch between.
#[derive(Default)]
struct Condition {
    failing: bool,
}

impl Condition {
    /// Returns whether the batch was delivered.
    fn note(&mut self, sink: &str, outcome: Result<(), impl ToString>) -> bool {
        match (&outcome, self.failing) {
            (Err(error), false) => {
                tracing::warn!(
                    sink,
                    error = error.to_string(),
                    "cannot export; entries are dropped"
                )
            }
            (Ok(()), true) => tracing::info!(sink, "exporting again"),
            _ => {}
        }
        self.failing = outcome.is_err();
        !self.failing
    }
}
