//! The first thing that a new user runs, moved to the lab's own address.

use std::fs;

use postern_lab::{Caller, Request};

use super::{examples, lab};

#[tokio::test]
async fn the_printed_curl_line_works_with_no_internet() {
    let lab = lab().await;
    let original = fs::read_to_string(examples().join("quickstart.yaml")).unwrap();
    let moved = lab.file("quickstart.yaml", original.replace("127.0.0.1", &lab.ip(1).to_string()));
    let (gateway, admin) = ((lab.ip(1), 15001).into(), (lab.ip(1), 15000).into());

    let proxy = lab.launch().run_at(&moved, gateway, admin).await;

    let line = proxy.log_line(&["curl "]).await;
    let ["curl", "-x", via, url] = Vec::from_iter(line.split_whitespace())[..] else {
        panic!("not the curl line that this test can follow: {line}");
    };
    let caller = Caller::to(via.strip_prefix("http://").unwrap().parse().unwrap());
    let reply = caller.send(Request::get(url).absolute_form()).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    assert!(!reply.body.is_empty());
    for name in ["hello", "example", "github-ssh"] {
        proxy.log_line(&[name]).await;
    }
    assert_eq!(lab.dns.queries("example.com") + lab.dns.queries("github.com"), 0);
}
