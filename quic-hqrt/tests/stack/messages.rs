//! The message API. Each test runs over QUIC DATAGRAM and over DTLS.

use quic_hqrt::messages::{Channel, Dialing, Listener, Transport};

use crate::harness::*;
use crate::replay::Faulty;

const TRANSPORTS: [Transport; 2] = [Transport::Quic, Transport::Dtls];

/// Each message that the server's application got, and whether it was early.
pub(crate) type Heard = Journal<(Vec<u8>, bool)>;

pub(crate) struct Exchange {
    pub(crate) handshake: Handshake,
    pub(crate) round_trips: f64,
    pub(crate) captured: Vec<Captured>,
}

impl Exchange {
    pub(crate) fn first_flight(&self) -> &[Captured] {
        let answer = self.captured.iter().position(|one| one.direction == Direction::ToClient);
        &self.captured[..answer.unwrap()]
    }
}

impl World {
    /// Echoes, except that it answers "N bytes" with as many.
    pub(crate) fn echo_messages(&self, transport: Transport, config: ServerConfigBuilder) -> Heard {
        self.echo_with(transport, config.build().unwrap())
    }

    pub(crate) fn echo_with(&self, transport: Transport, config: ServerConfig) -> Heard {
        let listener = Listener::on(transport, config, self.network.server_socket()).unwrap();
        let heard = Heard::default();
        let journal = heard.clone();
        tokio::spawn(async move {
            while let Some(channel) = listener.accept().await {
                let journal = journal.clone();
                tokio::spawn(async move {
                    while let Ok(message) = channel.recv().await {
                        let (is_early, message) =
                            (message.is_early(), message.assume_replay_safe());
                        journal.push((message.to_vec(), is_early));
                        let size = str::from_utf8(&message)
                            .ok()
                            .and_then(|text| text.strip_suffix(" bytes"));
                        let reply =
                            size.map_or(message.to_vec(), |size| pattern(size.parse().unwrap()));
                        let _ = channel.send(reply).await;
                    }
                });
            }
        });
        heard
    }

    pub(crate) fn dial(&self, transport: Transport, config: ClientConfigBuilder) -> Dialing {
        let dialing = Dialing::new(transport, &config.build().unwrap(), HOST, 443);
        dialing.through(self.network.client_socket(), Network::SERVER)
    }

    pub(crate) async fn open(&self, transport: Transport, config: ClientConfigBuilder) -> Channel {
        self.dial(transport, config).early().await.unwrap().assume_replay_safe()
    }

    /// Wakes, sends `message` until it is taken, gets the reply, and sleeps.
    pub(crate) async fn wake(
        &self,
        transport: Transport,
        config: ClientConfigBuilder,
        message: &[u8],
    ) -> Exchange {
        self.network.start_capture();
        let (start, channel) = (Instant::now(), self.open(transport, config).await);
        channel.send(message.to_vec()).await.unwrap();
        channel.resend_refused().await.unwrap();
        let _reply = channel.recv().await.unwrap();
        let round_trips = round_trips_since(start);
        assert!(channel.wait_for_tickets().await);
        channel.close().await;
        sleep(RTT).await;
        Exchange {
            handshake: channel.handshake().unwrap(),
            round_trips,
            captured: self.network.captured(),
        }
    }
}

fn heard(message: &[u8], is_early: bool) -> (Vec<u8>, bool) {
    (message.to_vec(), is_early)
}

#[tokio::test(start_paused = true)]
async fn a_resumed_connection_is_one_datagram_out_and_the_reply_after_one_round_trip() {
    for transport in TRANSPORTS {
        let world = World::new();
        let server = world.echo_messages(transport, world.server());
        let first = world.wake(transport, world.client_config(), b"first").await;
        assert_eq!(
            (first.handshake.hqrt, first.handshake.early_data),
            (Some(Mode::Kem), EarlyData::NotOffered)
        );
        for _ in 0..3 {
            let connect = world.wake(transport, world.client_config(), &pattern(500)).await;
            assert_eq!(
                (connect.first_flight().len(), connect.round_trips),
                (1, 1.0),
                "{transport}"
            );
            let Handshake { hqrt, ticket_origin, early_data, early_bytes, .. } = connect.handshake;
            assert_eq!((hqrt, ticket_origin), (Some(Mode::Inherit), Some(Origin::Hqrt)));
            assert_eq!((early_data, early_bytes), (EarlyData::Accepted, 500));
        }
        assert_eq!(server.take()[..2], [heard(b"first", false), heard(&pattern(500), true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rekey_keeps_the_sender_awake_for_two_round_trips() {
    for transport in TRANSPORTS {
        let world = World::new();
        world.echo_messages(transport, world.server().compact_hops(0));
        world.wake(transport, world.client_config(), b"first").await;
        let (start, channel) = (Instant::now(), world.open(transport, world.client_config()).await);
        channel.send("again").await.unwrap();
        assert!(channel.wait_for_tickets().await);
        assert_eq!(channel.handshake().unwrap().hqrt, Some(Mode::Kem));
        assert_eq!(round_trips_since(start), 2.0, "{transport}");
    }
}

#[tokio::test(start_paused = true)]
async fn h16_a_replayed_flight_delivers_its_message_once() {
    // A slow store is waited for. The control is a store that erases nothing.
    for (delay_ms, never_erases, deliveries) in [(0, false, 1), (20, false, 1), (0, true, 4)] {
        for transport in TRANSPORTS {
            let world = World::new();
            let store = Faulty::new(delay_ms, never_erases);
            let server = world.echo_messages(transport, world.server().replay_store(store));
            world.wake(transport, world.client_config(), b"first").await;
            server.take();
            let connect = world.wake(transport, world.client_config(), b"open the door").await;
            world.forget();
            for port in 1..=3 {
                world.network.inject(([192, 0, 2, 99], port).into(), &connect.captured[0].payload);
            }
            sleep(5 * RTT).await;
            assert_eq!(
                server.take(),
                vec![heard(b"open the door", true); deliveries],
                "{transport}"
            );
            assert_eq!(world.verdicts(), [(!never_erases).then_some(EarlyDataReason::Replay); 3]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn h17_a_delayed_copy_is_never_confirmed() {
    for transport in TRANSPORTS {
        let world = World::new();
        let config = world.server().build().unwrap();
        world.echo_with(transport, config.clone());
        world.wake(transport, world.client_config(), b"first").await;
        let listener = Listener::on(transport, config, world.network.server_socket()).unwrap();
        for is_honest in [true, false] {
            world.lose(Direction::ToClient, if is_honest { 0..0 } else { 0..1000 });
            let client = world.open(transport, world.client_config()).await;
            client.send("pay").await.unwrap();
            let channel = listener.accept().await.unwrap();
            let message = channel.recv().await.unwrap();
            assert!(message.is_early());
            assert_eq!(message.confirmed().await.is_ok(), is_honest, "{transport}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_sender_learns_of_a_refusal_and_can_send_again() {
    for transport in TRANSPORTS {
        // Lost ticket keys, and a store that is too slow.
        for keeps_keys in [false, true] {
            let (world, keys) = (World::new(), TicketKeys::in_memory());
            let config = world.server().replay_store(Faulty::new(500, false));
            world.echo_messages(transport, config.clone().ticket_keys(keys.clone()));
            world.wake(transport, world.client_config(), b"first").await;
            let server = world.echo_messages(
                transport,
                if keeps_keys { config.ticket_keys(keys) } else { config },
            );

            let channel = world.open(transport, world.client_config()).await;
            for message in ["one", "two"] {
                channel.send(message).await.unwrap();
            }
            assert_eq!(channel.take_refused().await.unwrap(), ["one", "two"], "{transport}");
            assert_eq!(channel.handshake().unwrap().early_data, EarlyData::Refused);
            sleep(5 * RTT).await;
            assert_eq!(server.take(), []);

            world.forget();
            world.wake(transport, world.client_config(), b"again").await;
            assert_eq!(server.take().len(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_message_gets_the_limit_and_one_at_the_limit_arrives() {
    for transport in TRANSPORTS {
        for payload in [1200, 1452] {
            let (world, limits) = (World::new(), limits(|limits| limits.message_payload = payload));
            world.echo_messages(transport, world.server().limits(limits.clone()));
            world.wake(transport, world.client_config(), b"first").await;
            world.network.start_capture();
            let channel = world.open(transport, world.client_config().limits(limits)).await;
            let Err(DatagramError::TooLarge(limit)) = channel.send(pattern(2000)).await else {
                panic!()
            };
            assert!((payload - 40..payload).contains(&limit), "{transport} {limit}");
            assert!(matches!(
                channel.send(pattern(limit + 1)).await,
                Err(DatagramError::TooLarge(_))
            ));
            channel.send(pattern(limit)).await.unwrap();
            assert_eq!(channel.recv().await.unwrap().confirmed().await.unwrap(), pattern(limit));

            let sizes: Vec<_> =
                world.network.captured().iter().map(|one| one.payload.len()).collect();
            assert!(sizes.iter().all(|size| *size <= payload));
            let large = sizes.iter().filter(|size| **size > 1200).count();
            assert_eq!(
                large,
                if payload > 1200 { 2 } else { 0 },
                "only the message and its echo: {transport} {sizes:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_that_the_network_makes_is_delivered_once() {
    for transport in TRANSPORTS {
        let world = World::new();
        let server = world.echo_messages(transport, world.server());
        world.network.set_path(Path::with_round_trip(RTT).each_way(|link| link.duplication = 1.0));
        for message in [b"first", b"early"] {
            world.wake(transport, world.client_config(), message).await;
        }
        assert_eq!(server.take(), [heard(b"first", false), heard(b"early", true)], "{transport}");
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_percent_loss_with_reordering_completes_with_ml_dsa_87() {
    let request = Certificates::request([HOST]).algorithm(Algorithm::MlDsa87).intermediates(1);
    let certificates = request.issue().unwrap();
    let limits = limits(|limits| {
        (limits.message_payload, limits.handshake_timeout) = (1452, Duration::from_secs(30))
    });
    for (transport, seed) in
        TRANSPORTS.into_iter().flat_map(|one| (0..100).map(move |seed| (one, seed)))
    {
        let world = World::with_certificates(certificates.clone());
        world.echo_messages(transport, world.server().limits(limits.clone()));
        let mut path = Path::with_round_trip(RTT)
            .each_way(|link| (link.loss, link.reordering) = (0.2, (0.2, RTT / 2)));
        path.seed = seed;
        world.network.set_path(path);
        for message in [1000, 1360, 1000, 1360].map(pattern) {
            let channel =
                world.dial(transport, world.client_config().limits(limits.clone())).early().await;
            let channel = channel
                .unwrap_or_else(|error| panic!("{transport} {seed}: {error}"))
                .assume_replay_safe();
            let reply = loop {
                channel
                    .send(message.clone())
                    .await
                    .unwrap_or_else(|error| panic!("{transport} {seed}: {error}"));
                if let Ok(reply) =
                    tokio::time::timeout(Duration::from_secs(1), channel.recv()).await
                {
                    break reply.unwrap_or_else(|error| panic!("{transport} {seed}: {error}"));
                }
            };
            assert_eq!(reply.assume_replay_safe(), message);
            channel.wait_for_tickets().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn h8_h9_policies_hold() {
    for transport in TRANSPORTS {
        let world = World::new();
        let classical = || world.client_config().groups("X25519");
        let server = world.echo_messages(transport, world.server());
        for _ in 0..2 {
            world.wake(transport, classical().classical_early_data(true), b"secret").await;
        }
        assert_eq!(server.take(), [heard(b"secret", false), heard(b"secret", false)]);

        let plain = || world.client_config().policy(Policy::Off);
        for (policy, refused, alert) in
            [(Policy::RequirePq, classical(), 71), (Policy::Require, plain(), 109)]
        {
            world.echo_messages(transport, world.server().policy(policy));
            let outcome = world.dial(transport, refused).await;
            assert!(
                matches!(outcome, Err(ConnectionError::PeerAlert(got)) if got == alert),
                "{outcome:?}"
            );
            world.dial(transport, world.client_config()).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn h13_a_server_that_turns_classical_never_gets_the_message() {
    for transport in TRANSPORTS {
        let world = World::new();
        world.echo_messages(transport, world.server());
        world.wake(transport, world.client_config(), b"first").await;
        let server = world.echo_messages(transport, world.server().groups("X25519"));
        let channel = world.open(transport, world.client_config()).await;
        channel.send("secret").await.unwrap();
        let outcome = channel.resend_refused().await;
        assert!(
            matches!(outcome, Err(DatagramError::Connection(ConnectionError::Downgrade))),
            "{outcome:?}"
        );
        assert!(matches!(
            world.dial(transport, world.client_config()).await,
            Err(ConnectionError::Downgrade)
        ));
        assert_eq!(server.take(), []);

        // The control: a client that does not know better is served.
        world
            .wake(transport, world.client_config().tickets(TicketCache::in_memory()), b"hello")
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn client_certificates_are_checked_and_carried_by_tickets() {
    let request = Certificates::request(["sensor"]).for_client().algorithm(Algorithm::MlDsa87);
    let [sensor, untrusted] = [(); 2].map(|()| request.clone().intermediates(2).issue().unwrap());
    for transport in TRANSPORTS {
        let world = World::new();
        let host = Host::new(["*"], world.certificates.identity().unwrap());
        let host = host.client_auth(ClientAuth::Required(sensor.trust().unwrap()));
        let server = world.echo_messages(transport, ServerConfig::for_hosts([host]));
        let showing = |own: &Certificates| world.client_config().identity(own.identity().unwrap());
        for client in [showing(&untrusted), world.client_config()] {
            let channel = world.open(transport, client).await;
            channel.send("let me in").await.unwrap();
            assert!(matches!(channel.closed().await, ConnectionError::PeerAlert(_)), "{transport}");
        }
        assert_eq!(server.take(), []);
        for message in [b"first", b"early"] {
            world.wake(transport, showing(&sensor), message).await;
        }
        assert_eq!(server.take(), [heard(b"first", false), heard(b"early", true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn peers_that_the_application_has_yet_to_accept_count_towards_the_limit() {
    for transport in TRANSPORTS {
        let world = World::new();
        let allowing = |count| {
            // A queue may be as long as its user likes.
            let change =
                |all: &mut Limits| (all.connections, all.datagram_queue) = (count, usize::MAX);
            world.server().limits(limits(change))
        };
        let config = allowing(2).build().unwrap();
        let listener =
            Listener::on(transport, config.clone(), world.network.server_socket()).unwrap();
        let connect = async || {
            let client = world.client_config().tickets(TicketCache::disabled());
            let Ok(channel) = world.dial(transport, client).await else { return false };
            sleep(RTT).await;
            channel.close().await;
            sleep(Duration::from_secs(10)).await;
            true
        };
        assert_eq!([connect().await, connect().await, connect().await], [true, true, false]);
        config.reload(allowing(3)).unwrap();
        assert_eq!([connect().await, connect().await], [true, false]);
        for _ in 0..3 {
            listener.accept().await.unwrap();
        }
        assert!(connect().await, "{transport:?}");
    }
}
