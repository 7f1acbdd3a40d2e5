//! The resolver fails or keeps changing its mind, about a victim and about the healthy services.

use super::{Scene, blame::Blame, victim::Victim};
use crate::{
    Verdict,
    service::{Haste, Protocol},
    site::{Site, steady_ips, until},
};

impl Scene<'_> {
    /// A new service has no earlier answer to go on with. The steady ones do.
    pub(super) async fn dns_times_out(&mut self) -> Verdict {
        let (site, dns, round) = (self.site, &self.site.lab.dns, self.round());
        let protocol = self.rng.choice(Protocol::ALL).unwrap_or(Protocol::Tcp);
        let name = format!("nameless-{}", self.number);
        let victim = Victim::new(site, &name, protocol, Haste::Connecting);
        let (service, way) = (&victim.service, site.way(&victim.service));
        dns.never_answer(&service.origin_name);
        site.change(|source| source.set(service)).await?;
        let asked = for_steady_names(site, |name| dns.never_answer(name));

        let blame = Blame::of_service(site, &name).await;
        let mishap = way.call(round).await.err().ok_or("a name with no address served")?;
        blame.settle(&[mishap], &[("dns_timeout", "dns_timeout")]).await?;
        asked.await?;
        self.linger().await;

        dns.host(&service.origin_name, [service.origin.ip()]);
        site.steady.iter().for_each(|it| dns.host(&it.origin_name, [it.origin.ip()]));
        way.until_served(round).await?;
        site.change(|source| drop(source.services.remove(&name))).await
    }

    /// The victim's name comes and goes. Steady names fail, and move between sound addresses.
    pub(super) async fn dns_flaps(&mut self) -> Verdict {
        let (site, dns, round) = (self.site, &self.site.lab.dns, self.round());
        let service = &self.victims.first().ok_or("no victim")?.service;
        let (way, [home, away]) = (site.way(service), steady_ips(&site.lab));
        way.until_served(round).await?;
        for ip in [away, home] {
            let blame = Blame::of_service(site, &service.name).await;
            dns.remove(&service.origin_name);
            let asked = for_steady_names(site, |name| dns.servfail(name));
            let mishap = way.until_refused(round).await?;
            blame.settle(&[mishap], &[("dns_error", "dns_error")]).await?;
            asked.await?;

            dns.host(&service.origin_name, [service.origin.ip()]);
            let asked = for_steady_names(site, |name| dns.host(name, [ip]));
            way.until_served(round).await?;
            asked.await?;
        }
        Ok(())
    }
}

/// Edits them all now. What it returns waits until the proxy has asked for one of them again.
fn for_steady_names(site: &Site, edit: impl Fn(&str)) -> impl Future<Output = Verdict> {
    let names = || site.steady.iter().map(|service| service.origin_name.as_str());
    names().for_each(edit);
    site.lab.dns.forget_queries();
    until("a query for a steady name", async move || {
        names().find(|name| site.lab.dns.queries(name) > 0).map(drop).ok_or("none came")
    })
}
