//! Which origins answer, when a service has several.

use std::collections::BTreeMap;

use postern_lab::Caller;

/// How many of `requests` each origin answered.
pub(crate) async fn shares(caller: &Caller, requests: usize) -> BTreeMap<String, usize> {
    let (mut client, mut shares) = (caller.client().await, BTreeMap::new());
    for _ in 0..requests {
        let reply = client.get("/").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        *shares.entry(reply.text().into()).or_default() += 1;
    }
    shares
}

/// The origins that answer a few requests, in order of name.
pub(crate) async fn answering(caller: &Caller) -> Vec<String> {
    shares(caller, 40).await.into_keys().collect()
}
