//! Finding a route by host, among one virtual host for each service.

use divan::{Bencher, black_box};

use crate::{
    config::{Route, RouteAction, RouteMatch, RouteTable, VirtualHost},
    http::Router,
    net::Head,
    upstream::Slots,
};

#[divan::bench(args = [10, 10_000])]
fn route(bencher: Bencher<'_, '_>, services: usize) {
    let hosts = (0..services).map(|service| {
        let route = Route {
            name: "".into(),
            matches: RouteMatch::everything(),
            action: RouteAction::Respond { status: http::StatusCode::OK, body: "".into() },
            request_edits: Vec::new(),
            response_edits: Vec::new(),
        };
        VirtualHost {
            name: "".into(),
            domains: vec![format!("service-{service}.test")],
            routes: vec![route],
        }
    });
    let table = RouteTable { hosts: hosts.collect(), ..RouteTable::default() };
    let router = Router::new(&table, &mut Slots::default());
    let head = Head::get("service-7.test", "/v1/charges?limit=10");
    router.route(&head).unwrap();

    bencher.bench_local(|| router.route(black_box(&head)).is_ok());
}
