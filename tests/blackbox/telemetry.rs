//! Builders for access logs and tracers, and the files and collectors that take their output.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use bytes::{Buf, Bytes};
use postern_lab::{Lab, Origin, SeenRequest, eventually, grpc_message, kuma::*};
use serde_json::{Value, json};

pub(crate) struct LogFile(pub PathBuf);

impl LogFile {
    pub(crate) fn new(lab: &Lab, name: &str) -> Self {
        Self(lab.folder().join(name))
    }

    /// An `AccessLog` with one line of this format for each call.
    pub(crate) fn text(&self, format: &str) -> Value {
        self.with_format(json!({"text_format_source": {"inline_string": format!("{format}\n")}}))
    }

    pub(crate) fn with_format(&self, format: Value) -> Value {
        logger("file.v3.FileAccessLog", json!({"path": self.0, "log_format": format}))
    }

    /// Waits until there are at least this many.
    pub(crate) async fn lines(&self, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(&self.0).unwrap_or_default();
        let what = format!("{count} lines in {}", self.0.display());
        eventually(&what, async || read().matches('\n').count() >= count).await;
        read().lines().map(String::from).collect()
    }
}

/// An `AccessLog`. `kind` follows `envoy.extensions.access_loggers.`.
pub(crate) fn logger(kind: &str, config: Value) -> Value {
    let mut typed_config = typed(&format!("extensions.access_loggers.{kind}"), json!({}));
    // Not a merge patch, which would lose a format's nulls.
    typed_config.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
    json!({"name": "log", "typed_config": typed_config})
}

/// A patch for an `hcm` or a `tcp_proxy`.
pub(crate) fn logs(all: impl IntoIterator<Item = Value>) -> Value {
    json!({"access_log": all.into_iter().collect::<Value>()})
}

/// A patch for an `hcm`. `kind` is a message of `envoy.config.trace.v3`.
pub(crate) fn tracing(kind: &str, config: Value, settings: Value) -> Value {
    let typed_config = typed(&format!("config.trace.v3.{kind}"), config);
    let provider = json!({"provider": {"name": "tracer", "typed_config": typed_config}});
    json!({"tracing": provider.with(settings)})
}

/// The `GrpcService` of a cluster called `collector`.
pub(crate) fn collector_service() -> Value {
    json!({"envoy_grpc": {"cluster_name": "collector"}})
}

/// Accepts everything, over HTTP or gRPC.
pub(crate) struct Collector {
    pub origin: Origin,
    posts: Arc<Mutex<Vec<(SeenRequest, Bytes)>>>,
}

impl Collector {
    pub(crate) fn start(lab: &Lab) -> Self {
        let posts = Arc::new(Mutex::new(Vec::new()));
        let kept = posts.clone();
        let origin = lab.origin().http_script(move |mut exchange| {
            let kept = kept.clone();
            async move {
                let Ok(content) = exchange.body.rest().await else { return };
                let grpc = exchange.request.header("content-type") == Some("application/grpc");
                let body = content.body.slice(if grpc { 5 } else { 0 }..);
                kept.lock().unwrap().push((exchange.request.clone(), body));
                if grpc {
                    let reply = exchange.stream(200, &[("content-type", "application/grpc")]);
                    reply.send(grpc_message([])).await;
                    reply.finish_with(&[("grpc-status", "0")]).await;
                } else {
                    exchange.respond(200, &[], "{}");
                }
            }
        });
        Self { origin, posts }
    }

    pub(crate) fn cluster(&self) -> Value {
        cluster("collector", [self.origin.address])
    }

    /// Waits until the bodies posted to `path` hold at least `count` items.
    pub(crate) async fn items<T>(
        &self,
        path: &str,
        count: usize,
        read: fn(Bytes) -> Vec<T>,
    ) -> Vec<T> {
        let items = || -> Vec<T> {
            let posts = self.posts.lock().unwrap();
            let to_path = posts.iter().filter(|(request, _)| request.target == path);
            to_path.flat_map(|(_, body)| read(body.clone())).collect()
        };
        eventually(&format!("{count} items at {path}"), async || items().len() >= count).await;
        items()
    }
}

/// A protobuf message, read by field numbers so that no schema is shared with the proxy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Proto(pub Bytes);

impl Proto {
    /// A number is given as its eight bytes, the least significant first.
    pub(crate) fn all(&self, number: u64) -> Vec<Self> {
        let (mut rest, mut found) = (self.0.clone(), Vec::new());
        let varint = |rest: &mut Bytes| prost::encoding::decode_varint(rest).unwrap();
        while rest.has_remaining() {
            let key = varint(&mut rest);
            let value = match key & 7 {
                0 => Bytes::copy_from_slice(&varint(&mut rest).to_le_bytes()),
                1 => rest.split_to(8),
                5 => rest.split_to(4),
                _ => {
                    let length = varint(&mut rest);
                    rest.split_to(length as usize)
                }
            };
            found.extend((key >> 3 == number).then_some(Self(value)));
        }
        found
    }

    pub(crate) fn get(&self, number: u64) -> Self {
        self.all(number).pop().unwrap_or_default()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.0.to_vec()).unwrap()
    }

    pub(crate) fn number(&self) -> u64 {
        self.0.clone().try_get_u64_le().unwrap_or(0)
    }

    pub(crate) fn hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// OTLP's `KeyValue`s in this field, whose values are strings.
    pub(crate) fn attributes(&self, number: u64) -> Value {
        let pairs = self.all(number).into_iter();
        pairs.map(|pair| (pair.get(1).text(), pair.get(2).get(1).text())).collect()
    }

    /// The log records or spans of an OTLP export, each with its resource's attributes.
    pub(crate) fn exported(body: Bytes) -> Vec<(Value, Self)> {
        let of_resource = |group: Self| {
            let resource = group.get(1).attributes(1);
            let entries = group.all(2).into_iter().flat_map(|scope| scope.all(2));
            entries.map(move |entry| (resource.clone(), entry))
        };
        Self(body).all(1).into_iter().flat_map(of_resource).collect()
    }
}

/// Reads the widest form of each MessagePack type, which is all that either proxy writes.
pub(crate) fn message_pack(bytes: &mut Bytes) -> Value {
    match bytes.get_u8() {
        0xcb => bytes.get_f64().into(),
        0xcf => bytes.get_u64().into(),
        0xd3 => bytes.get_i64().into(),
        0xdb => {
            let length = bytes.get_u32();
            Proto(bytes.split_to(length as usize)).text().into()
        }
        0xdd => (0..bytes.get_u32()).map(|_| message_pack(bytes)).collect(),
        0xdf => (0..bytes.get_u32())
            .map(|_| (message_pack(bytes).as_str().unwrap().to_owned(), message_pack(bytes)))
            .collect(),
        other => panic!("the marker {other:#x} was not expected"),
    }
}

/// Asserts that `actual` has each member of `expected`, at any depth.
#[track_caller]
pub(crate) fn assert_has(actual: &Value, expected: Value) {
    assert_eq!(*actual, actual.clone().with(expected));
}
