//! The source of configuration goes away, says nothing, or says what makes no sense.

use std::{fs, time::Duration};

use postern_lab::{
    control_plane::{ControlPlane, Type},
    kuma::*,
    noise,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Scene,
    garbage::{Garbage, Impostor},
};
use crate::{
    Verdict,
    service::Service,
    site::{Form, Site, until},
    source::{Source, file_of},
};

/// The proxy pings after 30 s of silence, and waits 20 s for the answer.
pub(super) const LONGEST_FREEZE: Duration = Duration::from_secs(60);

const CONNECTED: &str = "control_plane.connected_state";
const HELD_BACK: &str = "postern.reload.files_held_back";

impl Scene<'_> {
    pub(super) async fn plane_restarts(&mut self) -> Verdict {
        let source = &mut self.site.source.lock().await;
        plane(source)?.kill();
        expect_gauge(self.site, CONNECTED, 0).await?;
        self.linger().await;
        self.restore_plane(source).await
    }

    /// It takes the stream, and answers no request.
    pub(super) async fn plane_is_silent(&mut self) -> Verdict {
        self.replace_plane(None).await
    }

    pub(super) async fn plane_sends(&mut self, garbage: Garbage) -> Verdict {
        self.replace_plane(Some(garbage)).await
    }

    /// Until the proxy gives the stream up by itself.
    pub(super) async fn plane_freezes(&mut self) -> Verdict {
        let (site, source) = (self.site, &mut self.site.source.lock().await);
        plane(source)?.freeze();
        let given_up = timeout(LONGEST_FREEZE, async {
            while site.stat(CONNECTED).await == 1 {
                sleep(Duration::from_millis(100)).await;
            }
        });
        let given_up = given_up.await;
        plane(source)?.thaw();
        given_up.map_err(|_| "the proxy kept a dead stream")?;
        self.expect_changes_to_apply(source).await
    }

    /// That of a steady service, which must go on with its last good version.
    pub(super) async fn file_is_garbage(&mut self) -> Verdict {
        let (site, source) = (self.site, &mut self.site.source.lock().await);
        let file = file_of(&self.rng.choice(&site.steady).ok_or("no steady service")?.name);
        let sound = fs::read(site.lab.folder().join(&file))?;
        let half = sound.get(..sound.len() / 2).unwrap_or_default();
        let garbage =
            if self.rng.bool() { half.into() } else { noise(500, self.rng.u64(..)).to_vec() };
        for (contents, held_back) in [(garbage, 1), (sound, 0)] {
            site.lab.replace(&file, contents);
            expect_gauge(site, HELD_BACK, held_back).await?;
            self.linger().await;
        }
        self.expect_changes_to_apply(source).await
    }

    /// A version of a steady service that can be read, with a timeout that cannot be.
    pub(super) async fn resource_is_invalid(&mut self) -> Verdict {
        let (site, source) = (self.site, &mut self.site.source.lock().await);
        let service = self.rng.choice(&site.steady).ok_or("no steady service")?;
        if site.form == Form::Files {
            let file = file_of(&service.name);
            let sound = fs::read(site.lab.folder().join(&file))?;
            let invalid = json!({"spec": {"timeouts": {"connect": "-1s"}}});
            site.lab.resources(&file, [service.resource(&site.credentials().mesh).with(invalid)]);
            expect_gauge(site, HELD_BACK, 1).await?;
            self.linger().await;
            site.lab.replace(&file, sound);
            expect_gauge(site, HELD_BACK, 0).await?;
        } else {
            let mut resources = source.resources(&site.lab, &site.credentials());
            for (of, resource) in &mut resources {
                if *of == Type::Cds && resource.get("name").is_some_and(|it| *it == service.name) {
                    *resource = resource.take().with(json!({"connect_timeout": "-1s"}));
                }
            }
            let update = plane(source)?.publish(resources).await;
            let errors = plane(source)?.answers(&update).await;
            if !errors.iter().any(|error| error.contains(&service.name)) {
                return Err(format!("no NACK names {}: {errors:?}", service.name).into());
            }
            self.linger().await;
        }
        self.expect_changes_to_apply(source).await
    }

    async fn replace_plane(&mut self, garbage: Option<Garbage>) -> Verdict {
        let source = &mut self.site.source.lock().await;
        plane(source)?.kill();
        let address = plane(source)?.address;
        let mut impostor = Impostor::start(self.site, address, garbage, &mut self.rng)?;
        let bitten = impostor.has_bitten().await;
        if garbage.is_none_or(Garbage::keeps_the_stream) {
            self.linger().await;
        }
        impostor.stop().await;
        self.restore_plane(source).await.and(bitten)
    }

    async fn restore_plane(&mut self, source: &mut Source) -> Verdict {
        plane(source)?.restart().await;
        self.expect_changes_to_apply(source).await
    }

    async fn expect_changes_to_apply(&mut self, source: &mut Source) -> Verdict {
        let site = self.site;
        let model = site.steady.first().ok_or("no steady service")?;
        let name = format!("witness-{}", self.number);
        let witness = Service::new(&name, model.protocol, model.origin);
        let witness = Service { by_address: true, ..witness };
        source.set(&witness);
        site.apply(source).await?;
        site.way(&witness).until_served(self.round()).await?;
        source.services.remove(&name);
        site.apply(source).await
    }
}

fn plane(source: &mut Source) -> Verdict<&mut ControlPlane> {
    Ok(source.plane.as_mut().ok_or("there is no control plane")?)
}

async fn expect_gauge(site: &Site, name: &str, value: u64) -> Verdict {
    until(&format!("{name} to be {value}"), async || match site.stat(name).await {
        seen if seen == value => Ok(()),
        seen => Err(seen),
    })
    .await
}
