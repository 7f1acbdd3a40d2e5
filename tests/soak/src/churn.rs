//! Changes of configuration that add, alter and remove services, each checked by its effect.

use std::{collections::VecDeque, rc::Rc, time::Duration};

use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    Verdict, ledger::Count, line::Line, load, round::Round, service::Service, site::Site,
    source::Source,
};

/// 1,000 changes in 20 minutes.
const INTERVAL: Duration = Duration::from_millis(1200);

/// How many of these services there are at most. The oldest goes first.
const POPULATION: usize = 4;

/// Under `postern run`, one change in this many is left for the proxy to notice, with no SIGHUP.
const UNANNOUNCED: u32 = 7;

struct Churn {
    site: Rc<Site>,
    rng: Rng,
    services: VecDeque<Service>,
    /// Of the change in hand, which makes its names new.
    number: u32,
    /// Connections to services that are gone, which the proxy must close.
    stranded: JoinSet<()>,
}

/// A change that is held up, as by an absent control plane, is made up for.
pub(crate) async fn run(site: Rc<Site>, length: Duration, rng: Rng) -> Verdict {
    let (services, stranded) = Default::default();
    let mut churn = Churn { site: site.clone(), rng, services, number: 0, stranded };
    let start = Instant::now();
    while INTERVAL * churn.number < length {
        sleep_until(start + INTERVAL * churn.number).await;
        let source = &mut site.source.lock().await;
        match churn.number % 3 {
            0 => churn.add(source).await?,
            2 if churn.services.len() == POPULATION => churn.remove(source).await?,
            _ => churn.alter(source).await?,
        }
        site.ledger.add(Count::Changes, 1);
        churn.number += 1;
        while churn.stranded.try_join_next().is_some() {}
    }
    churn.stranded.join_all().await;
    Ok(())
}

impl Churn {
    /// It shares the origin of a steady service.
    async fn add(&mut self, source: &mut Source) -> Verdict {
        let model = self.steady()?;
        let name = format!("passing-{}", self.number);
        let by_address = self.rng.u8(..3) == 0;
        let service = Service { by_address, ..Service::new(&name, model.protocol, model.origin) };
        self.site.lab.dns.host(&service.origin_name, [service.origin.ip()]);
        source.set(&service);
        self.apply(source).await?;
        self.site.way(&service).until_served(self.round()).await?;
        self.services.push_back(service);
        Ok(())
    }

    /// Renames a service's origin and lets `guest` in or shuts it out, while `web` has a connection
    /// that must go on. The cluster of a steady service is replaced too.
    async fn alter(&mut self, source: &mut Source) -> Verdict {
        let (site, index) = (self.site.clone(), self.rng.usize(..self.services.len()));
        let service = self.services.get_mut(index).ok_or("no service to alter")?;
        let line = used_line(&site, service, &mut self.rng).await;
        service.origin_name = format!("moved-{}.vendor.test", self.number);
        service.admits_guest ^= true;
        let service = service.clone();
        site.lab.dns.host(&service.origin_name, [service.origin.ip()]);
        source.set(&service);
        source.set(&Service { revision: self.number.into(), ..self.steady()? });
        self.apply(source).await?;

        let guest = site.way_of(&site.credentials().guest, &service);
        match service.admits_guest {
            true => guest.until_served(self.round()).await?,
            false => drop(guest.until_refused(self.round()).await?),
        }
        if let Some(mut line) = line {
            load::ask(&site, &service, &mut line, &mut self.rng).await;
        }
        Ok(())
    }

    async fn remove(&mut self, source: &mut Source) -> Verdict {
        let site = self.site.clone();
        let service = self.services.pop_front().ok_or("no service to remove")?;
        let line = used_line(&site, &service, &mut self.rng).await;
        source.services.remove(&service.name);
        self.apply(source).await?;
        site.way(&service).until_refused(self.round()).await?;
        // An HTTP connection to the gateway port belongs to no service.
        if let Some(line) = line.filter(|_| source.plane.is_some() || service.protocol.streams()) {
            self.stranded.spawn_local(async move {
                if line.ended().await.is_err() {
                    site.ledger.breach(format_args!("{} is gone, and kept a caller", service.name));
                }
            });
        }
        Ok(())
    }

    async fn apply(&self, source: &mut Source) -> Verdict {
        if source.plane.is_none() && self.number.is_multiple_of(UNANNOUNCED) {
            return source.offer(&self.site.lab, &self.site.credentials()).await.map(drop);
        }
        self.site.apply(source).await
    }

    /// One of those that have TLS.
    fn steady(&mut self) -> Verdict<Service> {
        let secured = self.site.steady.iter().filter(|service| service.plain_port.is_none());
        Ok(self.rng.choice(Vec::from_iter(secured)).ok_or("no steady service")?.clone())
    }

    fn round(&mut self) -> Round {
        Round(self.rng.u64(..))
    }
}

async fn used_line(site: &Site, service: &Service, rng: &mut Rng) -> Option<Line> {
    let mut line = load::open(site, service).await?;
    load::ask(site, service, &mut line, rng).await?;
    Some(line)
}
