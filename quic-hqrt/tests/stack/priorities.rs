//! HTTP priorities (RFC 9218).

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;

use crate::harness::*;
use crate::http3_framing::headers;

const ID_ERROR: u64 = 0x108;

fn slow_world(limits: Limits) -> World {
    let world = World::new();
    let urgent = async || ([("priority", "u=0")], pattern(200_000));
    world.serve_router(world.server().limits(limits), Router::new().route("/urgent", get(urgent)));
    world.network.set_path(
        Path::with_round_trip(RTT).each_way(|link| link.bottleneck = Some((8_000_000, 20))),
    );
    world
}

/// When each response ends, in tenths of a second. The link carries about 100 kB in one.
async fn finishing_times<const N: usize>(
    world: &World,
    requests: [(&str, Option<&str>); N],
) -> Vec<u128> {
    let (client, start) = (world.client(), Instant::now());
    let fetch =
        async |(path, priority): (&str, Option<&str>)| {
            let mut request = get_request(path);
            request.headers_mut().extend(priority.map(|it| {
                ("priority".parse::<::http::HeaderName>().unwrap(), it.parse().unwrap())
            }));
            client.send(request).await.unwrap().bytes().await.unwrap();
            start.elapsed().as_millis() / 100
        };
    join_all(requests.map(fetch)).await
}

#[tokio::test(start_paused = true)]
async fn an_urgent_response_passes_downloads() {
    let download = ("/bytes/1000000", None);
    for (last, is_ahead) in [
        (("/bytes/200000", None), false),
        (("/bytes/200000", Some("u=1")), true),
        (("/bytes/200000", Some("u=!")), false),
        (("/urgent", Some("u=7")), true),
    ] {
        let times =
            finishing_times(&slow_world(Limits::default()), [download, download, download, last])
                .await;
        assert!(
            if is_ahead { times[3] <= 4 } else { (8..=11).contains(&times[3]) },
            "{last:?}: {times:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn equals_go_one_by_one_unless_they_are_incremental() {
    for (priority, first) in [("u=3", 11..=14), ("i", 20..=23)] {
        let times = finishing_times(
            &slow_world(Limits::default()),
            [("/bytes/1000000", Some(priority)); 2],
        )
        .await;
        assert!(
            first.contains(&times[0]) && (20..=23).contains(&times[1]),
            "{priority}: {times:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_waits_for_urgent_ones_is_not_too_slow() {
    let limits =
        limits(|it| (it.write_timeout, it.min_rate) = (Some(Duration::from_secs(1)), 200_000));
    let requests = [("/bytes/4000000", Some("u=0")), ("/bytes/1000000", Some("u=7"))];
    let times = finishing_times(&slow_world(limits), requests).await;
    assert!(times[0] < 48 && times[0] < times[1], "{times:?}");
}

fn priority_update(stream: u8, field: &str) -> Vec<u8> {
    [&[0x80, 0x0f, 0x07, 0x00, 1 + field.len() as u8, stream], field.as_bytes()].concat()
}

async fn with_control_stream(world: &World) -> (Connection, SendStream) {
    let connection = world.connect(world.client_config()).await.unwrap();
    let mut control = connection.open_uni().await.unwrap();
    control.write_chunk(vec![0, 4, 0]).await.unwrap();
    (connection, control)
}

#[tokio::test(start_paused = true)]
async fn priority_update_overrides_the_header_whenever_it_comes() {
    let fields = [
        (":method", "GET"),
        (":scheme", "https"),
        (":authority", HOST),
        (":path", "/bytes/1000000"),
    ];
    let request = headers(&[&fields[..], &[("priority", "u=3")]].concat());
    for (update, winner) in [(None, 0), (Some(Duration::ZERO), 1), (Some(6 * RTT), 1)] {
        let world = slow_world(Limits::default());
        let (connection, mut control) = with_control_stream(&world).await;
        let fetch = async || {
            sleep(RTT).await;
            ask(&connection, request.clone()).await.unwrap();
            Instant::now()
        };
        let reprioritise = async {
            if let Some(delay) = update {
                sleep(delay).await;
                control.write_chunk(priority_update(4, "u=0")).await.unwrap();
            }
        };
        let (first, second, ()) = tokio::join!(biased; fetch(), fetch(), reprioritise);
        assert_eq!(usize::from(second < first), winner, "{update:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_must_name_a_request_that_the_client_may_send() {
    for (stream, is_allowed) in [(36, true), (40, false), (2, false)] {
        let world = slow_world(limits(|it| it.bidirectional_streams = 10));
        let (connection, mut control) = with_control_stream(&world).await;
        control.write_chunk(priority_update(stream, "u=0")).await.unwrap();
        let end = tokio::time::timeout(5 * RTT, connection.closed()).await;
        let is_refused =
            matches!(end, Ok(ConnectionError::ApplicationClosed { code: ID_ERROR, .. }));
        assert_eq!((end.is_err(), is_refused), (is_allowed, !is_allowed), "{stream}");
    }
}

#[tokio::test(start_paused = true)]
async fn goaway_does_not_wait_for_urgent_downloads() {
    let (world, (stop, stopped)) = (slow_world(Limits::default()), tokio::sync::oneshot::channel());
    let server = http3::serve(world.listen(world.server()), world.application(Router::new()));
    tokio::spawn(server.with_graceful_shutdown(async { stopped.await.unwrap() }).into_future());
    let (connection, _control) = with_control_stream(&world).await;
    let fields = [
        (":method", "GET"),
        (":scheme", "https"),
        (":authority", HOST),
        (":path", "/bytes/900000"),
    ];
    for _ in 0..8 {
        let (connection, request) =
            (connection.clone(), headers(&[&fields[..], &[("priority", "u=0, i")]].concat()));
        tokio::spawn(async move { ask(&connection, request).await });
    }
    let mut control = connection.accept_uni().await.unwrap().assume_replay_safe();
    control.read_chunk().await.unwrap();
    sleep(10 * RTT).await;
    let start = Instant::now();
    stop.send(()).unwrap();
    assert_eq!(control.read_chunk().await.unwrap().unwrap()[0], 0x07);
    assert!(round_trips_since(start) <= 2.0);
}
