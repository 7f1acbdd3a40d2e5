//! `postern explain`: from files, or by asking a running proxy.

use std::{
    io::{self, Write},
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use http::Method;
use tokio::{runtime::Builder, task::LocalSet};

use super::{
    admin_client::{self, Result},
    run::dns_server,
    settings::GatewayFlags,
    via::ViaFlags,
};
use crate::{
    admin::explain::{self, Question, Target, VERDICT},
    check::{Files, Format, Loader},
    config::Address,
    control,
    resources::{DEFAULT_ADMIN, Settings},
};

/// Room for a probe, and for another that is ahead of it.
const PATIENCE: Duration = Duration::from_secs(75);

/// As for a mistake in the flags, so that 1 always means that the call would fail.
const NO_VERDICT: u8 = 2;

const NOT_SERVABLE: &str = "`postern run` would not start with these files; \
                            with none, a running proxy is asked, which may be one from a bootstrap";

#[derive(clap::Args)]
#[command(mut_group("GatewayFlags", |flags| flags.requires("paths")))]
pub(super) struct ExplainFlags {
    /// A URL, HOST:PORT or an address; under xDS also an SNI, a Kuma service or a cluster
    #[arg(value_parser = target)]
    target: Target,
    /// Resource files, or folders of them [default: ask the running proxy]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The running proxy's admin port, as for `postern status`
    #[arg(long, value_name = "ADDR", value_parser = admin_client::address)]
    admin: Option<Address>,
    /// Also resolve each endpoint, connect to it, and show its certificate
    #[arg(long)]
    probe: bool,
    /// The caller's address [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    from: Option<IpAddr>,
    /// The SPIFFE ID in the caller's certificate
    #[arg(long = "as", value_name = "SPIFFE-ID", value_parser = explain::spiffe_id)]
    spiffe_id: Option<String>,
    /// The user in the caller's Proxy-Authorization
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// A DNS server for --probe, as IP or IP:PORT; may be repeated [default: the system's]
    #[arg(long, value_name = "ADDR", value_parser = dns_server, requires = "paths")]
    dns_server: Vec<SocketAddr>,
    #[command(flatten, next_help_heading = "With files, as given to `postern run`")]
    gateway: GatewayFlags,
    #[command(flatten)]
    via: ViaFlags,
}

impl ExplainFlags {
    pub(super) fn run(self) -> ExitCode {
        match if self.paths.is_empty() { self.ask() } else { self.work_out() } {
            Ok((text, passes)) => {
                // A reader such as `head` may leave early.
                let _ = io::stdout().write_all(text.as_bytes());
                if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
            }
            Err(error) => {
                eprintln!("error: {error}");
                NO_VERDICT.into()
            }
        }
    }

    fn work_out(self) -> Result<(String, bool)> {
        let Self { target, from, spiffe_id, user, probe, .. } = self;
        let admin = match self.admin {
            None => DEFAULT_ADMIN,
            Some(Address::Ip(address)) => address,
            Some(_) => return Err("give either files or a running proxy".into()),
        };
        let settings = Settings { admin, via: self.via.parent(), ..self.gateway.settings() };
        let loaded = Loader::start(Files::read(&self.paths).inputs(), settings);
        let (_, catalogue, _) = loaded.ok_or(NOT_SERVABLE)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let explanation = LocalSet::new().block_on(&runtime, async {
            let overview = control::preview(catalogue.resources, &self.dns_server)?;
            Result::Ok(
                explain::explain(&overview, &Question { target, from, spiffe_id, user, probe })
                    .await,
            )
        })?;
        let text = match self.format {
            Format::Text => explanation.text(),
            Format::Json => format!("{:#}\n", explanation.json()),
        };
        Ok((text, explanation.passes()))
    }

    fn ask(self) -> Result<(String, bool)> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("target", &self.target.to_string())
            .extend_pairs(self.from.map(|ip| ("from", ip.to_string())))
            .extend_pairs(self.spiffe_id.map(|id| ("as", id)))
            .extend_pairs(self.user.map(|name| ("user", name)))
            .extend_pairs(self.probe.then_some(("probe", "")))
            .extend_pairs((self.format == Format::Json).then_some(("format", "json")))
            .finish();
        let method = if self.probe { Method::POST } else { Method::GET };
        let answer = admin_client::ask(self.admin, method, &format!("/explain?{query}"), PATIENCE)?;
        let verdict = answer.headers().get(VERDICT).ok_or("that is not postern's admin port")?;
        let passes = verdict == "pass";
        Ok((answer.into_body(), passes))
    }
}

/// A file's name would pass for a host's.
fn target(text: &str) -> std::result::Result<Target, String> {
    let is_file = [".yaml", ".yml", ".json", "/"].iter().any(|end| text.ends_with(end));
    if is_file && !text.contains(':') && Path::new(text).exists() {
        return Err("this is a file; the target comes first, and then any files".into());
    }
    text.parse::<Target>().map_err(|why| why.to_string())
}
