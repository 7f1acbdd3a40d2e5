//! Callers and vendors, with no proxy between them, notice what a faulty proxy could do.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use postern_lab::{Lab, Origin, Program, eventually};

use super::*;
use crate::vendor::{Point, Vendor};

/// Its bodies do not state their length.
const ROUND: Round = Round(7);

#[tokio::test]
async fn a_vendor_answers_in_each_protocol_and_its_cut_answers_show() {
    let lab = lab().await;
    for protocol in Protocol::ALL {
        let vendor = Vendor::start(lab.origin(), protocol, Arc::default());
        let way = way(Caller::to(vendor.address()), protocol);
        for seed in 0..4 {
            assert_eq!(way.call(Round(seed)).await, Ok(()), "{protocol:?}");
        }

        let (hanging, halfway) = (vendor.hang(Point::MidBody), Cell::new(false));
        let mut line = way.open().await.unwrap();
        let (outcome, ()) = tokio::join!(line.ask_watched(&[ROUND], &halfway), async {
            eventually("half of the answer", async || halfway.get()).await;
            drop(hanging);
        });
        assert!(matches!(outcome, Err(Mishap::Broken(_))), "{protocol:?}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_caller_notices_an_answer_that_is_changed_lengthened_or_cut_with_a_proper_end() {
    let (lab, answer) = (lab().await, ROUND.answer().to_vec());
    let last = answer.len() - 1;
    let cases = [
        (flipped(&answer, 0), Mishap::Corrupted),
        (flipped(&answer, last), Mishap::Corrupted),
        ([&answer[..], b"x"].concat(), Mishap::Corrupted),
        (answer[..last].to_vec(), Mishap::LooksWhole),
    ];
    for protocol in Protocol::ALL {
        for (sent, mishap) in &cases {
            let origin = answering(&lab, protocol, sent.clone());
            let outcome = way(Caller::to(origin.address), protocol).call(ROUND).await;
            assert_eq!(outcome.as_ref(), Err(mishap), "{protocol:?}");
        }
    }
}

#[tokio::test]
async fn a_vendor_notices_a_question_that_is_changed_anywhere() {
    let (lab, question) = (lab().await, ROUND.question());
    for place in [0, 4, Round::HEAD - 1, question.len() - 1] {
        let (sent, corrupted) = (flipped(&question, place), Arc::<AtomicU64>::default());
        let tcp = Vendor::start(lab.origin(), Protocol::Tcp, corrupted.clone());
        let mut wire = Caller::to(tcp.address()).connect().await;
        wire.send(&sent).await;
        assert_eq!(wire.closed().await, "");

        let http = Vendor::start(lab.origin(), Protocol::Http1, corrupted.clone());
        assert!(Caller::to(http.address()).try_send(Request::post("/").body(sent)).await.is_err());
        assert_eq!(corrupted.load(Relaxed), 2);
    }
}

#[tokio::test]
async fn a_local_reply_is_a_refusal_with_its_error() {
    let origin = lab().await.origin().http_script(async |mut exchange| {
        exchange.body.rest().await.unwrap();
        exchange.respond(503, &[("proxy-status", "postern; error=dns_error")], "");
    });
    let outcome = way(Caller::to(origin.address), Protocol::Http1).call(ROUND).await;
    assert_eq!(outcome, Err(Mishap::Refused { status: 503, error: Some("dns_error".into()) }));
}

async fn lab() -> Lab {
    Lab::new(Program::postern("")).await
}

fn way(caller: Caller, protocol: Protocol) -> Way {
    Way { caller, protocol, host: "vendor.test".into(), tunnels: false }
}

fn flipped(bytes: &[u8], place: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[place] ^= 1;
    bytes
}

/// Reads a question, sends `answer`, and ends properly.
fn answering(lab: &Lab, protocol: Protocol, answer: Vec<u8>) -> Origin {
    let (length, answer) = (ROUND.question().len(), Bytes::from(answer));
    if protocol == Protocol::Tcp {
        return lab.origin().script(move |mut wire| {
            let answer = answer.clone();
            async move {
                wire.receive(length).await;
                wire.send(answer).await;
            }
        });
    }
    lab.origin().http_script(move |mut exchange| {
        let answer = answer.clone();
        async move {
            exchange.body.receive(length).await;
            let body = exchange.stream(200, &[]);
            body.send(answer).await;
            if protocol == Protocol::Grpc {
                body.finish_with(&[("grpc-status", "0")]).await;
                let _ = exchange.body.rest().await;
            }
        }
    })
}
