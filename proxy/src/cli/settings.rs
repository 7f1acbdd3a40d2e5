//! The flags that bear on how resources are judged and served.

use std::{net::SocketAddr, path::PathBuf};

use clap::builder::NonEmptyStringValueParser;
use ipnet::IpNet;

use super::via::ViaFlags;
use crate::{
    config::{Data, Identity, Roots, parse_range},
    resources::{DEFAULT_ADMIN, DEFAULT_GATEWAY, Settings},
};

#[derive(clap::Args)]
pub(super) struct SettingsFlags {
    /// The admin port: status, stats, and the calls that drain or stop the proxy
    #[arg(long, value_name = "ADDR", default_value_t = DEFAULT_ADMIN, value_parser = address)]
    admin: SocketAddr,
    #[command(flatten)]
    gateway: GatewayFlags,
    #[command(flatten)]
    via: ViaFlags,
}

// All but `--admin`, which to `postern explain` may be a proxy to ask.
#[derive(clap::Args)]
pub(super) struct GatewayFlags {
    /// The gateway port: HTTP proxy requests, CONNECT, HTTP by Host, and TLS by SNI; may be repeated
    #[arg(long, value_name = "ADDR", default_values_t = [DEFAULT_GATEWAY], value_parser = address)]
    listen: Vec<SocketAddr>,
    /// A port with only readiness and metrics, for probes and scrapers
    #[arg(long, value_name = "ADDR", value_parser = address)]
    read_only: Option<SocketAddr>,
    /// The namespace of callers that have no SPIFFE ID
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// The proxy's zone, whose instances are preferred
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    zone: Option<String>,
    /// Let undeclared public destinations pass, and record them
    #[arg(long)]
    audit: bool,
    /// Pass over a kind that restricts access, such as AuthorizationPolicy, or a DestinationRule's
    /// workloadSelector; may be repeated
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    ignore_kind: Vec<String>,
    /// The proxy's own certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Demand mTLS on the gateway port, from callers that these CAs vouch for
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// The users that Basic Proxy-Authorization may name, as `htpasswd` writes them
    #[arg(long, value_name = "FILE")]
    htpasswd: Option<PathBuf>,
    /// Load balancers that start each connection with a PROXY protocol header; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    proxy_protocol_from: Vec<IpNet>,
}

impl SettingsFlags {
    pub(super) fn settings(&self) -> Settings {
        Settings { admin: self.admin, via: self.via.parent(), ..self.gateway.settings() }
    }
}

impl GatewayFlags {
    pub(super) fn settings(&self) -> Settings {
        let file = |path: &Option<PathBuf>| path.clone().map(Data::File);
        let identity = file(&self.tls_cert).zip(file(&self.tls_key));
        Settings {
            gateway: self.listen.first().copied().unwrap_or(DEFAULT_GATEWAY),
            more_gateways: self.listen.iter().skip(1).copied().collect(),
            read_only: self.read_only,
            namespace: self.namespace.as_deref().map(Into::into),
            zone: self.zone.clone(),
            audit: self.audit,
            identity: identity.map(|(chain, key)| Identity { chain, key }),
            caller_roots: file(&self.tls_client_ca).map(Roots::Bundle),
            balancers: self.proxy_protocol_from.clone(),
            htpasswd: self.htpasswd.clone(),
            ignored_kinds: self.ignore_kind.iter().map(|kind| kind.trim().to_owned()).collect(),
            ..Settings::default()
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse()
        .map_err(|_| "expected IP:PORT, such as 127.0.0.1:15001, 0.0.0.0:15001 or [::]:15001")
}

fn range(text: &str) -> Result<IpNet, String> {
    parse_range(text.trim()).map_err(|why| format!("it {why}"))
}
