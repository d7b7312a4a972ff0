//! Nodes that share ticket keys, and a client of theirs, over real sockets.

use std::net::SocketAddr;
pub(crate) use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once};
pub(crate) use std::time::{Duration, SystemTime};

pub(crate) use futures_util::future::join_all;
pub(crate) use quic_hqrt::EarlyDataReason::*;
pub(crate) use quic_hqrt::HandshakeKind::{Full, Resumed};
pub(crate) use quic_hqrt::*;
use tokio::net::UdpSocket;
pub(crate) use tokio::time::sleep;
use tokio::time::timeout;

pub(crate) use crate::valkey::Valkey;

/// Only ends a hang, so it is generous enough for a busy machine.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// A node's verdict on a hello's early data.
pub(crate) const ACCEPTED: Option<EarlyDataReason> = None;

pub(crate) async fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let wait = async {
        while !is_so() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(TIMEOUT, wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

pub(crate) async fn connected(store: RedisReplayStore) -> Arc<RedisReplayStore> {
    store.start().await;
    until("the store is up", || store.is_up()).await;
    Arc::new(store)
}

pub(crate) fn parse(url: &str) -> RedisReplayStore {
    RedisReplayStore::new(url, &Trust::system()).unwrap()
}

pub(crate) const SHARDS: usize = 16;

pub(crate) fn in_an_hour() -> SystemTime {
    clock::wall() + Duration::from_secs(3600)
}

pub(crate) fn secret(byte: u8) -> TicketSecret {
    TicketSecret::new([byte; 32])
}

pub(crate) fn first_use(byte: u8) -> Verdict {
    Verdict::FirstUse(secret(byte))
}

pub(crate) fn put(store: &RedisReplayStore, byte: u8) -> SecretId {
    store.put(&secret(byte), in_an_hour()).unwrap()
}

/// Puts a secret in each shard, and waits until the store has them.
pub(crate) async fn put_everywhere(store: &RedisReplayStore, byte: u8) -> [SecretId; SHARDS] {
    let ids = [(); SHARDS].map(|()| put(store, byte));
    settle(store).await;
    ids
}

/// Returns when the store has run all that this node has queued.
pub(crate) async fn settle(store: &RedisReplayStore) {
    join_all((0..SHARDS as u8).map(|shard| store.take([shard; 12]))).await;
}

pub(crate) async fn take_all(store: &RedisReplayStore, ids: &[SecretId]) -> Vec<Verdict> {
    let mut verdicts = join_all(ids.iter().map(|id| store.take(*id))).await;
    verdicts.dedup();
    verdicts
}

pub(crate) struct Fleet {
    pub(crate) keys: TicketKeys,
    certificates: Certificates,
    client: ClientConfig,
    early_runs: Arc<AtomicUsize>,
}

pub(crate) struct Node {
    address: SocketAddr,
    hellos: Arc<Mutex<Vec<Handshake>>>,
}

/// A client's first datagrams, with a request as early data.
pub(crate) struct Flight(Vec<Vec<u8>>);

impl Fleet {
    pub(crate) fn new() -> Self {
        let certificates = Certificates::request(["localhost"]).issue().unwrap();
        let client = ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap();
        Self { keys: TicketKeys::in_memory(), certificates, client, early_runs: Arc::default() }
    }

    /// Starts a node that echoes each stream.
    pub(crate) fn node(&self, store: Arc<impl ReplayStore>) -> Node {
        self.start_node(|config| config.replay_store(store))
    }

    pub(crate) fn node_without_a_store(&self) -> Node {
        self.start_node(|config| config)
    }

    fn start_node(&self, finish: impl FnOnce(ServerConfigBuilder) -> ServerConfigBuilder) -> Node {
        let hellos = Arc::<Mutex<Vec<Handshake>>>::default();
        let seen = hellos.clone();
        let mut limits = Limits::default();
        limits.replay_store_timeout = Duration::from_secs(5);
        let config = ServerConfig::builder(self.certificates.identity().unwrap())
            .ticket_keys(self.keys.clone())
            .limits(limits)
            .on_hello(move |hello, _| seen.lock().unwrap().push(hello.clone()));
        let endpoint =
            Endpoint::server(finish(config).build().unwrap(), ([127, 0, 0, 1], 0).into());
        let (endpoint, early_runs) = (endpoint.unwrap(), self.early_runs.clone());
        let address = endpoint.local_address();
        tokio::spawn(async move {
            while let Some(connection) = endpoint.accept().await {
                tokio::spawn(echo(connection, early_runs.clone()));
            }
        });
        Node { address, hellos }
    }

    async fn send_request(&self, address: SocketAddr) -> (Connection, RecvStream) {
        let dial = Connecting::dial(&self.client, "localhost", 443).addresses([address]);
        let connection = dial.early().await.unwrap().assume_replay_safe();
        let (mut send, receive) = connection.open_bi().await.unwrap();
        send.write_chunk("request").await.unwrap();
        send.finish().unwrap();
        (connection, receive)
    }

    /// Makes a request, which must be answered whatever becomes of the early data.
    pub(crate) async fn handshake(&self, node: &Node) -> Handshake {
        let request = async {
            let (connection, mut answer) = self.send_request(node.address).await;
            assert_eq!(answer.read_to_end(100).await.unwrap(), b"request");
            assert!(connection.wait_for_tickets().await);
            let seen = connection.established().await.unwrap();
            connection.close(0, b"");
            seen
        };
        let seen = timeout(TIMEOUT, request).await.unwrap();
        assert!(seen.kind == Resumed || is_post_quantum(&seen), "{seen:?}");
        self.early_runs.store(0, Ordering::SeqCst);
        node.next_hello().await
    }

    /// A connection with the newest ticket, which has a secret in the store.
    pub(crate) async fn resume(&self, node: &Node) -> Option<EarlyDataReason> {
        verdict_on(&self.handshake(node).await)
    }

    /// A connection with the newest ticket, which must be like an ordinary one of hybrid TLS.
    pub(crate) async fn assert_plain_resumption(&self, node: &Node) {
        let hello = self.handshake(node).await;
        assert_eq!((hello.kind, hello.early_data), (Resumed, EarlyData::NotOffered));
        assert_ne!(hello.hqrt, Some(Mode::Inherit));
        assert!(is_post_quantum(&hello), "{hello:?}");
    }

    /// Spends a ticket on a flight that reaches no node yet.
    pub(crate) async fn flight(&self) -> Flight {
        let tap = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let _request = self.send_request(tap.local_addr().unwrap()).await;
        let (mut datagrams, mut buffer, mut wait) = (Vec::new(), [0; 2000], TIMEOUT);
        while let Ok(size) = timeout(wait, tap.recv(&mut buffer)).await {
            datagrams.push(buffer[..size.unwrap()].to_vec());
            wait = Duration::from_millis(20);
        }
        Flight(datagrams)
    }

    /// Checks how often the application has run a flight's request since the last connection.
    pub(crate) async fn assert_early_runs(&self, expected: usize) {
        until("the request has run", || self.early_runs.load(Ordering::SeqCst) >= expected).await;
        sleep(Duration::from_millis(100)).await;
        assert_eq!(self.early_runs.load(Ordering::SeqCst), expected);
    }
}

fn is_post_quantum(hello: &Handshake) -> bool {
    hello.hqrt == Some(Mode::Kem) || hello.group.contains("MLKEM")
}

/// A ticket whose secret the store does not give is not resumed.
fn verdict_on(hello: &Handshake) -> Option<EarlyDataReason> {
    assert_eq!(hello.kind == Resumed, hello.early_data_reason == ACCEPTED, "{hello:?}");
    hello.early_data_reason
}

async fn echo(connection: Connection, early_runs: Arc<AtomicUsize>) {
    while let Ok(streams) = connection.accept_bi().await {
        let (is_early, (mut send, mut receive)) =
            (streams.is_early(), streams.assume_replay_safe());
        let Ok(request) = receive.read_to_end(100).await else { return };
        early_runs.fetch_add(is_early.into(), Ordering::SeqCst);
        let _ = send.write_chunk(request).await.and_then(|()| send.finish());
    }
}

impl Node {
    /// A node takes a second copy for part of the first connection, so give each to another node.
    pub(crate) async fn receive(&self, flight: &Flight) -> Option<EarlyDataReason> {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        for datagram in &flight.0 {
            socket.send_to(datagram, self.address).await.unwrap();
        }
        verdict_on(&self.next_hello().await)
    }

    async fn next_hello(&self) -> Handshake {
        until("the node has had a hello", || !self.hellos.lock().unwrap().is_empty()).await;
        self.hellos.lock().unwrap().remove(0)
    }
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl std::io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The warnings from now on that mention a subject. All tests share one log.
pub(crate) struct Warnings {
    subject: String,
    start: usize,
}

impl Warnings {
    pub(crate) fn about(subject: impl ToString) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
            log.with_writer(|| LogWriter).init();
        });
        Self { subject: subject.to_string(), start: LOG.lock().unwrap().len() }
    }

    pub(crate) fn count(&self, words: &str) -> usize {
        self.lines().iter().filter(|line| line.contains(words)).count()
    }

    pub(crate) async fn wait_for(&self, words: &str) {
        let wait = async {
            while self.count(words) == 0 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        assert!(timeout(TIMEOUT, wait).await.is_ok(), "no {words:?} in {:?}", self.lines());
    }

    fn lines(&self) -> Vec<String> {
        let log = String::from_utf8_lossy(&LOG.lock().unwrap()[self.start..]).into_owned();
        log.lines().filter(|line| line.contains(&self.subject)).map(Into::into).collect()
    }
}
