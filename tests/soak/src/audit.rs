//! Watches a proxy's process while it is loaded, and judges what is left when the load has ended.

use std::{fs, sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{MissedTickBehavior, interval};

use crate::{
    Verdict,
    faults::Lane,
    ledger::{Count, Ledger},
    site::{Form, Site, until},
    trend,
};

/// In a shorter run, pools and the allocator are still filling after the warm-up.
pub(crate) const SHORTEST_TREND: Duration = Duration::from_secs(600);

/// As Prometheus would, in seconds.
const SCRAPE_INTERVAL: usize = 15;

/// Takes a sample each second. The proxy must stay ready.
pub(crate) async fn watch(site: &Site) -> Verdict {
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for second in (0_usize..).take_while(|_| site.is_loaded.get()) {
        if !site.proxy.is_ready().await {
            return Err("the proxy has ended, or is not ready".into());
        }
        if second.is_multiple_of(SCRAPE_INTERVAL) {
            site.proxy.admin.try_get("/stats/prometheus").await?;
        }
        site.tidy();
        let descriptors = fs::read_dir(format!("/proc/{}/fd", site.proxy.pid()))?.count();
        site.ledger.entries.borrow_mut().descriptors.push(descriptors as u64);
        site.ledger.entries.borrow_mut().memory.push(site.proxy.resident_memory() >> 10);
        seconds.tick().await;
    }
    Ok(())
}

/// With all callers gone, nothing may be left in flight: it would count against a limit for ever.
pub(crate) async fn expect_rest(site: &Site) -> Verdict {
    until("the proxy to come to rest", async || {
        let mut busy =
            site.stats(".*(rq_active%7Crq_pending_active%7Cdownstream_cx_active)%24").await;
        let any = !busy.is_empty();
        busy.retain(|name, value| *value > 0 && !name.contains("admin") && !name.contains("ads_"));
        if any && busy.is_empty() { Ok(()) } else { Err(busy) }
    })
    .await
}

/// Adds the breaches that only a whole run shows.
pub(crate) fn close(ledger: &Ledger, form: Form, length: Duration, log: &str) {
    if let Some(line) = log.lines().find(|line| line.contains("panicked")) {
        ledger.breach(format_args!("the proxy panicked: {line}"));
    }
    let corrupted = ledger.corrupted_questions.load(Relaxed);
    ledger.add(Count::CorruptedMessages, corrupted);
    ledger.add(Count::FailedRequests, 0);
    if corrupted > 0 {
        ledger.breach(format_args!("{corrupted} questions reached an origin changed"));
    }
    for fault in Lane::ALL.iter().flat_map(|lane| lane.faults(form, length)) {
        if ledger.total(&Count::Fault(fault)) == 0 {
            ledger.breach(format_args!("a fault never bit: {fault}"));
        }
    }
    if length >= SHORTEST_TREND {
        let memory = trend::MEMORY.judge(&ledger.entries.borrow().memory);
        let descriptors = trend::DESCRIPTORS.judge(&ledger.entries.borrow().descriptors);
        for (series, verdict) in
            [("memory, in KiB,", memory), ("the count of descriptors", descriptors)]
        {
            verdict.unwrap_or_else(|how| ledger.breach(format_args!("{series} {how}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        faults::Fault,
        line::Mishap,
        service::{Protocol, Service},
    };

    /// The breaches of a run that would be sound but for `spoil` and `log`.
    fn breaches(spoil: impl FnOnce(&Ledger), log: &str) -> Vec<String> {
        let ledger = Ledger::default();
        let faults = Lane::ALL.map(|lane| lane.faults(Form::Files, SHORTEST_TREND)).concat();
        faults.into_iter().for_each(|fault| ledger.add(Count::Fault(fault), 1));
        ledger.entries.borrow_mut().memory = vec![9000; 600];
        ledger.entries.borrow_mut().descriptors = vec![50; 600];
        spoil(&ledger);
        close(&ledger, Form::Files, SHORTEST_TREND, log);
        ledger.entries.take().breaches
    }

    #[test]
    fn each_thing_that_spoils_a_run_is_one_breach() {
        assert_eq!(breaches(|_| {}, "WARN call failed"), [""; 0]);
        let service = Service::new("steady", Protocol::Tcp, ([127, 0, 0, 1], 1).into());
        let rising = || Vec::from_iter((0..600).map(|second| 10 * second));
        let flaps = Count::Fault(Fault::DnsFlaps);
        for (found, expected) in [
            (breaches(|_| {}, "thread 'worker' panicked at a.rs:1"), "panicked"),
            (breaches(|it| _ = it.judge::<()>(&service, Err(Mishap::Unanswered)), ""), "steady"),
            (breaches(|it| it.corrupted_questions.store(1, Relaxed), ""), "changed"),
            (breaches(|it| _ = it.entries.borrow_mut().counts.remove(&flaps), ""), "DNS flaps"),
            (breaches(|it| it.entries.borrow_mut().memory = rising(), ""), "memory"),
            (breaches(|it| it.entries.borrow_mut().descriptors = rising(), ""), "descriptors"),
        ] {
            assert!(matches!(&found[..], [one] if one.contains(expected)), "{expected}: {found:?}");
        }
    }
}
