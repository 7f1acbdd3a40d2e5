//! Joins TLS settings with the secrets that they name.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use super::Unbuilt;
use crate::{
    config::{
        self, ClientTls, Name, Provided, Roots, SanKind, SanMatch, Secret, ServerTls, Validation,
    },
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
    Trust { anchors: Option<Loaded<Anchors>>, names: Vec<SanMatch> },
    RejectedTrust,
}

impl Secrets {
    /// Whatever is sound in it applies, even if this fails.
    pub(super) fn set(&mut self, name: &Name, secret: Secret) -> Result<(), SecretError> {
        let mut fault = None;
        let parsed = match secret {
            Secret::Identity(identity) => Parsed::Identity(self.material.identity(&identity)?),
            Secret::Trust(config::Trust { mut roots, names }) => {
                if let Some(Roots::Spiffe(domains)) = &mut roots {
                    // One mesh's broken bundle must not shut out the others.
                    domains.retain(|(_, pem)| {
                        let bundle = self.material.anchors(&Roots::Bundle(pem.clone()));
                        bundle.map_err(|error| fault = Some(error)).is_ok()
                    });
                }
                let anchors = roots.map(|roots| self.material.anchors(&roots)).transpose();
                Parsed::Trust { anchors: anchors.inspect_err(|_| self.reject(name))?, names }
            }
        };
        self.named.insert(name.clone(), parsed);
        fault.map_or(Ok(()), Err)
    }

    /// A certificate keeps its last good version. A CA does not, since the version that was
    /// rejected may have been meant to revoke it.
    pub(super) fn reject(&mut self, name: &Name) {
        if let Some(trust @ Parsed::Trust { .. }) = self.named.get_mut(name) {
            *trust = Parsed::RejectedTrust;
        }
    }

    pub(super) fn contains(&self, name: &Name) -> bool {
        self.named.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.named.keys()
    }

    pub(super) fn identities(&self) -> HashMap<Loaded<Identity>, Name> {
        let identities = self.named.iter().filter_map(|(name, parsed)| match parsed {
            Parsed::Identity(identity) => Some((identity.clone(), name.clone())),
            _ => None,
        });
        identities.collect()
    }

    pub(super) fn retain(&mut self, wanted: impl Fn(&Name) -> bool) {
        self.named.retain(|name, _| wanted(name));
    }

    pub(super) fn server(&mut self, tls: &ServerTls) -> Result<Arc<ServerContext>, Unbuilt> {
        let (identity, verifier) =
            both(self.identity(&tls.identity), self.verifier(tls.validation.as_ref()))?;
        // A caller could otherwise pass the test of its names, or of its trust domain, by showing none.
        let tests_names = verifier
            .as_ref()
            .is_some_and(|verifier| !verifier.names.is_empty() || is_spiffe(&verifier.anchors));
        let settings = ServerSettings {
            identity,
            verifier,
            require_client_certificate: tls.require_client_certificate || tests_names,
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
            let (its_anchors, its_names) = match self.named.get(name) {
                Some(Parsed::Trust { anchors, names }) => (anchors, names),
                Some(Parsed::RejectedTrust) => {
                    return Err(SecretError::Rejected(name.clone()).into());
                }
                _ => return Err(Unbuilt::Waiting { kind: "the CA secret", name: name.clone() }),
            };
            // A plain bundle's CAs could vouch for any trust domain.
            if !anchors.as_ref().is_some_and(is_spiffe) || its_anchors.iter().any(is_spiffe) {
                anchors = its_anchors.clone().or(anchors);
            }
            names.extend_from_slice(its_names);
        }
        match anchors {
            Some(anchors) if is_spiffe(&anchors) => {
                Ok(Some(Verifier { anchors, names: uris_alone(names)? }))
            }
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

fn is_spiffe(anchors: &Loaded<Anchors>) -> bool {
    matches!(**anchors, Anchors::Spiffe(_))
}

/// A matcher with no type has stood for one of each kind, of which SPIFFE keeps the URI's.
fn uris_alone(names: Vec<SanMatch>) -> Result<Vec<SanMatch>, SecretError> {
    let (uris, others): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|it| it.kind == SanKind::Uri);
    let has_twin = |other: &SanMatch| uris.iter().any(|uri| uri.test == other.test);
    if others.iter().all(has_twin) { Ok(uris) } else { Err(SecretError::NotUri) }
}

/// A fault outranks a wait, because only now can it be reported against the resource that has it.
pub(super) fn both<A, B>(a: Result<A, Unbuilt>, b: Result<B, Unbuilt>) -> Result<(A, B), Unbuilt> {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok((a, b)),
        (_, Err(fault @ Unbuilt::Invalid(_))) | (Err(fault), _) | (_, Err(fault)) => Err(fault),
    }
}
