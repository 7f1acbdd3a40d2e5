//! The Helm post-renderer on Kuma's own chart, with every kind of zone proxy enabled.

use std::{path::Path, process::Command};

use crate::{
    helm::{Helm, IMAGE, assert_sidecar_switched, assert_zone_egress_switched, find, only_in},
    path_from,
};

const VALUES: [&str; 7] = [
    "ingress.enabled=true",
    "egress.enabled=true",
    "meshes[0].name=default",
    "meshes[0].ingress.enabled=true",
    "meshes[0].egress.enabled=true",
    // With its own certificate, the chart renders the same each time.
    "controlPlane.tls.general.secretName=tls",
    "controlPlane.tls.general.caBundle=Y2E=",
];

#[test]
fn only_the_egresses_change() {
    check(&["--image", IMAGE], "");
}

#[test]
fn a_canary_changes_nothing_that_was_there() {
    check(&["--image", IMAGE, "--canary"], "-canary");
}

fn check(options: &[&str], suffix: &str) {
    let chart = path_from("KUMA_CHART_DIR");
    for helm in Helm::both() {
        let render =
            |mut command: Command| helm.manifests(command.args(["--set", &VALUES.join(",")]));
        let (before, after) =
            (render(helm.template(&chart)), render(helm.post_render(&chart, options)));

        let mut egresses = vec![format!("Deployment/kuma-default-egress{suffix}")];
        let patch = assert_sidecar_switched(&after, find(&after, &egresses[0]));
        if has_zone_egress(&chart) {
            egresses.push(format!("Deployment/kuma-egress{suffix}"));
            assert_zone_egress_switched(find(&after, &egresses[1]));
        }

        let replaced = if suffix.is_empty() { egresses.clone() } else { vec![] };
        assert_eq!(only_in(&before, &after), replaced);
        assert_eq!(only_in(&after, &before), [vec![patch], egresses].concat());
    }
}

fn has_zone_egress(chart: &Path) -> bool {
    chart.join("templates/egress-deployment.yaml").exists()
}
