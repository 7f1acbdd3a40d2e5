//! Work per CPU-second of a proxy that is given all that it can take.

use std::{io, rc::Rc};

use crate::{
    load::{Load, Sample},
    options::Options,
    program::{Kind, Program},
    report::{Bound, Section, Table, Target, chart, median, ranged},
    rounds::{Results, Series, turns},
    scenario::{Scenario, Unit},
    tls::Credentials,
    trial::Trial,
};

type Samples = Results<(Scenario, Kind), Sample>;

/// What postern must reach, as a multiple of each peer.
fn bounds(scenario: Scenario) -> &'static [(Kind, Bound)] {
    use {Bound::*, Kind::*, Scenario::*};
    const AHEAD: Bound = Above(1.0);
    match scenario {
        Http1Mtls | Http1Plain => &[(Envoy, AtLeast(3.2)), (Haproxy, AHEAD), (Nginx, AHEAD)],
        Http2Mtls => &[(Envoy, AtLeast(3.5)), (Haproxy, AtLeast(1.3))],
        Grpc => &[(Envoy, AtLeast(3.0))],
        Tcp | Passthrough => &[(Envoy, AtLeast(2.7)), (Haproxy, AtLeast(1.0))],
        MtlsDownload | MtlsUpload => &[(Envoy, AtLeast(1.3)), (Haproxy, AHEAD), (Nginx, AHEAD)],
        MtlsExchange => &[(Envoy, AtLeast(1.2)), (Haproxy, AHEAD), (Nginx, AHEAD)],
        HandshakeRsa => &[(Envoy, AtLeast(1.05))],
        HandshakeP256 => &[(Envoy, AtLeast(1.5))],
        KafkaFetch | KafkaFetchLarge | KafkaProduce | KafkaProduceSmall => &[],
    }
}

pub(super) async fn run(
    options: &Options,
    programs: &[Program],
    scenarios: &[Scenario],
) -> io::Result<Section> {
    let mut heats = Vec::new();
    for &scenario in scenarios {
        let entrants: Vec<_> =
            programs.iter().filter(|it| it.kind.takes_part_in(scenario)).collect();
        if entrants.is_empty() {
            return Err(io::Error::other(
                "postern-run runs only http1-plain and Kafka's scenarios",
            ));
        }
        heats.push((scenario, entrants, Rc::new(Credentials::new(scenario)?)));
    }
    let mut samples = Samples::new();
    for round in options.each_round() {
        for (scenario, entrants, credentials) in &heats {
            for program in turns(round, entrants) {
                let outcome =
                    Trial::new(*scenario, program, credentials).saturate(options.window()).await;
                let label = format!("{}; {}", scenario.shape().title, program.kind);
                samples.record(round, (*scenario, program.kind), &label, outcome);
            }
        }
    }
    Ok(section(scenarios, &options.proxies, samples))
}

pub(crate) async fn hold(options: &Options, programs: &[Program], seconds: u16) -> io::Result<()> {
    let (&[scenario], [program]) = (options.scenarios.as_slice(), programs) else {
        return Err(io::Error::other("--hold needs one name in --scenarios and one in --proxies"));
    };
    let watch = async |load: &mut Load| {
        for _ in 0..seconds.div_ceil(options.seconds) {
            println!("{}", load.sample(options.window()).await?);
        }
        Ok(())
    };
    let credentials = Rc::new(Credentials::new(scenario)?);
    let trial = Trial::new(scenario, program, &credentials);
    trial
        .run(async |traffic, pid| {
            Load::apply(traffic, pid, async |load| {
                println!("pid {pid}");
                watch(load).await
            })
            .await
        })
        .await
}

fn section(scenarios: &[Scenario], proxies: &[Kind], samples: Samples) -> Section {
    let figures =
        ["Per CPU-second", "× Envoy", "Proxy busy, %", "Load busy, %", "Kernel, %", "Peak MiB"];
    let mut section = Section {
        title: "Work per CPU-second",
        summary: "One worker, with as much load as it takes.".into(),
        table: Table::new(&["Scenario", "Proxy"], &figures),
        ..Section::default()
    };
    for &scenario in scenarios {
        let shape = scenario.shape();
        let work = |kind| samples.series((scenario, kind), Sample::per_cpu_second);
        let ratio = |kind, base| -> Series { work(kind).over(&work(base)) };
        for &(peer, bound) in bounds(scenario) {
            section.targets.push(Target::new(shape.title, bound, peer, ratio(Kind::Postern, peer)));
        }
        let bar = |&kind: &Kind| Some((kind, ratio(kind, Kind::Envoy).spread()?));
        let bars = proxies.iter().filter(|it| **it != Kind::PosternRun).filter_map(bar).collect();
        section.chart.push(chart::Row { title: shape.title, bars });

        let mut title = format!("{}: {}", shape.title, shape.unit.name());
        let (scale, decimals) = if shape.unit == Unit::Bytes { (1e-9, 2) } else { (1.0, 0) };
        for &kind in proxies.iter().filter(|kind| kind.takes_part_in(scenario)) {
            let percent = |share: fn(&Sample) -> f64| {
                median(&samples.series((scenario, kind), share).times(100.0), 0)
            };
            section.table.row([
                std::mem::take(&mut title),
                kind.to_string(),
                ranged(&work(kind).times(scale), decimals),
                if kind == Kind::Envoy {
                    String::new()
                } else {
                    ranged(&ratio(kind, Kind::Envoy), 2)
                },
                percent(Sample::proxy_busy),
                percent(Sample::load_busy),
                percent(Sample::kernel_share),
                median(&samples.series((scenario, kind), |sample| sample.peak_memory), 0),
            ]);
        }
    }
    Section { failures: samples.failures, ..section }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::CpuTime;

    #[test]
    fn a_row_has_the_work_per_cpu_second_and_the_target_has_its_ratio() {
        let (mut samples, cpu) = (Samples::new(), CpuTime { user: 0.375, kernel: 0.125 });
        for (round, kind, work) in [
            (1, Kind::Envoy, 40),
            (1, Kind::Postern, 100),
            (2, Kind::Envoy, 60),
            (2, Kind::Postern, 180),
        ] {
            let sample = Sample {
                unit: Unit::Requests,
                work,
                seconds: 1.0,
                proxy: cpu,
                load: cpu,
                peak_memory: 9.0,
            };
            samples.record(round, (Scenario::Grpc, kind), "", Ok(sample));
        }
        let text = section(&[Scenario::Grpc], &[Kind::Envoy, Kind::Postern], samples).to_string();
        assert!(
            text.contains("| at least 3 × Envoy | 2.75 (2.50–3.00) | 2 | **MISS** |"),
            "{text}"
        );
        assert!(text.contains("| postern | 280 (200–360) | 2.75 (2.50–3.00) | 50 | 50 | 25 | 9 |"));
    }
}
