//! No peer, and no failed send, degrades a socket for the other connections on it.

#![cfg(target_os = "linux")]

use std::net::{SocketAddr, UdpSocket};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Protocol, Type};

use crate::harness::*;

const PORT_ZERO: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

fn server_and_client() -> (Endpoint, ClientConfig) {
    let certificates = Certificates::request([HOST]).issue().unwrap();
    let config = ServerConfig::builder(certificates.identity().unwrap()).build().unwrap();
    let client = ClientConfig::builder().trust(certificates.trust().unwrap()).build().unwrap();
    (Endpoint::server(config, PORT_ZERO.into()).unwrap(), client)
}

async fn ecn_after_an_exchange(sender: &Connection, receiver: &Connection) -> EcnState {
    while sender.stats().ecn == EcnState::Testing {
        sender.send_datagram("marked").await.unwrap();
        let _ = receiver.recv_datagram().await.unwrap();
    }
    sender.stats().ecn
}

#[tokio::test]
async fn a_failed_send_leaves_gso_and_ecn_on() {
    let (server, config) = server_and_client();
    let endpoint = Endpoint::client(PORT_ZERO.into()).unwrap();
    let error = endpoint.connect(&config, PORT_ZERO.into(), HOST).await.unwrap_err();
    assert!(matches!(error, ConnectionError::Unreachable(_)), "{error}");

    let client = endpoint.connect(&config, server.local_address(), HOST).await.unwrap();
    let accepted = server.accept().await.unwrap();
    assert_eq!(ecn_after_an_exchange(&client, &accepted).await, EcnState::Capable);

    // With GRO, a batch that was sent in one piece arrives in one.
    let sink = tokio::net::UdpSocket::bind(SocketAddr::from(PORT_ZERO)).await.unwrap();
    setsockopt(&sink, sockopt::UdpGroSegment, &true).expect("GRO needs Linux 5.0");
    let other_config = server_and_client().1;
    tokio::spawn(endpoint.connect(&other_config, sink.local_addr().unwrap(), HOST).into_future());
    assert_eq!(sink.recv(&mut [0; 4000]).await.unwrap(), 2400);
}

#[tokio::test]
#[ignore = "needs a raw socket"]
async fn a_datagram_from_port_zero_leaves_ecn_on() {
    let raw = socket2::Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::UDP)).unwrap();
    let (server, config) = server_and_client();
    let address = server.local_address();
    let header = [0, address.port(), 8 + 1200, 0].map(u16::to_be_bytes);
    // A version that asks for Version Negotiation.
    let datagram = [header.as_flattened(), &[0xc0, 1, 2, 3, 4], &[0; 1195]].concat();
    UdpSocket::from(raw).send_to(&datagram, address).unwrap();

    let client = Connecting::dial(&config, HOST, 443).addresses([address]).await.unwrap();
    let accepted = server.accept().await.unwrap();
    assert_eq!(ecn_after_an_exchange(&accepted, &client).await, EcnState::Capable);
}
