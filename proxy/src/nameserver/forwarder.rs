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

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures_util::FutureExt;
    use hickory_resolver::proto::rr::{Name, RecordType};

    use super::*;

    #[tokio::test]
    async fn a_query_past_those_that_may_be_pending_fails_at_once() {
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let (servers, timeout) = (vec![silent.local_addr().unwrap()], Duration::from_secs(60));
        let forwarder = Forwarder::new(Forwarding { servers, timeout, retries: 0, max_pending: 1 });
        let query = Query::query(Name::from_ascii("api.test.").unwrap(), RecordType::A);

        let mut pending = pin!(forwarder.answer(&query));

        assert!(pending.as_mut().now_or_never().is_none());
        assert_eq!(forwarder.answer(&query).now_or_never(), Some(Err(ResponseCode::ServFail)));
    }
}
