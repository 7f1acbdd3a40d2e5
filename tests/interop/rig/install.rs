//! Tools that few tests need, installed when one of those tests runs.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The path that `tests/interop/install` gives for `tool`.
pub(crate) fn install(tool: &str) -> PathBuf {
    output_of(Command::new(repository().join("tests/interop/install")).arg(tool)).trim().into()
}

/// The standard output of a command that must succeed.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("running {command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {complaint}");
    String::from_utf8(output.stdout).unwrap()
}
