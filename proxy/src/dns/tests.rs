//! The resolver under a flood of names, after a long silence, and with a bad server.

use futures_util::{StreamExt, stream::FuturesUnordered};
use postern_lab::{Lab, Program, eventually};

use super::*;

#[tokio::test]
async fn a_flood_of_callers_names_is_refused_and_leaves_declared_names_alone() {
    let lab = Lab::new(Program::postern("unused")).await;
    let resolver = Resolver::new(&[lab.dns.address]);
    let declared = DnsOptions { family: Family::V4Only, ..DnsOptions::DEFAULT };
    let called = DnsOptions { chosen_by_caller: true, ..declared };
    let names = Vec::from_iter((0..1100).map(|n| format!("n{n}.flood.test")));
    names.iter().for_each(|name| lab.dns.never_answer(name));
    lab.dns.host("pay.test", [lab.ip(1)]);

    let lookups = names.iter().map(|name| resolver.resolve(name, 80, &called));
    let mut lookups = FuturesUnordered::from_iter(lookups);
    for _ in 1024..names.len() {
        let refusal = lookups.next().await.unwrap().found.err().unwrap();
        assert_eq!(refusal.cause(), Cause::Overloaded);
    }
    eventually("the flood", async || !lab.dns.asked().is_empty()).await;

    assert!(resolver.resolve("pay.test", 80, &declared).await.found.is_ok());
    let unasked = names.iter().take(1024).filter(|name| lab.dns.queries(name) == 0);
    assert!(unasked.count() > 0, "the declared name waited for the whole flood");
}

#[tokio::test]
async fn a_search_is_remembered_for_as_long_as_its_answer_may_be_used() {
    let lab = Lab::new(Program::postern("unused")).await;
    let resolver = Resolver::new(&[lab.dns.address]);
    let options = DnsOptions { respect_ttl: true, ..DnsOptions::DEFAULT };
    let candidates = ["db.near.test", "db.far.test"].map(str::to_owned);
    lab.dns.ttl(3600);
    lab.dns.host("db.far.test", [lab.ip(1)]);

    for (silence, searches) in [(0, 1), (3800, 1), (4000, 2)] {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(silence)).await;
        tokio::time::resume();
        resolver.resolve(&format!("new-{silence}.test"), 80, &options).await;
        let answer = resolver.search_among("db", &candidates, Wanted::Only(A), &options).await;
        assert!(answer.found.is_ok());
        assert_eq!(lab.dns.queries("db.near.test"), searches, "after {silence} s");
    }
}

#[tokio::test]
async fn a_server_that_refuses_does_not_defeat_one_that_answers() {
    let lab = Lab::new(Program::postern("unused")).await;
    let refuser = tokio::net::UdpSocket::bind(lab.address()).await.unwrap();
    let servers = Servers::at(&[refuser.local_addr().unwrap(), lab.dns.address]).unwrap();
    lab.dns.host("pay.test", [lab.ip(1)]);
    lab.dns.hold_ipv4("pay.test");
    let refuse = async {
        let mut packet = [0; 512];
        // The sound server is the slower one for both of hickory's tries.
        for count in 1.. {
            let (length, client) = refuser.recv_from(&mut packet).await.unwrap();
            (packet[2], packet[3]) = (packet[2] | 0x80, 5);
            refuser.send_to(&packet[..length], client).await.unwrap();
            if count == 3 {
                lab.dns.release();
            }
        }
    };

    tokio::select! {
        found = servers.lookup("pay.test.".parse().unwrap(), A) => {
            assert_eq!(found.unwrap().answers()[0].data.ip_addr(), Some(lab.ip(1).into()));
        }
        () = refuse => {}
    }
}
