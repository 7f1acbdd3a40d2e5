//! Starts the threads, and runs until told to stop.

mod memory;
mod name_service;
mod reload;
#[cfg(test)]
mod tests;
mod watchdog;

use std::{
    io,
    net::SocketAddr,
    num::NonZeroUsize,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use envoy_types::pb::envoy::config::core::v3::Node;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{Signal, SignalKind, signal},
    task::{LocalSet, spawn_local},
};

use self::name_service::NameService;
pub(crate) use self::{memory::cgroup_limit, reload::Reloader};
use crate::{
    admin::{Admin, Life, Process},
    config::{Address, Binding, MemoryLimit, Output, Overload, Resources},
    control::{self, Control, DefaultParent, Revision, Window},
    dns::Resolver,
    document::Finding,
    envoy::{self, Ads, Hds},
    export::{self, Sinks},
    gateway::Answers,
    listener::{Snapshot, Worker, Workers},
    net::{Acceptor, Bound, unused_memory},
    observe::{
        StatTag,
        panics::{self, Vital, vital},
    },
    resources::Interception,
};

/// How often a draining process looks whether its last connection has closed.
const DRAIN_POLL: Duration = Duration::from_millis(50);

/// All that the proxy starts from, whichever way it was configured.
pub(crate) struct Plan {
    pub resources: Resources,
    /// What was found in the files that `resources` came from, and what follows those files.
    pub reloading: Option<(Vec<Finding>, Reloader)>,
    pub ads: Option<Ads>,
    pub hds: Option<Hds>,
    pub sni_per_endpoint: bool,
    /// For Envoy's clusters. Those of resource files have theirs already.
    pub default_parent: Option<DefaultParent>,
    pub admin: Option<Binding>,
    pub read_only: Option<Binding>,
    pub admin_logs: Vec<PathBuf>,
    /// Who the proxy says that it is to an SDS server.
    pub node: Node,
    pub dns_servers: Vec<SocketAddr>,
    pub interception: Option<Interception>,
    /// Where what must outlast a restart is kept.
    pub state_folder: Option<PathBuf>,
    /// With none, one for each CPU that the process may use.
    pub workers: Option<NonZeroUsize>,
    pub overload: Overload,
    /// How long it goes on accepting after SIGTERM.
    pub shutdown_delay: Duration,
    pub drain_time: Duration,
    /// Printed once the proxy is ready.
    pub banner: String,
    /// Its file, and the encoded message.
    pub bootstrap: Option<(PathBuf, Bytes)>,
    pub stat_tags: Vec<StatTag>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("{0}")]
    Configuration(String),
    #[error("cannot listen for {0} on {1}: {2}")]
    Listen(&'static str, Address, io::Error),
    #[error("{0} has panicked, and the proxy cannot go on without it")]
    Lost(&'static str),
    #[error(transparent)]
    System(#[from] io::Error),
}

pub(crate) fn run(mut plan: Plan, version: String) -> Result<(), StartError> {
    raise_descriptor_limit();
    let count = plan.workers.map_or_else(std::thread::available_parallelism, Ok)?;
    let (workers, unstarted) = Workers::new(count.get(), plan.drain_time, &plan.overload);
    panics::log_and_count();
    let memory = plan.overload.memory.take().or_else(|| cgroup_limit().map(MemoryLimit::hard));
    memory.map(memory::watch).transpose()?;
    unstarted.into_iter().enumerate().try_for_each(start_worker)?;
    let process = Process {
        version,
        started: Instant::now(),
        started_at: SystemTime::now(),
        workers: count.get(),
        drain_time: plan.drain_time,
        bootstrap: plan.bootstrap.take(),
        stat_tags: std::mem::take(&mut plan.stat_tags),
    };
    LocalSet::new().block_on(&runtime()?, async {
        spawn_local(unused_memory::release_regularly());
        let outcome = tokio::select! {
            outcome = serve(plan, process, workers) => outcome,
            lost = panics::vital_loss() => Err(StartError::Lost(lost)),
        };
        export::flush().await;
        outcome
    })
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn start_worker((index, worker): (usize, Worker)) -> io::Result<()> {
    let runtime = runtime()?;
    let thread = std::thread::Builder::new().name(format!("worker-{index}"));
    let work = move || {
        let tasks = LocalSet::new();
        let _vital = Vital("a worker");
        tasks.spawn_local(watchdog::watch(index));
        tasks.spawn_local(unused_memory::release_regularly());
        tasks.block_on(&runtime, worker.run());
    };
    thread.spawn(work).map(drop)
}

/// The usual soft limit of 1024 is there for `select`, and would cap the proxy at 500 streams.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

async fn serve(plan: Plan, process: Process, workers: Workers) -> Result<(), StartError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut sinks = Sinks::new(envoy::node(process.bootstrap.as_ref().map_or(&[], |(_, all)| all)));
    let window = Rc::new(Window::default());
    let life = Life::new(workers.clone(), window.clone(), plan.drain_time);
    let logs = plan.admin_logs.iter().map(|path| sinks.file(&Output::File(path.clone())));
    let admin = Admin::new(life.clone(), process, window.clone(), logs.collect());
    if let Some(binding) = &plan.admin {
        spawn_local(vital("the admin port", admin.clone().serve(listen("admin", binding)?)));
    }
    if let Some(binding) = &plan.read_only {
        let acceptor = listen("probes and metrics", binding)?;
        spawn_local(vital("the read-only port", admin.serve_read_only(acceptor)));
    }
    let names = (plan.interception.as_ref())
        .map(|it| NameService::start(it, &plan.dns_servers, plan.state_folder.as_deref()))
        .transpose()?;
    let answers = names.as_ref().map(|names| names.answers.clone());
    let delay = plan.shutdown_delay;
    let mut configuring =
        Box::pin(configure(plan, workers.clone(), sinks, window, answers, &life, hangup));
    tokio::select! {
        outcome = &mut configuring => return outcome,
        () = life.told_to_quit() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
        _ = terminate.recv() => {}
    }
    let stop = async {
        life.begin_stopping().await;
        if !delay.is_zero() {
            tracing::info!(?delay, "no longer ready, but still accepting");
            // Updates go on while calls are accepted, since one may take access away.
            tokio::time::timeout(delay, &mut configuring).await.unwrap_or(Ok(()))?;
        }
        // With it goes all that could open a port again.
        drop(configuring);
        drain(&workers).await;
        Ok(())
    };
    tokio::select! {
        outcome = stop => outcome,
        () = life.told_to_quit() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

fn listen(role: &'static str, binding: &Binding) -> Result<Acceptor, StartError> {
    let acceptor = Bound::new(binding).and_then(|socket| {
        let is_chosen = matches!(binding.address, Address::Ip(asked) if asked.port() == 0);
        if let Some(address) = socket.local_address().filter(|_| is_chosen) {
            tracing::info!(%address, "the system has chosen the port for {role}");
        }
        socket.acceptor()
    });
    acceptor.map_err(|error| StartError::Listen(role, binding.address.clone(), error))
}

/// Returns only if the proxy cannot start.
async fn configure(
    plan: Plan,
    workers: Workers,
    sinks: Sinks,
    window: Rc<Window>,
    answers: Option<Rc<Answers>>,
    life: &Life,
    hangup: Signal,
) -> Result<(), StartError> {
    let mut control =
        Control::new(workers, Resolver::new(&plan.dns_servers), sinks, window, plan.node);
    control.use_own_names(plan.sni_per_endpoint);
    control.use_parent(plan.default_parent);
    answers.into_iter().for_each(|answers| control.answer_dns(answers));
    let announce = |banner: &str| {
        life.become_ready();
        tracing::info!("ready");
        // An access log may hold the lock on stdout, and nobody need be reading.
        if !banner.is_empty() {
            let _ = io::Write::write_all(&mut io::stdout(), banner.as_bytes());
        }
    };
    let ready = || announce(&plan.banner);
    if let Some((findings, reloader)) = plan.reloading {
        let resources = Some(plan.resources);
        let first =
            Revision { resources, findings, held_back: Default::default(), on_served: None };
        return reloader.serve(control, first, hangup, announce).await;
    }
    let faults = control.load(plan.resources).await;
    if !faults.is_empty() {
        return Err(StartError::Configuration(faults.join("; ")));
    }
    if let Some(hds) = plan.hds {
        control.report_health(hds).map_err(StartError::Configuration)?;
    }
    match plan.ads {
        Some(ads) => control::follow(control, ads, ready).await.map_err(StartError::Configuration),
        None => control.stand(ready).await,
    }
}

/// Stops listening. Each worker closes its connections as they finish, or at the drain time.
async fn drain(workers: &Workers) {
    tracing::info!(connections = workers.connections(), "draining");
    workers.publish(Snapshot::new()).await;
    while workers.connections() > 0 {
        tokio::time::sleep(DRAIN_POLL).await;
    }
}
