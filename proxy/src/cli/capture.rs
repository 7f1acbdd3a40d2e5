//! `postern capture`: the nftables rules that redirect outbound traffic to a sidecar.

use std::{
    io::Write,
    net::IpAddr,
    process::{Command, Stdio},
};

use ipnet::IpNet;

use crate::resources::DEFAULT_GATEWAY;

/// Declaring the table first lets the deletion succeed when there is none.
const REMOVAL: &str = "table inet postern\ndelete table inet postern\n";

#[derive(clap::Subcommand)]
pub(super) enum CaptureCommand {
    /// Print the rules, as a script for `nft -f`
    Print(Rules),
    /// Put the rules in place of any earlier ones, at one stroke
    Apply(Rules),
    /// Take the rules away
    Remove,
}

#[derive(clap::Args)]
pub(super) struct Rules {
    /// The user that the proxy runs as, and nothing else does; its traffic is spared
    #[arg(long, value_name = "UID", value_parser = user_id)]
    uid: u32,
    /// The port of the proxy's --listen
    #[arg(long, value_name = "PORT", default_value_t = DEFAULT_GATEWAY.port(), value_parser = port())]
    port: u16,
    /// The port of the proxy's --dns-listen [default: DNS is left alone]
    #[arg(long, value_name = "PORT", value_parser = port())]
    dns_port: Option<u16>,
    /// Destinations that are reached directly, such as the cluster's own; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = range)]
    exclude: Vec<IpNet>,
    /// Let out UDP, and with it HTTP/3, and the other protocols that the proxy cannot judge
    #[arg(long)]
    allow_other_protocols: bool,
}

impl CaptureCommand {
    pub(super) fn run(&self) -> Result<(), String> {
        match self {
            Self::Print(rules) => {
                std::io::stdout().write_all(rules.script().as_bytes()).map_err(|it| it.to_string())
            }
            Self::Apply(rules) => nft(&rules.script()),
            Self::Remove => nft(REMOVAL),
        }
    }
}

impl Rules {
    fn script(&self) -> String {
        let own = [format!("meta skuid {} return", self.uid)];
        let dns = "meta l4proto { tcp, udp } th dport 53";
        let dns = [match self.dns_port {
            Some(port) => format!("{dns} redirect to :{port}"),
            None => format!("{dns} return"),
        }];
        let excluded = self.exclude.iter().map(|range| match range {
            IpNet::V4(range) => format!("ip daddr {range} return"),
            IpNet::V6(range) => format!("ip6 daddr {range} return"),
        });
        let direct =
            Vec::from_iter(["oifname \"lo\" return".to_owned()].into_iter().chain(excluded));

        let rest = [format!("meta l4proto tcp redirect to :{}", self.port)];
        let mut chains = chain("redirection", "nat", -100, &[&own, &dns, &direct, &rest]);
        if !self.allow_other_protocols {
            let passed =
                ["ct direction reply return".to_owned(), "ct status dnat return".to_owned()];
            // Without ICMP, path MTU and neighbours cannot be discovered.
            let rest =
                ["meta l4proto { tcp, icmp, ipv6-icmp } return", "udp dport 53 return", "reject"]
                    .map(str::to_owned);
            chains += &chain("other_protocols", "filter", 0, &[&own, &passed, &direct, &rest]);
        }
        format!("{REMOVAL}table inet postern {{\n{chains}}}\n")
    }
}

fn chain(name: &str, kind: &str, priority: i32, rules: &[&[String]]) -> String {
    let rules: String = rules.concat().iter().map(|rule| format!("    {rule}\n")).collect();
    format!("  chain {name} {{\n    type {kind} hook output priority {priority}\n{rules}  }}\n")
}

fn nft(script: &str) -> Result<(), String> {
    let run = || {
        let mut nft = Command::new("nft").args(["-f", "-"]).stdin(Stdio::piped()).spawn()?;
        nft.stdin.take().map(|mut input| input.write_all(script.as_bytes())).transpose()?;
        nft.wait()
    };
    match run() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err("nft changed nothing; it needs the capability NET_ADMIN".to_owned()),
        Err(error) => Err(format!("cannot run nft, from the package nftables: {error}")),
    }
}

fn user_id(text: &str) -> Result<u32, &'static str> {
    text.parse().map_err(|_| "expected a number, as from `id -u NAME`")
}

fn port() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..)
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    range.map(|range| range.trunc()).map_err(|_| "expected an address, or a range like 10.0.0.0/8")
}
