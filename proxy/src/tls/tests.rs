//! Handshakes between our own two sides, with a wire in between that can be tampered with.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use super::{alias::Alias, *};
use crate::{
    config::{self, Data, KeyExchange, Roots, TlsParameters, TlsVersion},
    net::{Cause, Failure, Socket, hello},
};

const ODD_NAME: &str = "web{mesh=default,version=v1}";

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    fn new() -> Self {
        Self::valid_until(4000)
    }

    fn valid_until(year: i32) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn pem(&self) -> Data {
        Data::Inline(self.0.pem().into())
    }

    fn issue(&self, uris: &[&str]) -> Loaded<Identity> {
        let mut params = CertificateParams::default();
        params.subject_alt_names =
            uris.iter().map(|uri| SanType::URI((*uri).try_into().unwrap())).collect();
        params.key_usages = vec![rcgen::KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate().unwrap();
        identity(params.signed_by(&key, &self.0).unwrap().pem(), &key).unwrap()
    }
}

fn identity(chain: String, key: &KeyPair) -> Result<Loaded<Identity>, SecretError> {
    let (chain, key) = (Data::Inline(chain.into()), Data::Inline(key.serialize_pem().into()));
    Material::default().identity(&config::Identity { chain, key })
}

fn trusting(roots: &Roots) -> Option<Verifier> {
    Some(Verifier { anchors: Material::default().anchors(roots).unwrap(), names: Vec::new() })
}

fn mutual(ca: &Ca, max_version: TlsVersion) -> (ClientSettings, ServerSettings) {
    let verifier = trusting(&Roots::Bundle(ca.pem()));
    let client = ClientSettings {
        sni: Some(ODD_NAME.into()),
        identity: Some(ca.issue(&["spiffe://default/web"])),
        verifier: verifier.clone(),
        parameters: TlsParameters { max_version, ..TlsParameters::default() },
        resumption: true,
    };
    let server = ServerSettings {
        identity: ca.issue(&["spiffe://default/egress"]),
        verifier,
        require_client_certificate: true,
        parameters: TlsParameters::default(),
        resumption: true,
    };
    (client, server)
}

/// Returns whether the session was resumed. `tamper` sees each of the client's writes.
async fn call(
    client: &ClientContext,
    server: &ServerContext,
    mut tamper: impl FnMut(&mut [u8]),
) -> Result<bool, Failure> {
    let (client_end, mut near) = UnixStream::pair().unwrap();
    let (mut far, server_end) = UnixStream::pair().unwrap();
    let wire = async move {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (near.split(), far.split());
        let upload = async {
            let mut data = [0; 8192];
            while let Ok(len @ 1..) = from_client.read(&mut data).await {
                tamper(&mut data[..len]);
                let _ = to_server.write_all(&data[..len]).await;
            }
        };
        tokio::select! { () = upload => {}, _ = tokio::io::copy(&mut from_server, &mut to_client) => {} }
    };
    let calling = async {
        let mut stream = client.connect(client_end.into(), &[]).await?;
        // Reading also takes in the ticket.
        stream.read_u8().await.map_err(|error| Failure::from_error(Cause::OriginClosed, &error))
    };
    let serving = async {
        let (mut socket, mut seen) = (Socket::from(server_end), Vec::new());
        let name = hello::read(&mut socket, &mut seen).await?.unwrap().server_name;
        socket.unread(seen);
        let (mut stream, _) = server.accept(socket, name.as_deref()).await?;
        stream.write_u8(7).await.unwrap();
        stream.flush().await.unwrap();
        Ok(stream.is_resumed())
    };
    match tokio::join!(calling, serving, wire) {
        (Ok(answer), served, ()) => served.inspect(|_| assert_eq!(answer, 7)),
        (Err(failure), Ok(_), ()) => Err(failure),
        (Err(_), Err(failure), ()) => Err(failure),
    }
}

async fn call_once((client, server): (ClientSettings, ServerSettings)) -> Result<bool, Failure> {
    call(&ClientContext::new(client), &ServerContext::new(server).unwrap(), |_| {}).await
}

fn replace(data: &mut [u8], from: &[u8], to: &[u8]) -> bool {
    let at = data.windows(from.len()).position(|part| part == from);
    at.inspect(|at| data[*at..][..to.len()].copy_from_slice(to)).is_some()
}

#[tokio::test]
async fn an_odd_name_travels_as_it_is_in_full_and_resumed_handshakes() {
    let long = format!("{}{{a=b}}", "x".repeat(248));
    for name in [ODD_NAME, "sni.extsvc.default.api.443", "127.0.0.1", &long] {
        for version in [TlsVersion::V1_2, TlsVersion::V1_3] {
            let (client, server) = mutual(&Ca::new(), version);
            let client = ClientContext::new(ClientSettings { sni: Some(name.into()), ..client });
            let server = ServerContext::new(server).unwrap();
            for resumed in [false, true] {
                let mut seen = false;
                let watch =
                    |data: &mut [u8]| seen |= replace(data, name.as_bytes(), name.as_bytes());
                assert_eq!(
                    call(&client, &server, watch).await.unwrap(),
                    resumed,
                    "{name} {version:?}"
                );
                assert!(seen);
            }
        }
    }
}

#[tokio::test]
async fn a_name_altered_in_either_hello_fails_even_if_altered_into_the_alias() {
    let alias = Alias::for_sending(ODD_NAME.as_bytes()).unwrap().shown();
    for forged in [alias.as_ref(), "web{mesh=default,version=v2}"] {
        for (version, target) in [
            (TlsVersion::V1_2, 1),
            (TlsVersion::V1_3, 1),
            (TlsVersion::V1_3, 2),
            (TlsVersion::V1_3, 0),
        ] {
            let (client, mut server) = mutual(&Ca::new(), version);
            // The client's first key share is of no use, so TLS 1.3 needs a second hello.
            server.parameters.key_exchanges = vec![KeyExchange::P256];
            let mut hellos = 0;
            let tamper = |data: &mut [u8]| {
                let name = if hellos + 1 == target { forged } else { ODD_NAME };
                hellos += usize::from(replace(data, ODD_NAME.as_bytes(), name.as_bytes()));
            };
            let outcome =
                call(&ClientContext::new(client), &ServerContext::new(server).unwrap(), tamper)
                    .await;
            assert_eq!(outcome.is_ok(), target == 0, "{forged} {version:?} {target}");
            assert!(hellos >= target);
        }
    }
}

#[tokio::test]
async fn a_session_does_not_resume_in_another_context() {
    for version in [TlsVersion::V1_2, TlsVersion::V1_3] {
        let (client, server) = mutual(&Ca::new(), version);
        let client = ClientContext::new(client);
        let stranger = ServerSettings {
            verifier: trusting(&Roots::Bundle(Ca::new().pem())),
            ..server.clone()
        };
        call(&client, &ServerContext::new(server).unwrap(), |_| {}).await.unwrap();

        let refusal =
            call(&client, &ServerContext::new(stranger).unwrap(), |_| {}).await.unwrap_err();
        assert_eq!(refusal.detail(), "the certificate is not signed by a trusted CA");
    }
}

#[tokio::test]
async fn a_trust_domain_vouches_only_for_its_own_names() {
    let (ours, theirs) = (Ca::new(), Ca::new());
    let domains =
        Roots::Spiffe(vec![("default".into(), ours.pem()), ("other".into(), theirs.pem())]);
    for (uris, accepted) in [
        (&["spiffe://other/web", "kuma://version/v1"][..], true),
        (&["spiffe://default/web"], false),
        (&["spiffe://other/web", "spiffe://default/web"], false),
        (&["spiffe://unknown/web"], false),
        (&[], false),
    ] {
        let (mut client, mut server) = mutual(&ours, TlsVersion::V1_3);
        client.identity = Some(theirs.issue(uris));
        server.verifier = trusting(&domains);
        assert_eq!(call_once((client, server)).await.is_ok(), accepted, "{uris:?}");
    }
}

#[tokio::test]
async fn an_expired_ca_vouches_for_nobody() {
    let (mut client, server) = mutual(&Ca::valid_until(2001), TlsVersion::V1_3);
    client.verifier = None;
    assert!(call_once((client, server)).await.unwrap_err().detail().contains("expired"));
}

#[tokio::test]
async fn a_ca_certificate_may_be_the_leaf_only_if_it_is_itself_trusted() {
    let (served, other) = (Ca::new(), Ca::new());
    for (trusted, accepted) in [(&served, true), (&other, false)] {
        let (mut client, mut server) = mutual(&other, TlsVersion::V1_3);
        server.identity = identity(served.0.pem(), served.0.key()).unwrap();
        client.verifier = trusting(&Roots::Bundle(trusted.pem()));
        assert_eq!(call_once((client, server)).await.is_ok(), accepted);
    }
}

#[test]
fn equal_bundles_are_parsed_once_and_a_foreign_key_is_refused() {
    let (ca, mut material) = (Ca::new(), Material::default());
    let first = material.anchors(&Roots::Bundle(ca.pem())).unwrap();
    material.settle();
    assert!(first == material.anchors(&Roots::Bundle(ca.pem())).unwrap());

    let mismatched = identity(ca.0.pem(), &KeyPair::generate().unwrap());
    assert!(matches!(mismatched, Err(SecretError::KeyMismatch)));
}

/// A Kafka broker does this to a client that leaves just as its handshake ends.
#[tokio::test]
async fn a_bad_record_after_our_close_is_only_an_error() {
    let (client, server) = mutual(&Ca::new(), TlsVersion::V1_3);
    let client = ClientContext::new(ClientSettings { sni: None, ..client });
    let server = ServerContext::new(server).unwrap();
    let (near, far) = UnixStream::pair().unwrap();
    let wire = socket2::SockRef::from(&far).try_clone().unwrap();
    let (near, far) =
        tokio::join!(client.connect(near.into(), &[]), server.accept(far.into(), None));
    let (mut near, _far) = (near.unwrap(), far.unwrap());

    near.shutdown().await.unwrap();
    let record = [&b"\x17\x03\x03\0\x20"[..], &[0; 32]].concat();
    wire.send(&record).unwrap();

    assert!(near.read_u8().await.unwrap_err().to_string().contains("decrypt"));
}

#[tokio::test]
async fn a_listed_certificate_that_is_no_ca_vouches_for_no_other() {
    let signing_only = vec![rcgen::KeyUsagePurpose::DigitalSignature];
    for (is_ca, key_usages) in [(IsCa::ExplicitNoCa, Vec::new()), (IsCa::NoCa, signing_only)] {
        let mut params = CertificateParams::default();
        (params.is_ca, params.key_usages) = (is_ca, key_usages);
        let leaf = Ca(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());

        let failure = call_once(mutual(&leaf, TlsVersion::V1_3)).await.unwrap_err();

        assert!(failure.detail().contains("CertificateUnknown"), "{failure}");
    }
}
