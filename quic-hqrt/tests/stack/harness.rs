//! A server and its clients on a 40 ms path, in virtual time.

use std::future::IntoFuture;
use std::sync::{Arc, Mutex};
pub(crate) use std::time::Duration;

use axum::Router;
use axum::extract::{Path as Segment, Request};
use axum::middleware::{Next, from_fn};
use axum::routing::{any, get};
pub(crate) use link_emulator::{Captured, Direction, Network, Path};
use quic_hqrt::http3::{Client, ClientBuilder, RequestContext};
pub(crate) use quic_hqrt::*;
use tokio::task::JoinHandle;
pub(crate) use tokio::time::{Instant, sleep};

pub(crate) use crate::qlog_files::Qlogs;

pub(crate) const RTT: Duration = Duration::from_millis(40);
pub(crate) const HOST: &str = "a.test";

pub(crate) fn url(path: &str) -> String {
    format!("https://{HOST}{path}")
}

pub(crate) fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

/// Bytes in which a lost, repeated or swapped piece shows.
pub(crate) fn pattern(size: usize) -> Vec<u8> {
    (0..size as u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect()
}

/// What a test's server has seen since it was last asked.
pub(crate) struct Journal<T>(Arc<Mutex<Vec<T>>>);

impl<T> Journal<T> {
    pub(crate) fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Journal<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

pub(crate) struct World {
    pub(crate) network: Network,
    pub(crate) certificates: Certificates,
    pub(crate) tickets: TicketCache,
    pub(crate) server_state: (TicketKeys, Arc<MemoryReplayStore>),
    /// What the server decided about each ClientHello.
    pub(crate) hellos: Journal<Handshake>,
    /// Each request that the application ran, as `GET /path`, with ` early` if it was.
    pub(crate) runs: Journal<String>,
}

pub(crate) struct Fetched {
    pub(crate) handshake: Handshake,
    pub(crate) body: Vec<u8>,
    /// To the last byte, to the nearest half.
    pub(crate) round_trips: f64,
    pub(crate) captured: Vec<Captured>,
    pub(crate) kem_operations: u32,
}

impl Fetched {
    pub(crate) fn lost_any(&self) -> bool {
        self.captured.iter().any(|datagram| datagram.arrives.is_none())
    }

    /// What the client sent before the server said anything.
    pub(crate) fn first_flight(&self) -> Vec<Captured> {
        self.captured
            .iter()
            .take_while(|datagram| datagram.direction == Direction::ToServer)
            .cloned()
            .collect()
    }
}

pub(crate) fn round_trips_since(start: Instant) -> f64 {
    (2.0 * start.elapsed().div_duration_f64(RTT)).round() / 2.0
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with_certificates(Certificates::request([HOST, "b.test"]).issue().unwrap())
    }

    pub(crate) fn with_certificates(certificates: Certificates) -> Self {
        Self {
            network: Network::in_virtual_time(Path::with_round_trip(RTT)),
            certificates,
            tickets: TicketCache::in_memory(),
            server_state: (TicketKeys::in_memory(), Arc::new(MemoryReplayStore::new(1000))),
            hellos: Journal::default(),
            runs: Journal::default(),
        }
    }

    pub(crate) fn server(&self) -> ServerConfigBuilder {
        let hellos = self.hellos.clone();
        ServerConfig::builder(self.certificates.identity().unwrap())
            .on_hello(move |hello, _| hellos.push(hello.clone()))
    }

    /// A server that has the ticket keys and the secrets of all others that this has made.
    pub(crate) fn same_server(&self) -> ServerConfigBuilder {
        let (keys, store) = self.server_state.clone();
        self.server().ticket_keys(keys).replay_store(store)
    }

    /// Takes the place of any earlier server.
    pub(crate) fn listen(&self, config: ServerConfigBuilder) -> Endpoint {
        Endpoint::server_on(config.build().unwrap(), self.network.server_socket()).unwrap()
    }

    /// Serves `/bytes/N`, and echoes the body on any other path. All but `/not-early` may be early.
    pub(crate) fn serve(&self, config: ServerConfigBuilder) -> JoinHandle<std::io::Result<()>> {
        self.serve_router(config, Router::new())
    }

    pub(crate) fn serve_router(
        &self,
        config: ServerConfigBuilder,
        router: Router,
    ) -> JoinHandle<std::io::Result<()>> {
        let server = http3::serve(self.listen(config), self.application(router));
        tokio::spawn(
            server.allow_early(|request| request.uri().path() != "/not-early").into_future(),
        )
    }

    pub(crate) fn application(&self, router: Router) -> Router {
        let runs = self.runs.clone();
        router
            .route("/bytes/{size}", get(async |Segment(size)| pattern(size)))
            .fallback(any(async |request: Request| axum::body::Body::new(request.into_body())))
            .layer(from_fn(move |request: Request, next: Next| {
                let is_early = request.extensions().get::<RequestContext>().unwrap().is_early;
                runs.push(format!(
                    "{} {}{}",
                    request.method(),
                    request.uri().path(),
                    if is_early { " early" } else { "" }
                ));
                next.run(request)
            }))
    }

    pub(crate) fn client_config(&self) -> ClientConfigBuilder {
        ClientConfig::builder()
            .trust(self.certificates.trust().unwrap())
            .tickets(self.tickets.clone())
    }

    pub(crate) fn client_builder(&self) -> ClientBuilder {
        Client::builder()
            .quic(|_| self.client_config())
            .endpoint(Endpoint::client_on(self.network.client_socket()))
            .resolve(HOST, 443, [Network::SERVER])
            .resolve("b.test", 443, [Network::SERVER])
    }

    pub(crate) fn client(&self) -> Client {
        self.client_builder().build().unwrap()
    }

    pub(crate) fn client_with(
        &self,
        change: impl FnOnce(ClientConfigBuilder) -> ClientConfigBuilder,
    ) -> Client {
        self.client_builder().quic(change).build().unwrap()
    }

    pub(crate) fn connect(&self, config: ClientConfigBuilder) -> Connecting {
        Endpoint::client_on(self.network.client_socket()).connect(
            &config.build().unwrap(),
            Network::SERVER,
            HOST,
        )
    }

    /// A connection for one GET of 1 kB, by a new client with the world's tickets.
    pub(crate) async fn fetch_small(&self) -> Fetched {
        self.fetch("/bytes/1000").await
    }

    pub(crate) async fn fetch(&self, path: &str) -> Fetched {
        self.fetch_with(&self.client(), get_request(path)).await
    }

    /// Loses these of the datagrams from now on, counting from 0.
    pub(crate) fn lose(&self, direction: Direction, indices: impl IntoIterator<Item = u64>) {
        let mut path = Path::with_round_trip(RTT);
        match direction {
            Direction::ToServer => path.to_server.drops.extend(indices),
            Direction::ToClient => path.to_client.drops.extend(indices),
        }
        self.network.set_path(path);
    }

    pub(crate) async fn fetch_with(
        &self,
        client: &Client,
        request: ::http::Request<impl Into<http3::RequestBody>>,
    ) -> Fetched {
        self.network.start_capture();
        let start = Instant::now();
        let response = client.send(request).await.unwrap();
        assert_eq!(response.status(), 200);
        let (handshake, connection) = (response.handshake().clone(), response.connection().clone());
        let body = response.bytes().await.unwrap().to_vec();
        let round_trips = round_trips_since(start);
        client.close().await;
        sleep(RTT).await;
        Fetched {
            handshake,
            body,
            round_trips,
            captured: self.network.captured(),
            kem_operations: connection.stats().kem_operations,
        }
    }

    /// Makes a first connection, and forgets what the server saw of it.
    pub(crate) async fn get_tickets(&self) -> Fetched {
        let fetched = self.fetch_small().await;
        self.forget();
        fetched
    }

    pub(crate) fn forget(&self) {
        self.hellos.take();
        self.runs.take();
    }

    /// The early-data reason of each hello since the last call; `None` means accepted.
    pub(crate) fn verdicts(&self) -> Vec<Option<EarlyDataReason>> {
        self.hellos.take().iter().map(|hello| hello.early_data_reason).collect()
    }
}

pub(crate) fn get_request(path: &str) -> ::http::Request<()> {
    ::http::Request::get(url(path)).body(()).unwrap()
}

/// Answers each bidirectional stream with its own bytes, unless it asks for "ten kilobytes", and each
/// datagram with itself.
pub(crate) fn echo(endpoint: Endpoint) -> Journal<(Vec<u8>, bool)> {
    let journal = Journal::default();
    let seen = journal.clone();
    tokio::spawn(async move {
        while let Some(connection) = endpoint.accept().await {
            let (datagrams, seen_datagrams, seen) =
                (connection.clone(), seen.clone(), seen.clone());
            tokio::spawn(async move {
                while let Ok(datagram) = datagrams.recv_datagram().await {
                    let (is_early, datagram) = (datagram.is_early(), datagram.assume_replay_safe());
                    seen_datagrams.push((datagram.to_vec(), is_early));
                    let _ = datagrams.send_datagram(datagram).await;
                }
            });
            tokio::spawn(async move {
                while let Ok(streams) = connection.accept_bi().await {
                    let (is_early, (mut send, mut receive), seen) =
                        (streams.is_early(), streams.assume_replay_safe(), seen.clone());
                    tokio::spawn(async move {
                        let Ok(message) = receive.read_to_end(usize::MAX).await else { return };
                        seen.push((message.clone(), is_early));
                        let message =
                            if message == b"ten kilobytes" { pattern(10_000) } else { message };
                        let _ = send.write_chunk(message).await.and_then(|()| send.finish());
                    });
                }
            });
        }
    });
    journal
}

pub(crate) async fn ask(
    connection: &Connection,
    message: impl Into<bytes::Bytes>,
) -> Result<Vec<u8>, StreamError> {
    let (mut send, mut receive) = connection.open_bi().await?;
    send.write_chunk(message).await?;
    send.finish()?;
    receive.read_to_end(usize::MAX).await
}

pub(crate) async fn leave(connection: Connection) {
    assert!(connection.wait_for_tickets().await);
    connection.close(0, b"");
    connection.closed().await;
    sleep(RTT).await;
}
