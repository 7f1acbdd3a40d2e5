//! Runs a postern binary under steady load and faults, in each of its forms at once, and judges it.
//! `docs/soak.md` has the method.

mod audit;
mod churn;
mod credentials;
mod faults;
mod ledger;
mod line;
mod load;
mod report;
mod round;
mod service;
mod site;
mod source;
mod trend;
mod vendor;

use std::{
    error::Error,
    fs, panic,
    path::PathBuf,
    process::ExitCode,
    rc::Rc,
    time::{Duration, Instant},
};

use clap::Parser;
use fastrand::Rng;
use postern_lab::Program;
use tokio::{
    task::{JoinSet, LocalSet},
    time::interval,
};

use crate::{
    faults::Lane,
    ledger::Count,
    site::{Form, Site},
};

/// An error says what the proxy failed to do.
type Verdict<T = ()> = Result<T, Box<dyn Error>>;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(60);

/// Runs postern under steady load and faults. Exits with 1 if it does not hold.
#[derive(Parser)]
#[command(bin_name = "tests/soak/run")]
struct Options {
    /// How long to run, at least; it may be a fraction
    #[arg(long, value_name = "N", default_value = "20", value_parser = minutes)]
    minutes: Duration,
    /// Decides the bodies, the changes and the order of faults [default: a random one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The binary to run, in place of a release build
    #[arg(long, value_name = "BIN")]
    postern: PathBuf,
}

/// The whole command.
pub fn main() -> ExitCode {
    let options = Options::parse();
    // The lab panics if it gives up waiting, and if it finds that a proxy did.
    let outcome = panic::catch_unwind(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, soak(&options))
    });
    match outcome.unwrap_or_else(|_| Err("see the panic above".into())) {
        Ok(()) => {
            println!("The soak passed.");
            ExitCode::SUCCESS
        }
        Err(error) => {
            println!("The soak FAILED: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn soak(options: &Options) -> Verdict {
    let (length, seed) =
        (options.minutes, options.seed.unwrap_or_else(|| fastrand::u32(..).into()));
    println!("Soaking {} for {length:?}, with --seed {seed}", options.postern.display());
    let mut sites = Vec::new();
    for form in Form::ALL {
        sites.push(Rc::new(Site::start(form, Program::postern(&options.postern)).await?));
    }

    let (mut rng, mut runs) = (Rng::with_seed(seed), JoinSet::new());
    for site in &sites {
        runs.spawn_local(run(site.clone(), length, rng.fork()));
    }
    let (start, mut ticks) = (Instant::now(), interval(PROGRESS_INTERVAL));
    ticks.reset();
    while !runs.is_empty() {
        tokio::select! {
            Some(ended) = runs.join_next() => ended?,
            _ = ticks.tick() => report::progress(&sites, start.elapsed()),
        }
    }

    report::summary(&sites, length);
    if sites.iter().all(|site| site.ledger.total(&Count::Breaches) == 0) {
        return Ok(());
    }
    let logs = tempfile::TempDir::with_prefix("postern-soak-")?.keep();
    for site in &sites {
        fs::write(logs.join(format!("{}.log", site.form)), site.proxy.log())?;
    }
    Err(format!("the seed was {seed}, and the proxies' logs are in {}", logs.display()).into())
}

/// One site's run. The load goes on until the last change and the last fault are over.
async fn run(site: Rc<Site>, length: Duration, mut rng: Rng) {
    let (mut load, mut trouble) = (JoinSet::new(), JoinSet::new());
    for service in &site.steady {
        let (site, service, rngs) = (site.clone(), service.clone(), (rng.fork(), rng.fork()));
        load.spawn_local(async move {
            tokio::join!(
                load::keep_one_line(&site, &service, rngs.0),
                load::open_many_lines(&site, &service, rngs.1),
            );
            Ok(())
        });
    }
    let watched = site.clone();
    load.spawn_local(async move { audit::watch(&watched).await });
    trouble.spawn_local(churn::run(site.clone(), length, rng.fork()));
    for lane in Lane::ALL {
        let (site, rng) = (site.clone(), rng.fork());
        trouble.spawn_local(async move { lane.run(&site, length, rng).await });
    }

    let outcome = async {
        // After a fault that did not end as it should, nothing is known to be healthy.
        while !trouble.is_empty() {
            tokio::select! {
                Some(ended) = trouble.join_next() => ended??,
                Some(ended) = load.join_next() => ended??,
            }
        }
        site.is_loaded.set(false);
        while let Some(ended) = load.join_next().await {
            ended??;
        }
        audit::expect_rest(&site).await
    };
    outcome.await.unwrap_or_else(|error| site.ledger.breach(error));
    audit::close(&site.ledger, site.form, length, &site.proxy.log());
}

fn minutes(text: &str) -> Result<Duration, &'static str> {
    let minutes = text.parse().ok().filter(|minutes| (0.1..=100_000.0).contains(minutes));
    minutes.map(|it: f64| Duration::from_secs_f64(60.0 * it)).ok_or("give 0.1 to 100000 minutes")
}
