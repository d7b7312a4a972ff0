//! H17 and RFC 8470.

use ::http::{Request, StatusCode};
use axum::Router;
use axum::routing::any;
use bytes::Bytes;

use crate::harness::*;
use crate::packets::*;

/// `POST https://a.test/pay`, as a HEADERS frame.
const POST: &[u8] = b"\x01\x12\x00\x00\xd4\xd7\x50\x06a.test\x51\x04/pay";

#[tokio::test(start_paused = true)]
async fn h17_the_client_sends_only_safe_requests_early() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let fetched =
        world.fetch_with(&world.client(), Request::post(url("/pay")).body("5").unwrap()).await;
    assert!(packets(&fetched.captured, Direction::ToServer, Kind::ZeroRtt).is_empty());
    assert_eq!(
        (fetched.handshake.hqrt, fetched.handshake.early_data),
        (Some(Mode::Inherit), EarlyData::NotOffered)
    );
    assert_eq!(fetched.handshake.early_data_reason, Some(EarlyDataReason::NotRequested));
    assert_eq!(world.runs.take(), ["POST /pay"]);

    // Nor does a POST slip into the early data of a connection that a GET has opened.
    let client = world.client();
    let (get, post) = tokio::join!(
        client.get(url("/")),
        client.send(Request::post(url("/pay")).body("5").unwrap())
    );
    assert_eq!((get.unwrap().was_early(), post.unwrap().was_early()), (true, false));
    assert_eq!(world.runs.take(), ["GET / early", "POST /pay"]);
}

#[tokio::test(start_paused = true)]
async fn h17_early_requests_wait_unless_the_application_allows_them() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let fetched = world.fetch_with(&world.client(), get_request("/not-early")).await;
    assert_eq!((fetched.handshake.early_data, fetched.round_trips), (EarlyData::Accepted, 2.0));
    assert_eq!(world.runs.take(), ["GET /not-early"]);

    tokio::spawn(
        http3::serve(world.listen(world.server()), world.application(Router::new())).into_future(),
    );
    world.get_tickets().await;
    assert_eq!(world.fetch_small().await.handshake.early_data, EarlyData::Accepted);
    assert_eq!(world.runs.take(), ["GET /bytes/1000"], "by default none is allowed");
}

#[tokio::test(start_paused = true)]
async fn h17_an_unsafe_request_runs_once_even_if_a_copy_of_its_flight_wins() {
    let world = World::new();
    world.serve(world.server());
    for (request, expected) in [
        (POST.to_vec(), &["POST /pay"][..]),
        ([&POST[..4], b"\xd1", &POST[5..]].concat(), &["GET /pay early", "GET /pay"]),
    ] {
        world.get_tickets().await;
        // A careless client sends the request early. A thief's copy arrives first, and is accepted.
        let mut held_up = Path::with_round_trip(RTT);
        held_up.to_server.drops = vec![0];
        world.network.set_path(held_up);
        world.network.start_capture();
        let connection =
            world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
        let thief = async {
            sleep(Duration::from_millis(1)).await;
            let flight = world.network.captured().remove(0);
            world.network.inject(([203, 0, 113, 9], 1).into(), &flight.payload);
            sleep(Duration::from_millis(1)).await;
            world.network.inject(flight.client, &flight.payload);
        };
        let (response, ()) = tokio::join!(ask(&connection, request), thief);
        assert!(!response.unwrap().is_empty());
        sleep(Duration::from_secs(60)).await;
        assert_eq!(world.verdicts(), [None, Some(EarlyDataReason::Replay)]);
        assert_eq!(
            world.runs.take(),
            expected,
            "the GET is the control: a safe request can run twice"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_is_sent_again_once_and_whole() {
    let world = World::new();
    world.serve(world.same_server());
    world.get_tickets().await;
    world.serve(world.same_server().early_data(false));
    let fetched = world
        .fetch_with(&world.client(), Request::get(url("/echo")).body(pattern(3000)).unwrap())
        .await;
    assert_eq!((fetched.handshake.early_data, fetched.round_trips), (EarlyData::Refused, 2.0));
    assert_eq!(fetched.body, pattern(3000));
    assert_eq!(world.runs.take(), ["GET /echo"]);
}

fn too_early_router() -> Router {
    let when_early = async |context: axum::Extension<http3::RequestContext>| match context.is_early
    {
        true => StatusCode::TOO_EARLY,
        false => StatusCode::OK,
    };
    Router::new().route("/when-early", any(when_early)).route("/always", any(StatusCode::TOO_EARLY))
}

#[tokio::test(start_paused = true)]
async fn after_425_the_client_tries_once_more_when_the_handshake_is_done() {
    let world = World::new();
    world.serve_router(world.server(), too_early_router());
    world.get_tickets().await;
    world.fetch_with(&world.client(), get_request("/when-early")).await;
    assert_eq!(world.runs.take(), ["GET /when-early early", "GET /when-early"]);

    let client = world.client();
    assert_eq!(client.get(url("/always")).await.unwrap().status(), 425);
    assert_eq!(world.runs.take(), ["GET /always early", "GET /always"]);
    assert_eq!(
        client
            .send(Request::post(url("/always")).body(Bytes::new()).unwrap())
            .await
            .unwrap()
            .status(),
        425
    );
    assert_eq!(world.runs.take(), ["POST /always"]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_an_intermediary_marked_as_early_gets_425_unless_it_is_allowed() {
    let world = World::new();
    world.serve(world.server());
    let client = world.client();
    for (method, path, status) in
        [("GET", "/", 200), ("GET", "/not-early", 425), ("POST", "/", 425)]
    {
        let request =
            Request::builder().method(method).uri(url(path)).header("early-data", "1").body(());
        assert_eq!(client.send(request.unwrap()).await.unwrap().status(), status);
    }
    assert_eq!(world.runs.take(), ["GET /"]);
}
