//! Runs `tests/interop/control-plane`, gives it resources, and reads its journal.

use std::{
    collections::BTreeMap,
    env,
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{eventually, eventually_eq, kuma::typed};

/// The node of a lab's bootstraps.
const NODE: &str = "default.egress";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Type {
    Cds,
    Eds,
    Lds,
    Rds,
    Sds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Listening,
    Snapshot,
    /// A stream without the right token.
    Refused,
    /// A request that answers no response.
    Request,
    Response,
    Ack,
    Nack,
}

/// A line of the journal. `Event` in `control-plane/journal.go` describes the fields.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    pub of: Option<Type>,
    pub json: Value,
}

/// Dropping it kills the process, and prints the end of its journal if the test is failing.
pub struct ControlPlane {
    pub address: SocketAddr,
    command: Command,
    child: Child,
    journal: Arc<Mutex<Vec<Event>>>,
    published: BTreeMap<(Type, String), Value>,
}

/// What a snapshot changed, and so what a proxy must answer.
pub struct Update {
    /// Where its snapshot is in the journal.
    position: usize,
    /// A removal has no name: any answer to the new version covers it.
    changes: Vec<(Type, Option<String>)>,
}

impl ControlPlane {
    /// Runs the program that `CONTROL_PLANE_BIN` names.
    pub async fn start(address: SocketAddr, flags: &[&str]) -> Self {
        let program = env::var_os("CONTROL_PLANE_BIN");
        let mut command = Command::new(program.expect("CONTROL_PLANE_BIN, which `run` sets"));
        command.args(["-listen", &address.to_string()]).args(flags);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (child, journal) = spawn(&mut command);
        let plane = Self { address, command, child, journal, published: BTreeMap::new() };
        plane.wait_for(Kind::Listening, None).await;
        plane
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Stops the process where it is. Its connections stay open, and not even pings are answered.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    /// Starts a new process at the same address, with an empty journal and no snapshot.
    pub async fn restart(&mut self) {
        self.kill();
        (self.child, self.journal) = spawn(&mut self.command);
        self.wait_for(Kind::Listening, None).await;
    }

    /// Replaces all resources.
    pub async fn publish(&mut self, resources: Vec<(Type, Value)>) -> Update {
        let earlier = self.events(Kind::Snapshot, None).len();
        let documents: Vec<_> =
            resources.iter().map(|(of, json)| typed(of.message(), json.clone())).collect();
        let line = format!("{}\n", json!({"node": NODE, "resources": documents}));
        self.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        eventually("the control plane to take its resources", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the control plane ended");
            self.events(Kind::Snapshot, None).len() > earlier
        })
        .await;

        let next: BTreeMap<_, _> =
            resources.into_iter().map(|(of, json)| ((of, of.name_in(&json)), json)).collect();
        let changed = next.iter().filter(|(key, json)| self.published.get(key) != Some(json));
        let mut changes: Vec<_> =
            changed.map(|((of, name), _)| (*of, Some(name.clone()))).collect();
        // For the other types, a proxy may unsubscribe before it is told.
        let removed = self.published.keys().filter(|key| !next.contains_key(key));
        changes.extend(
            removed
                .filter(|(of, _)| matches!(of, Type::Cds | Type::Lds))
                .map(|(of, _)| (*of, None)),
        );
        self.published = next;
        let position =
            self.journal.lock().unwrap().iter().rposition(|event| event.kind == Kind::Snapshot);
        Update { position: position.unwrap(), changes }
    }

    /// Waits until each change is ACKed or NACKed, and returns the errors of the NACKs.
    pub async fn answers(&self, update: &Update) -> Vec<String> {
        let since = || self.journal.lock().unwrap()[update.position..].to_vec();
        eventually_eq("changes to be answered", [], async || {
            let events = since();
            let answered = |of: Type, name: &Option<String>| {
                events.iter().any(|event| {
                    matches!(event.kind, Kind::Ack | Kind::Nack)
                        && event.of == Some(of)
                        && event.json["version"] == events[0].json["versions"][of.label()]
                        && name.as_deref().is_none_or(|name| event.lists("resources", name))
                })
            };
            update
                .changes
                .iter()
                .filter(|(of, name)| !answered(*of, name))
                .take(5)
                .cloned()
                .collect::<Vec<_>>()
        })
        .await;
        let nacks = since().into_iter().filter(|event| event.kind == Kind::Nack);
        nacks.map(|event| event.json["error"].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// The events of a kind so far, for one type or for any.
    pub fn events(&self, kind: Kind, of: Option<Type>) -> Vec<Event> {
        let wanted = |event: &&Event| event.kind == kind && (of.is_none() || event.of == of);
        self.journal.lock().unwrap().iter().filter(wanted).cloned().collect()
    }

    /// The first such event.
    pub async fn wait_for(&self, kind: Kind, of: Option<Type>) -> Event {
        eventually(&format!("{kind:?} of {of:?}"), async || !self.events(kind, of).is_empty())
            .await;
        self.events(kind, of).remove(0)
    }

    /// Whether the proxy's latest request of this type asks for `name`.
    pub fn is_subscribed(&self, of: Type, name: &str) -> bool {
        let from_proxy = |event: &&Event| event.of == Some(of) && event.kind != Kind::Response;
        self.journal
            .lock()
            .unwrap()
            .iter()
            .rfind(from_proxy)
            .is_some_and(|event| event.lists("subscribed", name))
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.kill();
        if let (true, Ok(journal)) = (thread::panicking(), self.journal.lock()) {
            eprintln!("---- end of the control plane's journal ----");
            for event in &journal[journal.len().saturating_sub(40)..] {
                eprintln!("{:.300}", event.json.to_string());
            }
        }
    }
}

fn spawn(command: &mut Command) -> (Child, Arc<Mutex<Vec<Event>>>) {
    let mut child = command.spawn().unwrap_or_else(|error| panic!("running {command:?}: {error}"));
    let (output, journal) = (child.stdout.take().unwrap(), Arc::<Mutex<Vec<Event>>>::default());
    let writer = Arc::clone(&journal);
    thread::spawn(move || {
        // Killing the process can cut its last line short.
        let parse = |line: String| serde_json::from_str(&line).ok();
        for json in BufReader::new(output).lines().map_while(|line| parse(line.ok()?)) {
            let event = Event::new(json);
            writer.lock().unwrap().push(event);
        }
    });
    (child, journal)
}

impl Event {
    fn new(json: Value) -> Self {
        let kind = match json["kind"].as_str().unwrap() {
            "listening" => Kind::Listening,
            "snapshot" => Kind::Snapshot,
            "refused" => Kind::Refused,
            "request" => Kind::Request,
            "response" => Kind::Response,
            "ack" => Kind::Ack,
            "nack" => Kind::Nack,
            other => panic!("an event of kind {other}"),
        };
        Self { kind, of: Type::ALL.into_iter().find(|of| json["type"] == of.label()), json }
    }

    /// Whether the list in `field` has `name`.
    pub fn lists(&self, field: &str, name: &str) -> bool {
        self.json[field].as_array().is_some_and(|names| names.iter().any(|listed| listed == name))
    }
}

impl Type {
    const ALL: [Self; 5] = [Self::Cds, Self::Eds, Self::Lds, Self::Rds, Self::Sds];

    fn label(self) -> &'static str {
        match self {
            Self::Cds => "cds",
            Self::Eds => "eds",
            Self::Lds => "lds",
            Self::Rds => "rds",
            Self::Sds => "sds",
        }
    }

    fn message(self) -> &'static str {
        match self {
            Self::Cds => "config.cluster.v3.Cluster",
            Self::Eds => "config.endpoint.v3.ClusterLoadAssignment",
            Self::Lds => "config.listener.v3.Listener",
            Self::Rds => "config.route.v3.RouteConfiguration",
            Self::Sds => "extensions.transport_sockets.tls.v3.Secret",
        }
    }

    fn name_in(self, resource: &Value) -> String {
        resource[if self == Self::Eds { "cluster_name" } else { "name" }].as_str().unwrap().into()
    }
}
