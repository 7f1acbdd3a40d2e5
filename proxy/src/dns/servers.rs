//! The DNS servers to ask, as one resolver that a single bad server cannot defeat.

use std::{net::SocketAddr, time::Duration};

use hickory_resolver::{
    TokioResolver,
    config::{NameServerConfig, ResolverConfig, ResolverOpts},
    lookup::Lookup,
    net::{DnsError, NetError, runtime::TokioRuntimeProvider},
    proto::{
        op::ResponseCode,
        rr::{Name, RecordType},
    },
    system_conf::read_system_conf,
};

/// For servers given by address. With it, both tries fit in the usual connect timeout of 5 s.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// It has no cache.
pub(crate) struct Servers {
    together: TokioResolver,
    /// Empty if there is only one.
    each: Vec<TokioResolver>,
}

pub(super) type Settings = (ResolverConfig, ResolverOpts);

impl Servers {
    /// With no `addresses`, those of `resolv.conf`.
    pub(crate) fn at(addresses: &[SocketAddr]) -> Result<Self, NetError> {
        Self::new(settings(addresses)?)
    }

    pub(super) fn new((config, mut options): Settings) -> Result<Self, NetError> {
        // A cluster may refresh sooner than its TTL, which hickory's own cache would prevent.
        options.cache_size = 0;
        options.preserve_intermediates = true;
        let resolver = |config| {
            let builder =
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
            builder.with_options(options.clone()).build()
        };
        let several = config.name_servers().iter().filter(|_| config.name_servers().len() > 1);
        let each = several.map(|it| resolver(ResolverConfig::from_name_servers(vec![it.clone()])));
        let each = each.collect::<Result<_, _>>()?;
        Ok(Self { together: resolver(config)?, each })
    }

    pub(crate) async fn lookup(&self, name: Name, kind: RecordType) -> Result<Lookup, NetError> {
        let outcome = self.together.lookup(name.clone(), kind).await;
        // hickory passes over a server that fails, but gives up at the first that refuses.
        let is_refusal = matches!(
            outcome,
            Err(NetError::Dns(DnsError::ResponseCode(code))) if code != ResponseCode::ServFail
        );
        for server in self.each.iter().filter(|_| is_refusal) {
            match server.lookup(name.clone(), kind).await {
                Err(error) if !error.is_no_records_found() => {}
                verdict => return verdict,
            }
        }
        outcome
    }
}

pub(super) fn settings(addresses: &[SocketAddr]) -> Result<Settings, NetError> {
    if addresses.is_empty() {
        return read_system_conf();
    }
    let servers = addresses.iter().map(|address| {
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        server.connections.iter_mut().for_each(|connection| connection.port = address.port());
        server
    });
    let mut options = ResolverOpts::default();
    (options.timeout, options.attempts) = (QUERY_TIMEOUT, 1);
    Ok((ResolverConfig::from_name_servers(servers.collect()), options))
}
