//! What listens in the control plane's place, and sends what go-control-plane never would.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use fastrand::Rng;
use postern_lab::{Exchange, Origin, Wire, grpc_message, kuma::Xds, noise};
use prost::Message;

use crate::{
    Verdict,
    site::{Form, Site, until},
};

const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
const SECRET: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret";
const UNKNOWN: &str = "type.googleapis.com/soak.Unknown";

/// A field that claims to be longer than its message.
const NOT_PROTOBUF: &[u8] = b"\x12\xff\xff\x03";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Garbage {
    Undecodable,
    WrongTypes,
    BadMessage,
    BadFrames,
}

pub(super) struct Impostor {
    origin: Origin,
    /// Whether the proxy has reacted as it should.
    bitten: Arc<AtomicBool>,
}

/// What is sent on a stream, and how many NACKs that must draw. With none, the stream must end.
#[derive(Clone)]
struct Script {
    messages: Vec<Bytes>,
    nacks: Option<usize>,
}

impl Garbage {
    pub(super) const ALL: [Self; 4] =
        [Self::Undecodable, Self::WrongTypes, Self::BadMessage, Self::BadFrames];

    pub(super) fn keeps_the_stream(self) -> bool {
        matches!(self, Self::Undecodable | Self::WrongTypes)
    }
}

impl Impostor {
    /// With no garbage, it says nothing.
    pub(super) fn start(
        site: &Site,
        address: SocketAddr,
        garbage: Option<Garbage>,
        rng: &mut Rng,
    ) -> Verdict<Self> {
        let (origin, bitten) = (site.lab.origin().at(address), Arc::<AtomicBool>::default());
        let flag = bitten.clone();
        let origin = if garbage == Some(Garbage::BadFrames) {
            let seed = rng.u64(..);
            origin.script(move |wire| babble(wire, seed, flag.clone()))
        } else {
            let script = Script::new(site, garbage, rng)?;
            origin.http_script(move |exchange| script.clone().play(exchange, flag.clone()))
        };
        Ok(Self { origin, bitten })
    }

    pub(super) async fn has_bitten(&self) -> Verdict {
        until("the proxy to react", async || {
            self.bitten.load(Relaxed).then_some(()).ok_or("it did not")
        })
        .await
    }

    pub(super) async fn stop(&mut self) {
        self.origin.stop().await;
    }
}

/// Opens as an HTTP/2 server does, with empty settings, and goes on with a frame that is too long.
async fn babble(mut wire: Wire, seed: u64, bitten: Arc<AtomicBool>) {
    let frames = [b"\0\0\0\x04\0\0\0\0\0\xff\xff\xff", &*noise(200, seed)].concat();
    if wire.try_send(frames).await.is_ok() {
        wire.closed().await;
        bitten.store(true, Relaxed);
    }
}

impl Script {
    /// No response can be read as a removal: by the protocol, that would be no garbage. Nor does one
    /// name a listener or a CA, which refuse everyone when their latest version is unreadable.
    fn new(site: &Site, garbage: Option<Garbage>, rng: &mut Rng) -> Verdict<Self> {
        let steady = &rng.choice(&site.steady).ok_or("no steady service")?.name;
        let identity = &site.credentials().mesh.identity_name();
        let version = format!("garbage-{}", rng.u32(..));
        let respond = |of: &str, resources: &[(&str, &str, Vec<u8>)]| {
            grpc_message(response(site.form, of, &version, resources))
        };
        // As a message of its own, a string is field 1, where each kind of resource has its name.
        let named = |name: &str| name.to_owned().encode_to_vec();
        let broken = |name| [&named(name), NOT_PROTOBUF].concat();
        let nameless = |of| ("", of, NOT_PROTOBUF.to_vec());

        let (messages, nacks) = match garbage {
            None | Some(Garbage::BadFrames) => (vec![], Some(0)),
            Some(Garbage::Undecodable) => {
                let messages = vec![
                    respond(CLUSTER, &[nameless(CLUSTER), (steady, CLUSTER, broken(steady))]),
                    respond(LISTENER, &[nameless(LISTENER)]),
                    respond(SECRET, &[(identity, SECRET, broken(identity))]),
                ];
                (messages, Some(3))
            }
            Some(Garbage::WrongTypes) => {
                let messages = vec![
                    respond(UNKNOWN, &[(steady, CLUSTER, named(steady))]),
                    respond(CLUSTER, &[(steady, LISTENER, named(steady))]),
                    respond(LISTENER, &[("", UNKNOWN, named(steady))]),
                ];
                (messages, Some(2))
            }
            Some(Garbage::BadMessage) => {
                let too_long = Bytes::from_static(b"\0\xff\xff\xff\xff");
                let unknown_flag = Bytes::from_static(b"\x07\0\0\0\0");
                (
                    Vec::from_iter(rng.choice([
                        grpc_message(NOT_PROTOBUF),
                        too_long,
                        unknown_flag,
                    ])),
                    None,
                )
            }
        };
        Ok(Self { messages, nacks })
    }

    async fn play(self, mut exchange: Exchange, bitten: Arc<AtomicBool>) {
        let responses = exchange.stream(200, &[("content-type", "application/grpc")]);
        for message in self.messages {
            responses.try_send(message).await;
        }
        let (is_delta, mut nacks) = (exchange.request.target.contains("Delta"), 0);
        while let Some(request) = next_request(&mut exchange).await {
            nacks += usize::from(request.is_nack(is_delta));
            if self.nacks == Some(nacks) {
                bitten.store(true, Relaxed);
            }
        }
        if self.nacks.is_none() {
            bitten.store(true, Relaxed);
        }
    }
}

async fn next_request(exchange: &mut Exchange) -> Option<Request> {
    let length = u32::from_be_bytes(*exchange.body.try_receive(5).await?.last_chunk()?);
    Request::decode(exchange.body.try_receive(length as usize).await?).ok()
}

/// Each resource is its name, its type and its bytes. State of the world has no place for the name.
fn response(form: Form, of: &str, version: &str, resources: &[(&str, &str, Vec<u8>)]) -> Vec<u8> {
    let encode = |(name, type_url, value): &(&str, &str, Vec<u8>)| {
        let any = Any { type_url: type_url.to_string(), value: value.clone() };
        match form {
            Form::Ads(Xds::Delta) => {
                let (version, name) = (version.into(), name.to_string());
                Named { version, resource: Some(any), name }.encode_to_vec()
            }
            _ => any.encode_to_vec(),
        }
    };
    let resources = resources.iter().map(encode).collect();
    Response { version: version.into(), resources, type_url: of.into(), nonce: version.into() }
        .encode_to_vec()
}

/// The fields that `DiscoveryResponse` and `DeltaDiscoveryResponse` share.
#[derive(Message)]
struct Response {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    resources: Vec<Vec<u8>>,
    #[prost(string, tag = "4")]
    type_url: String,
    #[prost(string, tag = "5")]
    nonce: String,
}

/// Delta's `Resource`.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(message, optional, tag = "2")]
    resource: Option<Any>,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

/// Where each variant's request has its `error_detail`.
#[derive(Message)]
struct Request {
    #[prost(bytes = "vec", tag = "6")]
    error_or_delta_nonce: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    delta_error: Vec<u8>,
}

impl Request {
    fn is_nack(&self, is_delta: bool) -> bool {
        let error = if is_delta { &self.delta_error } else { &self.error_or_delta_nonce };
        !error.is_empty()
    }
}
