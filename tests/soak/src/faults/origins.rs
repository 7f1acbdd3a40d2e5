//! Origins of every protocol die, stall or reset, with a call in hand.

use std::{cell::Cell, pin::pin};

use futures_util::future::join_all;
use postern_lab::eventually;

use super::{
    Scene,
    blame::{Blame, Cause},
    victim::Victim,
};
use crate::{
    Verdict,
    line::Mishap,
    round::Round,
    service::{Haste, Protocol},
    site::Site,
    vendor::Point,
};

/// On a loaded machine, a hasty service's second can pass before its call gets to the point.
const MOST_TRIES: usize = 20;

const CLOSED: Cause = ("origin_closed", "connection_terminated");
const RESET: Cause = ("origin_reset", "connection_terminated");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Failing {
    Dies,
    Stalls,
    Resets,
}

impl Failing {
    fn causes(self) -> &'static [Cause] {
        match self {
            Self::Dies => &[CLOSED, RESET, ("connect_refused", "connection_refused")],
            Self::Resets => &[CLOSED, RESET],
            Self::Stalls => &[
                ("response_timeout", "http_response_timeout"),
                ("idle_timeout", "connection_read_timeout"),
            ],
        }
    }
}

impl Scene<'_> {
    pub(super) async fn origins_fail(&mut self, how: Failing, point: Point) -> Verdict {
        let Self { site, rng, victims, .. } = self;
        let haste = if how == Failing::Stalls { Haste::Answering } else { Haste::None };
        let stories = victims.iter_mut().filter(|it| it.service.haste == haste).map(|victim| {
            let (round, name) = (Round(rng.u64(..)), victim.service.name.clone());
            let story = fail_and_recover(site, victim, how, point, round);
            async move { story.await.map_err(|error| format!("{name}: {error}").into()) }
        });
        join_all(stories).await.into_iter().collect()
    }
}

async fn fail_and_recover(
    site: &Site,
    victim: &mut Victim,
    how: Failing,
    point: Point,
    round: Round,
) -> Verdict {
    let way = site.way(&victim.service);
    way.until_served(round).await?;
    let blame = Blame::of_service(site, &victim.service.name).await;

    let mut mishaps = Vec::new();
    loop {
        let (mishap, reached_the_point) = failed_call(site, victim, how, point, round).await?;
        mishaps.push(mishap);
        if reached_the_point {
            break;
        }
        if how != Failing::Stalls || mishaps.len() == MOST_TRIES {
            return Err(format!("calls failed before the origin did: {mishaps:?}").into());
        }
    }
    if how == Failing::Dies {
        // To a relay, the end of a TCP stream is no failure. It only must not add a `close_notify`.
        mishaps.retain(|mishap| way.protocol != Protocol::Tcp || !mishap.is_honest());
        mishaps.push(way.call(round).await.err().ok_or("a dead origin answered")?);
        victim.vendor.restart(site.origin()).await;
    }
    blame.settle(&mishaps, how.causes()).await?;
    victim.vendor.tidy();
    way.until_served(round).await
}

async fn failed_call(
    site: &Site,
    victim: &mut Victim,
    how: Failing,
    point: Point,
    round: Round,
) -> Verdict<(Mishap, bool)> {
    let (way, halfway) = (site.way(&victim.service), Cell::new(false));
    let hanging = victim.vendor.hang(point);
    let mut call = pin!(async { way.open().await?.ask_watched(&[round], &halfway).await });
    let is_there = || hanging.has_caught_a_call() && (point != Point::MidBody || halfway.get());
    let (outcome, reached_the_point) = tokio::select! {
        outcome = &mut call => (outcome, is_there()),
        () = eventually("the call to hang", async || is_there()), if how != Failing::Stalls => {
            if how == Failing::Dies {
                victim.vendor.die().await;
            }
            hanging.release();
            (call.await, true)
        }
    };
    Ok((outcome.err().ok_or("an answer came that the origin did not send")?, reached_the_point))
}
