//! Nodes that share ticket keys, and a client of theirs, over real sockets.

use std::net::SocketAddr;
pub(crate) use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Once};
pub(crate) use std::time::Duration;

pub(crate) use quic_hqrt::EarlyDataReason::*;
pub(crate) use quic_hqrt::*;
use tokio::net::UdpSocket;
pub(crate) use tokio::time::sleep;
use tokio::time::timeout;

pub(crate) use crate::valkey::{KEY, Valkey};

/// Only ends a hang, so it is generous enough for a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A node's verdict on a hello's early data.
pub(crate) const ACCEPTED: Option<EarlyDataReason> = None;

pub(crate) async fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let wait = async {
        while !is_so() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

pub(crate) async fn connected(store: RedisReplayStore) -> Arc<RedisReplayStore> {
    store.start().await;
    until("the store is up", || store.is_up()).await;
    Arc::new(store)
}

/// Records a hello that is on time.
pub(crate) async fn record(store: &RedisReplayStore, hello: u128) -> Verdict {
    store.record(hello.to_be_bytes(), clock::wall() + Duration::from_secs(11)).await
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
        let hellos = Arc::<Mutex<Vec<Handshake>>>::default();
        let seen = hellos.clone();
        let mut limits = Limits::default();
        limits.replay_store_timeout = Duration::from_secs(5);
        let config = ServerConfig::builder(self.certificates.identity().unwrap())
            .ticket_keys(self.keys.clone())
            .replay_store(store)
            .limits(limits)
            .on_hello(move |hello, _| seen.lock().unwrap().push(hello.clone()));
        let endpoint = Endpoint::server(config.build().unwrap(), ([127, 0, 0, 1], 0).into());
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
        let visit = async {
            let (connection, mut answer) = self.send_request(node.address).await;
            assert_eq!(answer.read_to_end(100).await.unwrap(), b"request");
            assert!(connection.wait_for_tickets().await);
            connection.close(0, b"");
        };
        timeout(PATIENCE, visit).await.unwrap();
        self.early_runs.store(0, Ordering::SeqCst);
        node.next_hello().await
    }

    /// A visit with the newest ticket, which must resume.
    pub(crate) async fn revisit(&self, node: &Node) -> Option<EarlyDataReason> {
        let hello = self.handshake(node).await;
        assert_eq!(hello.kind, HandshakeKind::Resumed);
        hello.early_data_reason
    }

    /// Spends a ticket on a flight that reaches no node yet.
    pub(crate) async fn flight(&self) -> Flight {
        let tap = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let _request = self.send_request(tap.local_addr().unwrap()).await;
        let (mut datagrams, mut buffer, mut wait) = (Vec::new(), [0; 2000], PATIENCE);
        while let Ok(size) = timeout(wait, tap.recv(&mut buffer)).await {
            datagrams.push(buffer[..size.unwrap()].to_vec());
            wait = Duration::from_millis(20);
        }
        Flight(datagrams)
    }

    /// Checks how often the application has run a flight's request since the last visit.
    pub(crate) async fn assert_early_runs(&self, expected: usize) {
        until("the request has run", || self.early_runs.load(Ordering::SeqCst) >= expected).await;
        sleep(Duration::from_millis(100)).await;
        assert_eq!(self.early_runs.load(Ordering::SeqCst), expected);
    }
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
        let hello = self.next_hello().await;
        assert_eq!(hello.kind, HandshakeKind::Resumed);
        hello.early_data_reason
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
        assert!(timeout(PATIENCE, wait).await.is_ok(), "no {words:?} in {:?}", self.lines());
    }

    fn lines(&self) -> Vec<String> {
        let log = String::from_utf8_lossy(&LOG.lock().unwrap()[self.start..]).into_owned();
        log.lines().filter(|line| line.contains(&self.subject)).map(Into::into).collect()
    }
}
