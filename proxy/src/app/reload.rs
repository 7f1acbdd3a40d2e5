//! Makes a standalone proxy's revisions, from its files and from what KDS sends, on a thread of its
//! own: a disk may stall, and thousands of resources take a while to judge.

use std::{
    future::pending,
    io,
    sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    thread,
    time::{Duration, Instant},
};

use tokio::{
    signal::unix::Signal,
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::StartError;
use crate::{
    check::{Files, Loader, Pace, Sources},
    control::{self, Control, Revision},
    kds::{Follower, Subscription},
    net::unused_memory,
    observe::panics::Vital,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Between those limits, looking takes a fiftieth of one CPU however many files there are.
const PAUSE_PER_LOOK: u32 = 50;

pub(crate) struct Reloader {
    pub files: Files,
    pub loader: Loader,
    pub global: Option<Subscription>,
}

/// Asks for a revision at once.
enum Prompt {
    /// With the files as they are now. It is answered as that begins.
    Hangup(oneshot::Sender<()>),
    /// With these from KDS. It is answered with the banner, once every worker has them.
    Remote(Sources, oneshot::Sender<String>),
}

impl Reloader {
    /// Returns only if the proxy cannot start. `ready` is given the banner, once `first` is served
    /// and there is a catalogue from KDS, if one is wanted.
    pub(super) async fn serve(
        mut self,
        control: Control,
        first: Revision,
        hangup: Signal,
        ready: impl FnOnce(&str),
    ) -> Result<(), StartError> {
        let follower = self.global.take().map(|global| Follower::new(global, &control));
        let follower = follower.transpose().map_err(StartError::Configuration)?;
        let banner = self.loader.banner().to_owned();
        let (prompts, revisions) = self.start(hangup)?;
        let (started, has_started) = oneshot::channel();
        let serving = control::serve_revisions(control, first, revisions, || _ = started.send(()));
        let following = async {
            match (has_started.await, follower) {
                (Err(_), _) => {}
                (Ok(()), None) => ready(&banner),
                (Ok(()), Some(follower)) => follow(follower, &prompts, &banner, ready).await,
            }
            pending().await
        };
        tokio::select! {
            outcome = serving => outcome.map_err(StartError::Configuration),
            outcome = following => outcome,
        }
    }

    /// The thread stops when nothing takes its revisions.
    fn start(self, mut hangup: Signal) -> io::Result<(Sender<Prompt>, mpsc::Receiver<Revision>)> {
        let ((prompts, prompted), (sender, revisions)) = (channel(), mpsc::channel(1));
        thread::Builder::new().name("reload".into()).spawn(move || self.run(&prompted, &sender))?;
        let ask = prompts.clone();
        spawn_local(async move {
            while hangup.recv().await.is_some() {
                // The signals that come meanwhile count as one.
                let (begun, has_begun) = oneshot::channel();
                let _ = ask.send(Prompt::Hangup(begun));
                let _ = has_begun.await;
            }
        });
        Ok((prompts, revisions))
    }

    fn run(mut self, prompts: &Receiver<Prompt>, revisions: &mpsc::Sender<Revision>) {
        let _vital = Vital("the thread that reloads files");
        let (mut looked, mut released) = (Instant::now(), Instant::now());
        let mut pause = SHORTEST_PAUSE;
        while !revisions.is_closed() {
            if released.elapsed() >= unused_memory::INTERVAL {
                unused_memory::release();
                released = Instant::now();
            }
            // However often KDS sends, the files get their turn.
            let prompt = match pause.checked_sub(looked.elapsed()) {
                Some(left) => prompts.recv_timeout(left),
                None => Err(RecvTimeoutError::Timeout),
            };
            let pace = match prompt {
                Ok(Prompt::Remote(remote, served)) => {
                    let _ = revisions.blocking_send(self.load_remote(remote, served));
                    continue;
                }
                Ok(Prompt::Hangup(begun)) => {
                    let _ = begun.send(());
                    Pace::AtOnce
                }
                Err(RecvTimeoutError::Timeout) => Pace::Patient,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let started = Instant::now();
            if self.files.look(pace) | self.loader.look(pace) || pace == Pace::AtOnce {
                let _ = revisions.blocking_send(self.loader.load(self.files.inputs()));
            } else {
                pause = (started.elapsed() * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
            looked = Instant::now();
        }
    }

    fn load_remote(&mut self, remote: Sources, served: oneshot::Sender<String>) -> Revision {
        self.loader.set_remote(remote);
        let revision = self.loader.load(self.files.inputs());
        let banner = self.loader.banner().to_owned();
        Revision { on_served: Some(Box::new(move || drop(served.send(banner)))), ..revision }
    }
}

/// `banner` is that of the first revision.
async fn follow(
    mut follower: Follower,
    prompts: &Sender<Prompt>,
    banner: &str,
    ready: impl FnOnce(&str),
) {
    let mut ready = Some(ready);
    if let Some(ready) = ready.take_if(|_| follower.has_catalogue()) {
        ready(banner);
    }
    let mut publish = async |remote| {
        let (served, is_served) = oneshot::channel();
        prompts.send(Prompt::Remote(remote, served)).ok()?;
        let banner = is_served.await.ok()?;
        ready.take().into_iter().for_each(|ready| ready(&banner));
        Some(())
    };
    while follower.step(&mut publish).await.is_some() {}
}
