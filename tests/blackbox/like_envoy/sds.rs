//! Secrets from an SDS server on a Unix socket, as SPIRE's agent is.

use envoy_types::pb::{
    envoy::{
        config::core::v3::{DataSource, data_source::Specifier},
        extensions::transport_sockets::tls::v3::{
            CertificateValidationContext, Secret, TlsCertificate, secret::Type,
        },
        service::discovery::v3::{DiscoveryRequest, DiscoveryResponse},
    },
    google::protobuf::Any,
};
use postern_lab::{Ca, Caller, Exchange, Identity, Origin, Outflow, grpc_message, kuma::*};
use prost::Message;
use serde_json::{Value, json};
use tokio::net::{TcpStream, UnixListener};

use super::lab;

const SECRET: &str = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret";
const OWN: &str = "spiffe://mesh.test/egress";
const BUNDLE: &str = "ALL";

/// The agent's end of the stream for one secret.
struct Subscription {
    name: String,
    exchange: Exchange,
    responses: Outflow,
}

impl Subscription {
    /// The next two streams: that of the certificate, and that of the bundle.
    async fn pair(agent: &Origin<Exchange>) -> [Self; 2] {
        let mut pair = [Self::accept(agent).await, Self::accept(agent).await];
        pair.sort_by_key(|it| it.name == BUNDLE);
        assert_eq!(pair.each_ref().map(|it| it.name.as_str()), [OWN, BUNDLE]);
        pair
    }

    async fn accept(agent: &Origin<Exchange>) -> Self {
        let mut exchange = agent.next().await;
        let method = "/envoy.service.secret.v3.SecretDiscoveryService/StreamSecrets";
        assert_eq!(exchange.request.target, method);
        let responses = exchange.stream(200, &[("content-type", "application/grpc")]);
        let mut subscription = Self { name: String::new(), exchange, responses };
        let first = subscription.request().await;
        assert_eq!(first.node.unwrap().id, "default.egress");
        Self { name: first.resource_names.concat(), ..subscription }
    }

    async fn request(&mut self) -> DiscoveryRequest {
        let prefix = self.exchange.body.try_receive(5).await.unwrap();
        let length = u32::from_be_bytes(prefix[1..].try_into().unwrap());
        let message = self.exchange.body.try_receive(length as usize).await.unwrap();
        DiscoveryRequest::decode(&message[..]).unwrap()
    }

    /// Returns whether the secret was accepted.
    async fn send(&mut self, version: &str, secret: Type) -> bool {
        let secret = Secret { name: self.name.clone(), r#type: Some(secret) };
        let response = DiscoveryResponse {
            version_info: version.into(),
            nonce: version.into(),
            type_url: SECRET.into(),
            resources: vec![Any { type_url: SECRET.into(), value: secret.encode_to_vec() }],
            ..Default::default()
        };
        self.responses.try_send(grpc_message(response.encode_to_vec())).await;
        let answer = self.request().await;
        assert_eq!(answer.response_nonce, version);
        answer.error_detail.is_none()
    }
}

fn data(text: &str) -> Option<DataSource> {
    Some(DataSource { specifier: Some(Specifier::InlineBytes(text.into())), ..Default::default() })
}

fn certificate(Identity { chain, key, .. }: &Identity) -> Type {
    let (certificate_chain, private_key) = (data(chain), data(key));
    Type::TlsCertificate(TlsCertificate { certificate_chain, private_key, ..Default::default() })
}

fn bundle(ca: &Ca) -> Type {
    let trusted_ca = data(&ca.pem);
    Type::ValidationContext(CertificateValidationContext { trusted_ca, ..Default::default() })
}

fn from_agent(name: &str) -> Value {
    let source =
        json!({"api_type": "GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": "agent"}}]});
    json!({"name": name, "sds_config": {"api_config_source": source, "resource_api_version": "V3"}})
}

#[tokio::test]
async fn secrets_from_an_agent_gate_readiness_rotate_and_outlast_the_stream() {
    let lab = lab().await;
    let (agent, origin) = (lab.origin().manual_http(), lab.origin().named("api").http());
    let (socket, behind) = (lab.folder().join("agent.sock"), agent.address);
    let unix = UnixListener::bind(&socket).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = unix.accept().await {
            let mut far = TcpStream::connect(behind).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let mut pipe = cluster("agent", [behind]).with(http2());
    pipe["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"] =
        json!({"pipe": {"path": socket}});
    let tls = json!({"require_client_certificate": true, "common_tls_context": {
        "tls_certificate_sds_secret_configs": [from_agent(OWN)],
        "validation_context_sds_secret_config": from_agent(BUNDLE),
    }});
    let tls = typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext", tls);
    let (address, ca, other_ca) = (lab.address(), Ca::new("mesh"), Ca::new("other"));
    // A secret of the same name from elsewhere must not stand in.
    let bootstrap = (lab.bootstrap().secrets([ca_secret(BUNDLE, &[&other_ca])]))
        .clusters([pipe, cluster("api", [origin.address])])
        .listener(listener(address, [chain([hcm("api")]).with(secured(tls))]));
    let proxy = lab.launch().spawn(bootstrap);
    let caller = |ca: &Ca| Caller::to(address).tls("api.test").identity(&ca.issue(&["web.test"]));
    let shows = async |identity: &Identity| {
        postern_lab::eventually("the certificate", async || {
            caller(&ca).connect().await.tls.unwrap().peer_is(identity)
        })
        .await;
    };

    let [mut own, mut trust] = Subscription::pair(&agent).await;
    assert!(!proxy.is_ready().await);
    let (first, second, third) = (ca.issue(&[OWN]), ca.issue(&[OWN]), ca.issue(&[OWN]));
    assert!(own.send("1", certificate(&first)).await && trust.send("1", bundle(&ca)).await);
    proxy.ready().await;
    assert_eq!(caller(&ca).get("/").await.text(), "api");
    assert!(caller(&other_ca).try_get("/").await.is_err());

    assert!(own.send("2", certificate(&second)).await);
    shows(&second).await;
    let mismatched = Identity { key: first.key.clone(), ..third.clone() };
    assert!(!own.send("3", certificate(&mismatched)).await);
    shows(&second).await;

    for ended in [own, trust] {
        ended.responses.finish_with(&[("grpc-status", "14")]).await;
    }
    let [mut own, _trust] = Subscription::pair(&agent).await;
    assert_eq!(caller(&ca).get("/").await.text(), "api");
    assert!(own.send("4", certificate(&third)).await);
    shows(&third).await;
}
