//! The command line: Envoy's flags with no command, or one of postern's own commands.

mod access_log;
mod admin_client;
mod capture;
mod envoy_flags;
mod explain;
mod kds;
mod run;
mod settings;
mod status;
mod version;
mod via;

use std::{
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use self::{
    capture::CaptureCommand,
    envoy_flags::{EnvoyFlags, Mode},
    explain::ExplainFlags,
    run::RunFlags,
    settings::SettingsFlags,
    status::StatusFlags,
    via::ViaFlags,
};
use crate::{
    app::{self, Plan},
    check,
    observe::log::{self, Level},
};

/// An egress proxy. It runs from resource files, or in Envoy's place from a bootstrap.
#[derive(Parser)]
#[command(name = "postern", args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    envoy: Option<EnvoyFlags>,
    // Not among `envoy`, since clap cannot tell whether a group that has another is present.
    #[command(flatten)]
    via: ViaFlags,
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
        #[command(flatten, next_help_heading = "As given to `postern run`")]
        settings: SettingsFlags,
    },
    /// Show the rule that a call would match, or why none does, and where it would go
    ///
    /// Exits with 0 if the call would pass, 1 if it would not, and 2 if that cannot be told.
    Explain(ExplainFlags),
    /// Ask a running proxy for each service's endpoints, health, certificates and last error
    Status(StatusFlags),
    /// Print, apply or remove the nftables rules that redirect outbound traffic to the proxy
    #[command(subcommand)]
    Capture(CaptureCommand),
    /// Print a script with which a shell completes commands and flags
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

pub(crate) fn main(arguments: impl Iterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let version = match version::build() {
        Ok(version) => version,
        Err(why) => return conclude(Err(why)),
    };
    let parser = Cli::command().version(&*format!(" version: {version}").leak());
    let Cli { command, envoy, via } = Cli::from_arg_matches(&parser.get_matches_from(arguments))
        .unwrap_or_else(|error| error.exit());
    match (command, envoy) {
        (Some(Command::Check { paths, strict, format, settings }), _) => {
            check::run(&paths, &settings.settings(), strict, format)
        }
        (Some(Command::Explain(flags)), _) => flags.run(),
        (Some(Command::Run(flags)), _) => serve(flags.plan(), flags.log_level, version),
        (Some(Command::Capture(command)), _) => conclude(command.run()),
        (Some(Command::Status(flags)), _) => conclude(flags.print()),
        (Some(Command::Completions { shell }), _) => conclude(print_completions(shell)),
        (None, Some(flags)) if flags.mode == Mode::Validate => flags.validate(&via),
        (None, Some(flags)) => serve(flags.plan(&via), flags.log_level, version),
        (None, None) => ExitCode::FAILURE,
    }
}

/// With no plan, the reasons have been printed.
fn serve(plan: Option<Plan>, level: Level, version: String) -> ExitCode {
    let Some(plan) = plan else { return ExitCode::FAILURE };
    conclude(log::start(level).map_err(Into::into).and_then(|_log| app::run(plan, version)))
}

fn print_completions(shell: Shell) -> io::Result<()> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "postern", &mut script);
    io::stdout().write_all(&script)
}

fn conclude(outcome: Result<(), impl Display>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
