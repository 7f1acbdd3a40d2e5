//! The faults, and the seeded schedule on which they come.
//!
//! Each fault shows that it bit and then that it is over, or else returns an error.

mod blame;
mod certificates;
mod configuration;
mod disk;
mod dns;
mod garbage;
mod origins;
mod victim;

use std::{fmt, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use self::{garbage::Garbage, origins::Failing, victim::Victim};
use crate::{
    Verdict,
    ledger::Count,
    load::pause,
    round::Round,
    service::{Haste, Protocol},
    site::{Form, Site},
    vendor::Point,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Origin(Failing, Point),
    DnsTimesOut,
    DnsFlaps,
    CertificatesRotate,
    OriginCertificateExpires,
    CallerCertificateExpires,
    PlaneRestarts,
    PlaneIsSilent,
    PlaneFreezes,
    PlaneSends(Garbage),
    FileIsGarbage,
    InvalidResource,
    AccessLogIsFull,
    StandardErrorIsFull,
}

/// The faults of one lane come one at a time, and overlap those of the others.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Origins,
    NamesAndCertificates,
    Configuration,
    Disks,
}

/// What the faults of one lane work with.
struct Scene<'a> {
    site: &'a Site,
    rng: Rng,
    /// No other lane calls these, so the failures that the proxy counts for them are this lane's.
    victims: Vec<Victim>,
    /// The mean time for which a fault goes on after it has bitten, and between faults.
    beat: Duration,
    /// How many faults the lane has begun.
    number: u32,
}

impl Lane {
    pub(crate) const ALL: [Self; 4] =
        [Self::Origins, Self::NamesAndCertificates, Self::Configuration, Self::Disks];

    /// All that must bite in a run of this length.
    pub(crate) fn faults(self, form: Form, length: Duration) -> Vec<Fault> {
        use Fault::*;
        match self {
            Self::Origins => [Failing::Dies, Failing::Stalls, Failing::Resets]
                .into_iter()
                .flat_map(|how| [Origin(how, Point::BeforeResponse), Origin(how, Point::MidBody)])
                .collect(),
            Self::NamesAndCertificates => vec![
                DnsTimesOut,
                DnsFlaps,
                CertificatesRotate,
                OriginCertificateExpires,
                CallerCertificateExpires,
            ],
            Self::Configuration if form == Form::Files => vec![FileIsGarbage, InvalidResource],
            Self::Configuration => [PlaneRestarts, PlaneIsSilent, InvalidResource]
                .into_iter()
                .chain(Garbage::ALL.map(PlaneSends))
                .chain((length >= 5 * configuration::LONGEST_FREEZE).then_some(PlaneFreezes))
                .collect(),
            Self::Disks => vec![AccessLogIsFull, StandardErrorIsFull],
        }
    }

    /// Applies all of its faults in a shuffled order, at least once, and again until the time is up.
    pub(crate) async fn run(self, site: &Site, length: Duration, rng: Rng) -> Verdict {
        let (end, mut faults) = (Instant::now() + length, self.faults(site.form, length));
        let beat = (length / 100).min(Duration::from_secs(3));
        let mut scene = Scene { site, rng, victims: self.victims(site).await?, beat, number: 0 };
        for pass in 0.. {
            scene.rng.shuffle(&mut faults);
            for &fault in &faults {
                pause(beat, &mut scene.rng).await;
                if pass > 0 && Instant::now() >= end {
                    return Ok(());
                }
                scene.apply(fault).await.map_err(|error| format!("{fault}: {error}"))?;
                site.ledger.add(Count::Fault(fault), 1);
            }
            // It holds up all changes for most of a minute.
            faults.retain(|fault| *fault != Fault::PlaneFreezes);
        }
        Ok(())
    }

    async fn victims(self, site: &Site) -> Verdict<Vec<Victim>> {
        let each = |role, haste| Protocol::ALL.map(|protocol| (role, protocol, haste));
        let wanted = match self {
            Self::Origins => [each("frail", Haste::None), each("slow", Haste::Answering)].concat(),
            Self::NamesAndCertificates => vec![("lapsing", Protocol::Tcp, Haste::None)],
            Self::Configuration | Self::Disks => Vec::new(),
        };
        let source = &mut site.source.lock().await;
        let mut victims = Vec::new();
        for (role, protocol, haste) in wanted {
            let victim = Victim::new(site, &format!("{role}-{}", protocol.name()), protocol, haste);
            source.set(&victim.service);
            victims.push(victim);
        }
        site.apply(source).await?;
        Ok(victims)
    }
}

impl Scene<'_> {
    async fn apply(&mut self, fault: Fault) -> Verdict {
        self.number += 1;
        match fault {
            Fault::Origin(how, point) => self.origins_fail(how, point).await,
            Fault::DnsTimesOut => self.dns_times_out().await,
            Fault::DnsFlaps => self.dns_flaps().await,
            Fault::CertificatesRotate => self.certificates_rotate().await,
            Fault::OriginCertificateExpires => self.origin_certificate_expires().await,
            Fault::CallerCertificateExpires => self.caller_certificate_expires().await,
            Fault::PlaneRestarts => self.plane_restarts().await,
            Fault::PlaneIsSilent => self.plane_is_silent().await,
            Fault::PlaneFreezes => self.plane_freezes().await,
            Fault::PlaneSends(garbage) => self.plane_sends(garbage).await,
            Fault::FileIsGarbage => self.file_is_garbage().await,
            Fault::InvalidResource => self.resource_is_invalid().await,
            Fault::AccessLogIsFull => self.access_log_is_full().await,
            Fault::StandardErrorIsFull => self.standard_error_is_full().await,
        }
    }

    /// Lets a fault go on.
    async fn linger(&mut self) {
        pause(self.beat, &mut self.rng).await;
    }

    fn round(&mut self) -> Round {
        Round(self.rng.u64(..))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match *self {
            Self::Origin(how, point) => {
                let how = match how {
                    Failing::Dies => "die",
                    Failing::Stalls => "stall",
                    Failing::Resets => "reset",
                };
                let point = if point == Point::MidBody { " in mid-body" } else { "" };
                return write!(f, "origins {how}{point}");
            }
            Self::DnsTimesOut => "DNS times out",
            Self::DnsFlaps => "DNS flaps",
            Self::CertificatesRotate => "certificates rotate",
            Self::OriginCertificateExpires => "an origin's certificate expires",
            Self::CallerCertificateExpires => "a caller's certificate expires",
            Self::PlaneRestarts => "the control plane restarts",
            Self::PlaneIsSilent => "the control plane is silent",
            Self::PlaneFreezes => "the control plane freezes",
            Self::PlaneSends(Garbage::Undecodable) => "it sends undecodable resources",
            Self::PlaneSends(Garbage::WrongTypes) => "it sends wrong type URLs",
            Self::PlaneSends(Garbage::BadMessage) => "it sends a bad gRPC frame",
            Self::PlaneSends(Garbage::BadFrames) => "it sends bad HTTP/2 frames",
            Self::FileIsGarbage => "a file is garbage",
            Self::InvalidResource => "a resource is invalid",
            Self::AccessLogIsFull => "the access log is full",
            Self::StandardErrorIsFull => "standard error is full",
        })
    }
}
