//! Certificates are replaced under load, and others run out while they are in use.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::{
    Scene,
    blame::{Blame, Cause},
};
use crate::{
    Verdict,
    credentials::VENDOR_NAMES,
    line::{Line, Way},
    round::Round,
    site::until,
};

/// The later ones are for a machine so loaded that the first passes before a call is made.
const LIFETIMES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(8), Duration::from_secs(20)];

impl Scene<'_> {
    /// The proxy's own, the one that it shows to origins, its trust, and the callers'.
    pub(super) async fn certificates_rotate(&mut self) -> Verdict {
        let (site, round) = (self.site, self.round());
        site.change(|_| site.rotate_credentials()).await?;
        let victim = self.victims.first().ok_or("no victim")?;
        let (way, new) = (site.way(&victim.service), site.credentials());
        until("callers to be shown the new certificate", async || {
            let session = way.caller.try_connect().await.ok().and_then(|wire| wire.tls);
            session.filter(|session| session.peer_is(&new.egress)).ok_or("they are not")
        })
        .await?;
        until("an origin to be shown the new certificate", async || {
            way.until_served(round).await?;
            let session = victim.vendor.last_session();
            Verdict::Ok(session.filter(|it| it.peer_is(&new.customer)).ok_or("it is not")?)
        })
        .await
        .map(drop)
    }

    pub(super) async fn origin_certificate_expires(&mut self) -> Verdict {
        let (site, round) = (self.site, self.round());
        let victim = self.victims.first_mut().ok_or("no victim")?;
        let vendors = &site.credentials().vendors;
        let (way, line) = outlive_certificate(round, async |end| {
            let identity = vendors.issue_until(&[VENDOR_NAMES], end);
            victim.vendor.restart(site.lab.origin().mtls(&identity, vendors)).await;
            site.way(&victim.service)
        })
        .await?;
        let blame = Blame::of_service(site, &victim.service.name).await;
        refuses_only_new_calls(
            &way,
            line,
            round,
            blame,
            ("tls_certificate", "tls_certificate_error"),
        )
        .await?;
        victim.vendor.restart(site.origin()).await;
        way.until_served(round).await
    }

    /// The caller offers to resume the session that it began in time.
    pub(super) async fn caller_certificate_expires(&mut self) -> Verdict {
        const CAUSE: Cause = ("caller_tls", "http_request_denied");
        let (site, round) = (self.site, self.round());
        let service = &self.victims.first().ok_or("no victim")?.service;
        let mesh = &site.credentials().mesh;
        let (way, line) = outlive_certificate(round, async |end| {
            let way = site.way_of(&mesh.ca.issue_until(&[&mesh.spiffe_id("web")], end), service);
            Way { caller: way.caller.resuming(), ..way }
        })
        .await?;
        refuses_only_new_calls(&way, line, round, Blame::of_cause(site, CAUSE).await, CAUSE)
            .await?;
        site.way(service).until_served(round).await
    }
}

/// Opens a stream under a certificate that `issue` puts in place, and waits until that has expired.
async fn outlive_certificate(
    round: Round,
    mut issue: impl AsyncFnMut(SystemTime) -> Way,
) -> Verdict<(Way, Line)> {
    for lifetime in LIFETIMES {
        let end = SystemTime::now() + lifetime;
        let way = issue(end).await;
        let used = async {
            let mut line = way.open().await?;
            line.ask(&[round]).await.map(|()| line)
        };
        match (used.await, end.duration_since(SystemTime::now())) {
            (Ok(line), left) => {
                // It is valid throughout its last second.
                sleep(left.unwrap_or_default() + Duration::from_millis(1100)).await;
                return Ok((way, line));
            }
            (Err(mishap), Ok(_)) => return Err(format!("before its end: {mishap:?}").into()),
            (Err(_), Err(_)) => {}
        }
    }
    Err("no call was made in a certificate's lifetime".into())
}

async fn refuses_only_new_calls(
    way: &Way,
    mut line: Line,
    round: Round,
    blame: Blame<'_>,
    cause: Cause,
) -> Verdict {
    let mishap = way.call(round).await.err().ok_or("an expired certificate was accepted")?;
    blame.settle(&[mishap], &[cause]).await?;
    let outcome = async { line.ask(&[round]).await.and(line.close().await) };
    outcome.await.map_err(|mishap| format!("the stream that was open: {mishap:?}").into())
}
