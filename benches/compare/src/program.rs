//! The proxies' programs, and where each is found.

use std::{
    fmt, io,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use clap::ValueEnum;

use crate::scenario::Scenario;

const INSTALL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/interop/install");

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Kind {
    Envoy,
    Haproxy,
    Nginx,
    Postern,
    /// `postern run`, with an access log. It reads Kafka's frames, which the others carry as bytes.
    PosternRun,
}

impl Kind {
    pub(crate) fn takes_part_in(self, scenario: Scenario) -> bool {
        self != Self::PosternRun || scenario == Scenario::Http1Plain || scenario.is_kafka()
    }

    /// What the install script calls its program.
    fn program(self) -> &'static str {
        match self {
            Self::Envoy => "envoy",
            Self::Haproxy => "haproxy",
            Self::Nginx => "nginx",
            Self::Postern | Self::PosternRun => "postern",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Envoy => "Envoy",
            Self::Haproxy => "HAProxy",
            Self::Nginx => "nginx",
            Self::Postern => "postern",
            Self::PosternRun => "`postern run`",
        })
    }
}

pub(crate) struct Program {
    pub(crate) kind: Kind,
    pub(crate) version: String,
    pub(crate) path: PathBuf,
}

impl Program {
    /// Installs or builds the program, unless it is given.
    pub(crate) fn find(kind: Kind, given: Option<PathBuf>) -> io::Result<Self> {
        let path = match given {
            Some(path) => path,
            None => {
                let path = run(Command::new(INSTALL).arg(kind.program()).stderr(Stdio::inherit()))?;
                String::from_utf8_lossy(&path.stdout).trim().into()
            }
        };
        let flag = if matches!(kind, Kind::Haproxy | Kind::Nginx) { "-v" } else { "--version" };
        let output = run(Command::new(&path).arg(flag))?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        Ok(Self { kind, version: version_in(&text).unwrap_or("of no known version").into(), path })
    }
}

/// Runs a command that must succeed.
pub(crate) fn run(command: &mut Command) -> io::Result<Output> {
    let name = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(output),
        Ok(output) => Err(io::Error::other(format!("{name} failed ({})", output.status))),
        Err(error) => Err(io::Error::other(format!("{name}: {error}"))),
    }
}

fn version_in(text: &str) -> Option<&str> {
    let is_version = |word: &&str| word.starts_with(char::is_numeric) && word.contains('.');
    text.split([' ', '/', '-', '\n']).find(is_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_program_states_its_version_in_its_own_way() {
        for (text, version) in [
            ("\n/opt/envoy  version: 0a1b/1.40.2/Clean/RELEASE/BoringSSL\n", "1.40.2"),
            ("HAProxy version 2.6.12-1+deb12u3 2025/10/03", "2.6.12"),
            ("nginx version: nginx/1.22.1\n", "1.22.1"),
        ] {
            assert_eq!(version_in(text), Some(version));
        }
    }
}
