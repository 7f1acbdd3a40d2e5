//! The release archive, packed around the binary under test and unpacked outside the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use postern_lab::{Lab, Program};

use crate::rig::install::{output_of, repository};

fn unpacked(folder: &Path) -> PathBuf {
    let mut pack = Command::new(repository().join("release/archive"));
    let archive = output_of(pack.arg(env!("CARGO_BIN_EXE_postern")).arg(folder));
    let archive = archive.trim();
    let in_folder = |program, option, file: &str| {
        output_of(Command::new(program).args([option, file]).current_dir(folder))
    };
    in_folder("sha256sum", "--check", &format!("{archive}.sha256"));
    in_folder("tar", "-xf", archive);
    archive.strip_suffix(".tar.gz").unwrap().into()
}

/// What bash offers at the end of `line`.
fn completions(release: &Path, line: &str) -> String {
    let script = r#"source completions/postern.bash
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _postern postern "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" && echo -n "${COMPREPLY[*]}""#;
    let mut bash = Command::new("bash");
    output_of(bash.args(["-c", script, "bash"]).args(line.split(' ')).current_dir(release))
}

#[tokio::test]
async fn it_runs_the_quickstart_and_completes_commands() {
    let folder = tempfile::tempdir().unwrap();
    let release = unpacked(folder.path());
    let lab = Lab::new(Program::postern(release.join("postern"))).await;
    let example = fs::read_to_string(release.join("examples/quickstart.yaml")).unwrap();
    let moved = lab.file("quickstart.yaml", example.replace("127.0.0.1", &lab.ip(1).to_string()));

    let proxy = lab.launch().run_at(&moved, lab.address(), (lab.ip(1), 15000).into()).await;

    assert_eq!(proxy.get("http://hello.test/").await.status, 200);
    assert_eq!(completions(&release, "postern ex"), "explain");
    assert_eq!(completions(&release, "postern run --mem"), "--memory-limit");
    assert_eq!(completions(&release, "postern check --format j"), "json");
}
