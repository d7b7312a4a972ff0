//! Makes a client and a server, set up as quic-hqrt sets them up, with connection IDs that a fuzzer
//! can learn.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use boring::asn1::Asn1Time;
use boring::ec::{EcGroup, EcKey};
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::PKey;
use boring::ssl::{SelectCertError, SslContextBuilder, SslMethod};
use boring::x509::X509;
use quiche::{Config, Connection, ConnectionId, PreferredAddress, RecvInfo};

pub(super) const V1: u32 = quiche::PROTOCOL_VERSION;
pub(super) const V2: u32 = quiche::PROTOCOL_VERSION_V2;

const PREFERRED_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 444);

// The bits of a pair's options.
pub(super) const SERVER_PREFERS_V2: u8 = 1;
pub(super) const CLIENT_STARTS_IN_V2: u8 = 2;
pub(super) const HAS_PREFERRED_ADDRESS: u8 = 4;
pub(super) const RESUMES: u8 = 8;
/// Its flight is over the amplification limit, and it cannot open the client's ticket.
pub(super) const OTHER_SERVER: u8 = 16;
pub(super) const EMPTY_CLIENT_ID: u8 = 32;
pub(super) const SHORT_LIVED_KEYS: u8 = 64;
pub(super) const QLOG: u8 = 128;

struct Fixture {
    configs: [Config; 2],
    session: Vec<u8>,
}

thread_local!(static FIXTURE: RefCell<Fixture> = RefCell::new(Fixture::new()));

/// No packet leaves the process: these only name the paths.
pub(super) fn client_address(number: u8) -> SocketAddr {
    ([192, 0, 2, 1], 1000 + u16::from(number)).into()
}

pub(super) fn server_address(is_preferred: bool) -> SocketAddr {
    ([192, 0, 2, 2], PREFERRED_ADDRESS.port() - u16::from(!is_preferred)).into()
}

pub(super) fn id(is_server: bool, number: u8) -> ConnectionId<'static> {
    [[u8::from(is_server), number]; 4].concat().into()
}

impl Fixture {
    fn new() -> Self {
        let mut configs = [config(0), config(20)];
        let session = first_session(&mut configs[0]);
        Self { configs, session }
    }
}

/// Runs a full handshake, and returns the session that the client gets.
fn first_session(config: &mut Config) -> Vec<u8> {
    let (here, there) = (client_address(0), server_address(false));
    let mut client = quiche::connect(None, &id(false, 0), here, there, config).unwrap();
    let mut server = quiche::accept(&id(true, 0), None, there, here, config).unwrap();
    let deliver = |sender: &mut Connection, receiver: &mut Connection| {
        let mut datagram = [0; 1500];
        while let Ok((length, info)) = sender.send(&mut datagram) {
            let info = RecvInfo { from: info.from, to: info.to };
            receiver.recv(&mut datagram[..length], info).unwrap();
        }
    };
    for _ in 0..3 {
        deliver(&mut client, &mut server);
        deliver(&mut server, &mut client);
    }
    client.session().unwrap().into()
}

fn config(extra_certificates: usize) -> Config {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
    let (mut certificate, today) = (X509::builder().unwrap(), Asn1Time::days_from_now(0).unwrap());
    certificate.set_pubkey(&key).unwrap();
    certificate.set_not_before(&today).unwrap();
    certificate.set_not_after(&today).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    let certificate = certificate.build();

    let mut tls = SslContextBuilder::new(SslMethod::tls()).unwrap();
    tls.set_certificate(&certificate).unwrap();
    tls.set_private_key(&key).unwrap();
    for _ in 0..extra_certificates {
        tls.add_extra_chain_cert(certificate.clone()).unwrap();
    }
    tls.set_select_certificate_callback(|mut hello| {
        let version = Connection::negotiate_version_in_handshake(&mut hello);
        version.map(drop).map_err(|_| SelectCertError::ERROR)
    });

    let mut config = Config::with_boring_ssl_ctx_builder(V1, tls).unwrap();
    config.set_application_protos(&[b"fuzz"]).unwrap();
    config.enable_early_data();
    config.set_initial_max_streams_bidi(4);
    config.set_initial_max_streams_uni(4);
    config.set_initial_max_stream_data_bidi_local(6000);
    config.set_initial_max_stream_data_bidi_remote(6000);
    config.set_initial_max_stream_data_uni(6000);
    config.set_initial_max_data(10_000);
    config.enable_dgram(true, 4, 4);
    config.set_enable_send_streams_blocked(true);
    config.pack_stream_frames(true);
    config.enable_bulk_tuning(true);
    config
}

/// A client and a server that have yet to send.
pub(super) fn connections(options: u8) -> [Connection; 2] {
    let has = |option| options & option != 0;
    FIXTURE.with_borrow_mut(|Fixture { configs, session }| {
        let (here, there) = (client_address(0), server_address(false));
        let client_id = if has(EMPTY_CLIENT_ID) { ConnectionId::default() } else { id(false, 0) };
        let mut client = quiche::connect(None, &client_id, here, there, &mut configs[0]).unwrap();
        let config = &mut configs[usize::from(has(OTHER_SERVER))];
        let mut server = quiche::accept(&id(true, 0), None, there, here, config).unwrap();

        client.set_versions(&[V1, V2]).unwrap();
        client.start_in_version(if has(CLIENT_STARTS_IN_V2) { V2 } else { V1 }, None).unwrap();
        server.set_versions(if has(SERVER_PREFERS_V2) { &[V2, V1] } else { &[V1, V2] }).unwrap();
        if has(HAS_PREFERRED_ADDRESS) {
            let address = PreferredAddress { v4: Some(PREFERRED_ADDRESS), v6: None };
            server.set_preferred_address(address, &id(true, u8::MAX), u128::MAX).unwrap();
        }
        if has(RESUMES) {
            client.set_session(session).unwrap();
        }
        [client, server].map(|mut quic| {
            quic.enable_flight_retransmission();
            quic.pad_with_frames();
            quic.enable_path_management();
            quic.enable_ecn();
            if has(RESUMES) {
                quic.remember_rtt(Duration::from_millis(50));
            }
            if has(SHORT_LIVED_KEYS) {
                quic.set_packets_per_key(4);
            }
            if has(QLOG) {
                quic.set_qlog(Box::new(std::io::sink()), String::new(), String::new());
            }
            quic
        })
    })
}
