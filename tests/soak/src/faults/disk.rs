//! The proxy's logs cannot be written, for a while.

use std::{fs, os::unix::fs::symlink};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::Scene;
use crate::{Verdict, site::until, source::ACCESS_LOG};

impl Scene<'_> {
    pub(super) async fn access_log_is_full(&mut self) -> Verdict {
        let folder = self.site.lab.folder();
        let (log, link) = (folder.join(ACCESS_LOG), folder.join("full"));
        symlink("/dev/full", &link)?;
        fs::rename(link, &log)?;
        self.expect_writes_to_fail().await?;
        self.linger().await;

        self.site.lab.replace(ACCESS_LOG, "");
        let has_lines = || fs::metadata(&log).ok().filter(|file| file.len() > 0);
        until("the access log to go on", async || has_lines().ok_or("it is empty")).await.map(drop)
    }

    /// It is a file, and no file of the process may grow. A caller is refused, which calls for a line.
    pub(super) async fn standard_error_is_full(&mut self) -> Verdict {
        let (site, round) = (self.site, self.round());
        let pid = Pid::from_raw(site.proxy.pid().try_into()?).ok_or("the proxy has no id")?;
        let service = site.steady.first().ok_or("no steady service")?;
        let intruder = |name: &str| site.way_of(&site.credentials().mesh.workload(name), service);
        let [unheard, heard] = ["unheard", "heard"].map(|it| format!("{it}-{}-", self.number));

        let usual = getrlimit(Resource::Fsize);
        prlimit(Some(pid), Resource::Fsize, Rlimit { current: Some(0), ..usual })?;
        intruder(&unheard).until_refused(round).await?;
        self.expect_writes_to_fail().await?;
        self.linger().await;
        let grew = site.proxy.log().contains(&unheard);
        prlimit(Some(pid), Resource::Fsize, usual)?;
        if grew {
            return Err("it was written to".into());
        }

        until("the log to go on", async || {
            intruder(&heard).until_refused(round).await?;
            Verdict::Ok(site.proxy.log().rfind(&format!("/{heard}")).ok_or("it does not")?)
        })
        .await
        .map(drop)
    }

    async fn expect_writes_to_fail(&self) -> Verdict {
        let failed = async || self.site.stat("filesystem.write_failed").await;
        let before = failed().await;
        until("a write to fail", async || (failed().await > before).then_some(()).ok_or("none did"))
            .await
    }
}
