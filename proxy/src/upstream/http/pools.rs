//! Each worker's pools, and the task that closes their idle connections.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use rustc_hash::FxHashMap;
use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, timeout},
};

use super::pool::Pool;
use crate::upstream::Host;

/// How late an idle timeout, or the removal of a host, may take effect.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

static SWEEP_NOW: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

/// By the host's address in memory, which the weak reference keeps from being reused.
type Pools = FxHashMap<*const Host, (Weak<Host>, Rc<Pool>)>;

thread_local! {
    static POOLS: RefCell<Pools> = RefCell::default();
}

pub(super) fn of(host: &Arc<Host>) -> Rc<Pool> {
    POOLS.with_borrow_mut(|pools| {
        if pools.is_empty() {
            spawn_local(sweep_while_any_remain(SWEEP_NOW.subscribe()));
        }
        let new = || (Arc::downgrade(host), Rc::new(Pool::new(host.link.clone())));
        pools.entry(Arc::as_ptr(host)).or_insert_with(new).1.clone()
    })
}

/// Has every worker look over its idle connections now.
pub(super) fn sweep_everywhere() {
    SWEEP_NOW.send_replace(());
}

async fn sweep_while_any_remain(mut urged: watch::Receiver<()>) {
    while POOLS.with_borrow_mut(sweep) {
        let _urged_or_due = timeout(SWEEP_INTERVAL, urged.changed()).await;
    }
}

fn sweep(pools: &mut Pools) -> bool {
    let now = Instant::now();
    pools.retain(|_, (host, pool)| {
        host.strong_count() > 0 && (pool.sweep(now) || Rc::strong_count(pool) > 1)
    });
    !pools.is_empty()
}
