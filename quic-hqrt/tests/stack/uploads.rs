//! A request's body that outlasts its response.

use axum::Router;
use axum::extract::{Path as Segment, Request};
use axum::routing::put;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;

use crate::harness::*;

/// `/take/N` answers at once, and then reads until it has N bytes. Gives how many it got.
fn serve_hastily(world: &World) -> Journal<usize> {
    let journal = Journal::default();
    let totals = journal.clone();
    let take = move |Segment(wanted): Segment<usize>, request: Request| {
        let (totals, mut body) = (totals.clone(), request.into_body().into_data_stream());
        tokio::spawn(async move {
            let mut total = 0;
            while total < wanted
                && let Some(Ok(piece)) = body.next().await
            {
                total += piece.len();
            }
            totals.push(total);
        });
        async {}
    };
    world.serve_router(world.server(), Router::new().route("/take/{wanted}", put(take)));
    journal
}

async fn answered(
    client: &http3::Client,
    wanted: usize,
    body: impl Into<http3::RequestBody>,
) -> http3::Response {
    let request = ::http::Request::put(url(&format!("/take/{wanted}"))).body(body).unwrap();
    let mut response = client.send(request).await.unwrap();
    assert_eq!((response.status().as_u16(), response.chunk().await.unwrap()), (200, None));
    response
}

#[tokio::test(start_paused = true)]
async fn a_body_counts_as_uploaded_only_if_it_went_whole() {
    let world = World::new();
    let (totals, client) = (serve_hastily(&world), world.client());
    // This one is written at once, and most of it then waits for the congestion window.
    let error = answered(&client, 1, pattern(60_000)).await.uploaded().await.unwrap_err();
    assert!(matches!(error, http3::Error::Abandoned(0x100)), "{error}");
    answered(&client, 1, pattern(5_000_000)).await.uploaded().await.unwrap_err();
    totals.take();

    answered(&client, 300_000, pattern(300_000)).await.uploaded().await.unwrap();
    assert_eq!(totals.take(), [300_000]);
    answered(&client, 0, "small, and so sent before the stop").await.uploaded().await.unwrap();
}

fn with_pause(pause: Duration) -> http3::RequestBody {
    let pieces = stream::iter([Duration::ZERO, pause]).then(async |pause| {
        sleep(pause).await;
        Ok::<_, std::io::Error>(Frame::data(Bytes::from("piece")))
    });
    http3::RequestBody::streaming(StreamBody::new(pieces))
}

#[tokio::test(start_paused = true)]
async fn an_end_that_is_never_acknowledged_is_a_failure() {
    let world = World::new();
    let (totals, client) = (serve_hastily(&world), world.client());
    let mut response = answered(&client, 100, with_pause(10 * RTT)).await;
    world.lose(Direction::ToServer, 0..1000);
    response.uploaded().await.unwrap_err();
    assert!(!totals.take().contains(&10));
}

#[tokio::test(start_paused = true)]
async fn a_source_may_pause_past_the_idle_timeout() {
    let world = World::new();
    let totals = serve_hastily(&world);
    let short_timeout = limits(|limits| limits.idle_timeout = Duration::from_secs(1));
    let client = world.client_with(|client| client.limits(short_timeout));
    answered(&client, 100, with_pause(Duration::from_secs(3))).await.uploaded().await.unwrap();
    assert_eq!(totals.take(), [10]);
}
