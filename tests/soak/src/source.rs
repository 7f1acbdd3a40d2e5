//! What a proxy is to serve, and the control plane or the files that tell it so.

use std::{collections::BTreeMap, fs, net::SocketAddr};

use postern_lab::{
    Lab,
    control_plane::{ControlPlane, Type, Update},
    kuma::*,
};
use serde_json::{Value, json};

use crate::{Verdict, credentials::Credentials, service::Service};

/// In the lab's folder.
pub(crate) const SERVICES: &str = "services";
pub(crate) const ACCESS_LOG: &str = "access.log";

pub(crate) struct Source {
    pub services: BTreeMap<String, Service>,
    /// With none, there are files.
    pub plane: Option<ControlPlane>,
    entrance: SocketAddr,
    written: BTreeMap<String, String>,
}

impl Source {
    pub(crate) fn new(plane: Option<ControlPlane>, entrance: SocketAddr) -> Self {
        Self { services: BTreeMap::new(), plane, entrance, written: BTreeMap::new() }
    }

    pub(crate) fn set(&mut self, service: &Service) {
        self.services.insert(service.name.clone(), service.clone());
    }

    /// Offers the services as they now are, and does not wait for the proxy.
    pub(crate) async fn offer(
        &mut self,
        lab: &Lab,
        credentials: &Credentials,
    ) -> Verdict<Option<Update>> {
        let resources = self.plane.is_some().then(|| self.resources(lab, credentials));
        match self.plane.as_mut().zip(resources) {
            Some((plane, resources)) => Ok(Some(plane.publish(resources).await)),
            None => self.write(lab, credentials).map(|()| None),
        }
    }

    pub(crate) fn resources(&self, lab: &Lab, credentials: &Credentials) -> Vec<(Type, Value)> {
        let file = json!({"path": lab.folder().join(ACCESS_LOG)});
        let file = typed("extensions.access_loggers.file.v3.FileAccessLog", file);
        let log = json!({"name": "envoy.access_loggers.file", "typed_config": file});

        let (mut resources, mut chains) = (Vec::from(credentials.secrets()), Vec::new());
        for service in self.services.values() {
            resources.extend(service.upstream(credentials));
            let chain = service.chain(&credentials.mesh, &log);
            match service.plain_port {
                Some(port) => resources.push((Type::Lds, listener(port, [chain]))),
                None => chains.push(chain),
            }
        }
        resources.push((Type::Lds, egress_listener(self.entrance, chains)));
        resources
    }

    /// A file for each service. Only those that changed are touched.
    fn write(&mut self, lab: &Lab, credentials: &Credentials) -> Verdict {
        let services = self.services.values().map(|service| {
            (file_of(&service.name), service.resource(&credentials.mesh).to_string())
        });
        let keys = credentials.files().map(|(name, text)| (name.to_owned(), text));
        let files: BTreeMap<_, _> = services.chain(keys).collect();
        for (name, text) in
            files.iter().filter(|(name, text)| self.written.get(*name) != Some(text))
        {
            lab.replace(name, text);
        }
        for name in self.written.keys().filter(|name| !files.contains_key(*name)) {
            fs::remove_file(lab.folder().join(name))?;
        }
        self.written = files;
        Ok(())
    }
}

pub(crate) fn file_of(service: &str) -> String {
    format!("{SERVICES}/{service}.yaml")
}
