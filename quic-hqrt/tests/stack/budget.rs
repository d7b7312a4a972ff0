//! Stalled streams, slow readers and greedy addresses leave room for the others.

use std::convert::Infallible;
use std::future::{IntoFuture, pending};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Body;
use axum::routing::{get, post};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::harness::*;

const PIECE: usize = 128 << 10;
const SECOND: Duration = Duration::from_secs(1);

struct Site {
    world: World,
    config: ServerConfig,
    /// Bytes that the server has taken from the bodies of `/pieces`.
    read: Arc<AtomicUsize>,
}

impl Site {
    fn new(limits: Limits) -> Self {
        let (world, read) = (World::new(), Arc::<AtomicUsize>::default());
        let config = world.server().limits(limits).build().unwrap();
        let counter = read.clone();
        let pieces = async move || {
            Body::from_stream(stream::iter(0..4).map(move |_| {
                counter.fetch_add(PIECE, Ordering::Relaxed);
                Ok::<_, Infallible>(Bytes::from_static(&[0; PIECE]))
            }))
        };
        let deaf = async |_unread: Body| pending::<()>().await;
        let router = Router::new().route("/pieces", get(pieces)).route("/deaf", post(deaf));
        let endpoint = Endpoint::server_on(config.clone(), world.network.server_socket()).unwrap();
        tokio::spawn(http3::serve(endpoint, world.application(router)).into_future());
        Self { world, config, read }
    }

    /// A client on the address that ends in `host`.
    fn client(&self, host: u8, port: u16, stream_window: u64) -> http3::Client {
        let socket = self.world.network.socket(([203, 0, 113, host], port).into());
        let builder = self.world.client_builder().endpoint(Endpoint::client_on(socket));
        let limits = limits(|limits| limits.stream_window = stream_window);
        builder.quic(|quic| quic.limits(limits)).build().unwrap()
    }

    /// Leaves 100 downloads unread on each of `connections` from the address of host 1.
    fn open_unread(&self, connections: u16) {
        for client in (1..=connections).map(|port| self.client(1, port, 1000)) {
            tokio::spawn(async move {
                let _unread = join_all((0..100).map(|_| client.get(url("/pieces")))).await;
                pending::<()>().await
            });
        }
    }
}

async fn is_served(client: &http3::Client, size: usize) -> bool {
    let fetch = async { client.get(url(&format!("/bytes/{size}"))).await.ok()?.bytes().await.ok() };
    timeout(5 * SECOND, fetch).await.ok().flatten().is_some_and(|body| body == pattern(size))
}

fn upload(path: &str, size: usize) -> ::http::Request<Vec<u8>> {
    ::http::Request::post(url(path)).body(pattern(size)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn unread_responses_do_not_stall_a_client_s_other_requests() {
    let site = Site::new(Limits::default());
    let client = site.world.client();
    let unread = join_all((0..5).map(|_| client.get(url("/bytes/2000000")))).await;
    sleep(2 * SECOND).await;
    assert!(is_served(&client, 2_000_000).await);
    for response in unread {
        assert!(response.unwrap().bytes().await.unwrap() == pattern(2_000_000));
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_uploads_do_not_stall_a_server_s_connection() {
    let client = Site::new(Limits::default()).world.client();
    let stalled = join_all((0..5).map(|_| client.send(upload("/deaf", 2_000_000))));
    let other = async {
        sleep(2 * SECOND).await;
        client.send(upload("/echo", 2_000_000)).await.unwrap().bytes().await.unwrap()
    };
    tokio::select! {
        _ = stalled => panic!("the stalled uploads ended"),
        echoed = timeout(10 * SECOND, other) => assert!(echoed.unwrap() == pattern(2_000_000)),
    }
}

#[tokio::test(start_paused = true)]
async fn unread_downloads_are_read_little_ahead_and_then_shed() {
    let site = Site::new(Limits::default());
    site.open_unread(10);
    sleep(SECOND).await;
    // Without a bound it would be two pieces for each of the 1,000 streams.
    assert!(site.read.load(Ordering::Relaxed) < 500 * PIECE);
    for host in [1, 2] {
        assert!(is_served(&site.client(host, 999, 1 << 20), 1_000_000).await);
    }
    sleep(11 * SECOND).await;
    let usage = site.config.usage();
    assert!(usage.shed > 0 && usage.memory < 64 << 20, "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn while_there_is_room_a_paused_client_keeps_its_downloads() {
    let site = Site::new(Limits::default());
    site.open_unread(1);
    sleep(20 * SECOND).await;
    assert!(site.read.load(Ordering::Relaxed) >= 100 * PIECE);
    assert_eq!(site.config.usage().shed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_busy_address_that_reads_loses_nothing() {
    let site = Site::new(Limits::default());
    let fetch = async |client: &http3::Client| {
        let (mut response, mut size) = (client.get(url("/pieces")).await.unwrap(), 0);
        while let Some(piece) = response.chunk().await.unwrap() {
            size += piece.len();
        }
        size
    };
    let clients = [1, 2, 3].map(|port| site.client(1, port, 1 << 20));
    let sizes = join_all(clients.iter().flat_map(|client| (0..100).map(|_| fetch(client)))).await;
    assert_eq!((sizes, site.config.usage().shed), (vec![4 * PIECE; 300], 0));
}

#[tokio::test(start_paused = true)]
async fn past_the_memory_limit_only_the_largest_address_loses_connections() {
    for (memory, is_shed) in [(8 << 20, true), (1 << 30, false)] {
        let site = Site::new(limits(|limits| limits.memory = Some(memory)));
        let paused = site.client(2, 1, 1000).get(url("/bytes/100000")).await.unwrap();
        site.open_unread(1);
        sleep(SECOND).await;
        let usage = site.config.usage();
        assert!(usage.memory <= memory && (usage.shed > 0) == is_shed, "{usage:?}");
        assert!(paused.bytes().await.unwrap() == pattern(100_000));
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_has_every_connection_makes_room_for_one_that_is_validated() {
    let site = Site::new(limits(|limits| limits.connections = 3));
    let greedy = [1, 2, 3, 4].map(|port| site.client(1, port, 1 << 20));
    for (client, expected) in greedy.iter().zip([true, true, true, false]) {
        assert_eq!(is_served(client, 10).await, expected);
    }
    let other = site.client(2, 1, 1 << 20).get(url("/bytes/10")).await.unwrap();
    assert!(other.handshake().retry);
    assert_eq!((site.config.usage().shed, site.config.quic_load().connections), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_response_must_be_read_at_the_minimum_rate() {
    // A window takes 5 s to read.
    for (window, min_rate, is_whole) in [(100, 256, false), (100, 0, true), (4000, 256, true)] {
        let site = Site::new(limits(|limits| limits.min_rate = min_rate));
        let mut response = site.client(1, 1, window).get(url("/bytes/150000")).await.unwrap();
        let end = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => sleep(5 * SECOND * chunk.len() as u32 / window as u32).await,
                end => break end,
            }
        };
        assert_eq!(end.is_ok(), is_whole, "{window} {min_rate}");
    }
}
