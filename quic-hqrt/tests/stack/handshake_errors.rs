//! Whoever ends a handshake, or meets a broken rule, tells the peer (RFC 9000 §10.2).

use tempfile::NamedTempFile;

use crate::harness::*;
use crate::middlebox::Middlebox;
use crate::packets::{Kind, initial_secret, split};

const TRANSPORT_PARAMETER_ERROR: u64 = 0x8;
const FRAME_ENCODING_ERROR: u64 = 0x7;
const PROTOCOL_VIOLATION: u64 = 0xa;

/// Changes a packet's header or frames.
type Change = fn(&mut [u8], &mut Vec<u8>);

/// A client and a server with the keys in the open, so that a test can make either misbehave.
struct Pair {
    world: World,
    key_log: NamedTempFile,
    server: ServerConfig,
    groups: &'static str,
}

impl Pair {
    fn new(groups: &'static str) -> Self {
        let world = World::new();
        let server = world.server().build().unwrap();
        Self { world, key_log: NamedTempFile::new().unwrap(), server, groups }
    }

    /// A socket at which each packet of this kind arrives changed.
    fn socket(&self, direction: Direction, kind: Kind, change: Change) -> Middlebox {
        let (network, key_log) = (self.world.network.clone(), self.key_log.path().to_owned());
        let (socket, initial, sender) = match direction {
            Direction::ToServer => (network.server_socket(), "client in", "CLIENT"),
            Direction::ToClient => (network.client_socket(), "server in", "SERVER"),
        };
        let secret = move || {
            let label = match kind {
                Kind::ZeroRtt => "EARLY_TRAFFIC_SECRET",
                Kind::Handshake => "HANDSHAKE_TRAFFIC_SECRET",
                Kind::OneRtt => "TRAFFIC_SECRET_0",
                _ => {
                    let first = split(&network.captured()[0].payload).remove(0);
                    return Some(initial_secret(&first.destination, initial));
                }
            };
            let log = std::fs::read_to_string(&key_log).unwrap();
            let line = log.lines().rfind(|line| line.starts_with(&format!("{sender}_{label}")))?;
            hex::decode(line.rsplit(' ').next()?).ok()
        };
        Middlebox::new(socket, move |datagram| {
            let packets = split(&datagram.payload).into_iter().map(|packet| {
                match secret().filter(|secret| packet.kind == kind && packet.open(secret).is_some())
                {
                    Some(secret) => packet.resealed(&secret, change),
                    None => packet.bytes,
                }
            });
            let changed = packets.collect::<Vec<_>>().concat();
            datagram.payload[..changed.len()].copy_from_slice(&changed);
            true
        })
    }

    /// Asks a question, as early as it can.
    async fn connect(
        &self,
        client: impl Socket,
        server: impl Socket,
    ) -> Result<(), ConnectionError> {
        echo(Endpoint::server_on(self.server.clone(), server).unwrap());
        self.world.network.start_capture();
        let mut logs = Logs::default();
        logs.key_log = Some(self.key_log.path().into());
        let config = self.world.client_config().groups(self.groups).logs(logs);
        let config = config.cipher_suites([CipherSuite::Aes128Gcm]).build().unwrap();
        let connecting = Endpoint::client_on(client).connect(&config, Network::SERVER, HOST);
        let connection = connecting.early().await?.assume_replay_safe();
        match ask(&connection, "a question of some length").await {
            Err(StreamError::Connection(error)) => return Err(error),
            answer => answer.unwrap(),
        };
        leave(connection).await;
        Ok(())
    }

    /// The code that the client gets at once, if the server receives changed packets.
    async fn server_s_answer(&self, kind: Kind, change: Change) -> Option<u64> {
        let (start, server) = (Instant::now(), self.socket(Direction::ToServer, kind, change));
        let error = self.connect(self.world.network.client_socket(), server).await.err()?;
        assert!(start.elapsed() < 3 * RTT, "{error}");
        let ConnectionError::TransportClosed { code, .. } = error else { panic!("{error}") };
        Some(code)
    }
}

/// A hello of one datagram, and one of two.
const GROUPS: [&str; 2] = ["X25519", "X25519MLKEM768"];

/// The first transport parameter, which is an idle timeout of 30 s.
const IDLE_TIMEOUT: &[u8] = b"\x01\x04\x80\x00\x75\x30";

fn parameters_at(frames: &[u8]) -> Option<usize> {
    frames.windows(IDLE_TIMEOUT.len()).position(|bytes| bytes == IDLE_TIMEOUT)
}

fn replace_parameter(frames: &mut [u8], new: &[u8; 6]) {
    if let Some(start) = parameters_at(frames) {
        frames[start..][..6].copy_from_slice(new);
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_transport_parameters_get_their_error() {
    let changes: [(_, Change); 5] = [
        ("out of range", |_, frames| replace_parameter(frames, b"\x0e\x04\x80\0\0\x01")),
        ("only a server's", |_, frames| replace_parameter(frames, b"\x10\x04abcd")),
        ("cut short", |_, frames| replace_parameter(frames, b"\x01\x04\xc0\0\0\0")),
        ("bytes left over", |_, frames| replace_parameter(frames, b"\x01\x04\x3f\0\0\0")),
        ("none", |_, frames| {
            // An unknown extension takes their bytes.
            if let Some(start) = parameters_at(frames) {
                let rest = frames[start - 1] - 4;
                frames[start - 1..][..5].copy_from_slice(&[0, 0xfa, 0xfa, 0, rest]);
            }
        }),
    ];
    for groups in GROUPS {
        assert_eq!(Pair::new(groups).server_s_answer(Kind::Initial, |_, _| ()).await, None);
        for (name, change) in changes {
            let answer = Pair::new(groups).server_s_answer(Kind::Initial, change).await;
            assert_eq!(answer, Some(TRANSPORT_PARAMETER_ERROR), "{name}, {groups}");
        }
    }
}

async fn returning_pair() -> Pair {
    let pair = Pair::new(GROUPS[1]);
    assert_eq!(pair.server_s_answer(Kind::Initial, |_, _| ()).await, None);
    pair
}

fn replace_frames(frames: &mut [u8], new: &[u8]) {
    frames.fill(0);
    let start = frames.len() - new.len();
    frames[start..].copy_from_slice(new);
}

#[tokio::test(start_paused = true)]
async fn a_bad_frame_in_the_first_flight_gets_its_error() {
    let changes: [(_, Change, _); 6] = [
        (Kind::ZeroRtt, |_, _| (), None),
        (Kind::ZeroRtt, |_, all| replace_frames(all, b"\x06\0\x01x"), Some(PROTOCOL_VIOLATION)),
        (Kind::Initial, |_, all| replace_frames(all, b"\x1e"), Some(PROTOCOL_VIOLATION)),
        (Kind::Initial, |_, all| replace_frames(all, b"\x06\0\x09x"), Some(FRAME_ENCODING_ERROR)),
        (Kind::Initial, |_, all| replace_frames(all, b"\x21"), Some(FRAME_ENCODING_ERROR)),
        // STREAM_DATA_BLOCKED on a stream of the server's gets STREAM_STATE_ERROR.
        (Kind::ZeroRtt, |_, all| replace_frames(all, b"\x15\x03\x01"), Some(0x5)),
    ];
    for (index, (kind, change, code)) in changes.into_iter().enumerate() {
        assert_eq!(returning_pair().await.server_s_answer(kind, change).await, code, "{index}");
    }
}

const RESERVED_BITS: [Change; 2] = [
    |header, _| header[0] |= 0x08,
    |header, _| header[0] |= if header[0] & 0x80 == 0 { 0x10 } else { 0x04 },
];

#[tokio::test(start_paused = true)]
async fn a_server_refuses_reserved_bits() {
    for change in RESERVED_BITS {
        for kind in [Kind::Initial, Kind::Handshake, Kind::OneRtt] {
            let answer = Pair::new(GROUPS[1]).server_s_answer(kind, change).await;
            assert_eq!(answer, Some(PROTOCOL_VIOLATION), "{kind:?}");
        }
        let answer = returning_pair().await.server_s_answer(Kind::ZeroRtt, change).await;
        assert_eq!(answer, Some(PROTOCOL_VIOLATION));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_refuses_reserved_bits_and_the_server_hears_it() {
    for (change, kind) in RESERVED_BITS.into_iter().zip([Kind::Initial, Kind::OneRtt]) {
        let (mut pair, logs) = (Pair::new(GROUPS[1]), Qlogs::new());
        pair.server = pair.world.server().logs(logs.logs()).build().unwrap();
        let client = pair.socket(Direction::ToClient, kind, change);
        let error = pair.connect(client, pair.world.network.server_socket()).await.unwrap_err();
        assert!(matches!(error, ConnectionError::PeerMisbehaved(PROTOCOL_VIOLATION)), "{error}");
        sleep(RTT).await;
        let reasons = logs.words("server", "quic:packet_received", "/frames/0/reason");
        assert_eq!(reasons, ["reserved header bits are set"], "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_packet_without_the_fixed_bit_is_dropped() {
    let pair = Pair::new(GROUPS[1]);
    let server = pair.socket(Direction::ToServer, Kind::Initial, |header, _| header[0] &= !0x40);
    let error = pair.connect(pair.world.network.client_socket(), server).await.unwrap_err();
    assert!(matches!(error, ConnectionError::HandshakeTimeout), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_lost_refusal_is_repeated() {
    let world = World::new();
    let _server = world.listen(world.server().alpn(["other"]));
    world.lose(Direction::ToClient, [0]);
    let start = Instant::now();
    let error = world.connect(world.client_config().groups(GROUPS[0])).await.unwrap_err();
    assert!(matches!(error, ConnectionError::PeerAlert(120)), "{error}");
    // The client's first probe, after a second, is answered.
    assert!(start.elapsed() < Duration::from_millis(1100), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_flood_gets_few_repeats_of_a_refusal() {
    let world = World::new();
    let _server = world.listen(world.server().alpn(["other"]));
    world.network.start_capture();
    world.connect(world.client_config().groups(GROUPS[0])).await.unwrap_err();
    let Captured { client, payload, .. } = world.network.captured().remove(0);
    world.network.start_capture();
    for _ in 0..100 {
        world.network.inject(client, &payload);
        sleep(Duration::from_millis(1)).await;
    }
    sleep(RTT).await;
    assert_eq!(world.network.captured().len(), 100 + 7);
}

#[tokio::test(start_paused = true)]
async fn a_close_does_not_wait_for_the_congestion_window() {
    let world = World::new();
    let server = world.listen(world.server());
    let client = world.connect(world.client_config()).await.unwrap();
    let accepted = server.accept().await.unwrap();
    sleep(2 * RTT).await;
    world.lose(Direction::ToClient, 0..1000);
    let mut stream = client.open_uni().await.unwrap();
    let _ = tokio::time::timeout(RTT / 2, stream.write_chunk(pattern(1_000_000))).await;
    let start = Instant::now();
    client.close(7, b"");
    let error = accepted.closed().await;
    assert!(matches!(error, ConnectionError::ApplicationClosed { code: 7, .. }), "{error}");
    assert!(start.elapsed() < RTT, "{:?}", start.elapsed());
}
