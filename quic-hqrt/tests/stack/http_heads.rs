//! Targets that `Uri` cannot hold, and heads that a client would refuse.

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use quic_hqrt::http3::RequestTarget;

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_target_crosses_unchanged_and_its_uri_is_escaped() {
    let world = World::new();
    let echo = async |request: Request| {
        let raw = request.extensions().get().map_or(&b"none"[..], RequestTarget::as_bytes);
        [raw, b" ", request.uri().path_and_query().unwrap().as_str().as_bytes()].concat()
    };
    world.serve_router(world.server(), Router::new().route("/{name}", get(echo)));
    let client = world.client();
    for (target, expected) in [
        (&b"/`?a=\"<\xe9>\"#b"[..], &b"/`?a=\"<\xe9>\" /%60?a=%22%3C%E9%3E%22"[..]),
        ("/é?%22".as_bytes(), "none /é?%22".as_bytes()),
    ] {
        let mut request = get_request("/other");
        request.extensions_mut().insert(RequestTarget::new(target).unwrap());
        assert_eq!(client.send(request).await.unwrap().bytes().await.unwrap(), expected);
    }
    for bad in ["", "a<", "?<", "/< ", "/<\r\n", "/<\x7f"] {
        assert_eq!(RequestTarget::new(bad), None, "{bad:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_over_the_clients_limit_becomes_500() {
    let world = World::new();
    let large = async || [("set-cookie", "a".repeat(70_000))];
    world.serve_router(world.server(), Router::new().route("/large", get(large)));
    assert_eq!(world.client().get(url("/large")).await.unwrap().status(), 500);
}
