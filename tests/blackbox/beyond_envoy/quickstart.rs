//! The first things that a new user runs, moved to the lab's own address.

use std::fs;

use postern_lab::{Caller, Request};
use serde_json::json;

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

#[tokio::test]
async fn audit_mode_starts_with_no_file() {
    let lab = lab().await;
    let proxy = lab.launch().flags(["--audit"]).spawn_run(None);
    proxy.ready().await;

    assert_eq!(proxy.admin.get("/audit").await.status, 200);
}

#[tokio::test]
async fn an_admin_port_that_the_system_chooses_is_logged() {
    let lab = lab().await;
    let any = json!({"socket_address": {"address": lab.ip(1).to_string(), "port_value": 0}});
    let bootstrap = lab.file("bootstrap.json", json!({"admin": {"address": any}}).to_string());
    let proxy = lab.launch().spawn_file(&bootstrap, lab.address());

    let line = proxy.log_line(&["the port for admin"]).await;

    let address = line.rsplit("address=").next().unwrap().trim().parse().unwrap();
    assert_eq!(Caller::to(address).get("/server_info").await.status, 200);
}

#[tokio::test]
async fn a_usual_slip_on_the_command_line_is_named() {
    let (lab, file) = (lab().await, examples().join("quickstart.yaml"));
    let file = file.to_str().unwrap();
    for (arguments, advice) in [
        (&["run", file, "--listen", ":15001"][..], "expected IP:PORT"),
        (&["explain", file, "http://hello.test/"], "the target comes first"),
        (&["capture", "print", "--uid", "postern"], "id -u"),
    ] {
        let outcome = lab.program.execute(arguments).await;
        assert!(outcome.code == Some(2) && outcome.stderr.contains(advice), "{outcome:?}");
    }
}
