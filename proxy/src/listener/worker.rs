//! A worker: one thread that accepts and serves connections by the latest snapshot.
//!
//! Each listening socket is watched by one worker, which gives every connection to the worker that
//! has the fewest. That spreads them evenly with or without `SO_REUSEPORT`, and wakes no herd.

use std::{
    collections::HashMap,
    net::SocketAddr,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinHandle, spawn_local},
    time::Instant,
};

use super::{
    Snapshot, Which,
    admission::{Admission, Place},
    connection,
    port::Port,
    ports::Ports,
    relief,
};
use crate::{
    config::{Address, Overload},
    net::{Acceptor, Detached, Socket, descriptors},
    observe::{log_failure, panics::vital, stats},
    policy::Caller,
};

/// The handle to all workers.
#[derive(Clone)]
pub(crate) struct Workers(Arc<[Mailbox]>);

struct Mailbox {
    orders: mpsc::UnboundedSender<Order>,
    connections: AtomicUsize,
}

enum Order {
    Apply(Arc<Snapshot>, oneshot::Sender<()>),
    Accept(Arc<Snapshot>, oneshot::Sender<()>),
    WindDown(Which, oneshot::Sender<()>),
    Serve { address: Address, socket: Detached, source: Option<SocketAddr>, load: Load },
}

pub(crate) struct Worker {
    index: usize,
    all: Workers,
    orders: mpsc::UnboundedReceiver<Order>,
    admission: Arc<Admission>,
    drain_time: Duration,
}

/// The tasks that watch one worker's share of the sockets.
type Accepting = HashMap<Address, JoinHandle<()>>;

impl Workers {
    /// Each [`Worker`] is to be run on a thread of its own.
    pub(crate) fn new(
        count: usize,
        drain_time: Duration,
        overload: &Overload,
    ) -> (Self, Vec<Worker>) {
        stats::set_workers(count);
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..count).map(|_| mpsc::unbounded_channel()).unzip();
        let all = Self(
            senders.into_iter().map(|orders| Mailbox { orders, connections: 0.into() }).collect(),
        );
        let admission = Arc::new(Admission::new(overload));
        let workers = receivers.into_iter().enumerate();
        let workers = workers
            .map(|(index, orders)| Worker {
                index,
                all: all.clone(),
                orders,
                admission: admission.clone(),
                drain_time,
            })
            .collect();
        (all, workers)
    }

    /// Returns when every worker serves by the snapshot and has judged its connections by it.
    pub(crate) async fn publish(&self, snapshot: Snapshot) {
        let snapshot = Arc::new(snapshot);
        self.order_all(|done| Order::Apply(snapshot.clone(), done)).await;
        // Only now, or a worker could be handed a connection before it knows the listener.
        self.order_all(|done| Order::Accept(snapshot.clone(), done)).await;
    }

    pub(crate) async fn wind_down(&self, which: Which) {
        self.order_all(|done| Order::WindDown(which, done)).await;
    }

    async fn order_all(&self, order: impl Fn(oneshot::Sender<()>) -> Order) {
        let carried_out = self.0.iter().map(|worker| {
            let (done, carried_out) = oneshot::channel();
            drop(worker.orders.send(order(done)));
            carried_out
        });
        futures_util::future::join_all(carried_out).await;
    }

    pub(crate) fn connections(&self) -> usize {
        self.0.iter().map(|worker| worker.connections.load(Relaxed)).sum()
    }

    /// Counts a connection against the least busy worker. Ties go to the first from `start` on.
    fn assign(&self, start: usize, place: Place) -> Option<Load> {
        let in_turn =
            self.0.iter().enumerate().cycle().skip(start % self.0.len()).take(self.0.len());
        let (index, worker) = in_turn.min_by_key(|(_, worker)| worker.connections.load(Relaxed))?;
        worker.connections.fetch_add(1, Relaxed);
        Some(Load { all: self.clone(), index, _place: place })
    }
}

/// One connection in a worker's count.
struct Load {
    all: Workers,
    index: usize,
    _place: Place,
}

impl Drop for Load {
    fn drop(&mut self) {
        if let Some(worker) = self.all.0.get(self.index) {
            worker.connections.fetch_sub(1, Relaxed);
        }
    }
}

impl Worker {
    pub(crate) async fn run(mut self) {
        stats::enter_worker(self.index);
        descriptors::leave_reserve();
        let ports = Rc::new(Ports::default());
        spawn_local(vital("a worker", relief::give_when_asked(ports.clone())));
        let mut accepting = Accepting::new();
        let mut winding_down = Which::Nothing;
        while let Some(order) = self.orders.recv().await {
            match order {
                Order::Apply(snapshot, done) => {
                    stop_accepting(&snapshot, &mut accepting).await;
                    ports.update(&snapshot, Instant::now() + self.drain_time).await;
                    if winding_down != Which::Nothing {
                        ports.wind_down(winding_down);
                    }
                    let _ = done.send(());
                }
                Order::Accept(snapshot, done) => {
                    self.start_accepting(&snapshot, &mut accepting, &ports);
                    let _ = done.send(());
                }
                Order::WindDown(which, done) => {
                    #[cfg(test)]
                    crate::observe::panics::trap("worker");
                    winding_down = which;
                    ports.wind_down(which);
                    let _ = done.send(());
                }
                Order::Serve { address, socket, source, load } => {
                    if let (Some(port), Ok(socket)) = (ports.at(&address), socket.attach()) {
                        serve(socket, source, port, ports.clone(), load);
                    }
                }
            }
        }
    }

    fn start_accepting(&self, snapshot: &Snapshot, accepting: &mut Accepting, ports: &Rc<Ports>) {
        for (address, (socket, _)) in snapshot {
            if let Some(socket) = socket
                && socket.serial() % self.all.0.len() == self.index
                && !accepting.contains_key(address)
                && let Some(port) = ports.at(address)
            {
                match socket.acceptor() {
                    Ok(acceptor) => {
                        let admission = self.admission.clone();
                        let door = Door { acceptor, address: address.clone(), port, admission };
                        let task = door.accept(ports.clone(), self.all.clone(), self.index);
                        accepting.insert(address.clone(), spawn_local(vital("a listener", task)));
                    }
                    Err(error) => tracing::error!(%address, %error, "cannot accept connections"),
                }
            }
        }
    }
}

/// Lets go of the sockets that the snapshot no longer has.
async fn stop_accepting(snapshot: &Snapshot, accepting: &mut Accepting) {
    let is_gone = |address: &Address| !matches!(snapshot.get(address), Some((Some(_), _)));
    for (_, task) in accepting.extract_if(|address, _| is_gone(address)) {
        task.abort();
        let _cancelled = task.await;
    }
}

/// A listening socket, at the worker that watches it.
struct Door {
    acceptor: Acceptor,
    address: Address,
    port: Rc<Port>,
    admission: Arc<Admission>,
}

impl Door {
    async fn accept(self, ports: Rc<Ports>, all: Workers, own: usize) {
        for turn in own.. {
            let (socket, source) = self.acceptor.accept().await;
            let Some(place) = self.admit(&socket, source) else { continue };
            let Some(load) = all.assign(turn, place) else { return };
            if load.index == own {
                serve(socket, source, self.port.clone(), ports.clone(), load);
            } else if let (Some(worker), Ok(socket)) = (all.0.get(load.index), socket.detach()) {
                let address = self.address.clone();
                drop(worker.orders.send(Order::Serve { address, socket, source, load }));
            }
        }
    }

    fn admit(&self, socket: &Socket, source: Option<SocketAddr>) -> Option<Place> {
        let listener = self.port.listener()?;
        let log =
            |why: &_| log_failure(&listener.name, &Caller { source, ..Caller::default() }, why);
        self.admission.admit(socket, &listener).inspect_err(log).ok()
    }
}

fn serve(socket: Socket, source: Option<SocketAddr>, port: Rc<Port>, ports: Rc<Ports>, load: Load) {
    spawn_local(connection::serve(socket, source, port, ports).map(|()| drop(load)));
}
