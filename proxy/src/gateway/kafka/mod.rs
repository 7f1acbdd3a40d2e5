//! Kafka on the gateway's ports: learns brokers from responses, and leads each client to its own.

mod routes;

use std::{collections::HashSet, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use tokio::time::timeout;

pub(super) use self::routes::Routes;
use super::{
    Visit,
    claim::Claim,
    directory::{Pass, Served, Speaks},
    wanted::{Host, Wanted},
};
use crate::{
    config::{BrokerPorts, Name},
    kafka::{Broker, Client, Readdress},
    net::{Cause, Failure},
    observe::log_failure,
    tcp::{self, Following},
    tls::Stream,
};

/// For a client to authenticate and send its first request. It is the Java client's longest wait
/// for a connection.
const LEARNING_TIMEOUT: Duration = Duration::from_secs(30);

/// Known brokers that are asked when the bootstrap address is down. Each may cost a connect timeout.
const MOST_FALLBACKS: usize = 3;

/// What a client is told of a broker that has no port. It never resolves, and shows in the
/// client's own error. The rest of the cluster stays usable.
const NO_PORT: (&str, u16) = ("node-id-outside-broker-ports.postern.invalid", 9092);

/// The cluster that a connection was opened to.
pub(super) struct Cluster {
    service: Name,
    routes: Arc<Routes>,
    /// Whether the origin is known to be one of its brokers. A host that only matches `brokerHosts`
    /// may be another tenant's, and must not say where this cluster's clients go.
    is_believed: bool,
}

impl Cluster {
    /// For the `pass` under which `wanted` is dialled, since a later one may be of another cluster.
    pub(super) fn of(wanted: &Wanted<'_>, pass: &Pass<'_>) -> Option<Self> {
        let entry = pass.entry?;
        let (settings, routes) = entry.declared.kafka.as_ref().zip(entry.routes.clone())?;
        let is_believed = !pass.is_by_broker_pattern
            || routes.has(wanted)
            || settings.bootstrap.contains(&wanted.to_string());
        Some(Self { service: pass.service.clone(), routes, is_believed })
    }
}

impl Visit {
    /// Serves a connection to the port of the broker `node`.
    pub(super) async fn serve_broker(&self, mut stream: Stream, node: i32) -> Result<(), Failure> {
        let refuse = |failure| self.refuse(failure);
        let whole_service =
            Claim { wanted: None, speaks: Speaks::Bytes, service: None, origin: None };
        self.hold(whole_service).map_err(refuse)?;
        let cluster = self.own_cluster().map_err(refuse)?;
        let broker = match cluster.routes.find(node) {
            Some(broker) => broker,
            None => {
                let learned = Box::pin(self.learn(&mut stream, &cluster)).await;
                let found = learned.and_then(|client| {
                    Ok((client, cluster.routes.find(node).ok_or_else(|| no_such_broker(node))?))
                });
                match found.map_err(|failure| refuse(failure.of(&cluster.service)))? {
                    (Client::Unbound, broker) => broker,
                    (Client::Authenticated, broker) => {
                        let service = &*cluster.service;
                        tracing::info!(service, node, %broker, "broker learned; its client reconnects");
                        return Ok(());
                    }
                }
            }
        };
        self.pass_to(stream, broker).await.inspect_err(|failure| {
            if matches!(failure.cause().stage(), "dns" | "connect" | "tls") {
                cluster.routes.doubt(node);
            }
        })
    }

    pub(super) async fn carry_kafka(
        &self,
        stream: &mut Stream,
        (relay, origin): (&tcp::Service, &mut tcp::Origin),
        cluster: &Cluster,
        record: &mut tcp::Record<'_>,
    ) -> Result<(), Failure> {
        let guide = |brokers: &[Broker<'_>]| self.readdress(cluster, brokers);
        let following = Following::Guided(&guide);
        relay.relay(stream, origin, following, &self.tether, record).await
    }

    /// That of the service whose port this is.
    fn own_cluster(&self) -> Result<Cluster, Failure> {
        let service = self.service();
        let (wanted, pass) = self.judge(&service, None, Speaks::Bytes)?;
        Cluster::of(&wanted, &pass).ok_or_else(replaced)
    }

    async fn learn(&self, stream: &mut Stream, cluster: &Cluster) -> Result<Client, Failure> {
        let (relay, mut origin) = self.dial_any_broker(&cluster.routes).await?;
        let guide = |brokers: &[Broker<'_>]| self.readdress(cluster, brokers);
        let cut = poll_fn(|cx| self.tether.check(cx).err().map_or(Poll::Pending, Poll::Ready));
        tokio::select! {
            biased;
            failure = cut => Err(failure),
            learned = timeout(LEARNING_TIMEOUT, relay.stand_in(stream, &mut origin, &guide)) => {
                let detail = || format!("the brokers were not learned within {LEARNING_TIMEOUT:?}");
                learned.unwrap_or_else(|_| Err(Failure::new(Cause::IdleTimeout, detail())))
            }
        }
    }

    /// Fails with what is wrong with the bootstrap address.
    async fn dial_any_broker(
        &self,
        routes: &Routes,
    ) -> Result<(Arc<tcp::Service>, tcp::Origin), Failure> {
        let failure = match self.dial_stand_in(None).await {
            Err(failure) if failure.cause().stage() != "policy" => failure,
            dialled => return dialled,
        };
        for (node, broker) in routes.by_promise().into_iter().take(MOST_FALLBACKS) {
            match self.dial_stand_in(Some(broker)).await {
                Ok(dialled) => return Ok(dialled),
                Err(_) => routes.doubt(node),
            }
        }
        Err(failure)
    }

    /// With no `broker`, the bootstrap address.
    async fn dial_stand_in(
        &self,
        broker: Option<Wanted<'_>>,
    ) -> Result<(Arc<tcp::Service>, tcp::Origin), Failure> {
        let service = self.service();
        let (wanted, pass) = self.judge(&service, broker, Speaks::Bytes)?;
        let Served::Tcp(relay) = pass.served else { return Err(replaced()) };
        Ok((relay.clone(), self.dial(relay, &wanted, &pass, &mut tcp::Record::off()).await?))
    }

    /// Goes by the newest settings, so that a long connection gives out no port that has changed hands.
    fn readdress(
        &self,
        cluster: &Cluster,
        brokers: &[Broker<'_>],
    ) -> Result<Vec<Readdress>, Failure> {
        let (service, name) = (self.service(), &cluster.service);
        let (settings, routes) = service.directory.kafka(name).ok_or_else(replaced)?;
        if !Arc::ptr_eq(routes, &cluster.routes) {
            return Err(replaced());
        }
        let report = |failure: Failure| log_failure(name, &*self.caller, &failure);
        let mut seen = HashSet::new();
        let live = brokers.iter().filter(|it| cluster.is_believed && !it.fenced);
        let named = Vec::from_iter(live.filter(|it| seen.insert(it.node)).filter_map(|broker| {
            let address = address_of(broker).map_err(report);
            Some((broker.node, address.inspect_err(|()| routes.doubt(broker.node)).ok()?))
        }));
        // Each connection to such a broker is refused. This says so before any is made.
        for broker in routes.learn(&named) {
            service.directory.judge_broker(name, broker, &self.caller).err().map(report);
        }
        if service.only.is_none() {
            return Ok(vec![None; brokers.len()]);
        }
        let ports = settings.ports.as_ref().ok_or_else(replaced)?;
        let address = |broker: &Broker<'_>| match ports.of(broker.node) {
            Some(port) => Some((ports.host.clone(), port)),
            None => {
                report(outside(broker.node, ports));
                Some((NO_PORT.0.to_owned(), NO_PORT.1))
            }
        };
        Ok(brokers.iter().map(address).collect())
    }
}

fn address_of(broker: &Broker<'_>) -> Result<Wanted<'static>, Failure> {
    let (text, Broker { node, port, .. }) = (String::from_utf8_lossy(broker.host), broker);
    match (Host::parse(&text), u16::try_from(*port)) {
        (Ok(host), Ok(port @ 1..)) => Ok(Wanted { host: host.into_owned(), port }),
        _ => {
            let detail =
                format!("broker {node} advertises {text:.300}:{port}, which is no address");
            Err(Failure::new(Cause::OriginProtocol, detail))
        }
    }
}

fn outside(node: i32, ports: &BrokerPorts) -> Failure {
    let (first, last) = (ports.first_node, ports.all().last().map_or(0, |(_, node)| node));
    let detail = format!(
        "broker {node} has no port, since kafka.brokerPorts covers node ids {first} to {last}; \
         widen it, or set kafka.nodeIdOffset"
    );
    Failure::new(Cause::Misconfigured, detail)
}

fn no_such_broker(node: i32) -> Failure {
    Failure::new(Cause::NoEndpoint, format!("the cluster has no live broker with node id {node}"))
}

fn replaced() -> Failure {
    Failure::new(Cause::ServiceRemoved, "the service no longer leads to this Kafka cluster")
}
