//! Builds resources only to look at them: nothing listens, and nothing is dialled.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use super::{Control, Overview};
use crate::{config::Resources, dns::Resolver, export::Sinks, listener::Workers};

/// Call it within a runtime. `resources` must name no log, which would be opened.
pub(crate) fn preview(
    mut resources: Resources,
    dns_servers: &[SocketAddr],
) -> Result<Overview, String> {
    for cluster in &mut resources.clusters {
        cluster.monitoring = Default::default();
    }
    let (workers, _) = Workers::new(0, Duration::ZERO, &Default::default());
    let (resolver, sinks) = (Resolver::new(dns_servers), Sinks::new(Default::default()));
    let mut control = Control::new(workers, resolver, sinks, Rc::default(), Default::default());
    let faults = control.take_in(resources);
    if !faults.is_empty() {
        return Err(faults.join("; "));
    }
    control.refresh();
    control.show();
    Ok(control.window.overview())
}
