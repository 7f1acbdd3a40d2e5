//! Gathers what the server sends, has it judged, served and stored, and then answers.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use envoy_types::pb::envoy::config::core::v3::Node;
use http::header::AUTHORIZATION;
use postern_xds::{Client, Event, Interest, Kind, Service, Settings, Token, Update, Variant};
use tokio::{
    task::{spawn_blocking, spawn_local},
    time::{Instant, timeout_at},
};

use super::{Options, Subscription, latest::Latest, report::Report, resource, store::Store};
use crate::{
    check::{Remote, Sources, Verdict},
    control::Control,
    observe::panics::vital,
};

const KINDS: [Kind; 3] =
    [Kind::HostnameGenerator, Kind::ExternalService, Kind::MeshExternalService];

/// How long a stream's first response waits for those of the other kinds, so that no service is
/// served under the wrong name. An old server never answers for a kind that it does not know.
const WAIT_FOR_KINDS: Duration = Duration::from_secs(5);

/// How long an update waits for a Secret that it is the first to name. Of one that does not exist,
/// the server says nothing.
const WAIT_FOR_SECRETS: Duration = Duration::from_secs(2);

/// Between attempts to write a catalogue that could not be stored.
const STORE_PAUSE: Duration = Duration::from_secs(5);

/// A proxy with no catalogue is of no use, so it asks more often than one under xDS.
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub(crate) struct Follower {
    client: Client,
    latest: Latest,
    /// Both are lent to another thread while they work.
    remote: Option<Remote>,
    store: Option<Store>,
    /// `None` until there is a catalogue.
    served: Option<Sources>,
    /// Each with the resources that it speaks of.
    unanswered: Vec<(Update, Vec<PathBuf>)>,
    awaited_kinds: BTreeSet<Kind>,
    /// The Secrets that are subscribed to, and those of them that have only just been.
    secrets: BTreeSet<String>,
    awaited_secrets: BTreeSet<String>,
    store_again_at: Option<Instant>,
    report: Report,
}

impl Follower {
    /// Starts to connect. Fails if the files for TLS cannot be used.
    pub(crate) fn new(subscription: Subscription, control: &Control) -> Result<Self, String> {
        let Subscription { options, latest, remote, store, verdict } = subscription;
        let mut report = Report::new(&options, control.window(), verdict.is_some());
        let served = verdict.map(|verdict| {
            report.judged(verdict, remote.good().len(), 0);
            remote.good().clone()
        });
        report.stored(store.as_ref());

        let settings = settings(&options);
        let dialler = control.dialler(options.cluster)?;
        let (client, driver) = postern_xds::connect(settings, move || dialler.connect());
        spawn_local(vital("the KDS client", driver));
        KINDS.into_iter().for_each(|kind| client.subscribe(kind, Interest::Wildcard));
        let mut follower = Self {
            client,
            latest,
            remote: Some(remote),
            store,
            served,
            unanswered: Vec::new(),
            awaited_kinds: BTreeSet::new(),
            secrets: BTreeSet::new(),
            awaited_secrets: BTreeSet::new(),
            store_again_at: None,
            report,
        };
        follower.ask_for_secrets();
        Ok(follower)
    }

    pub(crate) fn has_catalogue(&self) -> bool {
        self.served.is_some()
    }

    /// Handles the next change. `publish` returns once every worker serves by what it is given.
    /// Both give `None` if the proxy is stopping.
    pub(crate) async fn step(
        &mut self,
        publish: &mut impl AsyncFnMut(Sources) -> Option<()>,
    ) -> Option<()> {
        if self.gather().await? {
            let verdict = self.judge().await?;
            let good = self.remote.as_ref()?.good().clone();
            let resources = good.len();
            if !self.served.as_ref().is_some_and(|served| is_same(served, &good)) {
                publish(good.clone()).await?;
                self.served = Some(good);
            }
            self.report.received();
            self.report.judged(verdict, resources, self.latest.unconfirmed());
            self.store().await?;
            for (update, mentioned) in self.unanswered.drain(..) {
                self.report.answer(update, &mentioned);
            }
        } else if self.store_again_at.is_some_and(|at| at <= Instant::now()) {
            self.store().await?;
        }
        Some(())
    }

    /// Waits for an event, and for what belongs with it. Returns whether there is a change to judge.
    async fn gather(&mut self) -> Option<bool> {
        let due = self.latest.doubted_until().into_iter().chain(self.store_again_at).min();
        self.hear(due).await?;
        let is_due = self.latest.doubted_until().is_some_and(|until| until <= Instant::now());
        if self.unanswered.is_empty() && !is_due {
            return Some(false);
        }
        let deadline = Instant::now() + WAIT_FOR_KINDS;
        while !self.awaited_kinds.is_empty() && self.hear(Some(deadline)).await? {}
        self.awaited_kinds.clear();
        self.latest.sweep();

        self.ask_for_secrets();
        let deadline = Instant::now() + WAIT_FOR_SECRETS;
        while !self.awaited_secrets.is_empty() && self.hear(Some(deadline)).await? {}
        self.awaited_secrets.clear();
        if !self.awaited_kinds.is_empty() {
            // A new stream has begun meanwhile.
            return Some(false);
        }
        self.latest.sweep();
        // A part of the first catalogue is not enough to be ready with.
        Some(self.has_catalogue() || self.report.is_connected())
    }

    /// Handles one event. Returns whether one came before the deadline.
    async fn hear(&mut self, deadline: Option<Instant>) -> Option<bool> {
        let event = match deadline {
            Some(deadline) => timeout_at(deadline, self.client.next()).await.ok(),
            None => Some(self.client.next().await),
        };
        let Some(event) = event else { return Some(false) };
        match event? {
            Event::Negotiated(dialect) => {
                self.awaited_kinds = KINDS.into();
                self.report.connected(dialect);
            }
            Event::Update(update) if self.is_idle(&update) => update.accept(),
            Event::Update(mut update) => {
                self.awaited_kinds.remove(&update.kind);
                for secret in update.changed.iter().filter(|_| update.kind == Kind::KumaSecret) {
                    self.awaited_secrets.remove(&secret.name);
                }
                let mentioned = self.latest.absorb(&mut update);
                self.unanswered.push((update, mentioned));
            }
            Event::Disconnected(why) => {
                self.awaited_kinds.clear();
                self.awaited_secrets.clear();
                self.latest.end_stream();
                self.report.disconnected(why);
            }
            _ => {}
        }
        Some(true)
    }

    /// As the answer to a reminder is, or news of a Secret that no service names.
    fn is_idle(&self, update: &Update) -> bool {
        let is_first = update.complete || self.awaited_kinds.contains(&update.kind);
        !is_first && update.changed.is_empty() && update.removed.is_empty()
    }

    /// Subscribes to the Secrets that are named, and forgets the rest.
    fn ask_for_secrets(&mut self) {
        let Some(remote) = &self.remote else { return };
        let named = self.latest.keep_named_secrets(remote.good());
        let is_missing = |name: &&String| {
            !self.latest.inputs().contains_key(&resource::path(Kind::KumaSecret, name))
        };
        self.awaited_secrets.retain(|name| named.contains(name));
        self.awaited_secrets.extend(named.difference(&self.secrets).filter(is_missing).cloned());
        self.client.subscribe(Kind::KumaSecret, Interest::Names(named.clone()));
        self.secrets = named;
    }

    /// Judges a second time if a version that has just been replaced was the last to name a Secret.
    async fn judge(&mut self) -> Option<Verdict> {
        loop {
            let (mut remote, inputs) = (self.remote.take()?, self.latest.inputs().clone());
            let judging = spawn_blocking(move || (remote.judge(&inputs), remote));
            let (verdict, remote) = judging.await.ok()?;
            self.remote = Some(remote);
            let before = self.latest.inputs().len();
            self.ask_for_secrets();
            if self.latest.inputs().len() == before {
                return Some(verdict);
            }
        }
    }

    async fn store(&mut self) -> Option<()> {
        let Some(served) = self.served.clone() else { return Some(()) };
        let Some(mut store) = self.store.take() else { return Some(()) };
        let writing = spawn_blocking(move || (store.write(&served).is_err(), store));
        let (has_failed, store) = writing.await.ok()?;
        self.store_again_at = has_failed.then(|| Instant::now() + STORE_PAUSE);
        self.report.stats.store_failures.add(has_failed.into());
        self.report.stored(Some(&store));
        self.store = Some(store);
        Some(())
    }
}

fn settings(options: &Options) -> Settings {
    let node = Node { id: options.name.clone(), ..Node::default() };
    let mut settings = Settings::new(node, Variant::Delta, options.authority.clone());
    settings.service = Service::Kuma;
    settings.secure = options.secure;
    settings.max_backoff = LONGEST_BACKOFF;
    settings.metadata.extend(options.token_file.clone().map(|it| (AUTHORIZATION, Token::File(it))));
    settings
}

fn is_same(one: &Sources, other: &Sources) -> bool {
    one.len() == other.len() && one.values().zip(other.values()).all(|(a, b)| Arc::ptr_eq(a, b))
}
