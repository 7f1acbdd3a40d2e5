//! A proxy's process.

use std::{
    fmt,
    fs::{self, File},
    io,
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use postern_lab::{Caller, DEADLINE, Lab};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep, timeout};

use crate::cpu::{self, CORES, Cores};

/// Envoy can take more than a minute over 5,000 services.
const PATIENCE: Duration = Duration::from_secs(300);

/// How long a proxy has to exit by itself, which is when an instrumented one writes its profile.
const GRACE: Duration = Duration::from_secs(2);

/// Dropping it stops it.
pub(crate) struct Proxy {
    child: Child,
    log: PathBuf,
}

impl Proxy {
    /// One worker has a core to itself. More than one also use the load's.
    pub(crate) fn spawn(mut command: Command, lab: &Lab, workers: usize) -> io::Result<Self> {
        let log = lab.folder().join("proxy.log");
        let output = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);

        let Cores { proxy, load } = *CORES;
        cpu::pin_to(&[proxy, if workers == 1 { proxy } else { load }])?;
        let proxy = command.spawn().map(|child| Self { child, log });
        cpu::pin_to(&[load])?;
        proxy
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) async fn ready(&mut self, admin: SocketAddr) -> io::Result<()> {
        self.until(async || match Caller::to(admin).try_get("/ready").await?.status {
            200 => Ok(()),
            status => Err(io::Error::other(format!("/ready answers {status}"))),
        })
        .await
    }

    /// Tries until it succeeds. Each pause is 2% of the wait so far, which bounds both the error
    /// in a time and the work that the attempts make for the proxy.
    pub(crate) async fn until(
        &mut self,
        mut attempt: impl AsyncFnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let start = Instant::now();
        loop {
            // The lab's callers panic at their deadline.
            let error = match timeout(DEADLINE / 2, attempt()).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error,
                Err(elapsed) => elapsed.into(),
            };
            if self.child.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                return Err(io::Error::other(format!("the proxy never served: {error}")));
            }
            sleep(start.elapsed() / 50).await;
        }
    }

    /// Adds the end of the proxy's log.
    pub(crate) fn explain(&self, error: &dyn fmt::Display) -> io::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let last = lines.rchunks(5).next().unwrap_or_default();
        io::Error::other(last.iter().fold(error.to_string(), |text, line| text + "\n    " + line))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let (pid, start) = (Pid::from_child(&self.child), Instant::now());
        let mut is_running = || matches!(self.child.try_wait(), Ok(None));
        if is_running() && kill_process(pid, Signal::INT).is_ok() {
            while is_running() && start.elapsed() < GRACE {
                std::thread::sleep(GRACE / 200);
            }
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
