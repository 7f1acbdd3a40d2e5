//! Keeps a stream open, and carries messages between it, the session and the caller.

use std::convert::Infallible;
use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::backoff::Backoff;
use crate::protocol::{Command, Session, Wire};
use crate::transport::{Call, Connection, TransportError};
use crate::{Event, Kind, Service, Settings, Update, Variant};

const STREAM_SECRETS: &str = "/envoy.service.secret.v3.SecretDiscoveryService/StreamSecrets";
const DELTA_SECRETS: &str = "/envoy.service.secret.v3.SecretDiscoveryService/DeltaSecrets";

pub(crate) struct Driver {
    pub(crate) settings: Settings,
    pub(crate) commands: mpsc::UnboundedReceiver<Command>,
    /// The other end of `commands`, for updates to answer through.
    pub(crate) answers: mpsc::UnboundedSender<Command>,
    pub(crate) events: mpsc::Sender<Event>,
}

/// Why a stream ended, or never began.
#[derive(Debug, thiserror::Error)]
enum Ended {
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error("starting a new stream: the {0} subscription changed between a wildcard and names")]
    Rescoped(Kind),
    #[error("starting a new stream: the server did not resend a resubscribed resource")]
    NotRedelivered,
    #[error("the client was dropped")]
    Abandoned,
}

impl Driver {
    pub(crate) async fn run<W, F, S>(mut self, mut connector: impl FnMut() -> F)
    where
        W: Wire,
        F: Future<Output = io::Result<S>>,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let Settings { initial_backoff, max_backoff, .. } = self.settings;
        let mut backoff = Backoff::new(initial_backoff, max_backoff, fastrand::Rng::new());
        let node = self.settings.node.clone();
        let mut session = Session::<W>::new(node, self.settings.node_on_first_message_only);
        loop {
            let Err(ended) = self.stream(connector(), &mut session, &mut backoff).await;
            session.close();
            if self.events.send(Event::Disconnected(ended.to_string())).await.is_err() {
                return;
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// The life of one stream.
    async fn stream<W, S>(
        &mut self,
        connecting: impl Future<Output = io::Result<S>>,
        session: &mut Session<W>,
        backoff: &mut Backoff,
    ) -> Result<Infallible, Ended>
    where
        W: Wire,
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let connection = Connection::open(connecting, &self.settings).await?;
        let method = match (self.settings.service, self.settings.variant) {
            (Service::Aggregated, _) => W::METHOD,
            (Service::Secrets, Variant::StateOfTheWorld) => STREAM_SECRETS,
            (Service::Secrets, Variant::Delta) => DELTA_SECRETS,
        };
        let mut call = Call::start(connection, method, &self.settings)?;
        self.events.send(Event::Connected).await.map_err(|_| Ended::Abandoned)?;

        // The first requests should state the caller's interests as they are now.
        while let Ok(command) = self.commands.try_recv() {
            session.obey(command);
        }
        session.open();

        let mut owed_since = None;
        loop {
            if let Some(kind) = session.rescoped() {
                return Err(Ended::Rescoped(kind));
            }
            session.requests().try_for_each(|request| call.send(request))?;

            owed_since = session.is_owed().then(|| owed_since.unwrap_or_else(Instant::now));
            let overdue = owed_since.and_then(|t| t.checked_add(self.settings.redelivery_timeout));
            let response = async {
                let room = self.events.reserve().await.map_err(|_| Ended::Abandoned)?;
                Ok::<_, Ended>((room, call.receive().await?))
            };
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => session.obey(command),
                response = response => {
                    let (room, response) = response?;
                    backoff.reset();
                    if let Some((changes, ticket)) = session.receive(response) {
                        room.send(Event::Update(Update::new(changes, ticket, self.answers.clone())));
                    }
                }
                () = sleep_until(overdue.unwrap_or_else(Instant::now)), if overdue.is_some() => {
                    return Err(Ended::NotRedelivered);
                }
            }
        }
    }
}
