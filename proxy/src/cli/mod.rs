//! The command line: Envoy's flags with no command, or one of postern's own commands.

mod envoy_flags;
mod run;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand, ValueEnum};
use tracing::level_filters::LevelFilter;

use self::{envoy_flags::EnvoyFlags, run::RunFlags};
use crate::{
    app::{self, Plan},
    check,
    observe::log,
};

/// An egress proxy. It runs from resource files, or in Envoy's place from a bootstrap.
#[derive(Parser)]
#[command(
    name = "postern",
    version,
    args_conflicts_with_subcommands = true,
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    envoy: Option<EnvoyFlags>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the external services that files declare
    Run(RunFlags),
    /// Report what is wrong or unsupported in configuration files, opening no socket
    Check {
        /// Files or folders: resources, bootstraps, Kuma snapshots or configuration dumps
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
        #[arg(long, value_enum, default_value = "text", ignore_case = true)]
        format: check::Format,
    },
}

/// Envoy's levels.
#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Trace,
    Debug,
    Info,
    #[value(alias = "warn")]
    Warning,
    Error,
    Critical,
    Off,
}

pub(crate) fn main() -> ExitCode {
    let Cli { command, envoy } = Cli::parse();
    match (command, envoy) {
        (Some(Command::Check { paths, strict, format }), _) => check::run(&paths, strict, format),
        (Some(Command::Run(flags)), _) => serve(flags.plan(), flags.log_level),
        (None, Some(flags)) => serve(flags.plan(), flags.log_level),
        (None, None) => ExitCode::FAILURE,
    }
}

/// With no plan, the reasons have been printed.
fn serve(plan: Option<Plan>, level: LogLevel) -> ExitCode {
    let Some(plan) = plan else { return ExitCode::FAILURE };
    let outcome = log::start(level.into()).map_err(Into::into).and_then(|_log| app::run(plan));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Trace => Self::TRACE,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Info => Self::INFO,
            LogLevel::Warning => Self::WARN,
            LogLevel::Error | LogLevel::Critical => Self::ERROR,
            LogLevel::Off => Self::OFF,
        }
    }
}
