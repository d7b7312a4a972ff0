//! Several hosts on one server, client certificates, and reloading.

use std::convert::identity;
use std::time::SystemTime;

use crate::harness::*;

fn host(world: &World, name: &str) -> Host {
    Host::new([name], world.certificates.identity().unwrap())
}

fn start(world: &World, config: ServerConfigBuilder) -> (ServerConfig, Endpoint) {
    let config = config.build().unwrap();
    (config.clone(), Endpoint::server_on(config, world.network.server_socket()).unwrap())
}

/// The server's view of one connection, if the handshake finishes.
async fn meet(world: &World, server: &Endpoint, client: ClientConfigBuilder) -> Option<Handshake> {
    let connection = world.connect(client).early().await.ok()?.assume_replay_safe();
    let accepted = tokio::time::timeout(10 * RTT, server.accept()).await.ok()??;
    let handshake = accepted.established().await.ok()?;
    leave(connection).await;
    Some(handshake)
}

#[tokio::test(start_paused = true)]
async fn exact_names_come_before_wildcards_and_those_before_the_catch_all() {
    let world = World::new();
    let names = ["*", "*.a.test", "www.a.test", "::1"];
    let hosts =
        ServerConfig::for_hosts(names.map(|name| host(&world, name))).build().unwrap().hosts();
    let asked = ["a.test", "x.y.a.test", "x.a.test", "WWW.a.test.", "[0::1]"];
    assert_eq!(asked.map(|name| hosts.find(Some(name))), [0, 0, 1, 2, 3].map(Some));
    assert_eq!(hosts.find(None), Some(3), "a client that dials an address sends no name");
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_tickets_and_the_replay_store() {
    let world = World::new();
    let (config, endpoint) = start(&world, world.server());
    let server = http3::serve(endpoint, world.application(axum::Router::new()));
    tokio::spawn(server.allow_early(|_| true).into_future());
    world.get_tickets().await;
    let flight = world.fetch_small().await.first_flight();

    assert!(config.reload(world.server().groups("nonsense")).is_err());
    config.reload(world.server().ticket_keys(TicketKeys::in_memory())).unwrap();
    world.forget();
    world.network.inject(([192, 0, 2, 99], 1).into(), &flight[0].payload);
    sleep(RTT).await;
    assert!(world.fetch_small().await.handshake.has_post_quantum_early_data());
    assert_eq!(world.verdicts(), [Some(EarlyDataReason::Replay), None]);
    assert_eq!(world.runs.take(), ["GET /bytes/1000 early"]);
}

#[tokio::test(start_paused = true)]
async fn a_connection_speaks_only_for_a_host_whose_policy_it_still_meets() {
    let world = World::new();
    let hosts = |policy| {
        ServerConfig::for_hosts([host(&world, HOST).policy(policy), host(&world, "b.test")])
    };
    let (config, endpoint) = start(&world, hosts(Policy::Prefer));
    let client = || world.client_config().tickets(TicketCache::in_memory());
    let mut handshakes = Vec::new();
    for client in [client().groups("X25519"), client().policy(Policy::Off), client()] {
        handshakes.push(meet(&world, &endpoint, client).await.unwrap());
    }
    for (policy, served) in [(Policy::Prefer, 3), (Policy::RequirePq, 2), (Policy::Require, 1)] {
        config.reload(hosts(policy)).unwrap();
        let hosts = config.hosts();
        let answered = handshakes.iter().filter_map(|one| hosts.for_request(one, Some(HOST)));
        assert_eq!(answered.count(), served, "{policy}");
    }
}

#[tokio::test(start_paused = true)]
async fn h15_a_ticket_holds_its_client_certificate_until_that_or_its_trust_ends() {
    let (world, now, hour) = (World::new(), SystemTime::now(), Duration::from_secs(3600));
    let request = Certificates::request(["alice"]).for_client().valid(now - hour, now + hour);
    let [alice, other] =
        [(); 2].map(|()| request.clone().algorithm(Algorithm::MlDsa44).issue().unwrap());
    let trusting = |issuer: &Certificates| {
        let auth = ClientAuth::Required(issuer.trust().unwrap());
        ServerConfig::for_hosts([host(&world, HOST).client_auth(auth)])
    };
    let (config, endpoint) = start(&world, trusting(&alice));
    let as_alice = || world.client_config().identity(alice.identity().unwrap());

    meet(&world, &endpoint, as_alice()).await.unwrap();
    let resumed = meet(&world, &endpoint, as_alice()).await.unwrap();
    assert!(resumed.has_post_quantum_early_data());
    assert_eq!(resumed.client_certificate.as_ref().unwrap().common_name.as_deref(), Some("alice"));
    assert_eq!(meet(&world, &endpoint, world.client_config()).await, None);

    let before = config.hosts();
    config.reload(trusting(&other)).unwrap();
    assert_eq!(meet(&world, &endpoint, as_alice()).await, None);
    assert_eq!(config.hosts().for_request(&resumed, None), None);

    config.reload(trusting(&alice)).unwrap();
    meet(&world, &endpoint, as_alice()).await.unwrap();
    assert_eq!(before.for_request(&resumed, None), Some(0));
    sleep(hour + RTT).await;
    assert_eq!(before.for_request(&resumed, None), None);
    assert_eq!(meet(&world, &endpoint, as_alice()).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_named_host_takes_the_same_client_signatures_as_a_catch_all() {
    let alice = Certificates::request(["alice"]).for_client().algorithm(Algorithm::Ed25519);
    let alice = alice.issue().unwrap();
    for name in ["*", HOST] {
        let world = World::new();
        let host = host(&world, name).client_auth(ClientAuth::Required(alice.trust().unwrap()));
        let (_, endpoint) = start(&world, ServerConfig::for_hosts([host]));
        let client = world.client_config().identity(alice.identity().unwrap());
        assert!(meet(&world, &endpoint, client).await.is_some(), "{name}");
    }
}

/// Whether a full handshake with one host, and then a resumed one, may speak for `b.test`.
async fn shares(
    first_host: impl FnOnce(Host) -> Host,
    wanted: impl FnOnce(Host) -> Host,
    client: impl Fn(ClientConfigBuilder) -> ClientConfigBuilder,
) -> [bool; 2] {
    let world = World::new();
    let hosts = [first_host(host(&world, HOST)), wanted(host(&world, "b.test"))];
    let (config, endpoint) = start(&world, ServerConfig::for_hosts(hosts));
    let mut verdicts = [false; 2];
    for verdict in &mut verdicts {
        let handshake = meet(&world, &endpoint, client(world.client_config())).await.unwrap();
        assert_eq!(config.hosts().for_request(&handshake, Some(HOST)), Some(0));
        *verdict = config.hosts().for_request(&handshake, Some("B.test.")) == Some(1);
    }
    verdicts
}

const BOTH: [bool; 2] = [true; 2];
const NEITHER: [bool; 2] = [false; 2];
const ONLY_FULL: [bool; 2] = [true, false];

#[tokio::test(start_paused = true)]
async fn a_connection_speaks_for_another_host_that_could_have_made_its_handshake() {
    type Change<T> = fn(T) -> T;
    let classical: Change<ClientConfigBuilder> =
        |it| it.groups("X25519").classical_early_data(true);
    let browser: Change<ClientConfigBuilder> = |it| it.policy(Policy::Off);
    let cases: [(Change<Host>, Change<ClientConfigBuilder>, _); 13] = [
        (identity, identity, BOTH),
        (|it| it.policy(Policy::Require), identity, BOTH),
        (|it| it.policy(Policy::Require), browser, NEITHER),
        (|it| it.policy(Policy::RequirePq), browser, BOTH),
        (|it| it.policy(Policy::RequirePq), classical, NEITHER),
        (|it| it.groups("X25519MLKEM768"), identity, BOTH),
        (|it| it.groups("SecP384r1MLKEM1024:X25519"), identity, NEITHER),
        (|it| it.compact_hops(0), identity, ONLY_FULL),
        (|it| it.compact_hops(0), browser, BOTH),
        (|it| it.early_data(false), identity, ONLY_FULL),
        (|it| it.early_data(false), |it| it.early_data(false), BOTH),
        (identity, classical, ONLY_FULL),
        (|it| it.classical_early_data(true), classical, BOTH),
    ];
    for (number, (wanted, client, expected)) in cases.into_iter().enumerate() {
        let verdicts = shares(|it| it.classical_early_data(true), wanted, client).await;
        assert_eq!(verdicts, expected, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_speaks_for_another_host_only_under_its_client_authentication() {
    use ClientAuth::{Off, Optional, Required};
    let [alice, other] =
        [(); 2].map(|()| Certificates::request(["alice"]).for_client().issue().unwrap());
    let (staff, others) = (|| alice.trust().unwrap(), || other.trust().unwrap());
    let cases = [
        (Required(staff()), Required(staff()), true, BOTH),
        (Optional(staff()), Required(staff()), true, BOTH),
        (Optional(staff()), Optional(staff()), false, BOTH),
        (Optional(staff()), Off, false, BOTH),
        (Optional(staff()), Required(staff()), false, NEITHER),
        (Required(staff()), Required(others()), true, NEITHER),
        (Required(staff()), Off, true, NEITHER),
        (Off, Required(staff()), true, NEITHER),
        (Off, Optional(staff()), true, NEITHER),
    ];
    for (number, (first_host, wanted, is_alice, expected)) in cases.into_iter().enumerate() {
        let client = |it: ClientConfigBuilder| match is_alice {
            true => it.identity(alice.identity().unwrap()),
            false => it,
        };
        let verdicts = shares(|it| it.client_auth(first_host), |it| it.client_auth(wanted), client);
        assert_eq!(verdicts.await, expected, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_speaks_only_for_the_names_in_its_certificate() {
    let request = Certificates::request([HOST, "*.w.test", "192.0.2.1", "unserved.test"]);
    let world = World::with_certificates(request.issue().unwrap());
    let names = [HOST, "*.w.test", "192.0.2.1", "b.test"];
    let (config, endpoint) =
        start(&world, ServerConfig::for_hosts(names.map(|name| host(&world, name))));
    let handshake = meet(&world, &endpoint, world.client_config()).await.unwrap();
    let asked = ["x.w.test", "192.0.2.1", "b.test", "x.y.w.test", "unserved.test"];
    let answered = asked.map(|name| config.hosts().for_request(&handshake, Some(name)));
    assert_eq!(answered, [Some(1), Some(2), None, None, None]);
}

/// Chromium would wait for the idle timeout after a 421, or any other early answer.
#[tokio::test(start_paused = true)]
async fn an_upload_that_is_answered_unread_is_stopped_unless_it_is_a_browsers() {
    use futures_util::StreamExt;
    for is_from_browser in [true, false] {
        let world = World::new();
        let refuse = axum::routing::post(async || ::http::StatusCode::GONE);
        world.serve_router(world.server(), axum::Router::new().route("/", refuse));
        let taken = Journal::default();
        let journal = taken.clone();
        let pieces = futures_util::stream::iter(0..100).then(move |piece| {
            journal.push(piece);
            async {
                sleep(RTT).await;
                Ok::<_, std::io::Error>(vec![0; 4000])
            }
        });
        let body = http3::RequestBody::streaming(axum::body::Body::from_stream(pieces));
        let field = if is_from_browser { "sec-fetch-mode" } else { "x-mode" };
        let request = ::http::Request::post(url("/")).header(field, "cors").body(body).unwrap();
        let client = world.client();
        let response = client.send(request).await.unwrap();
        assert_eq!(response.status(), 410);
        sleep(110 * RTT).await;
        assert_eq!(taken.take().len() == 100, is_from_browser);
    }
}
