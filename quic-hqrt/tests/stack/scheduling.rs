//! Which task runs a request, and which datagram carries its acknowledgement.

use axum::Router;
use axum::extract::Path as Segment;
use axum::routing::get;

use crate::harness::*;

/// When each datagram of one direction was sent, in milliseconds after the first of either.
fn times(world: &World, direction: Direction) -> Vec<u128> {
    let captured = world.network.captured();
    let theirs = captured.iter().filter(|datagram| datagram.direction == direction);
    theirs.map(|datagram| (datagram.sent - captured[0].sent).as_millis()).collect()
}

fn task() -> String {
    tokio::task::id().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_request_gets_a_task_of_its_own_only_if_it_waits() {
    let world = World::new();
    let slow = async || {
        sleep(Duration::from_millis(1)).await;
        task()
    };
    let router = Router::new().route("/quick", get(async || task())).route("/slow", get(slow));
    world.serve_router(world.server(), router);
    let client = world.client();
    let mut tasks = Vec::new();
    for path in ["/quick", "/slow", "/quick", "/slow"] {
        tasks.push(client.get(url(path)).await.unwrap().text().await.unwrap());
    }
    assert_eq!(tasks[0], tasks[2]);
    assert!(tasks[1] != tasks[0] && tasks[3] != tasks[0] && tasks[1] != tasks[3]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_in_the_connection_s_task_ends_only_its_request() {
    let world = World::new();
    let panics = get(async || -> &'static str { panic!("the handler's fault") });
    world.serve_router(world.server(), Router::new().route("/panic", panics));
    let client = world.client();
    let connection = client.get(url("/bytes/1")).await.unwrap().connection().clone();
    let failure = client.get(url("/panic")).await;
    assert!(matches!(failure, Err(http3::Error::Abandoned(0x102))), "{failure:?}");
    assert_eq!(client.get(url("/bytes/1")).await.unwrap().status(), 200);
    assert!(connection.close_reason().is_none());
    assert_eq!(world.hellos.take().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_ack_travels_with_a_response_that_comes_within_10_ms() {
    // The request arrives at 20 ms, and the client too waits before it acknowledges.
    for (delay, from_server, from_client) in
        [(0, &[20][..], [0, 50]), (5, &[25], [0, 55]), (15, &[30, 35], [0, 65])]
    {
        let world = World::new();
        let wait = async |Segment(delay): Segment<u64>| {
            if delay > 0 {
                sleep(Duration::from_millis(delay)).await;
            }
        };
        world.serve_router(world.server(), Router::new().route("/wait/{delay}", get(wait)));
        let client = world.client();
        client.get(url("/wait/0")).await.unwrap();
        sleep(10 * RTT).await;
        world.network.start_capture();
        client.get(url(&format!("/wait/{delay}"))).await.unwrap().bytes().await.unwrap();
        sleep(10 * RTT).await;
        assert_eq!(times(&world, Direction::ToClient), from_server, "{delay}");
        assert_eq!(times(&world, Direction::ToServer), from_client, "{delay}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_packet_or_a_gap_is_acknowledged_at_once() {
    for (packets, lost, acknowledged_at) in [(1, None, 30), (2, None, 20), (2, Some(0), 20)] {
        let world = World::new();
        let server = world.listen(world.server());
        let client = world.connect(world.client_config()).await.unwrap();
        let _accepted = server.accept().await;
        sleep(10 * RTT).await;
        world.lose(Direction::ToServer, lost);
        world.network.start_capture();
        for _ in 0..packets {
            client.send_datagram(vec![0; 1000]).await.unwrap();
        }
        sleep(RTT).await;
        assert_eq!(times(&world, Direction::ToClient), [acknowledged_at], "{packets} {lost:?}");
    }
}
