//! Loads keys and trust stores, parsing equal ones once however many services name them.

use std::{
    collections::HashMap,
    fs::File,
    hash::{Hash, Hasher},
    io::{self, Read},
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use bytes::Bytes;

use super::{Anchors, Identity, PemError, provider::sha256};
use crate::config::{self, Data, Roots};

/// All public CAs together take a quarter of a MiB.
const LARGEST_FILE: u64 = 16 << 20;

/// Where Linux distributions keep theirs. Kuma asks for the system's CAs by such a file's name.
const SYSTEM_BUNDLES: [&str; 6] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cacert.pem",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("the certificate is not valid X.509 version 3")]
    BadCertificate,
    #[error("the private key is not RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519")]
    BadKey,
    #[error("the private key does not belong to the certificate")]
    KeyMismatch,
    #[error("the system has no CA certificates: install them, or set SSL_CERT_FILE")]
    NoSystemRoots,
    #[error("certificates are to be checked, but no CA is given to check them against")]
    NoRoots,
    #[error("only URI matchers are supported beside the SPIFFE validator")]
    NotUri,
    #[error("the latest version of the CA secret {0} was rejected")]
    Rejected(config::Name),
    #[error("the TLS settings cannot be used together: {0}")]
    Settings(#[from] rustls::Error),
}

/// Parsed material. Two are equal if they were parsed from equal bytes.
pub(crate) struct Loaded<T>(Arc<T>);

#[derive(Default)]
pub(crate) struct Material {
    identities: Cache<config::Identity, Identity>,
    anchors: Cache<Roots, Anchors>,
}

impl Material {
    pub(crate) fn identity(
        &mut self,
        source: &config::Identity,
    ) -> Result<Loaded<Identity>, SecretError> {
        self.identities.load(source, |known| {
            let (chain, key) = (read(&source.chain)?, read(&source.key)?);
            known.get_or_parse(&[&chain, &key], || Identity::parse(&chain, &key))
        })
    }

    pub(crate) fn anchors(&mut self, source: &Roots) -> Result<Loaded<Anchors>, SecretError> {
        self.anchors.load(source, |known| match source {
            Roots::System => known.get_or_parse(&[], Anchors::system),
            Roots::Any => known.get_or_parse(&[b"any", b""], || Ok(Anchors::Any)),
            Roots::Bundle(file @ Data::File(path))
                if SYSTEM_BUNDLES.iter().any(|it| path == *it) =>
            {
                let pem = read(file)?;
                known.get_or_parse(&[b"system", b"", &pem], || Anchors::system_file(&pem))
            }
            Roots::Bundle(pem) => {
                let pem = read(pem)?;
                known.get_or_parse(&[&pem], || Anchors::bundle(&pem))
            }
            Roots::Spiffe(domains) => {
                let domains = (domains.iter())
                    .map(|(domain, pem)| Ok((domain.as_str(), read(pem)?)))
                    .collect::<Result<Vec<_>, SecretError>>()?;
                let mut content: Vec<&[u8]> = vec![b"spiffe", b""];
                content.extend(domains.iter().flat_map(|(domain, pem)| [domain.as_bytes(), pem]));
                known.get_or_parse(&content, || Anchors::spiffe(&domains))
            }
        })
    }

    /// Ends an update: files will be read afresh, and what nothing uses is freed.
    pub(crate) fn settle(&mut self) {
        self.identities.settle();
        self.anchors.settle();
    }
}

pub(crate) fn check_identity(identity: &config::Identity) -> Result<(), SecretError> {
    Material::default().identity(identity).map(drop)
}

pub(crate) fn check_roots(roots: &Roots) -> Result<(), SecretError> {
    Material::default().anchors(roots).map(drop)
}

fn read(data: &Data) -> Result<Bytes, SecretError> {
    match data {
        Data::Inline(bytes) => Ok(bytes.clone()),
        Data::File(path) => {
            read_file(path).map_err(|error| SecretError::Unreadable { path: path.clone(), error })
        }
    }
}

fn read_file(path: &Path) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > LARGEST_FILE {
        true => Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20))),
        false => Ok(bytes.into()),
    }
}

struct Cache<S, T> {
    /// Spares reading one file for each of the thousands of services in an update.
    this_update: HashMap<S, Loaded<T>>,
    by_content: ByContent<T>,
}

struct ByContent<T>(HashMap<[u8; 32], Weak<T>>);

impl<S: Clone + Eq + Hash, T> Cache<S, T> {
    fn load(
        &mut self,
        source: &S,
        load: impl FnOnce(&mut ByContent<T>) -> Result<Loaded<T>, SecretError>,
    ) -> Result<Loaded<T>, SecretError> {
        if let Some(loaded) = self.this_update.get(source) {
            return Ok(loaded.clone());
        }
        let loaded = load(&mut self.by_content)?;
        self.this_update.insert(source.clone(), loaded.clone());
        Ok(loaded)
    }

    fn settle(&mut self) {
        self.this_update = HashMap::new();
        self.by_content.0.retain(|_, parsed| parsed.strong_count() > 0);
    }
}

impl<T> ByContent<T> {
    fn get_or_parse(
        &mut self,
        content: &[&[u8]],
        parse: impl FnOnce() -> Result<T, SecretError>,
    ) -> Result<Loaded<T>, SecretError> {
        let known = self.0.entry(sha256(content)).or_default();
        let parsed = known.upgrade().map_or_else(|| parse().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&parsed);
        Ok(Loaded(parsed))
    }
}

impl<S, T> Default for Cache<S, T> {
    fn default() -> Self {
        Self { this_update: HashMap::new(), by_content: ByContent(HashMap::new()) }
    }
}

impl<T> Deref for Loaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Clone for Loaded<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Loaded<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Loaded<T> {}

impl<T> Hash for Loaded<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_keys_or_certificates_may_have_16_mib() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (length, is_read) in [(16 << 20, true), ((16 << 20) + 1, false)] {
            file.as_file().set_len(length).unwrap();
            assert_eq!(read(&Data::File(file.path().into())).is_ok(), is_read);
        }
    }
}
