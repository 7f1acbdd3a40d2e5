//! `postern status`: finds the running proxy, and prints what its admin port says.

use std::{
    env,
    error::Error,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use crate::{
    check::Format, config::Address, document::Source, envoy, net::dial, resources::DEFAULT_ADMIN,
};

const PATIENCE: Duration = Duration::from_secs(10);

/// Room for hundreds of thousands of endpoints.
const MOST_BYTES: usize = 256 << 20;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(clap::Args)]
pub(super) struct StatusFlags {
    /// The admin port, as IP:PORT or a socket's path [default: that of kuma-dp's proxy, or else
    /// 127.0.0.1:15000]
    #[arg(long, value_name = "ADDR", value_parser = admin_address)]
    admin: Option<Address>,
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

impl StatusFlags {
    pub(super) fn print(self) -> Result<()> {
        let admin = self.admin.or_else(kuma_admin).unwrap_or(Address::Ip(DEFAULT_ADMIN));
        let target = match self.format {
            Format::Text => "/status",
            Format::Json => "/status?format=json",
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime
            .block_on(async { tokio::time::timeout(PATIENCE, get(&admin, target)).await })
            .unwrap_or_else(|_| Err(format!("no answer within {PATIENCE:?}").into()))
            .map_err(|why| format!("cannot ask {admin}: {why}; name the proxy with --admin"))?;
        // Whatever listens there must not be able to drive the terminal.
        let text =
            String::from_utf8_lossy(&answer).replace(|c: char| c.is_control() && c != '\n', "");
        // A reader such as `head` may leave early.
        let _ = io::stdout().write_all(text.as_bytes());
        Ok(())
    }
}

async fn get(admin: &Address, target: &str) -> Result<Bytes> {
    let socket = dial(std::slice::from_ref(admin)).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let request = Request::get(target).header(HOST, "localhost").body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await?;
    match response.status() {
        StatusCode::OK => Ok(Limited::new(response, MOST_BYTES).collect().await?.to_bytes()),
        status => Err(format!("it answers {status}, so it is not postern's admin port").into()),
    }
}

fn admin_address(text: &str) -> std::result::Result<Address, &'static str> {
    match text.parse() {
        Ok(address) => Ok(Address::Ip(address)),
        Err(_) if text.contains(':') && !text.starts_with(['/', '.', '@']) => {
            Err("expected IP:PORT, or the path of a Unix socket")
        }
        Err(_) => Ok(Address::Unix(text.into())),
    }
}

/// `kuma-dp` keeps its proxy's bootstrap in its work folder. Unless it is given one, it makes a
/// new one for each run, and a run that was killed leaves its own behind.
fn kuma_admin() -> Option<Address> {
    let folders = match env::var_os("KUMA_DATAPLANE_RUNTIME_WORK_DIR").filter(|it| !it.is_empty()) {
        Some(folder) => vec![PathBuf::from(folder)],
        None => (fs::read_dir(env::temp_dir()).ok()?.flatten())
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"kuma-dp-"))
            .map(|entry| entry.path())
            .collect(),
    };
    let bootstraps = folders.into_iter().map(|folder| folder.join("bootstrap.yaml"));
    let dated = bootstraps.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file)));
    admin_in(&dated.max()?.1)
}

fn admin_in(bootstrap: &Path) -> Option<Address> {
    let source = Source::read(bootstrap).ok()?;
    let bootstrap = envoy::bootstrap(source.documents().next()?.root).value?;
    Some(bootstrap.admin?.address)
}
