//! Runs the health checks that a control plane asks for over HDS, and reports on them.

use std::sync::Arc;

use envoy_types::pb::envoy::{
    config::core::v3::HealthStatus,
    service::health::v3::{
        ClusterEndpointsHealth, ClusterHealthCheck, EndpointHealth, EndpointHealthResponse,
        HealthCheckSpecifier, LocalityEndpointsHealth,
    },
};
use postern_xds::HealthChecker;
use tokio::task::spawn_local;

use super::{Control, ads::connect, clusters, secrets::Secrets};
use crate::{
    config::Discovery,
    dns::Resolver,
    envoy::{self, Hds, Translated},
    observe::panics::vital,
    upstream::{Cluster, report::Health},
};

impl Control {
    /// Fails only if the control plane's own cluster is unusable.
    pub(crate) fn report_health(&mut self, Hds { settings, cluster }: Hds) -> Result<(), String> {
        let server = clusters::build(&cluster, None, &mut self.store)
            .map_err(|why| format!("the health discovery service's cluster {why}"))?;
        let checker = Checker { resolver: self.store.resolver.clone(), subjects: Vec::new() };
        let client = postern_xds::report_health(settings, move || connect(server.clone()), checker);
        spawn_local(vital("the HDS client", client));
        Ok(())
    }
}

struct Checker {
    resolver: Resolver,
    subjects: Vec<Subject>,
}

/// Each is checked as a cluster that nothing calls.
struct Subject {
    asked: ClusterHealthCheck,
    /// `None` if the check cannot be made. It is then left out of the reports.
    cluster: Option<Arc<Cluster>>,
}

impl HealthChecker for Checker {
    fn check(&mut self, wanted: HealthCheckSpecifier) {
        let subjects = wanted.cluster_health_checks.into_iter().map(|asked| self.subject(asked));
        self.subjects = subjects.collect();
    }

    fn report(&mut self) -> EndpointHealthResponse {
        EndpointHealthResponse {
            cluster_endpoints_health: self.subjects.iter().filter_map(Subject::report).collect(),
            ..EndpointHealthResponse::default()
        }
    }

    fn disconnected(&mut self, why: &str) {
        tracing::warn!(why, "no stream to the health discovery service");
    }
}

impl Checker {
    /// What was already being checked keeps its results.
    fn subject(&self, asked: ClusterHealthCheck) -> Subject {
        let name = &asked.cluster_name;
        let old = self.subjects.iter().find(|old| old.asked.cluster_name == *name);
        let previous = old.and_then(|old| old.cluster.clone());
        if old.is_some_and(|old| old.asked == asked) {
            return Subject { asked, cluster: previous };
        }
        let started = self.start(&asked, previous.as_deref());
        if let Err(why) = &started {
            tracing::warn!(name, why, "cannot make a health check that the control plane asks for");
        }
        Subject { asked, cluster: started.ok() }
    }

    fn start(
        &self,
        asked: &ClusterHealthCheck,
        previous: Option<&Cluster>,
    ) -> Result<Arc<Cluster>, String> {
        let Translated { value, diagnostics, .. } = envoy::checked_cluster(asked.clone());
        let Some((config, Discovery::Inline(assignment))) = value
            .as_ref()
            .filter(|config| config.monitoring.check.is_some())
            .map(|config| (config, &config.endpoints))
        else {
            let found: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
            return Err(if found.is_empty() { "it names none".into() } else { found.join("; ") });
        };
        let mut secrets = Secrets::default();
        let tls = config
            .transports
            .iter()
            .map(|to| to.tls.as_ref().map(|tls| secrets.client(tls)).transpose());
        let tls = tls.collect::<Result<_, _>>().map_err(|why| format!("it {why}"))?;
        Ok(Cluster::new(config, assignment, tls, None, &self.resolver, previous))
    }
}

impl Subject {
    /// The cluster has one host for each endpoint that was asked for, in their order.
    fn report(&self) -> Option<ClusterEndpointsHealth> {
        let mut hosts = self.cluster.as_ref()?.report().hosts.into_iter();
        let localities = self.asked.locality_endpoints.iter().map(|place| {
            let endpoints =
                place.endpoints.iter().zip(&mut hosts).map(|(endpoint, host)| EndpointHealth {
                    endpoint: Some(endpoint.clone()),
                    health_status: status(host.health).into(),
                    health_metadata: None,
                });
            LocalityEndpointsHealth {
                locality: place.locality.clone(),
                endpoints_health: endpoints.collect(),
            }
        });
        Some(ClusterEndpointsHealth {
            cluster_name: self.asked.cluster_name.clone(),
            locality_endpoints_health: localities.collect(),
        })
    }
}

fn status(health: Health) -> HealthStatus {
    match (health.is_healthy(), health.active_check_timed_out) {
        (true, _) => HealthStatus::Healthy,
        (false, true) => HealthStatus::Timeout,
        (false, false) => HealthStatus::Unhealthy,
    }
}
