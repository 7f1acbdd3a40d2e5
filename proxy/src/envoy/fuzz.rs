//! Properties of whatever a control plane sends.

use bytes::Bytes;

use super::{KnownChains, Translated, listener_again, print, telemetry::cel};
use crate::config::{Diagnostic, LogFilter};

const TYPES: [&str; 5] = [
    "envoy.config.listener.v3.Listener",
    "envoy.config.cluster.v3.Cluster",
    "envoy.config.endpoint.v3.ClusterLoadAssignment",
    "envoy.config.route.v3.RouteConfiguration",
    "envoy.extensions.transport_sockets.tls.v3.Secret",
];

/// The first byte picks one of `TYPES`, and the rest is an encoded resource.
pub(crate) fn resource(input: &[u8]) {
    let Some((pick, body)) = input.split_first() else { return };
    TYPES.get(usize::from(*pick) % TYPES.len()).inspect(|name| encoded(name, body));
}

/// It can be shown in a dump, and is not rejected without a reason.
pub(crate) fn encoded(type_name: &str, body: &[u8]) {
    print(type_name, body);
    match type_name.rsplit('.').next() {
        Some("Listener") => listener(&Bytes::copy_from_slice(body)),
        Some("Cluster") => is_explained(&super::cluster(body)),
        Some("ClusterLoadAssignment") => is_explained(&super::assignment(body)),
        Some("RouteConfiguration") => is_explained(&super::route_table(body)),
        Some("Secret") => is_explained(&super::secret(body)),
        _ => {}
    }
}

pub(crate) fn is_explained<T>(translated: &Translated<T>) {
    assert!(translated.value.is_some() || translated.diagnostics.iter().any(Diagnostic::is_error));
}

/// Chains that are remembered give what they gave when they were read.
fn listener(body: &Bytes) {
    let mut known = KnownChains::default();
    let [first, second] = [(); 2].map(|()| listener_again(body, &mut known));
    is_explained(&first);
    let errors = |it: &Translated<_>| {
        Vec::from_iter(it.diagnostics.iter().filter(|it| it.is_error()).map(ToString::to_string))
    };
    assert_eq!(errors(&first), errors(&second));
    assert_eq!((first.value, first.references), (second.value, second.references));
}

/// What is read means the same as an operand, and nothing may follow it.
pub(crate) fn cel(input: &[u8]) {
    let Ok(source) = str::from_utf8(input) else { return };
    let filter = match cel::parse(source) {
        Ok(filter) => filter,
        Err(rest) => return assert!(source.ends_with(rest)),
    };
    assert!(cel::parse(&format!("{source})")).is_err());
    match cel::parse(&format!("({source}) && ( {source} )")) {
        Ok(both) => assert_eq!(both, LogFilter::All(vec![filter; 2])),
        Err(rest) => assert!(rest.trim_start().starts_with('('), "it is not too deep: {rest}"),
    }
}
