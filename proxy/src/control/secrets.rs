//! Joins TLS settings with the secrets that they name.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use super::Unbuilt;
use crate::{
    config::{self, ClientTls, Name, Provided, Secret, ServerTls, Validation},
    tls::{
        Anchors, ClientSettings, Identity, Loaded, Material, SecretError, ServerContext,
        ServerSettings, Verifier,
    },
};

#[derive(Default)]
pub(super) struct Secrets {
    named: HashMap<Name, Parsed>,
    material: Material,
    /// Chains with equal settings share one context.
    servers: HashMap<ServerSettings, Weak<ServerContext>>,
}

enum Parsed {
    Identity(Loaded<Identity>),
    Trust { anchors: Option<Loaded<Anchors>>, names: Vec<config::SanMatch> },
}

impl Secrets {
    /// One that cannot be used leaves its last good version in place.
    pub(super) fn set(&mut self, name: Name, secret: Secret) -> Result<(), SecretError> {
        let parsed = match secret {
            Secret::Identity(identity) => Parsed::Identity(self.material.identity(&identity)?),
            Secret::Trust(config::Trust { roots, names }) => Parsed::Trust {
                anchors: roots.map(|roots| self.material.anchors(&roots)).transpose()?,
                names,
            },
        };
        self.named.insert(name, parsed);
        Ok(())
    }

    pub(super) fn contains(&self, name: &Name) -> bool {
        self.named.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.named.keys()
    }

    pub(super) fn retain(&mut self, wanted: impl Fn(&Name) -> bool) {
        self.named.retain(|name, _| wanted(name));
    }

    pub(super) fn server(&mut self, tls: &ServerTls) -> Result<Arc<ServerContext>, Unbuilt> {
        let (identity, verifier) =
            both(self.identity(&tls.identity), self.verifier(tls.validation.as_ref()))?;
        let settings = ServerSettings {
            identity,
            verifier,
            require_client_certificate: tls.require_client_certificate,
            parameters: tls.parameters.clone(),
            resumption: tls.resumption,
        };
        if let Some(context) = self.servers.get(&settings).and_then(Weak::upgrade) {
            return Ok(context);
        }
        let context = Arc::new(ServerContext::new(settings.clone())?);
        self.servers.insert(settings, Arc::downgrade(&context));
        Ok(context)
    }

    pub(super) fn client(&mut self, tls: &ClientTls) -> Result<ClientSettings, Unbuilt> {
        let identity = tls.identity.as_ref().map(|identity| self.identity(identity)).transpose();
        let (identity, verifier) = both(identity, self.verifier(tls.validation.as_ref()))?;
        let (sni, parameters) = (tls.sni.clone(), tls.parameters.clone());
        Ok(ClientSettings { sni, identity, verifier, parameters, resumption: tls.resumption })
    }

    fn identity(
        &mut self,
        identity: &Provided<config::Identity>,
    ) -> Result<Loaded<Identity>, Unbuilt> {
        match identity {
            Provided::Inline(identity) => Ok(self.material.identity(identity)?),
            Provided::Secret(name) => match self.named.get(name) {
                Some(Parsed::Identity(identity)) => Ok(identity.clone()),
                _ => Err(Unbuilt::Waiting { kind: "the certificate secret", name: name.clone() }),
            },
        }
    }

    fn verifier(&mut self, validation: Option<&Validation>) -> Result<Option<Verifier>, Unbuilt> {
        let Some(Validation { inline, secret }) = validation else { return Ok(None) };
        let mut anchors =
            inline.roots.as_ref().map(|roots| self.material.anchors(roots)).transpose()?;
        let mut names = inline.names.clone();
        if let Some(name) = secret {
            let Some(Parsed::Trust { anchors: its_anchors, names: its_names }) =
                self.named.get(name)
            else {
                return Err(Unbuilt::Waiting { kind: "the CA secret", name: name.clone() });
            };
            anchors = its_anchors.clone().or(anchors);
            names.extend_from_slice(its_names);
        }
        match anchors {
            Some(anchors) => Ok(Some(Verifier { anchors, names })),
            None if names.is_empty() => Ok(None),
            None => Err(SecretError::NoRoots.into()),
        }
    }

    /// Ends an update.
    pub(super) fn settle(&mut self) {
        self.servers.retain(|_, context| context.strong_count() > 0);
        self.material.settle();
    }
}

/// A fault outranks a wait, because only now can it be reported against the resource that has it.
pub(super) fn both<A, B>(a: Result<A, Unbuilt>, b: Result<B, Unbuilt>) -> Result<(A, B), Unbuilt> {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok((a, b)),
        (_, Err(fault @ Unbuilt::Invalid(_))) | (Err(fault), _) | (_, Err(fault)) => Err(fault),
    }
}
