//! An ADS server that hands each stream to the test, which plays the control plane.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::core::v3::Node;
use envoy_types::pb::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use envoy_types::pb::envoy::service::discovery::v3::{
    DeltaDiscoveryRequest, DeltaDiscoveryResponse, DiscoveryRequest, DiscoveryResponse, Resource,
};
use envoy_types::pb::google::protobuf::Any;
use http::uri::Authority;
use postern_xds::{Client, Event, Interest, Kind, Settings, Update, Variant};
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

type Responses<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub(crate) const VARIANTS: [Variant; 2] = [Variant::StateOfTheWorld, Variant::Delta];

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    peers: mpsc::UnboundedReceiver<Peer>,
}

impl Server {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (to_test, peers) = mpsc::unbounded_channel();
        let service = AggregatedDiscoveryServiceServer::new(Service(to_test));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        Self { address, peers }
    }

    pub(crate) async fn accept(&mut self) -> Peer {
        soon(self.peers.recv()).await.unwrap()
    }
}

/// The server's end of a stream of either variant. Dropping it ends the stream.
pub(crate) struct Peer {
    pub(crate) metadata: MetadataMap,
    requests: Responses<Heard>,
    responses: mpsc::UnboundedSender<Result<Said, Status>>,
}

/// A request of either variant.
#[derive(Debug)]
pub(crate) struct Heard {
    pub(crate) type_url: String,
    pub(crate) node: Option<Node>,
    pub(crate) names: Vec<String>,
    /// `version_info`, or the values of `initial_resource_versions`.
    pub(crate) versions: Vec<String>,
    pub(crate) nonce: String,
    pub(crate) error: Option<String>,
}

/// A response of either variant. Its version is also its nonce.
#[derive(Default)]
pub(crate) struct Said {
    pub(crate) type_url: String,
    pub(crate) version: String,
    pub(crate) resources: Vec<(String, Any)>,
    pub(crate) removed: Vec<String>,
}

impl Peer {
    pub(crate) async fn hear(&mut self) -> Heard {
        soon(self.requests.next()).await.unwrap().unwrap()
    }

    pub(crate) async fn is_hung_up(&mut self) -> bool {
        !matches!(soon(self.requests.next()).await, Some(Ok(_)))
    }

    pub(crate) fn say(&self, said: Said) {
        assert!(self.responses.send(Ok(said)).is_ok());
    }

    pub(crate) fn refuse(self, status: Status) {
        assert!(self.responses.send(Err(status)).is_ok());
    }
}

impl Said {
    /// A response with these resources, each padded with `padding` bytes.
    pub(crate) fn new(kind: Kind, version: &str, names: &[&str], padding: usize) -> Self {
        let type_url = kind.type_url().to_owned();
        let resource = |name: &&str| {
            let (name, alt_stat_name) = (name.to_string(), "x".repeat(padding));
            let message = Cluster { name: name.clone(), alt_stat_name, ..Cluster::default() };
            (name, Any { type_url: type_url.clone(), value: message.encode_to_vec() })
        };
        let resources = names.iter().map(resource).collect();
        Self { type_url, version: version.into(), resources, removed: Vec::new() }
    }
}

struct Service(mpsc::UnboundedSender<Peer>);

impl Service {
    async fn serve<Q: Send + 'static, R: 'static>(
        &self,
        request: Request<Streaming<Q>>,
        hear: fn(Q) -> Heard,
        say: fn(Said) -> R,
    ) -> Result<Response<Responses<R>>, Status> {
        let (metadata, _, requests) = request.into_parts();
        let requests = Box::pin(requests.map(move |request| request.map(hear)));
        let (responses, mut script) = mpsc::unbounded_channel();
        let _ = self.0.send(Peer { metadata, requests, responses });

        // Like a Go server, send no headers until there is a message.
        let first = script.recv().await.transpose()?;
        let all = tokio_stream::iter(first.map(Ok)).chain(UnboundedReceiverStream::new(script));
        Ok(Response::new(Box::pin(all.map(move |said| said.map(say)))))
    }
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = Responses<DiscoveryResponse>;
    type DeltaAggregatedResourcesStream = Responses<DeltaDiscoveryResponse>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Responses<DiscoveryResponse>>, Status> {
        let hear = |request: DiscoveryRequest| Heard {
            type_url: request.type_url,
            node: request.node,
            names: request.resource_names,
            versions: Vec::from_iter(Some(request.version_info).filter(|v| !v.is_empty())),
            nonce: request.response_nonce,
            error: request.error_detail.map(|status| status.message),
        };
        let say = |said: Said| DiscoveryResponse {
            type_url: said.type_url,
            resources: said.resources.into_iter().map(|(_, any)| any).collect(),
            version_info: said.version.clone(),
            nonce: said.version,
            ..DiscoveryResponse::default()
        };
        self.serve(request, hear, say).await
    }

    async fn delta_aggregated_resources(
        &self,
        request: Request<Streaming<DeltaDiscoveryRequest>>,
    ) -> Result<Response<Responses<DeltaDiscoveryResponse>>, Status> {
        let hear = |request: DeltaDiscoveryRequest| Heard {
            type_url: request.type_url,
            node: request.node,
            names: request.resource_names_subscribe,
            versions: request.initial_resource_versions.into_values().collect(),
            nonce: request.response_nonce,
            error: request.error_detail.map(|status| status.message),
        };
        let say = |said: Said| {
            let wrap = |(name, any)| {
                let version = said.version.clone();
                Resource { name, version, resource: Some(any), ..Resource::default() }
            };
            DeltaDiscoveryResponse {
                type_url: said.type_url,
                resources: said.resources.into_iter().map(wrap).collect(),
                removed_resources: said.removed,
                system_version_info: said.version.clone(),
                nonce: said.version,
                ..DeltaDiscoveryResponse::default()
            }
        };
        self.serve(request, hear, say).await
    }
}

/// The defaults, but quick to reconnect.
pub(crate) fn settings(variant: Variant) -> Settings {
    let node = Node { id: "egress".into(), ..Node::default() };
    let mut settings = Settings::new(node, variant, Authority::from_static("cp.test"));
    settings.initial_backoff = Duration::from_millis(5);
    settings.max_backoff = Duration::from_millis(50);
    settings
}

/// A running client that is subscribed to all clusters.
pub(crate) fn client(settings: Settings, address: SocketAddr) -> Client {
    let (client, driver) = postern_xds::connect(settings, move || TcpStream::connect(address));
    client.subscribe(Kind::Cluster, Interest::Wildcard);
    tokio::spawn(driver);
    client
}

pub(crate) async fn next_update(client: &mut Client) -> Update {
    let wait = async {
        loop {
            if let Event::Update(update) = client.next().await.unwrap() {
                return update;
            }
        }
    };
    soon(wait).await
}

pub(crate) async fn next_disconnection(client: &mut Client) -> String {
    let wait = async {
        loop {
            if let Event::Disconnected(reason) = client.next().await.unwrap() {
                return reason;
            }
        }
    };
    soon(wait).await
}

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}
