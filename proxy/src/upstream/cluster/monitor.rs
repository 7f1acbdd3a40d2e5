//! The task on the control thread that keeps a cluster's health up to date.

use std::sync::{Arc, Weak};

use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, sleep_until},
};

use super::Cluster;
use crate::upstream::health::{Checks, Outliers, Sensors};

/// All versions of a cluster share one. Its task ends with the last of them.
#[derive(Clone)]
pub(super) struct Monitor(watch::Sender<Weak<Cluster>>);

impl Monitor {
    pub(super) fn start(sensors: Arc<Sensors>) -> Self {
        let (monitor, versions) = watch::channel(Weak::new());
        spawn_local(run(versions, sensors));
        Self(monitor)
    }

    pub(super) fn follow(&self, version: &Arc<Cluster>) {
        self.0.send_replace(Arc::downgrade(version));
    }
}

async fn run(mut versions: watch::Receiver<Weak<Cluster>>, sensors: Arc<Sensors>) {
    let (mut checks, mut outliers) = Default::default();
    loop {
        let current = versions.borrow_and_update().upgrade();
        let due = current.and_then(|cluster| tend(&cluster, &mut checks, &mut outliers));
        tokio::select! {
            changed = versions.changed() => if changed.is_err() { return },
            () = sensors.stirred.notified() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
    }
}

/// Returns when there will next be something to do.
fn tend(cluster: &Arc<Cluster>, checks: &mut Checks, outliers: &mut Outliers) -> Option<Instant> {
    let (view, monitoring) = (cluster.view.load_full(), &cluster.monitoring);
    let hosts = &view.roster.hosts;
    checks.cover(hosts, monitoring.check.as_ref(), &cluster.stat_name);
    let interval_ends = outliers.judge(hosts, monitoring.outliers.as_deref(), &cluster.stat_name);
    if view.roster.is_outdated() {
        cluster.publish(cluster.view_of(view.answers.clone(), view.freshness));
    }
    let answers_expire = monitoring.check.as_ref().and_then(|_| cluster.keep_resolved(&view));
    interval_ends.into_iter().chain(answers_expire).min()
}
