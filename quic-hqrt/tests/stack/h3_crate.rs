//! The `h3` crate on our QUIC, against our own HTTP/3.

use bytes::{Buf, Bytes};

use crate::harness::*;

/// Echoes each request's body, and notes whether the handshake had finished when the request came.
fn serve_with_h3(endpoint: Endpoint, assumes_replay_safe: bool) -> Journal<bool> {
    let journal = Journal::default();
    let seen = journal.clone();
    tokio::spawn(async move {
        while let Some(quic) = endpoint.accept().await {
            let mut connection = h3_hqrt::Connection::new(quic.clone());
            if assumes_replay_safe {
                connection = connection.assume_replay_safe();
            }
            let mut server = h3::server::Connection::<_, Bytes>::new(connection).await.unwrap();
            while let Ok(Some(request)) = server.accept().await {
                seen.push(quic.is_established());
                let (_, mut stream) = request.resolve_request().await.unwrap();
                stream.send_response(Default::default()).await.unwrap();
                while let Some(mut data) = stream.recv_data().await.unwrap() {
                    stream.send_data(data.copy_to_bytes(data.remaining())).await.unwrap();
                }
                stream.finish().await.unwrap();
            }
        }
    });
    journal
}

#[tokio::test(start_paused = true)]
async fn our_client_exchanges_a_large_body_with_an_h3_server() {
    let world = World::new();
    serve_with_h3(world.listen(world.server()), false);
    let request = ::http::Request::post(url("/")).body(pattern(500_000)).unwrap();
    assert!(world.fetch_with(&world.client(), request).await.body == pattern(500_000));
}

#[tokio::test(start_paused = true)]
async fn an_h3_server_gets_an_early_request_only_if_it_says_that_replays_are_harmless() {
    for (assumes_replay_safe, round_trips) in [(false, 2.0), (true, 1.0)] {
        let world = World::new();
        let was_established = serve_with_h3(world.listen(world.server()), assumes_replay_safe);
        world.get_tickets().await;
        was_established.take();
        let fetched = world.fetch("/").await;
        assert_eq!(fetched.handshake.early_data, EarlyData::Accepted);
        assert_eq!(fetched.round_trips, round_trips);
        assert_eq!(was_established.take(), [!assumes_replay_safe]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_h3_client_sends_early_data_and_trailers_to_our_server() {
    let world = World::new();
    world.serve(world.server());
    world.get_tickets().await;
    let quic = world.connect(world.client_config()).early().await.unwrap().assume_replay_safe();
    let (mut driver, mut requests) = h3::client::new(h3_hqrt::Connection::new(quic)).await.unwrap();
    tokio::spawn(async move { driver.wait_idle().await });

    let trailers = ::http::HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]);
    let mut stream = requests.send_request(get_request("/echo")).await.unwrap();
    stream.send_data(Bytes::from("ping")).await.unwrap();
    stream.send_trailers(trailers.clone()).await.unwrap();
    stream.finish().await.unwrap();
    assert_eq!(stream.recv_response().await.unwrap().status(), 200);
    assert_eq!(stream.recv_data().await.unwrap().unwrap().chunk(), b"ping");
    assert!(stream.recv_data().await.unwrap().is_none());
    assert_eq!(stream.recv_trailers().await.unwrap(), Some(trailers));
    assert_eq!(world.runs.take(), ["GET /echo early"]);
}
