//! What the process was started with: `/server_info` and `/logging`.

use std::{
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::{
    View,
    message::{Answer, Query, Reply},
};
use crate::{
    envoy,
    observe::{
        StatTag,
        log::{self, Level},
    },
};

pub(crate) struct Process {
    /// The five parts of `--version`.
    pub version: String,
    pub started: Instant,
    pub started_at: SystemTime,
    pub workers: usize,
    pub drain_time: Duration,
    /// Its file, and the encoded message, which holds secrets.
    pub bootstrap: Option<(PathBuf, Bytes)>,
    pub stat_tags: Vec<StatTag>,
}

impl Process {
    /// With secrets redacted.
    pub(super) fn printed_bootstrap(&self) -> Option<Value> {
        let (_, encoded) = self.bootstrap.as_ref()?;
        Some(envoy::print("envoy.config.bootstrap.v3.Bootstrap", encoded))
    }
}

pub(super) fn server_info(view: &View, _: &Query) -> Answer {
    let process = &view.process;
    let uptime = format!("{}s", process.started.elapsed().as_secs());
    let path = process.bootstrap.as_ref().map(|(path, _)| path.to_string_lossy());
    let node = process.printed_bootstrap().and_then(|all| all.get("node").cloned());
    Ok(Reply::json(&json!({
        "version": process.version,
        "state": view.state.name(),
        "uptime_current_epoch": uptime,
        "uptime_all_epochs": uptime,
        "hot_restart_version": "disabled",
        "command_line_options": {
            "concurrency": process.workers,
            "config_path": path.unwrap_or_default(),
            "log_level": log::level().name(),
            "drain_time": format!("{}s", process.drain_time.as_secs()),
            "drain_strategy": "Immediate",
            "mode": "Serve",
            "disable_hot_restart": true,
        },
        "node": node.unwrap_or_else(|| json!({})),
    })))
}

/// There is one logger, called `postern`.
pub(super) fn logging(query: &Query) -> Answer {
    let refuse = |why| {
        let levels: Vec<_> = Level::value_variants().iter().map(|level| level.name()).collect();
        let usage = format!("usage: /logging?level=<level>\nlevels: {}\n", levels.join(" "));
        Reply::bad_request(format!("error: {why}\n\n{usage}"))
    };
    match query.values().collect::<Vec<_>>().as_slice() {
        [] => {}
        [("level" | "postern", level)] => {
            let level = Level::from_str(level, true).map_err(|_| refuse("unknown logger level"))?;
            log::set_level(level);
        }
        _ => return Err(refuse("unknown logger name")),
    }
    Ok(Reply::text(format!("active loggers:\n  postern: {}\n\n", log::level().name())))
}
