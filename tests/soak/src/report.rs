//! Prints the ledgers side by side.

use std::{collections::BTreeSet, fmt::Display, rc::Rc, time::Duration};

use crate::{
    audit::SHORTEST_TREND,
    ledger::{Count, Entries},
    site::Site,
    trend::{self, WARM_UP_WINDOWS},
};

/// One line, with the latest samples.
pub(crate) fn progress(sites: &[Rc<Site>], elapsed: Duration) {
    let state = |site: &Rc<Site>| {
        let entries = site.ledger.entries.borrow();
        let [memory, descriptors] =
            [&entries.memory, &entries.descriptors].map(|it| it.last().unwrap_or(&0));
        let breaches = site.ledger.total(&Count::Breaches);
        format!("{}: {memory} KiB, {descriptors} descriptors, {breaches} breaches", site.form)
    };
    println!("{:5} s  {}", elapsed.as_secs(), Vec::from_iter(sites.iter().map(state)).join("; "));
}

pub(crate) fn summary(sites: &[Rc<Site>], length: Duration) {
    let counts =
        |site: &Rc<Site>| Vec::from_iter(site.ledger.entries.borrow().counts.keys().cloned());
    println!();
    row("", sites.iter().map(|site| site.form));
    for count in BTreeSet::from_iter(sites.iter().flat_map(counts)) {
        row(&label(&count), sites.iter().map(|site| site.ledger.total(&count)));
    }
    series(sites, "memory in KiB", |entries| &entries.memory);
    series(sites, "descriptors", |entries| &entries.descriptors);
    if length < SHORTEST_TREND {
        println!(
            "\nMemory and descriptors are judged from {} minutes.",
            SHORTEST_TREND.as_secs() / 60
        );
    }
    println!();
    for site in sites {
        site.ledger.entries.borrow().breaches.iter().for_each(|it| println!("{}: {it}", site.form));
    }
}

fn series(sites: &[Rc<Site>], name: &str, samples: impl Fn(&Entries) -> &Vec<u64>) {
    let medians = |site: &Rc<Site>| trend::medians(samples(&site.ledger.entries.borrow()));
    let columns = Vec::from_iter(sites.iter().map(medians));
    println!();
    for window in 0..columns.iter().map(Vec::len).min().unwrap_or_default() {
        let note = if window < WARM_UP_WINDOWS { " (warm-up)" } else { "" };
        let cells = columns.iter().filter_map(|column| column.get(window));
        row(&format!("{name}, window {}{note}", window + 1), cells);
    }
}

fn label(count: &Count) -> String {
    match count {
        Count::Requests(protocol) => format!("healthy requests, {}", protocol.name()),
        Count::Connections => "their connections".into(),
        Count::BytesUp => "bytes verified by origins".into(),
        Count::BytesDown => "bytes verified by callers".into(),
        Count::FailedRequests => "failed healthy requests".into(),
        Count::CorruptedMessages => "corrupted messages".into(),
        Count::Changes => "configuration changes".into(),
        Count::Fault(fault) => format!("fault: {fault}"),
        Count::Cause(cause) => format!("cause: {cause}"),
        Count::Breaches => "breaches".into(),
    }
}

fn row(label: &str, cells: impl Iterator<Item = impl Display>) {
    println!("{label:42}{}", String::from_iter(cells.map(|cell| format!("{cell:>12}"))));
}
