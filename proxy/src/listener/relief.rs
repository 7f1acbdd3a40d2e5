//! What a worker does when memory is short.

use std::{rc::Rc, time::Duration};

use super::ports::Ports;
use crate::{
    config::Measure,
    net::{pressure, unused_memory},
};

/// Memory is measured again after one in this many connections has been closed.
const CLOSE_ONE_IN: usize = 8;

/// For the tasks of those connections to end.
const PAUSE: Duration = Duration::from_millis(5);

pub(super) async fn give_when_asked(ports: Rc<Ports>) {
    loop {
        pressure::relief_is_wanted().await;
        if pressure::calls_for(Measure::CloseConnections) {
            close_newest(&ports);
            tokio::time::sleep(PAUSE).await;
        }
        unused_memory::release();
    }
}

/// Nothing tells which connections hold the memory. The older ones were there when it was enough.
fn close_newest(ports: &Ports) {
    let mut open = ports.sheddable();
    open.sort_unstable_by_key(|open| open.serial());
    open.iter().rev().take(open.len().div_ceil(CLOSE_ONE_IN)).for_each(|open| open.shed());
}
