//! Paced calls to a healthy service, on one connection that lasts and on many that do not.

use std::{iter, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;

use crate::{
    ledger::Count,
    line::Line,
    round::Round,
    service::{Protocol, Service},
    site::Site,
};

/// The mean pauses between requests on the one, and between the others.
const REQUEST_PAUSE: Duration = Duration::from_millis(150);
const CONNECTION_PAUSE: Duration = Duration::from_millis(800);

/// It opens a second connection only if the first fails.
pub(crate) async fn keep_one_line(site: &Site, service: &Service, mut rng: Rng) {
    while site.is_loaded.get() {
        let mut line = open(site, service).await;
        while let Some(open) = line.as_mut().filter(|_| site.is_loaded.get()) {
            line = ask(site, service, open, &mut rng).await.and(line);
            pause(REQUEST_PAUSE, &mut rng).await;
        }
        match line {
            Some(line) => drop(site.ledger.judge(service, line.close().await)),
            None => pause(CONNECTION_PAUSE, &mut rng).await,
        }
    }
}

pub(crate) async fn open_many_lines(site: &Site, service: &Service, mut rng: Rng) {
    while site.is_loaded.get() {
        visit(site, service, &mut rng).await;
        pause(CONNECTION_PAUSE, &mut rng).await;
    }
}

/// One caller in ten leaves without ending its stream.
async fn visit(site: &Site, service: &Service, rng: &mut Rng) -> Option<()> {
    let mut line = open(site, service).await?;
    for _ in 0..rng.u8(1..=3) {
        ask(site, service, &mut line, rng).await?;
    }
    if rng.u8(..10) > 0 {
        site.ledger.judge(service, line.close().await)?;
    }
    Some(())
}

pub(crate) async fn open(site: &Site, service: &Service) -> Option<Line> {
    site.ledger.add(Count::Connections, 1);
    site.ledger.judge(service, site.way(service).open().await)
}

pub(crate) async fn ask(
    site: &Site,
    service: &Service,
    line: &mut Line,
    rng: &mut Rng,
) -> Option<()> {
    let together = if service.protocol == Protocol::Http2 { rng.usize(1..=3) } else { 1 };
    let rounds = Vec::from_iter(iter::repeat_with(|| Round(rng.u64(..))).take(together));
    site.ledger.judge(service, line.ask(&rounds).await)?;
    rounds.into_iter().for_each(|round| site.ledger.answered(service, round));
    Some(())
}

/// From nothing to twice the mean, so that callers do not move in step.
pub(crate) async fn pause(mean: Duration, rng: &mut Rng) {
    sleep(mean.mul_f64(2.0 * rng.f64())).await;
}
