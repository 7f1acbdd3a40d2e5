//! Writes an access log's lines to a file, a FIFO, standard output or standard error.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    path::Path,
    thread::{self, sleep},
    time::Duration,
};

use rustix::{fs::OFlags, io::Errno};

use super::Condition;
use crate::{config::Output, observe::Drain};

/// How long a write waits for more lines, so that a busy log costs few wake-ups and system calls.
const LINGER: Duration = Duration::from_millis(10);

/// A full pipe holds 64 KiB, so trying again this soon lets a reader have 30 MB a second.
const FULL_PAUSE: Duration = Duration::from_millis(2);

/// How often a FIFO that has no reader is tried.
const ABSENT_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn start(output: Output, drain: Drain) {
    let thread = thread::Builder::new().name("access-log".into());
    if let Err(error) = thread.spawn(move || run(&output, drain)) {
        tracing::error!(%error, "cannot start the writer of an access log");
    }
}

fn run(output: &Output, mut drain: Drain) {
    let (name, mut condition, mut fifo) = (output.to_string(), Condition::default(), None);
    while let Some(mut batch) = drain.begin_blocking() {
        if !drain.is_busy() {
            sleep(LINGER);
        }
        drain.fill(&mut batch);
        let lines = batch.entries.concat();
        let outcome = match output {
            Output::File(path) => append(path, &lines, &mut fifo),
            Output::Stdout => io::stdout().write_all(&lines).and_then(|()| io::stdout().flush()),
            Output::Stderr => io::stderr().write_all(&lines),
        };
        batch.delivered = condition.note(&name, outcome);
    }
}

/// A file is opened for each batch, so that it can be rotated at any time. A FIFO stays open in
/// `fifo`, as closing it tells its reader that nothing more will come. While it is full or has no
/// reader this waits, and the queue takes up the slack.
fn append(path: &Path, lines: &[u8], fifo: &mut Option<(File, Metadata)>) -> io::Result<()> {
    let mut written = 0;
    while let Some(rest @ [_, ..]) = lines.get(written..) {
        // kuma-dp makes a new FIFO each time that it starts to read.
        if fifo.take_if(|(_, opened)| !is_at(opened, path)).is_some() {
            let sent = lines.get(..written).unwrap_or_default();
            written = memchr::memrchr(b'\n', sent).map_or(0, |end| end + 1);
            continue;
        }
        let Some((pipe, _)) = fifo else {
            match open(path)? {
                Some(opened) if !opened.1.file_type().is_file() => *fifo = Some(opened),
                Some((mut file, _)) => return file.write_all(rest),
                None => sleep(ABSENT_PAUSE),
            }
            continue;
        };
        match pipe.write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => written += count,
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => sleep(FULL_PAUSE),
                ErrorKind::BrokenPipe => sleep(ABSENT_PAUSE),
                _ => return Err(error),
            },
        }
    }
    Ok(())
}

/// `None` for a FIFO that has no reader.
fn open(path: &Path) -> io::Result<Option<(File, Metadata)>> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let is_fifo = || fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
    match File::options().append(true).create(true).mode(0o644).custom_flags(flags).open(path) {
        Ok(file) => file.metadata().map(|metadata| Some((file, metadata))),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) && is_fifo() => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_at(opened: &Metadata, path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == (opened.dev(), opened.ino()))
}
