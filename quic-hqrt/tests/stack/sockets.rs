//! Real UDP on loopback.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use quic_hqrt::messages::{Dialing, Listener, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

fn server_on(address: &str) -> (SocketAddr, ClientConfig) {
    let (certificates, config) = localhost();
    let endpoint = Endpoint::server(config.build().unwrap(), address.parse().unwrap()).unwrap();
    let address = endpoint.local_address();
    echo(endpoint);
    (address, ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn bulk_data_and_early_data_cross_ipv4() {
    cross(&[("127.0.0.1:0", "127.0.0.1"), ("0.0.0.0:0", "127.0.0.2")]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs IPv6 on loopback"]
async fn bulk_data_and_early_data_cross_ipv6_and_dual_stack_sockets() {
    cross(&[("[::1]:0", "::1"), ("[::]:0", "::1"), ("[::]:0", "127.0.0.2")]).await;
}

/// Each route is the address that a server binds, and the one at which a client reaches it.
async fn cross(routes: &[(&str, &str)]) {
    for (listen, reach) in routes {
        let (bound, config) = server_on(listen);
        let address = SocketAddr::new(reach.parse().unwrap(), bound.port());
        for is_resumed in [false, true] {
            let early = Connecting::dial(&config, "localhost", 1)
                .addresses([address])
                .early()
                .await
                .unwrap();
            assert_eq!(early.is_early(), is_resumed);
            let connection = early.assume_replay_safe();
            assert!(
                ask(&connection, pattern(3_000_000)).await.unwrap() == pattern(3_000_000),
                "{listen} from {reach}"
            );
            assert_eq!(connection.handshake().unwrap().has_post_quantum_early_data(), is_resumed);
            assert_eq!(connection.remote_address(), address);
            leave(connection).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs IPv6 on loopback"]
async fn one_client_socket_carries_many_connections_of_ipv4_and_ipv6() {
    let ((v4, v4_config), (v6, v6_config)) = (server_on("127.0.0.1:0"), server_on("[::1]:0"));
    let endpoint = Endpoint::client("[::]:0".parse().unwrap()).unwrap();
    let requests = (0..40).map(|index| {
        let connecting = if index % 2 == 0 {
            endpoint.connect(&v4_config, v4, "localhost")
        } else {
            endpoint.connect(&v6_config, v6, "localhost")
        };
        tokio::spawn(async move {
            ask(&connecting.await.unwrap(), pattern(index)).await.unwrap() == pattern(index)
        })
    });
    assert!(futures_util::future::try_join_all(requests).await.unwrap().iter().all(|whole| *whole));
    endpoint.wait_idle().await;
}

#[tokio::test]
async fn a_dead_first_address_costs_no_ticket_and_no_early_data() {
    let (alive, config) = server_on("127.0.0.1:0");
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let closed = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for round in 0..4 {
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
            (alive, round > 0)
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
    let (address, config) = server_on("127.0.0.1:0");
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

fn localhost() -> (Certificates, ServerConfigBuilder) {
    let certificates = Certificates::request(["localhost"]).issue().unwrap();
    let config = ServerConfig::builder(certificates.identity().unwrap());
    (certificates, config)
}

/// RFC 9000 §21.11.
#[tokio::test]
async fn an_endpoint_does_not_give_away_the_reset_tokens_of_another_with_the_same_config() {
    let config = localhost().1.build().unwrap();
    let [one, other] = [(); 2].map(|()| Endpoint::server(config.clone(), ANY_PORT).unwrap());
    let socket = tokio::net::UdpSocket::bind(ANY_PORT).await.unwrap();
    let token = async |endpoint: &Endpoint| {
        let mut reset = [0; 100];
        socket.send_to(&[0x40; 100], endpoint.local_address()).await.unwrap();
        let length = socket.recv(&mut reset).await.unwrap();
        reset[length - 16..length].to_vec()
    };
    assert_eq!(token(&one).await, token(&one).await);
    assert_ne!(token(&one).await, token(&other).await);
}

#[tokio::test]
#[ignore = "needs IPv6 on loopback"]
async fn on_hello_gets_an_ipv4_address_as_such_on_an_ipv6_socket() {
    for transport in [Transport::Quic, Transport::Dtls] {
        let ((certificates, config), seen) = (localhost(), Journal::default());
        let journal = seen.clone();
        let config = config.on_hello(move |_, client| journal.push(client.ip())).build().unwrap();
        let listener = Listener::bind(transport, config, "[::]:0".parse().unwrap()).unwrap();
        let address = SocketAddr::new(ANY_PORT.ip(), listener.local_address().port());
        let client = ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap();
        Dialing::new(transport, &client, "localhost", 443).addresses([address]).await.unwrap();
        assert_eq!(seen.take(), [ANY_PORT.ip()], "{transport:?}");
    }
}

#[tokio::test]
async fn h17_over_tcp_an_unsafe_request_that_an_earlier_hop_took_early_gets_425() {
    let (certificates, config) = localhost();
    let client = ClientConfig::builder().trust(certificates.trust().unwrap());
    let connector = tcp::Connector::new(client, &["http/1.1"]).unwrap();
    for (is_intermediary, method, header, status) in [
        (false, "POST", "Early-Data", "425"),
        (false, "POST", "Other", "200"),
        (false, "GET", "Early-Data", "200"),
        (true, "POST", "Early-Data", "200"),
    ] {
        let listener = tcp::Listener::bind(config.clone().build().unwrap(), ANY_PORT).unwrap();
        let socket = tokio::net::TcpStream::connect(listener.local_address()).await.unwrap();
        let server = tcp::serve(listener, axum::Router::new().fallback(async || ()));
        tokio::spawn(if is_intermediary { server.as_intermediary() } else { server }.into_future());
        let mut stream = connector.connect("localhost", socket).await.unwrap();
        let request = format!("{method} / HTTP/1.1\r\nHost: localhost\r\n{header}: 1\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut head = [0; 12];
        stream.read_exact(&mut head).await.unwrap();
        assert_eq!(str::from_utf8(&head[9..]), Ok(status), "{request}");
    }
}
