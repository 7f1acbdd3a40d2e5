//! A running `kuma-cp` or `kuma-dp`.

use std::{
    cell::RefCell,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use postern_lab::eventually;
use rustix::process::{Pid, Signal, kill_process};

use crate::path_from;

/// How much of its log a failing test shows.
const LAST_LINES: usize = 60;

/// Dropping it kills the process.
pub(crate) struct Process {
    child: RefCell<Child>,
    log: PathBuf,
}

impl Process {
    /// `PROGRAM run`, at home in `folder`. It inherits no variable, so no `OTEL_` one either.
    pub(crate) fn command(program: &str, folder: &Path) -> Command {
        fs::create_dir_all(folder).unwrap();
        let mut command = Command::new(path_from("KUMA_BIN_DIR").join(program));
        command.arg("run").current_dir(folder).env_clear().env("HOME", folder);
        command
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let log = command.get_current_dir().unwrap().join("log");
        let file = File::create(&log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: command.spawn().expect("starting Kuma").into(), log }
    }

    /// With `kuma-dp`, its proxy's lines too.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub(crate) async fn logs(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || self.log().contains(text)).await;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child.borrow()), signal).unwrap();
    }

    pub(crate) fn assert_running(&self) {
        assert_eq!(self.exit_status(), None, "the process that wrote {:?} has ended", self.log);
    }

    pub(crate) async fn exited(&self) -> ExitStatus {
        eventually("the process to end", async || self.exit_status().is_some()).await;
        self.exit_status().unwrap()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.borrow_mut().try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
        if thread::panicking() {
            let log = self.log();
            eprintln!("---- the end of {} ----", self.log.display());
            for line in log.lines().skip(log.lines().count().saturating_sub(LAST_LINES)) {
                eprintln!("{line:.500}");
            }
        }
    }
}
