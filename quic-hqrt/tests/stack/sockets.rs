//! Real UDP on loopback.

use std::net::{SocketAddr, UdpSocket};

use crate::harness::*;

fn server_on(address: &str) -> Option<(SocketAddr, ClientConfig)> {
    if UdpSocket::bind(address).is_err() {
        eprintln!("SKIPPED: this machine cannot bind {address}");
        return None;
    }
    let certificates = Certificates::request(["localhost"]).issue().unwrap();
    let config = ServerConfig::builder(certificates.identity().unwrap()).build().unwrap();
    let endpoint = Endpoint::server(config, address.parse().unwrap()).unwrap();
    let address = endpoint.local_address();
    echo(endpoint);
    Some((address, ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap()))
}

#[tokio::test(flavor = "multi_thread")]
async fn bulk_data_and_early_data_cross_ipv4_and_ipv6() {
    let routes = [
        ("127.0.0.1:0", "127.0.0.1"),
        ("[::1]:0", "::1"),
        ("[::]:0", "::1"),
        ("[::]:0", "127.0.0.2"),
        ("0.0.0.0:0", "127.0.0.2"),
    ];
    for (listen, reach) in routes {
        if UdpSocket::bind((reach, 0)).is_err() {
            eprintln!("SKIPPED: this machine has no {reach}");
            continue;
        }
        let Some((bound, config)) = server_on(listen) else { continue };
        let address = SocketAddr::new(reach.parse().unwrap(), bound.port());
        for is_return_visit in [false, true] {
            let early = Connecting::dial(&config, "localhost", 1)
                .addresses([address])
                .early()
                .await
                .unwrap();
            assert_eq!(early.is_early(), is_return_visit);
            let connection = early.assume_replay_safe();
            assert!(
                ask(&connection, pattern(3_000_000)).await.unwrap() == pattern(3_000_000),
                "{listen} from {reach}"
            );
            assert_eq!(
                connection.handshake().unwrap().has_post_quantum_early_data(),
                is_return_visit
            );
            assert_eq!(connection.remote_address(), address);
            leave(connection).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_client_socket_carries_many_connections_of_both_families() {
    let (Some((v4, v4_config)), Some((v6, v6_config))) =
        (server_on("127.0.0.1:0"), server_on("[::1]:0"))
    else {
        return;
    };
    let endpoint = Endpoint::client("[::]:0".parse().unwrap()).unwrap();
    let visits = (0..40).map(|index| {
        let connecting = if index % 2 == 0 {
            endpoint.connect(&v4_config, v4, "localhost")
        } else {
            endpoint.connect(&v6_config, v6, "localhost")
        };
        tokio::spawn(async move {
            ask(&connecting.await.unwrap(), pattern(index)).await.unwrap() == pattern(index)
        })
    });
    assert!(futures_util::future::try_join_all(visits).await.unwrap().iter().all(|whole| *whole));
    endpoint.wait_idle().await;
}

#[tokio::test]
async fn a_dead_first_address_costs_no_ticket_and_no_early_data() {
    let (alive, config) = server_on("127.0.0.1:0").unwrap();
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let closed = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for visit in 0..4 {
        let addresses = [closed, silent.local_addr().unwrap(), alive];
        let connection = Connecting::dial(&config, "localhost", 1)
            .addresses(addresses)
            .early()
            .await
            .unwrap()
            .assume_replay_safe();
        assert_eq!(ask(&connection, "hello").await.unwrap(), b"hello");
        assert_eq!(
            (
                connection.remote_address(),
                connection.handshake().unwrap().has_post_quantum_early_data()
            ),
            (alive, visit > 0)
        );
        leave(connection).await;
    }
    let refused = Connecting::dial(&config, "localhost", 1).addresses([closed]).await.unwrap_err();
    assert!(
        matches!(&refused, ConnectionError::Unreachable(cause) if cause.kind() == std::io::ErrorKind::ConnectionRefused),
        "{refused}"
    );
}

/// Round trips are counted as turns of the conversation, so a slow machine changes nothing.
/// On one thread, the request is always written before the first datagram leaves.
#[tokio::test]
async fn over_real_sockets_ten_kilobytes_need_one_flight_and_a_lost_datagram_one_repeat() {
    let round_trip = Duration::from_millis(300);
    let (address, config) = server_on("127.0.0.1:0").unwrap();
    let relay = link_emulator::Relay::start(address, Path::with_round_trip(round_trip)).unwrap();
    let connect = || Connecting::dial(&config, "localhost", 443).addresses([relay.address()]);
    leave(connect().await.unwrap()).await;

    for lose_first in [false, true] {
        sleep(round_trip).await;
        let mut path = Path::with_round_trip(round_trip);
        path.to_server.drops.extend(lose_first.then_some(0));
        // Only what the client sends before it hears the server gets through.
        path.to_server.drops.extend(1 + u64::from(lose_first)..100);
        relay.set_path(path);
        let connection = connect().early().await.unwrap().assume_replay_safe();
        assert_eq!(ask(&connection, "ten kilobytes").await.unwrap(), pattern(10_000));
        relay.set_path(Path::with_round_trip(round_trip));
        leave(connection).await;
    }
}
