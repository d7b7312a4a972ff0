//! ECN: marks, their validation, and the answer to congestion (RFC 9000 §13.4).

use crate::harness::*;
use crate::middlebox::{Middlebox, Sent};

const SIZE: usize = 2_000_000;

struct Upload {
    stats: Stats,
    round_trips: f64,
    sent: Vec<Sent>,
}

impl Upload {
    fn marked(&self) -> usize {
        self.sent.iter().filter(|sent| sent.ecn == Ecn::Ect0).count()
    }
}

/// Sends [`SIZE`] bytes to a server behind a router that does this to its datagrams.
async fn upload(ecn: bool, router: impl FnMut(&mut Datagram) -> bool + Send + 'static) -> Upload {
    let world = World::new();
    let socket = Middlebox::new(world.network.server_socket(), router);
    let server = Endpoint::server_on(world.server().build().unwrap(), socket).unwrap();
    let socket = Middlebox::new(world.network.client_socket(), |_| true);
    let (sent, config) = (socket.sent.clone(), world.client_config().ecn(ecn).build().unwrap());
    let client = Endpoint::client_on(socket).connect(&config, Network::SERVER, HOST).await.unwrap();

    let start = Instant::now();
    let send = async {
        let mut stream = client.open_uni().await.unwrap();
        stream.write_chunk(pattern(SIZE)).await.and_then(|()| stream.finish()).unwrap();
    };
    let receive = async {
        let stream = server.accept().await.unwrap().accept_uni().await.unwrap();
        stream.assume_replay_safe().read_to_end(SIZE).await.unwrap()
    };
    assert!(tokio::join!(send, receive).1 == pattern(SIZE));
    Upload { stats: client.stats(), round_trips: round_trips_since(start), sent: sent.take() }
}

fn rewrites_to(mark: Ecn) -> impl FnMut(&mut Datagram) -> bool {
    move |datagram| {
        if datagram.ecn == Ecn::Ect0 {
            datagram.ecn = mark;
        }
        true
    }
}

#[tokio::test(start_paused = true)]
async fn marks_begin_after_the_handshake_and_can_be_turned_off() {
    let on = upload(true, |_| true).await;
    assert_eq!((on.stats.ecn, on.stats.congestion_marks), (EcnState::Capable, 0));
    assert!(on.marked() > SIZE / 1472);
    assert!(on.sent.iter().all(|sent| sent.payload[0] & 0x80 == 0 || sent.ecn == Ecn::NotEct));

    let off = upload(false, |_| true).await;
    assert_eq!((off.stats.ecn, off.marked(), off.round_trips), (EcnState::Off, 0, on.round_trips));
}

#[tokio::test(start_paused = true)]
async fn a_congestion_mark_slows_the_sender_with_no_loss() {
    let mut count = 0;
    let congested = upload(true, move |datagram| {
        count += 1;
        if count % 100 == 0 && datagram.ecn == Ecn::Ect0 {
            datagram.ecn = Ecn::Ce;
        }
        true
    })
    .await;
    let stats = congested.stats;
    assert_eq!((stats.ecn, stats.packets_lost), (EcnState::Capable, 0));
    assert!(stats.congestion_marks >= 12, "{stats:?}");
    // A mark in 100 holds CUBIC's window near 12 packets. Undoing reductions would let it grow.
    let unmarked = upload(true, |_| true).await.round_trips;
    assert!(congested.round_trips > 5.0 * unmarked, "{unmarked} {}", congested.round_trips);
}

#[tokio::test(start_paused = true)]
async fn marking_stops_on_a_path_that_erases_changes_or_drops_marks() {
    for mark in [Ecn::NotEct, Ecn::Ect1, Ecn::Ce] {
        let upload = upload(true, rewrites_to(mark)).await;
        assert_eq!(upload.stats.ecn, EcnState::Failed, "{mark:?}");
        assert!(upload.marked() < 60, "{mark:?} {}", upload.marked());
    }
    let dropped = upload(true, |datagram| datagram.ecn == Ecn::NotEct).await;
    assert_eq!(dropped.stats.ecn, EcnState::Failed);
    assert!(dropped.marked() < 30, "{}", dropped.marked());
}

#[tokio::test(start_paused = true)]
async fn marking_comes_back_after_an_outage() {
    let mut outage_ends = None;
    let mut count = 0;
    let upload = upload(true, move |_| {
        count += 1;
        count < 200 || Instant::now() > *outage_ends.get_or_insert(Instant::now() + 20 * RTT)
    })
    .await;
    assert!(upload.stats.packets_lost > 0);
    assert_eq!(upload.stats.ecn, EcnState::Capable);
}

async fn kernel_carries_marks(listen: &str, reach: &str) {
    let certificates = Certificates::request([HOST]).issue().unwrap();
    let config = ServerConfig::builder(certificates.identity().unwrap()).build().unwrap();
    let server = Endpoint::server(config, listen.parse().unwrap()).unwrap();
    let port = server.local_address().port();
    echo(server);
    let config = ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap();
    let address = std::net::SocketAddr::new(reach.parse().unwrap(), port);
    let connection = Connecting::dial(&config, HOST, port).addresses([address]).await.unwrap();
    ask(&connection, pattern(100_000)).await.unwrap();
    assert_eq!(connection.stats().ecn, EcnState::Capable, "{listen} from {reach}");
}

#[tokio::test]
async fn the_kernel_carries_marks_over_ipv4() {
    kernel_carries_marks("127.0.0.1:0", "127.0.0.1").await;
}

#[tokio::test]
#[ignore = "needs IPv6 on loopback"]
async fn the_kernel_carries_marks_of_both_families_on_an_ipv6_socket() {
    kernel_carries_marks("[::]:0", "127.0.0.1").await;
    kernel_carries_marks("[::]:0", "::1").await;
}
