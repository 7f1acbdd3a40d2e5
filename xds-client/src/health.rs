//! The health discovery service (HDS): the server names checks, and is told how they turn out.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use envoy_types::pb::envoy::service::health::v3::capability::Protocol;
use envoy_types::pb::envoy::service::health::v3::health_check_request_or_endpoint_health_response::RequestType;
use envoy_types::pb::envoy::service::health::v3::{
    Capability, EndpointHealthResponse, HealthCheckRequest,
    HealthCheckRequestOrEndpointHealthResponse as Request, HealthCheckSpecifier,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Settings;
use crate::backoff::Backoff;
use crate::transport::{Call, Connection, TransportError};

const METHOD: &str = "/envoy.service.health.v3.HealthDiscoveryService/StreamHealthCheck";

/// Between reports, if the server names no interval.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the checks that a server asks for.
pub trait HealthChecker {
    /// Replaces all checks with these. The same ones may be asked for again.
    fn check(&mut self, wanted: HealthCheckSpecifier);

    /// How the endpoints stand now.
    fn report(&mut self) -> EndpointHealthResponse;

    /// The stream ended or could not be opened, for this reason. It will be tried again.
    fn disconnected(&mut self, why: &str);
}

/// Keeps an HDS stream open for ever, and reports at the interval that the server asks for.
///
/// It connects, authenticates and backs off as [`connect`](crate::connect) does. The settings that
/// are about resources play no part.
pub async fn report_health<F, S>(
    settings: Settings,
    mut connector: impl FnMut() -> F,
    mut checker: impl HealthChecker,
) -> Infallible
where
    F: Future<Output = io::Result<S>>,
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let Settings { initial_backoff, max_backoff, .. } = settings;
    let mut backoff = Backoff::new(initial_backoff, max_backoff, fastrand::Rng::new());
    loop {
        let Err(ended) = stream(&settings, connector(), &mut checker, &mut backoff).await;
        checker.disconnected(&ended.to_string());
        sleep(backoff.next_delay()).await;
    }
}

async fn stream<S>(
    settings: &Settings,
    connecting: impl Future<Output = io::Result<S>>,
    checker: &mut impl HealthChecker,
    backoff: &mut Backoff,
) -> Result<Infallible, TransportError>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let connection = Connection::open(connecting, settings).await?;
    let mut call = Call::<Request, HealthCheckSpecifier>::start(connection, METHOD, settings)?;
    let health_check_protocols = vec![Protocol::Http.into(), Protocol::Tcp.into()];
    let greeting = HealthCheckRequest {
        node: Some(settings.node.clone()),
        capability: Some(Capability { health_check_protocols }),
    };
    call.send(Request { request_type: Some(RequestType::HealthCheckRequest(greeting)) })?;

    let mut wanted = call.receive().await?;
    backoff.reset();
    // New checks do not put off the next report, or a stream of them would silence the client.
    let mut reported = Instant::now();
    loop {
        let interval = interval(&wanted);
        checker.check(wanted);
        wanted = loop {
            tokio::select! {
                wanted = call.receive() => break wanted?,
                () = sleep_until(reported + interval) => {}
            }
            let report = RequestType::EndpointHealthResponse(checker.report());
            call.send(Request { request_type: Some(report) })?;
            reported = Instant::now();
        };
    }
}

fn interval(wanted: &HealthCheckSpecifier) -> Duration {
    let asked = wanted.interval.as_ref().and_then(|interval| {
        let seconds = u32::try_from(interval.seconds).ok()?;
        Some(Duration::new(seconds.into(), interval.nanos.try_into().ok()?))
    });
    asked.filter(|interval| interval.as_millis() > 0).unwrap_or(DEFAULT_INTERVAL)
}
