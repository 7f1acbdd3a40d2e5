//! One proxy under test, with its own lab, its source of configuration and its healthy services.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use postern_lab::{
    Caller, DEADLINE, Identity, Lab, OriginBuilder, Program, Proxy, control_plane::ControlPlane,
    kuma::Xds,
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    Verdict,
    credentials::{Credentials, VENDOR_NAMES},
    ledger::Ledger,
    line::{Mishap, Way},
    round::Round,
    service::{Protocol, Service},
    source::{ACCESS_LOG, SERVICES, Source},
    vendor::Vendor,
};

/// A try may cost a handshake, so waiting for an effect asks less often than the lab does.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const DRAIN_SECONDS: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Ads(Xds),
    Files,
}

pub(crate) struct Site {
    pub form: Form,
    pub proxy: Proxy,
    /// Whoever holds it has the configuration to itself.
    pub source: Mutex<Source>,
    /// Replaced whole, so that a reader can hold it while it waits.
    credentials: RefCell<Rc<Credentials>>,
    /// One for each protocol, and one with no TLS. Every call to them must succeed.
    pub steady: Vec<Service>,
    pub ledger: Ledger,
    /// Callers go on for as long as this is set.
    pub is_loaded: Cell<bool>,
    entrance: SocketAddr,
    vendors: Vec<Vendor>,
    pub lab: Lab,
}

impl Form {
    pub(crate) const ALL: [Self; 3] =
        [Self::Ads(Xds::StateOfTheWorld), Self::Ads(Xds::Delta), Self::Files];
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Ads(Xds::StateOfTheWorld) => "sotw",
            Self::Ads(Xds::Delta) => "delta",
            Self::Files => "files",
        })
    }
}

impl Site {
    pub(crate) async fn start(form: Form, program: Program) -> Verdict<Self> {
        let (lab, credentials) = (Lab::new(program).await, Credentials::new());
        let (entrance, ledger) = (lab.address(), Ledger::default());
        lab.dns.ttl(1);

        let (mut steady, mut vendors) = (Vec::new(), Vec::new());
        let kinds = Protocol::ALL.map(|protocol| (protocol.name(), protocol, None));
        let plain = ("plain", Protocol::Tcp, Some(lab.address()));
        for (name, protocol, plain_port) in kinds.into_iter().chain([plain]) {
            let service = Service::new(&format!("steady-{name}"), protocol, lab.address());
            lab.dns.host(&service.origin_name, [service.origin.ip()]);
            for ip in steady_ips(&lab) {
                let mut origin = lab.origin().at((ip, service.origin.port()));
                if plain_port.is_none() {
                    origin = secured(origin, &credentials);
                }
                vendors.push(Vendor::start(origin, protocol, ledger.corrupted_questions.clone()));
            }
            steady.push(Service { plain_port, ..service });
        }

        let plane = match form {
            Form::Ads(_) => Some(ControlPlane::start(lab.address(), &[]).await),
            Form::Files => None,
        };
        let mut source = Source::new(plane, entrance);
        steady.iter().for_each(|service| source.set(service));
        source.offer(&lab, &credentials).await?;
        let proxy = launch(&lab, form, &source, entrance).await;
        let (source, credentials) = (source.into(), Rc::new(credentials).into());
        let is_loaded = true.into();
        Ok(Self {
            form,
            proxy,
            source,
            credentials,
            steady,
            ledger,
            is_loaded,
            entrance,
            vendors,
            lab,
        })
    }

    pub(crate) fn credentials(&self) -> Rc<Credentials> {
        self.credentials.borrow().clone()
    }

    pub(crate) fn rotate_credentials(&self) {
        self.credentials.replace(self.credentials().rotated().into());
    }

    /// An origin with a sound certificate, which demands one of the proxy.
    pub(crate) fn origin(&self) -> OriginBuilder {
        secured(self.lab.origin(), &self.credentials())
    }

    /// Gives the proxy `source` as it now is, and waits until it has accepted that.
    pub(crate) async fn apply(&self, source: &mut Source) -> Verdict {
        let update = source.offer(&self.lab, &self.credentials()).await?;
        let Some((plane, update)) = source.plane.as_ref().zip(update) else {
            self.proxy.reload().await;
            return Ok(());
        };
        match plane.answers(&update).await.first() {
            Some(error) => Err(format!("a sound update was NACKed: {error}").into()),
            None => Ok(()),
        }
    }

    pub(crate) async fn change(&self, edit: impl FnOnce(&mut Source)) -> Verdict {
        let source = &mut self.source.lock().await;
        edit(source);
        self.apply(source).await
    }

    pub(crate) fn way(&self, service: &Service) -> Way {
        self.way_of(&self.credentials().web, service)
    }

    pub(crate) fn way_of(&self, identity: &Identity, service: &Service) -> Way {
        let entrance = Caller::to(self.entrance).identity(identity);
        let (caller, tunnels) = match (service.plain_port, self.form) {
            (Some(port), _) => (Caller::to(port), false),
            (None, Form::Files) => (entrance.tls("gateway.test"), true),
            (None, Form::Ads(_)) => (entrance.tls(&service.sni(&self.credentials().mesh)), false),
        };
        Way { caller, protocol: service.protocol, host: service.host(), tunnels }
    }

    pub(crate) fn tidy(&self) {
        self.vendors.iter().for_each(Vendor::tidy);
    }

    /// A stat that does not exist yet is 0.
    pub(crate) async fn stat(&self, name: &str) -> u64 {
        self.stats(&format!("{name}%24")).await.values().sum()
    }

    /// Those whose names begin with `prefix`, an expression.
    pub(crate) async fn stats(&self, prefix: &str) -> BTreeMap<String, u64> {
        let reply = self.proxy.admin.get(&format!("/stats?filter=%5E{prefix}")).await;
        let parse = |line: &str| {
            let (name, value) = line.rsplit_once(": ")?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        reply.text().lines().filter_map(parse).collect()
    }
}

/// Each steady service has an origin at both, and DNS gives one.
pub(crate) fn steady_ips(lab: &Lab) -> [Ipv4Addr; 2] {
    [lab.ip(1), lab.ip(2)]
}

/// Tries `step` until it succeeds, or gives its last error at the deadline.
pub(crate) async fn until<T, E: fmt::Debug>(
    what: &str,
    mut step: impl AsyncFnMut() -> Result<T, E>,
) -> Verdict<T> {
    let deadline = Instant::now() + DEADLINE;
    loop {
        match step().await {
            Ok(value) => return Ok(value),
            Err(_) if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
            Err(error) => return Err(format!("gave up waiting for {what}: {error:?}").into()),
        }
    }
}

impl Way {
    pub(crate) async fn until_served(&self, round: Round) -> Verdict {
        let what = format!("{} to serve", self.host);
        let outcome = until(&what, async || match self.call(round).await {
            Err(mishap) if mishap.is_honest() => Err(mishap),
            outcome => Ok(outcome),
        });
        outcome.await?.map_err(|mishap| format!("{}: {mishap:?}", self.host).into())
    }

    pub(crate) async fn until_refused(&self, round: Round) -> Verdict<Mishap> {
        let what = format!("{} to refuse", self.host);
        match until(&what, async || self.call(round).await.err().ok_or("it serves")).await? {
            mishap if mishap.is_honest() => Ok(mishap),
            mishap => Err(format!("{}: {mishap:?}", self.host).into()),
        }
    }
}

fn secured(origin: OriginBuilder, credentials: &Credentials) -> OriginBuilder {
    origin.mtls(&credentials.vendors.issue(&[VENDOR_NAMES]), &credentials.vendors)
}

async fn launch(lab: &Lab, form: Form, source: &Source, entrance: SocketAddr) -> Proxy {
    // Past a limit on the size of its files a write then fails, as it does on a full disk.
    let launch = lab.launch().workers(2).under(["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    if let (Form::Ads(xds), Some(plane)) = (form, &source.plane) {
        let launch = launch.flag("--drain-time-s", DRAIN_SECONDS.to_string());
        return launch.start(lab.bootstrap().ads(plane.address, xds)).await;
    }
    let path = |name| lab.folder().join(name);
    (launch.flag("--drain-time", format!("{DRAIN_SECONDS}s")))
        .flag("--access-log", path(ACCESS_LOG))
        .flag("--tls-cert", path("keys/proxy.crt"))
        .flag("--tls-key", path("keys/proxy.key"))
        .flag("--tls-client-ca", path("keys/mesh.pem"))
        .run_at(&path(SERVICES), entrance, lab.address())
        .await
}
