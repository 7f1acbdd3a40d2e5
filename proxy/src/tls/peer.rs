//! Who a certificate says that its holder is.

use std::{
    cell::RefCell,
    net::IpAddr,
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{FromDer, GeneralName, SubjectAlternativeName};

use super::{outline::Outline, subject::Subject};
use crate::config::{SanKind, SanMatch, StringMatch};

/// More than the workloads that usually call one proxy. Two chains in one slot only share less.
const SLOTS: usize = 1024;

thread_local! {
    /// The chains of this worker's open connections, by the end of the leaf's signature.
    static OPEN: RefCell<Vec<Weak<Shown>>> = RefCell::new((0..SLOTS).map(|_| Weak::new()).collect());
}

/// A caller's verified certificate, kept so that it can be judged again when trust changes.
#[derive(Clone)]
pub(crate) struct Peer {
    shown: Arc<Shown>,
    /// The URIs of the certificate that the proxy showed it.
    pub own_uris: Arc<[String]>,
    pub(super) verified_at: UnixTime,
}

/// A chain, and what has been read from it. rustls keeps each connection's chain and will not part
/// with it, so this one is shared by all of a worker's connections that showed the same bytes.
pub(crate) struct Shown {
    pub names: Names,
    digest: OnceLock<String>,
    pub(super) chain: Box<[CertificateDer<'static>]>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    pub uris: Vec<String>,
    pub dns: Vec<String>,
    pub ips: Vec<String>,
    pub emails: Vec<String>,
    pub subject: Subject,
}

impl Peer {
    /// One that has shown no certificate, but is supposed to have these names.
    pub(crate) fn named(names: Names) -> Self {
        let shown = Arc::new(Shown { names, digest: OnceLock::new(), chain: Box::default() });
        Self { shown, own_uris: Arc::default(), verified_at: UnixTime::now() }
    }

    /// The verifier has read its `names`, unless the session was resumed.
    pub(super) fn new(
        chain: &[CertificateDer<'static>],
        names: Option<Names>,
        own_uris: Arc<[String]>,
    ) -> Option<Self> {
        Some(Self { shown: Shown::shared(chain, names)?, own_uris, verified_at: UnixTime::now() })
    }
}

impl Deref for Peer {
    type Target = Shown;

    fn deref(&self) -> &Shown {
        &self.shown
    }
}

impl Shown {
    fn shared(chain: &[CertificateDer<'static>], names: Option<Names>) -> Option<Arc<Self>> {
        let leaf = chain.first()?;
        OPEN.with_borrow_mut(|open| {
            let slot =
                open.get_mut(usize::from(u16::from_be_bytes(*leaf.last_chunk()?)) % SLOTS)?;
            if let Some(same) = slot.upgrade().filter(|known| *known.chain == *chain) {
                return Some(same);
            }
            let names = names.or_else(|| Names::parse(leaf))?;
            let shown = Arc::new(Self { names, digest: OnceLock::new(), chain: chain.into() });
            *slot = Arc::downgrade(&shown);
            Some(shown)
        })
    }

    /// In DER, its own certificate first.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &[u8]> {
        self.chain.iter().map(AsRef::as_ref)
    }

    /// The SHA-256 of its certificate, in hexadecimal.
    pub(crate) fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let digest = digest(&SHA256, self.chain().next().unwrap_or_default());
            data_encoding::HEXLOWER.encode(digest.as_ref())
        })
    }
}

impl Names {
    pub(super) fn parse(certificate: &CertificateDer<'_>) -> Option<Self> {
        Self::of(&Outline::of(certificate)?)
    }

    pub(super) fn of(certificate: &Outline<'_>) -> Option<Self> {
        let mut names = Self { subject: Subject::new(certificate.subject), ..Self::default() };
        let alternatives = certificate.alternative_names().map(SubjectAlternativeName::from_der);
        for name in alternatives.transpose().ok()?.iter().flat_map(|(_, all)| &all.general_names) {
            match *name {
                GeneralName::URI(uri) => names.uris.push(uri.to_owned()),
                GeneralName::DNSName(dns) => names.dns.push(dns.to_owned()),
                GeneralName::RFC822Name(email) => names.emails.push(email.to_owned()),
                GeneralName::IPAddress(octets) => {
                    names.ips.extend(ip(octets).map(|ip| ip.to_string()))
                }
                _ => {}
            }
        }
        Some(names)
    }

    pub(super) fn satisfy(&self, wanted: &SanMatch) -> bool {
        let names = match wanted.kind {
            SanKind::Dns => &self.dns,
            SanKind::Uri => &self.uris,
            SanKind::Ip => &self.ips,
            SanKind::Email => &self.emails,
            SanKind::Awaited => return false,
        };
        names.iter().any(|name| match (wanted.kind, &wanted.test) {
            (SanKind::Dns, StringMatch::Exact { text, .. }) => covers(name, text),
            (_, test) => test.matches(name.as_bytes()),
        })
    }

    pub(crate) fn alternatives(&self) -> impl Iterator<Item = &str> {
        [&self.dns, &self.uris, &self.ips, &self.emails].into_iter().flatten().map(String::as_str)
    }
}

/// Whether a certificate's DNS name, whose whole first label may be `*`, stands for `host`.
pub(super) fn covers(name: &str, host: &str) -> bool {
    match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => {
            !label.is_empty() && rest.eq_ignore_ascii_case(domain)
        }
        _ => name.eq_ignore_ascii_case(host),
    }
}

fn ip(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn connections_share_a_chain_only_if_every_byte_is_equal_and_only_while_one_is_open() {
        let params = CertificateParams::new(["web.test".to_owned()]).unwrap();
        let web = params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone();
        // It ends alike, and so has the same slot.
        let mut other = web.to_vec();
        let at = other.windows(8).position(|part| part == b"web.test").unwrap();
        other[at..at + 3].copy_from_slice(b"pay");
        let open = |chain: &[_]| Peer::new(chain, None, Arc::default()).unwrap();
        let (alone, longer) = ([web.clone()], [web.clone(), web]);

        let (first, second) = (open(&alone), open(&alone));
        assert!(Arc::ptr_eq(&first.shown, &second.shown));
        assert_eq!(open(&longer).chain().count(), 2);
        let third = open(&alone);
        assert_eq!(open(&[other.into()]).names.dns, ["pay.test"]);
        assert_eq!(third.names.dns, ["web.test"]);

        let last = Arc::downgrade(&open(&alone).shown);
        assert_eq!(last.strong_count(), 0);
    }

    #[test]
    fn a_wildcard_stands_for_exactly_one_label() {
        assert!(covers("*.pay.test", "East.Pay.test"));
        assert!(covers("API.test", "api.test"));
        for host in ["pay.test", ".pay.test", "a.b.pay.test", "eastpay.test"] {
            assert!(!covers("*.pay.test", host), "{host}");
        }
    }

    #[test]
    fn no_certificate_has_a_name_that_is_still_awaited() {
        let names = Names { dns: vec![String::new()], ..Names::default() };
        assert!(
            !names.satisfy(&SanMatch { kind: SanKind::Awaited, test: StringMatch::prefix("") })
        );
    }

    #[test]
    fn a_subject_reads_as_envoy_prints_it() {
        let mut params = CertificateParams::new(["10.0.0.1".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.distinguished_name.push(DnType::CommonName, "web,O=Bank");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();

        let names = Names::parse(certificate.der()).unwrap();
        assert_eq!(names.subject.as_str(), r"CN=web\,O=Bank,O=Shop");
        assert_eq!(names.ips, ["10.0.0.1"]);
    }
}
