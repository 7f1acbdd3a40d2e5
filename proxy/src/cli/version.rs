//! `--version`, in the five parts that `kuma-dp` demands of Envoy.

use std::env;

const VARIABLE: &str = "POSTERN_ENVOY_VERSION";

/// The Envoy that Kuma 2.14.3 is released with.
const ENVOY_VERSION: &str = "1.38.2";

/// Revision, Envoy's version, status, build type and TLS library. postern's own version stands in
/// for the revision.
pub(super) fn build() -> Result<String, String> {
    let named = env::var_os(VARIABLE).unwrap_or_default();
    let named = named.to_string_lossy();
    let envoy = match named.trim() {
        "" => ENVOY_VERSION,
        named => named.strip_prefix('v').unwrap_or(named),
    };
    let numbers: Vec<_> = envoy.split('.').map(str::parse::<u32>).collect();
    let [Ok(major), Ok(minor), Ok(patch)] = numbers.as_slice() else {
        return Err(format!("{VARIABLE} is {named:?}, not a version such as {ENVOY_VERSION}"));
    };
    let own = env!("CARGO_PKG_VERSION");
    let profile = if cfg!(debug_assertions) { "DEBUG" } else { "RELEASE" };
    Ok(format!("postern-{own}/{major}.{minor}.{patch}/Clean/{profile}/AWS-LC"))
}
