//! Measures postern beside Envoy, HAProxy and nginx, and prints each target beside its result.
//!
//! `benches/run` starts this program; `docs/benchmark.md` has the method.

mod config;
mod cpu;
mod groups;
mod load;
mod memory;
mod options;
mod program;
mod proxy;
mod report;
mod rounds;
mod scenario;
mod tls;
mod traffic;
mod trial;
mod xds;

use std::{fs, io, process::ExitCode, time::Instant};

use clap::Parser;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    groups::Group,
    options::Options,
    program::Program,
    report::{Target, chart, machine},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // Returning, rather than dying of a signal, stops the proxy and removes its files.
    let outcome = tokio::select! {
        outcome = compare(Options::parse()) => outcome,
        outcome = interrupted() => outcome,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn compare(options: Options) -> io::Result<()> {
    let options = options.settle()?;
    let programs = options.programs()?;
    // The proxies inherit the limit on descriptors.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    cpu::pin_to(&[cpu::CORES.load])?;
    match options.hold {
        Some(seconds) => groups::hold(&options, &programs, seconds).await,
        None => report(&options, &programs).await,
    }
}

/// Prints each group as it ends, so that an interruption loses little.
async fn report(options: &Options, programs: &[Program]) -> io::Result<()> {
    println!("{}", machine::describe(programs)?);
    println!(
        "- Rounds: {}, interleaved, with runs of {} s. A figure is their median, with their range in\n  \
         brackets. A ratio is taken within each round.",
        options.rounds, options.seconds
    );
    let (mut verdicts, mut failures) = (Vec::new(), 0);
    for &group in options.groups() {
        let start = Instant::now();
        let section = group.run(options, programs).await?;
        eprintln!("{group:?} took {} s", start.elapsed().as_secs());
        print!("{section}");
        if let (Group::Throughput, Some(file)) = (group, &options.chart) {
            fs::write(file, chart::draw(&section.chart))?;
            let name = file.file_name().unwrap_or_default().display();
            println!("\n![Each proxy's work per CPU-second, as a multiple of Envoy's]({name})");
        }
        verdicts.extend(section.targets.iter().filter_map(Target::is_met));
        failures += section.failures.len();
    }
    let met = verdicts.iter().filter(|met| **met).count();
    eprintln!("targets: {met} met, {} missed", verdicts.len() - met);
    match failures {
        0 => Ok(()),
        _ => Err(io::Error::other(format!("failed runs: {failures}"))),
    }
}

async fn interrupted() -> io::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(io::ErrorKind::Interrupted.into())
}
