//! Memory, time to ready and time to reload, as `postern run` gets more resource files.

use std::{fmt, time::Instant};

use postern_lab::{Ca, Lab, Proxy};
use serde_json::json;

use crate::{
    cpu::CORES,
    options::Options,
    program::Program,
    report::{Section, Table, grouped, ranged},
    rounds::{Results, turns},
};

const EDITS: u16 = 3;

/// In milliseconds and MiB.
struct Cost {
    ready: f64,
    memory: f64,
    edit: f64,
    edited: f64,
}

pub(super) async fn run(options: &Options, postern: &[&Program]) -> Section {
    let bundle = String::from_iter((0..100).map(|it| Ca::new(&format!("ca {it}")).pem));
    let mut labs = Vec::new();
    for program in postern {
        for &count in &options.services {
            let lab = Lab::new(postern_lab::Program::postern(&program.path)).await;
            lab.file("ca.pem", &bundle);
            (0..count).for_each(|number| declare(&lab, number, 443));
            labs.push((count, lab));
        }
    }
    let mut costs = Results::new();
    for round in options.each_round() {
        for (count, lab) in turns(round, &labs) {
            costs.record(
                round,
                *count,
                &format!("Files, {}", grouped(*count)),
                Ok(cost(lab).await),
            );
        }
    }

    let figures =
        ["Services", "Ready, ms", "Memory, MiB", "One edit, ms", "After three edits, MiB"];
    let mut table = Table::new(&[], &figures);
    for &count in &options.services {
        let cell =
            |figure: fn(&Cost) -> f64, decimals| ranged(&costs.series(count, figure), decimals);
        table.row([
            grouped(count),
            cell(|cost| cost.ready, 0),
            cell(|cost| cost.memory, 1),
            cell(|cost| cost.edit, 0),
            cell(|cost| cost.edited, 1),
        ]);
    }
    Section {
        title: "Services from files",
        summary: "`postern run`, with a file for each service. All trust one bundle of 100 CAs. An edit\n\
                  changes one service, and is timed from SIGHUP. Memory is without the program's code."
            .into(),
        table,
        ..Section::default()
    }
}

async fn cost(lab: &Lab) -> Cost {
    let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    let mebibytes = |proxy: &Proxy| proxy.resident_memory() as f64 / f64::from(1 << 20);

    let (launch, start) =
        (lab.launch().under(["taskset", "-c", &CORES.proxy.to_string()]), Instant::now());
    let proxy = launch.run(&lab.folder().join("services")).await;
    let (ready, memory) = (milliseconds(start), mebibytes(&proxy));

    let start = Instant::now();
    for port in 1..=EDITS {
        declare(lab, 0, port);
        proxy.reload().await;
    }
    let (edit, edited) = (milliseconds(start) / f64::from(EDITS), mebibytes(&proxy));
    proxy.terminate();
    proxy.exited().await;
    Cost { ready, memory, edit, edited }
}

fn declare(lab: &Lab, number: usize, port: u16) {
    let spec = json!({
        "hostname": format!("s{number}.test"), "port": 80, "protocol": "http",
        "tls": {"enabled": true, "caCert": {"file": "../ca.pem"}},
        "instances": [{"address": format!("origin{number}.test"), "port": port}],
    });
    let service = json!({"type": "externalService", "metadata": {"name": number}, "spec": spec});
    lab.resources(&format!("services/{number}.yaml"), [service]);
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { ready, memory, edit, .. } = self;
        write!(formatter, "ready in {ready:.0} ms, {memory:.1} MiB, an edit in {edit:.0} ms")
    }
}
