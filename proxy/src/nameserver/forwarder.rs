//! Asks other servers, for records of any type.

use hickory_resolver::{
    net::{DnsError, NetError},
    proto::{
        op::{Query, ResponseCode},
        rr::Record,
    },
};
use tokio::{sync::Semaphore, time::timeout};

use super::Source;
use crate::{config::Forwarding, dns::Servers};

pub(crate) struct Forwarder {
    settings: Forwarding,
    client: Option<Servers>,
    pending: Semaphore,
}

impl Forwarder {
    pub(crate) fn new(settings: Forwarding) -> Self {
        let client = Servers::at(&settings.servers)
            .inspect_err(|error| tracing::error!(%error, "cannot forward DNS queries"));
        let pending = Semaphore::new(settings.max_pending.min(Semaphore::MAX_PERMITS));
        Self { settings, client: client.ok(), pending }
    }
}

impl Source for Forwarder {
    async fn answer(&self, query: &Query) -> Result<Vec<Record>, ResponseCode> {
        let client = self.client.as_ref().ok_or(ResponseCode::ServFail)?;
        let _pending = self.pending.try_acquire().map_err(|_| ResponseCode::ServFail)?;
        for _ in 0..=self.settings.retries {
            let lookup = client.lookup(query.name().clone(), query.query_type());
            match timeout(self.settings.timeout, lookup).await {
                Ok(Ok(found)) => return Ok(found.answers().to_vec()),
                Ok(Err(error)) if error.is_nx_domain() => return Err(ResponseCode::NXDomain),
                Ok(Err(NetError::Dns(DnsError::NoRecordsFound(_)))) => return Ok(Vec::new()),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Err(ResponseCode::ServFail)
    }

    fn forwards(&self) -> bool {
        true
    }
}
