//! H15: resumption ends with the first certificate of the verified chain to expire.

use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use boring::asn1::Asn1Time;
use boring::ec::{EcGroup, EcKey};
use boring::hash::MessageDigest;
use boring::nid::Nid;
use boring::pkey::{PKey, Private};
use boring::ssl::{Ssl, SslContext, SslMethod, SslSession, SslSessionCacheMode, SslVersion};
use boring::x509::extension::{BasicConstraints, SubjectAlternativeName};
use boring::x509::{X509, X509Name};
use quic_hqrt::messages::Transport;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The place of the certificate that expires first. The last is the control.
const SHORT_LIVED: [Option<usize>; 4] = [Some(0), Some(1), Some(2), None];

/// A root, an intermediate and a leaf.
struct Chain {
    certificates: Vec<X509>,
    key: PKey<Private>,
}

impl Chain {
    fn new(short_lived: Option<usize>, life: Duration) -> Self {
        let time = |time: std::time::SystemTime| {
            Asn1Time::from_unix(time.duration_since(UNIX_EPOCH).unwrap().as_secs() as _).unwrap()
        };
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let (mut certificates, mut issuer_key) = (Vec::<X509>::new(), None::<PKey<Private>>);
        for (place, common_name) in ["root", "intermediate", HOST].into_iter().enumerate() {
            let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
            let mut name = X509Name::builder().unwrap();
            name.append_entry_by_nid(Nid::COMMONNAME, common_name).unwrap();
            let (name, mut new) = (name.build(), X509::builder().unwrap());
            let life = if short_lived == Some(place) { life } else { YEAR };
            new.set_version(2).unwrap();
            new.set_subject_name(&name).unwrap();
            new.set_issuer_name(certificates.last().map_or(&name, |it| it.subject_name())).unwrap();
            new.set_not_before(&time(clock::wall() - HOUR)).unwrap();
            new.set_not_after(&time(clock::wall() + life)).unwrap();
            new.set_pubkey(&key).unwrap();
            let extension = match common_name {
                HOST => {
                    SubjectAlternativeName::new().dns(HOST).build(&new.x509v3_context(None, None))
                }
                _ => BasicConstraints::new().ca().build(),
            };
            new.append_extension(&extension.unwrap()).unwrap();
            new.sign(issuer_key.as_ref().unwrap_or(&key), MessageDigest::sha256()).unwrap();
            certificates.push(new.build());
            issuer_key = Some(key);
        }
        Self { certificates, key: issuer_key.unwrap() }
    }

    fn identity(&self) -> Identity {
        let chain = [2, 1].map(|place| self.certificates[place].to_pem().unwrap()).concat();
        Identity::from_pem(&chain, &self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }

    fn trust(&self) -> Trust {
        Trust::from_pem(&self.certificates[0].to_pem().unwrap()).unwrap()
    }

    fn required_by(&self, certificates: &Certificates) -> ServerConfigBuilder {
        let host = Host::new([HOST], certificates.identity().unwrap());
        ServerConfig::for_hosts([host.client_auth(ClientAuth::Required(self.trust()))])
    }
}

/// Connects every 20 hours, so that only a succession of tickets reaches the chain's end after 50.
async fn outlives_the_chain(
    world: &World,
    transport: Transport,
    (server, client): (ServerConfigBuilder, ClientConfigBuilder),
) -> bool {
    let heard = world.echo_messages(transport, server);
    world.wake(transport, client.clone(), b"first").await;
    for pause in [20 * HOUR, 20 * HOUR, 10 * HOUR - MINUTE] {
        sleep(pause).await;
        let exchange = world.wake(transport, client.clone(), b"in time").await;
        assert_eq!(exchange.handshake.kind, HandshakeKind::Resumed);
    }
    heard.take();
    sleep(2 * MINUTE).await;
    if let Ok(channel) = world.dial(transport, client).early().await {
        let channel = channel.assume_replay_safe();
        let _ = channel.send("late").await;
        let _ = channel.resend_refused().await;
    }
    sleep(10 * RTT).await;
    !heard.take().is_empty()
}

#[tokio::test(start_paused = true)]
async fn h15_a_client_resumes_until_the_servers_chain_expires() {
    for transport in [Transport::Quic, Transport::Dtls] {
        for short_lived in SHORT_LIVED {
            let world = World::new();
            let chain = Chain::new(short_lived, 50 * HOUR);
            let client = world.client_config().trust(chain.trust());
            let ends = (ServerConfig::builder(chain.identity()), client);
            let outlives = outlives_the_chain(&world, transport, ends).await;
            assert_eq!(outlives, short_lived.is_none(), "{transport:?} {short_lived:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn h15_a_server_resumes_until_the_clients_chain_expires() {
    for transport in [Transport::Quic, Transport::Dtls] {
        for short_lived in SHORT_LIVED {
            let world = World::new();
            let chain = Chain::new(short_lived, 50 * HOUR);
            let client = world.client_config().identity(chain.identity());
            let ends = (chain.required_by(&world.certificates), client);
            let outlives = outlives_the_chain(&world, transport, ends).await;
            assert_eq!(outlives, short_lived.is_none(), "{transport:?} {short_lived:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_verifies_nothing_resumes_on_an_expired_chain() {
    let world = World::new();
    let server = ServerConfig::builder(Chain::new(Some(2), 50 * HOUR).identity());
    let client = world.client_config().trust(Trust::dangerously_anyone());
    assert!(outlives_the_chain(&world, Transport::Quic, (server, client)).await);
}

/// The client goes by the real clock, so it offers its ticket however late the server finds it.
#[tokio::test]
async fn h15_over_tcp_neither_a_ticket_nor_a_connection_outlasts_the_clients_chain() {
    clock::follow_tokio();
    let certificates = Certificates::request([HOST]).issue().unwrap();
    for version in [SslVersion::TLS1_2, SslVersion::TLS1_3] {
        for short_lived in SHORT_LIVED {
            clock::step_wall_to(std::time::SystemTime::now());
            let chain = Chain::new(short_lived, HOUR);
            let config = chain.required_by(&certificates).build().unwrap();
            let mut listener =
                tcp::Listener::bind(config.clone(), ([127, 0, 0, 1], 0).into()).unwrap();
            let (address, seen) = (listener.local_address(), Journal::default());
            let journal = seen.clone();
            tokio::spawn(async move {
                loop {
                    let mut stream = listener.accept().await;
                    journal.push(stream.handshake().clone());
                    let _ = stream.write_all(b"!").await;
                    let _ = stream.read_u8().await;
                }
            });

            let ticket = Arc::new(Mutex::new(None::<SslSession>));
            let (mut client, kept) =
                (SslContext::builder(SslMethod::tls()).unwrap(), ticket.clone());
            client.set_max_proto_version(Some(version)).unwrap();
            client.set_certificate(&chain.certificates[2]).unwrap();
            client.add_extra_chain_cert(chain.certificates[1].clone()).unwrap();
            client.set_private_key(&chain.key).unwrap();
            client.set_session_cache_mode(SslSessionCacheMode::CLIENT);
            client.set_new_session_callback(move |_, new| *kept.lock().unwrap() = Some(new));
            let client = client.build();
            let connect = async || {
                let mut ssl = Ssl::new(&client).unwrap();
                ssl.set_hostname(HOST).unwrap();
                if let Some(ticket) = &*ticket.lock().unwrap() {
                    boringssl_patches::ConnectionExt::offer_ticket(
                        &mut *ssl,
                        &ticket.to_der().unwrap(),
                    )
                    .unwrap();
                }
                let socket = tokio::net::TcpStream::connect(address).await.unwrap();
                let stream = tokio_boring::SslStreamBuilder::new(ssl, socket).connect().await;
                stream.ok()?.read_u8().await.ok()?;
                seen.take().pop()
            };

            let (full, resumed) = (connect().await.unwrap(), connect().await.unwrap());
            assert_eq!([full.kind, resumed.kind], [HandshakeKind::Full, HandshakeKind::Resumed]);
            let speak =
                || [&full, &resumed].map(|it| config.hosts().for_request(it, None).is_some());
            assert_eq!(speak(), [true; 2]);
            clock::step_wall_to(clock::wall() + HOUR + MINUTE);
            let late = connect().await.map(|handshake| handshake.kind);
            let expected = short_lived.is_none().then_some(HandshakeKind::Resumed);
            assert_eq!(late, expected, "{version:?} {short_lived:?}");
            assert_eq!(speak(), [short_lived.is_none(); 2], "{version:?} {short_lived:?}");
        }
    }
}
