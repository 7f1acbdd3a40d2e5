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
        let action = RouteAction::Respond { status: http::StatusCode::OK, body: "".into() };
        let route = Route::new("".into(), RouteMatch::everything(), action);
        VirtualHost {
            name: "".into(),
            domains: vec![format!("service-{service}.test")],
            routes: vec![route.into()],
        }
    });
    let table = RouteTable { hosts: hosts.collect(), ..RouteTable::default() };
    let router = Router::new(&table, &mut Slots::default());
    let head = Head::get("service-7.test", "/v1/charges?limit=10");
    router.route(&head, |_| None).unwrap();

    bencher.bench_local(|| router.route(black_box(&head), |_| None).is_ok());
}
