//! Bodies that flow while they are written: backpressure, trailers, gRPC, and breaking off.

use std::time::Duration;

use http::Version;
use postern_lab::{Inflow, Outflow, Request, grpc_message, noise};
use serde_json::json;
use tokio::time::timeout;

use super::{
    lab,
    pairings::{Pairing, pairings, pairings_with},
};

/// A writer that gets nowhere for this long counts as held back. A slow machine can only make a
/// test less searching by it, and never make it fail.
pub(super) const STALL: Duration = Duration::from_millis(100);

/// Several times what the socket buffers and windows of two hops can hold.
pub(super) const BUFFER_LIMIT: usize = 96 << 20;

#[tokio::test]
async fn both_bodies_flow_before_either_has_ended() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        let (upload, mut call) = caller.stream(Request::post("/")).await;
        let mut exchange = origin.next().await;
        let download = exchange.stream(200, &[]);
        let (_, mut response) = call.head().await;

        for _ in 0..3 {
            upload.send("ping").await;
            assert_eq!(exchange.body.receive(4).await, "ping");
            download.send("pong").await;
            assert_eq!(response.receive(4).await, "pong");
        }
        upload.finish();
        assert_eq!(exchange.body.rest().await.unwrap().body, "");
        download.finish();
        assert_eq!(response.rest().await.unwrap().body, "");
    }
}

#[tokio::test]
async fn a_slow_reader_holds_the_writer_back_and_loses_nothing() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let windows =
        json!({"initial_stream_window_size": 1 << 18, "initial_connection_window_size": 1 << 20});
    let (_proxy, pairings) = pairings_with(&lab, origin.address, json!({}), windows).await;

    for Pairing { caller, .. } in pairings {
        let (upload, mut call) = caller.stream(Request::post("/")).await;
        let mut exchange = origin.next().await;
        assert_held_back(upload, &mut exchange.body).await;

        let download = exchange.stream(200, &[]);
        assert_held_back(download, &mut call.head().await.1).await;
    }
}

async fn assert_held_back(writer: Outflow, reader: &mut Inflow) {
    let (block, mut blocks) = (noise(1 << 16, 1), 0);
    while timeout(STALL, writer.send(block.clone())).await.is_ok() {
        blocks += 1;
        assert!(blocks * block.len() < BUFFER_LIMIT, "the proxy buffers without bound");
    }
    writer.finish();
    assert!(reader.rest().await.unwrap().body == block.repeat(blocks), "the bytes differ");
}

#[tokio::test]
async fn trailers_pass_both_ways_where_http1_has_them_enabled() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) =
        pairings_with(&lab, origin.address, json!({"enable_trailers": true}), json!({})).await;

    for Pairing { caller, .. } in pairings {
        let request = Request::post("/").header("te", "trailers").header("trailer", "x-sum");
        let (upload, call) = caller.stream(request).await;
        upload.send("up").await;
        upload.finish_with(&[("x-sum", "1")]).await;

        let mut exchange = origin.next().await;
        assert_eq!(exchange.body.rest().await.unwrap().trailers["x-sum"], "1");
        let download = exchange.stream(200, &[("trailer", "x-sum")]);
        download.send("down").await;
        download.finish_with(&[("x-sum", "2")]).await;

        let reply = call.reply().await;
        assert_eq!((reply.text(), reply.trailer("x-sum")), ("down", Some("2")));
    }
}

#[tokio::test]
async fn by_default_trailers_pass_only_from_http2_to_http2() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, downstream, upstream } in pairings {
        let call = caller.start(Request::get("/").header("te", "trailers")).await;
        let download = origin.next().await.stream(200, &[("trailer", "x-sum")]);
        download.send("down").await;
        download.finish_with(&[("x-sum", "2")]).await;

        let reply = call.reply().await;
        assert_eq!(reply.text(), "down");
        assert_eq!(
            reply.trailer("x-sum").is_some(),
            [downstream, upstream] == [Version::HTTP_2; 2]
        );
    }
}

#[tokio::test]
async fn a_grpc_stream_runs_both_ways_and_ends_with_its_status() {
    let lab = lab().await;
    let origin = lab.origin().grpc();
    let (_proxy, mut pairings) = pairings(&lab, origin.address).await;
    let caller = pairings.nth(3).unwrap().caller;

    let (requests, mut call) = caller.stream(Request::grpc("/shop.Cart/Watch")).await;
    let (head, mut replies) = call.head().await;
    for length in [0, 1, 100, 20_000, 1_000_000] {
        let message = grpc_message(noise(length, 1));
        requests.send(message.clone()).await;
        assert!(replies.receive(message.len()).await == message);
    }
    requests.finish();

    assert_eq!(head.header("content-type"), Some("application/grpc"));
    assert_eq!(replies.rest().await.unwrap().trailers["grpc-status"], "0");
    assert_eq!(origin.last_request().header("te"), Some("trailers"));
}

#[tokio::test]
async fn a_grpc_error_may_be_all_that_a_response_holds() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, mut pairings) = pairings(&lab, origin.address).await;
    let caller = pairings.nth(3).unwrap().caller;

    let mut call = caller.start(Request::grpc("/shop.Cart/Get").body(grpc_message("id"))).await;
    let mut exchange = origin.next().await;
    exchange.body.rest().await.unwrap();
    exchange.respond(200, &[("content-type", "application/grpc"), ("grpc-status", "5")], "");

    let (head, body) = call.head().await;
    assert_eq!(head.header("grpc-status"), Some("5"));
    assert!(body.has_ended(), "gRPC clients need the head to end the stream");
}

#[tokio::test]
async fn a_response_that_breaks_off_never_looks_whole() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        for headers in [&[][..], &[("content-length", "100")]] {
            let mut call = caller.start(Request::get("/")).await;
            let download = origin.next().await.stream(200, headers);
            download.send("half").await;
            let (_, mut response) = call.head().await;
            response.receive(4).await;

            download.abort().await;

            assert!(response.rest().await.is_err(), "{headers:?}");
        }
    }
}

#[tokio::test]
async fn a_request_that_breaks_off_never_looks_whole() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        for request in [Request::post("/"), Request::post("/").header("content-length", "100")] {
            let (upload, _call) = caller.stream(request.clone()).await;
            upload.send("half").await;
            let mut exchange = origin.next().await;
            exchange.body.receive(4).await;

            upload.abort().await;

            assert!(exchange.body.rest().await.is_err(), "{request:?}");
        }
    }
}

#[tokio::test]
async fn a_caller_that_leaves_cancels_its_request() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        let call = caller.start(Request::get("/")).await;
        let mut unanswered = origin.next().await;
        drop(call);
        unanswered.cancelled().await;

        let mut call = caller.start(Request::get("/")).await;
        let download = origin.next().await.stream(200, &[]);
        call.head().await;
        drop(call);
        download.cancelled().await;
    }
}

#[tokio::test]
async fn an_origin_may_refuse_an_upload_before_it_ends() {
    let lab = lab().await;
    let origin = lab.origin().manual_http();
    let (_proxy, pairings) = pairings(&lab, origin.address).await;

    for Pairing { caller, .. } in pairings {
        let (upload, mut call) = caller.stream(Request::post("/")).await;
        upload.send("start").await;
        let mut exchange = origin.next().await;
        exchange.body.receive(5).await;
        exchange.respond(413, &[], "too large");

        let (head, mut body) = call.head().await;
        assert_eq!((head.status, body.receive(9).await), (413, "too large".into()));
    }
}
