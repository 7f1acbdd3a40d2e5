//! The certificates, keys and CAs in use. Each is parsed once for all that name it, and keeps its
//! last good version while its files are rotated.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::Path,
    sync::Arc,
};

use xxhash_rust::xxh64::xxh64;

use super::{
    user_file::UserFile,
    watch::{Pace, Watch},
};
use crate::{
    config::{
        Code, Data, Diagnostic, Identity, Name, Parent, Provided, Resources, Roots, Secret, Trust,
        Validation, user_and_password,
    },
    document::Finding,
    tls::{self, SecretError},
};

#[derive(Default)]
pub(super) struct Keyring {
    /// By what was written in a resource or a flag.
    entries: HashMap<Material, Entry>,
    pub users: Option<UserFile>,
    watch: Watch,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Material {
    Identity(Identity),
    Roots(Roots),
    /// The user and password for a parent proxy.
    Login(Data),
}

#[derive(Default)]
struct Entry {
    /// With the content of its files in place of their names.
    good: Option<Material>,
    /// Of the latest version.
    fault: Option<SecretError>,
    /// Whether it has been asked about since the last [`Keyring::settle`].
    wanted: bool,
}

impl Keyring {
    /// Why it cannot be used, if it has no good version, present or past.
    pub(super) fn fault(&mut self, written: Material) -> Option<&SecretError> {
        let entry = self.entries.entry(written.clone()).or_default();
        if !std::mem::replace(&mut entry.wanted, true) {
            entry.fault = entry.renew(written, &mut self.watch).err();
        }
        entry.fault.as_ref().filter(|_| entry.good.is_none())
    }

    /// Of the version in use, once [`Self::fault`] has been asked about it.
    pub(super) fn certificate(&self, written: &Identity) -> Option<tls::Certificate> {
        match &self.entries.get(&Material::Identity(written.clone()))?.good {
            Some(Material::Identity(identity)) => tls::Certificate::of(identity),
            _ => None,
        }
    }

    /// Why the file of users cannot be used, if it has no good version, present or past.
    pub(super) fn user_faults(&mut self, path: &Path) -> Vec<Finding> {
        let file = self.users.get_or_insert_with(|| UserFile::new(path));
        file.renew(self.watch.read(path));
        if file.good.is_none() { file.faults.clone() } else { Vec::new() }
    }

    /// Returns whether any of its files has changed.
    pub(super) fn look(&mut self, pace: Pace) -> bool {
        self.watch.look_again(pace)
    }

    /// Turns each use of a file into the use of a secret that holds what was judged here. So no
    /// file is read twice, and a rotation changes one secret rather than every service.
    pub(super) fn pin(&self, resources: &mut Resources) {
        let mut pins = Pins { keyring: self, secrets: HashMap::new() };
        let transports = resources.clusters.iter_mut().flat_map(|it| &mut it.transports);
        for tls in transports.flat_map(|transport| &mut transport.tls) {
            pins.pin(tls.identity.as_mut(), tls.validation.as_mut());
        }
        let parents = resources.clusters.iter_mut().flat_map(|cluster| &mut cluster.via);
        for tls in parents.filter(|it| it.tls.is_some()).flat_map(|it| &mut Arc::make_mut(it).tls) {
            pins.pin(None, tls.validation.as_mut());
        }
        let chains = (resources.listeners.iter_mut())
            .flat_map(|listener| listener.chains.iter_mut().chain(&mut listener.default_chain));
        for tls in chains
            .flat_map(|entry| &mut entry.chain)
            .flat_map(|chain| &mut Arc::make_mut(chain).tls)
        {
            pins.pin(Some(&mut tls.identity), tls.validation.as_mut());
        }
        for tls in resources.directory.services.iter_mut().flat_map(|it| &mut it.caller_tls) {
            pins.pin(Some(&mut tls.identity), None);
        }
        resources.secrets.extend(pins.secrets);
        resources.directory.users = self.users.as_ref().and_then(|file| file.good.clone());
    }

    /// Puts the CAs that were judged here in the place of their file.
    pub(super) fn embed(&self, parent: &mut Parent) {
        let validation = parent.tls.iter_mut().flat_map(|tls| &mut tls.validation);
        for roots in validation.flat_map(|validation| &mut validation.inline.roots) {
            let entry = self.entries.get(&Material::Roots(roots.clone()));
            if let Some(Material::Roots(good)) = entry.and_then(|entry| entry.good.clone()) {
                *roots = good;
            }
        }
    }

    /// Ends a load, and forgets what it did not ask about. Returns an error for each thing that is
    /// served in an earlier version.
    pub(super) fn settle(&mut self) -> Vec<Finding> {
        self.entries.retain(|_, entry| std::mem::take(&mut entry.wanted));
        let users = self.users.iter().map(|file| file.path.as_path());
        let files: HashSet<_> =
            self.entries.keys().flat_map(Material::files).chain(users).collect();
        self.watch.retain(|path| files.contains(path));
        let stale = self.entries.iter().filter(|(_, entry)| entry.good.is_some());
        let findings = stale.filter_map(|(written, entry)| {
            let found = Diagnostic::error(Code::Secret, "", entry.fault.as_ref()?.to_string());
            Some(Finding::about_file(written.files().next()?, found))
        });
        let stale_users = self.users.iter().filter(|file| file.good.is_some());
        findings.chain(stale_users.flat_map(|file| file.faults.clone())).collect()
    }
}

impl Entry {
    fn renew(&mut self, mut material: Material, watch: &mut Watch) -> Result<(), SecretError> {
        let file = material.files().next().map(Path::to_owned).unwrap_or_default();
        let parts = match &mut material {
            Material::Identity(Identity { chain, key }) => vec![chain, key],
            Material::Roots(Roots::Bundle(data)) | Material::Login(data) => vec![data],
            Material::Roots(_) => Vec::new(),
        };
        for part in parts {
            if let Data::File(path) = part {
                *part = Data::Inline(watch.read(path).map_err(|why| SecretError::Unreadable {
                    path: path.clone(),
                    error: io::Error::other(why),
                })?);
            }
        }
        match &material {
            _ if self.good.as_ref() == Some(&material) => {}
            Material::Identity(identity) => tls::check_identity(identity)?,
            Material::Roots(roots) => tls::check_roots(roots)?,
            Material::Login(Data::File(_)) => {}
            Material::Login(Data::Inline(bytes)) => {
                let unusable =
                    |why| SecretError::Unreadable { path: file, error: io::Error::other(why) };
                user_and_password(bytes).map_err(unusable)?;
            }
        }
        self.good = Some(material);
        Ok(())
    }
}

impl Material {
    fn parts(&self) -> Vec<&Data> {
        match self {
            Self::Identity(Identity { chain, key }) => vec![chain, key],
            Self::Roots(Roots::Bundle(data)) | Self::Login(data) => vec![data],
            Self::Roots(_) => Vec::new(),
        }
    }

    fn files(&self) -> impl Iterator<Item = &Path> {
        self.parts().into_iter().filter_map(|part| match part {
            Data::File(path) => Some(path.as_path()),
            Data::Inline(_) => None,
        })
    }

    /// Stays the same when its files are rotated. Stats show it.
    fn name(&self) -> Option<Name> {
        let file = self.files().next()?.file_name().unwrap_or_default().to_string_lossy();
        let hash = self.parts().into_iter().fold(0, |seed, part| match part {
            Data::File(path) => xxh64(path.as_os_str().as_encoded_bytes(), seed),
            Data::Inline(bytes) => xxh64(bytes, seed),
        });
        Some(format!("{file}-{hash:016x}").into())
    }
}

struct Pins<'a> {
    keyring: &'a Keyring,
    secrets: HashMap<Name, Secret>,
}

impl Pins<'_> {
    fn pin(&mut self, identity: Option<&mut Provided<Identity>>, trust: Option<&mut Validation>) {
        if let Some(identity) = identity
            && let Provided::Inline(written) = identity
            && let Some(name) = self.secret(&Material::Identity(written.clone()))
        {
            *identity = Provided::Secret(name);
        }
        if let Some(Validation { inline, secret: secret @ None }) = trust
            && let Some(written) = inline.roots.clone()
            && let Some(name) = self.secret(&Material::Roots(written))
        {
            (inline.roots, *secret) = (None, Some(name));
        }
    }

    /// `None` for what has no file.
    fn secret(&mut self, written: &Material) -> Option<Name> {
        let name = written.name()?;
        let secret = match self.keyring.entries.get(written)?.good.clone()? {
            Material::Identity(identity) => Secret::Identity(identity),
            Material::Roots(roots) => Secret::Trust(Trust { roots: Some(roots), names: vec![] }),
            Material::Login(_) => return None,
        };
        let entry = self.secrets.entry(name);
        let shared = entry.key().clone();
        entry.or_insert(secret);
        Some(shared)
    }
}
