//! What the figures were measured on.

use std::{fs, io};

use crate::program::{Kind, Program};

/// The features that decide the speed of TLS, as Linux and as people name them.
const FEATURES: [(&str, &str); 4] =
    [("aes", "AES-NI"), ("vaes", "VAES"), ("avx512f", "AVX-512"), ("pti", "page table isolation")];

pub(crate) fn describe(programs: &[Program]) -> io::Result<String> {
    let processors = processors(&fs::read_to_string("/proc/cpuinfo")?);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel: Vec<_> = kernel.trim().split('.').take(2).collect();
    let congestion = fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
    let programs = programs.iter().filter(|program| program.kind != Kind::PosternRun);
    let versions: Vec<_> = programs.map(|it| format!("{} {}", it.kind, it.version)).collect();
    Ok(format!(
        "- Machine: {processors}, with Linux {} and {} congestion control.\n- Programs: {}.",
        kernel.join("."),
        congestion.trim().to_uppercase(),
        versions.join(", ")
    ))
}

fn processors(cpuinfo: &str) -> String {
    let values = |name: &'static str| {
        let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.filter(move |(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    let flags: Vec<_> = values("flags").next().unwrap_or_default().split(' ').collect();
    let features = FEATURES.map(|(flag, name)| match flags.contains(&flag) {
        true => name.to_owned(),
        false => format!("no {name}"),
    });
    format!(
        "{} {}cores of {} ({})",
        values("processor").count(),
        if flags.contains(&"hypervisor") { "virtual " } else { "" },
        values("model name").next().unwrap_or(std::env::consts::ARCH),
        features.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_is_not_taken_for_another_whose_name_holds_it() {
        let core = "processor\t: 0\nmodel name\t: Chip 9\nflags\t\t: vaes hypervisor\n\n";
        assert_eq!(
            processors(&core.repeat(2)),
            "2 virtual cores of Chip 9 (no AES-NI, VAES, no AVX-512, no page table isolation)"
        );
    }
}
