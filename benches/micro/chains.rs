//! Choosing a chain by SNI, among one for each service.

use divan::{Bencher, black_box};

use crate::{
    config::ChainMatch,
    listener::{ChainIndex, Facts},
};

#[divan::bench(args = [10, 10_000])]
fn select(bencher: Bencher<'_, '_>, services: usize) {
    let name = |service| format!("sni.extsvc.default.service-{service}.443");
    let chains = (0..services).map(|service| {
        let (server_names, transport_protocol) = (vec![name(service)], Some("tls".into()));
        (ChainMatch { server_names, transport_protocol, ..ChainMatch::default() }.into(), service)
    });
    let index = ChainIndex::new(chains.collect(), None);
    let facts = Facts { tls: true, server_name: Some(name(services - 1)), ..Facts::default() };
    assert_eq!(index.select(&facts), Some(&(services - 1)));

    bencher.bench_local(|| index.select(black_box(&facts)));
}
