//! HTTP/3 between our client and our server.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ::http::{HeaderMap, Request};
use axum::Router;
use axum::body::Body;
use axum::routing::get;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use quic_hqrt::http3::{Error, RequestBody};

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn bodies_and_trailers_stream_both_ways_at_once() {
    let world = World::new();
    world.serve(world.server());
    let (sender, mut receiver) = tokio::sync::mpsc::channel::<Result<_, Infallible>>(1);
    let upload =
        RequestBody::streaming(StreamBody::new(stream::poll_fn(move |cx| receiver.poll_recv(cx))));
    let mut response =
        world.client().send(Request::post(url("/echo")).body(upload).unwrap()).await.unwrap();
    for piece in ["one", "", "two"] {
        sender.send(Ok(Frame::data(Bytes::from(piece)))).await.unwrap();
        if !piece.is_empty() {
            assert_eq!(response.chunk().await.unwrap().unwrap(), piece);
        }
    }
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 42.into())]);
    sender.send(Ok(Frame::trailers(trailers.clone()))).await.unwrap();
    assert_eq!(
        response.into_inner().into_body().collect().await.unwrap().trailers(),
        Some(&trailers)
    );
}

#[tokio::test(start_paused = true)]
async fn many_requests_share_one_connection() {
    let world = World::new();
    world.serve(world.server());
    let client = world.client();
    let fetch = async |size| {
        client.get(url(&format!("/bytes/{size}"))).await.unwrap().bytes().await.unwrap()
            == pattern(size)
    };
    assert!(join_all((0..1000).map(fetch)).await.iter().all(|whole| *whole));
    assert_eq!(world.hellos.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_response_is_produced_only_as_fast_as_it_is_read_and_stops_when_it_is_dropped() {
    let (world, produced) = (World::new(), Arc::new(AtomicUsize::new(0)));
    let counter = produced.clone();
    let endless = move || {
        let counter = counter.clone();
        async move {
            Body::from_stream(stream::repeat_with(move || {
                Ok::<_, Infallible>(vec![counter.fetch_add(100, Ordering::Relaxed) as u8; 100])
            }))
        }
    };
    world.serve_router(world.server(), Router::new().route("/endless", get(endless)));
    let client = world.client();
    let mut response = client.get(url("/endless")).await.unwrap();
    // Small frames read slowly are what makes `h3` read ahead.
    let mut read = 0;
    for _ in 0..3000 {
        read += response.chunk().await.unwrap().unwrap().len();
        sleep(Duration::from_millis(1)).await;
    }
    let ahead = produced.load(Ordering::Relaxed) - read;
    assert!(ahead < (1 << 20) + (128 << 10), "{ahead} bytes");

    let holders = Arc::strong_count(&produced);
    drop(response);
    sleep(RTT).await;
    assert_eq!(Arc::strong_count(&produced), holders - 1);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_or_is_short_never_looks_whole() {
    let world = World::new();
    let failing = async || {
        Body::from_stream(stream::iter([Ok("part"), Err("disk")]).then(|item| async move {
            sleep(RTT).await;
            item
        }))
    };
    let short = async || {
        ([("content-length", "9")], Body::from_stream(stream::iter([Ok::<_, Infallible>("part")])))
    };
    let panicking = async || -> () { std::panic::resume_unwind(Box::new(())) };
    let router = Router::new()
        .route("/failing", get(failing))
        .route("/short", get(short))
        .route("/panic", get(panicking));
    world.serve_router(world.server(), router);
    let client = world.client();
    for path in ["/failing", "/short", "/panic"] {
        let outcome = async { client.get(url(path)).await?.bytes().await }.await;
        assert!(matches!(outcome, Err(Error::Abandoned(0x102))), "{path}: {outcome:?}");
    }

    let upload = RequestBody::streaming(StreamBody::new(stream::iter([
        Ok(Frame::data(Bytes::from("part"))),
        Err("disk"),
    ])));
    let error = client.send(Request::post(url("/echo")).body(upload).unwrap()).await.unwrap_err();
    assert_eq!(error.to_string(), "the body could not be produced: disk");
    assert_eq!(client.get(url("/")).await.unwrap().status(), 200);
    assert_eq!(world.hellos.take().len(), 1, "the connection outlives them");
}

#[tokio::test(start_paused = true)]
async fn head_has_a_length_and_no_body_and_http1_fields_are_dropped() {
    let world = World::new();
    world.serve_router(
        world.server(),
        Router::new().route("/old", get(async || ([("connection", "close")], "hello"))),
    );
    let request = Request::head(url("/old"))
        .header("connection", "keep-alive")
        .header("host", "b.test")
        .body(());
    let response = world.client().send(request.unwrap()).await.unwrap();
    let names: Vec<_> = response.headers().keys().map(|name| name.as_str()).collect();
    assert!(names.contains(&"date") && !names.contains(&"connection"));
    assert_eq!(response.headers()["content-length"], "5");
    assert_eq!(response.bytes().await.unwrap(), "");
}

#[tokio::test(start_paused = true)]
async fn a_url_that_cannot_be_fetched_is_named_as_such() {
    let client = World::new().client();
    for url in [
        "http://a.test/",
        "/relative",
        "https://me:secret@a.test/",
        "https://a.test:99999/",
        "https://a test/",
    ] {
        assert!(matches!(client.get(url).await, Err(Error::InvalidRequest(_))), "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_graceful_shutdown_answers_what_it_took_and_refuses_the_rest() {
    let world = World::new();
    let slow = Router::new()
        .route("/slow", axum::routing::any(async || sleep(Duration::from_secs(2)).await));
    let server = http3::serve(world.listen(world.server()), world.application(slow));
    let server =
        tokio::spawn(server.with_graceful_shutdown(sleep(Duration::from_secs(1))).into_future());
    let client = world.client();
    let post = |path| client.send(Request::post(url(path)).body("").unwrap());
    let crossing_the_goaway = async {
        sleep(Duration::from_secs(1)).await;
        post("/late").await
    };
    let (taken, late) = tokio::join!(post("/slow"), crossing_the_goaway);
    assert_eq!(taken.unwrap().status(), 200);
    assert!(
        matches!(late, Err(Error::Connection(ConnectionError::Refused))),
        "it was rejected, and tried once more: {late:?}"
    );
    server.await.unwrap().unwrap();
    assert_eq!(world.runs.take(), ["POST /slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_replaces_a_connection_that_has_ended() {
    let (world, state) = (World::new(), tempfile::tempdir().unwrap());
    let config = world.server().state_dir(state.path()).build().unwrap();
    let start = || {
        let endpoint = Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap();
        tokio::spawn(http3::serve(endpoint, world.application(Router::new())).into_future())
    };
    start();
    let client = world.client();
    client.get(url("/first")).await.unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(client.get(url("/after-idling")).await.unwrap().was_early());
    sleep(4 * RTT).await;
    start();
    client.get(url("/after-a-crash")).await.unwrap();
    sleep(4 * RTT).await;
    start();
    let unsafe_request = client.send(Request::post(url("/pay")).body("").unwrap()).await;
    assert!(
        matches!(unsafe_request, Err(Error::Connection(ConnectionError::Reset))),
        "it might have run, so it is not repeated"
    );
    assert_eq!(world.runs.take(), ["GET /first", "GET /after-idling", "GET /after-a-crash"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_or_a_quiet_stream_does_not_idle_out() {
    let world = World::new();
    let events = async || {
        Body::from_stream(stream::iter([0, 200]).then(|seconds| async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok::<_, Infallible>("event")
        }))
    };
    world.serve_router(world.server(), Router::new().route("/events", get(events)));
    let mut response = world.client().get(url("/events")).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "event");
    sleep(Duration::from_secs(100)).await;
    assert_eq!(response.text().await.unwrap(), "event");
}

#[tokio::test(start_paused = true)]
async fn requests_queued_for_a_dead_origin_fail_together() {
    let (client, start) = (World::new().client(), Instant::now());
    let outcomes = join_all((0..20).map(|_| client.get(url("/")))).await;
    assert!(outcomes.iter().all(|outcome| matches!(
        outcome,
        Err(Error::Connection(ConnectionError::HandshakeTimeout))
    )));
    assert_eq!(start.elapsed().as_secs(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_crosses_an_idle_servers_goaway_goes_to_its_successor() {
    let world = World::new();
    let endpoint = world.listen(world.server());
    let server = http3::serve(endpoint.clone(), world.application(Router::new()));
    tokio::spawn(server.with_graceful_shutdown(sleep(Duration::from_secs(1))).into_future());
    let client = world.client();
    let (first, ()) = tokio::join!(client.get(url("/first")), sleep(Duration::from_secs(1)));
    drop(first.unwrap());
    let successor = async {
        sleep(RTT).await;
        tokio::spawn(http3::serve(endpoint, world.application(Router::new())).into_future());
    };
    let (late, ()) =
        tokio::join!(client.send(Request::post(url("/late")).body("").unwrap()), successor);
    assert_eq!(late.unwrap().status(), 200);
    assert_eq!(world.runs.take(), ["GET /first", "POST /late"]);
}
