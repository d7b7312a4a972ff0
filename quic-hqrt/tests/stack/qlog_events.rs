//! The qlog says why a byte was late.

use crate::harness::*;

/// A resumed connection for `path`, after `prepare`, with both sides' logs.
async fn logged(path: &str, client: Limits, prepare: impl FnOnce(&World)) -> Qlogs {
    let (world, logs) = (World::new(), Qlogs::new());
    world.serve(world.server().logs(logs.logs()));
    world.get_tickets().await;
    logs.clear();
    prepare(&world);
    let client = world.client_with(|config| config.logs(logs.logs()).limits(client));
    world.fetch_with(&client, get_request(path)).await;
    logs
}

fn blocking(logs: &Qlogs) -> Vec<String> {
    logs.words("server", "quic:connection_data_blocked_updated", "/reason")
}

#[tokio::test(start_paused = true)]
async fn a_clean_connection_logs_its_keys_timers_and_tls_time_and_no_trouble() {
    let logs = logged("/bytes/1000", Limits::default(), |_| ()).await;
    for role in ["client", "server"] {
        let mut keys = logs.words(role, "quic:key_updated", "/key_type");
        keys.sort();
        let expected = "client_0rtt client_1rtt client_handshake client_initial server_1rtt \
                        server_handshake server_initial";
        assert_eq!(keys.join(" ").replace("_secret", ""), expected, "{role}");
        let retired = logs.words(role, "quic:key_retired", "/key_type");
        assert!(retired.contains(&"client_handshake_secret".into()), "{retired:?}");
        assert_eq!(logs.events(role, "quic:timer_updated")[0]["delta"], 80.0);
        assert!(logs.events(role, "hqrt:tls_cpu")[0]["duration"].as_f64().unwrap() > 0.0);
        assert_eq!(logs.words(role, "hqrt:handshake", "/early_data"), ["accepted"]);
    }
    for trouble in ["quic:packet_lost", "quic:packet_buffered", "quic:packet_dropped"] {
        assert_eq!(logs.events("", trouble), [(); 0].map(|()| serde_json::Value::Null));
    }
    assert_eq!((logs.probe_timeouts(), blocking(&logs).len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_lost_datagram_shows_as_a_timeout_held_packets_or_a_loss() {
    let losing = |direction, index| {
        logged("/bytes/8000", Limits::default(), move |world| world.lose(direction, [index]))
    };
    let logs = losing(Direction::ToServer, 0).await;
    assert_eq!(logs.probe_timeouts(), 1);
    assert_eq!(logs.words("client", "hqrt:flight_repeated", "/trigger"), ["probe_timeout"]);
    assert!(
        logs.words("client", "quic:packet_lost", "/header/packet_type").contains(&"0RTT".into())
    );

    let logs = losing(Direction::ToClient, 0).await;
    assert_eq!(logs.words("client", "quic:packet_buffered", "/trigger")[0], "keys_unavailable");
    assert_eq!(logs.words("", "hqrt:flight_repeated", "/trigger").len(), 2);

    let logs = losing(Direction::ToClient, 2).await;
    assert_eq!(logs.words("server", "quic:packet_lost", "/trigger"), ["reordering_threshold"]);
}

#[tokio::test(start_paused = true)]
async fn duplicates_and_damage_show_as_dropped_packets() {
    let logs = logged("/bytes/100000", Limits::default(), |world| {
        let path = Path::with_round_trip(RTT);
        world
            .network
            .set_path(path.each_way(|link| (link.duplication, link.corruption) = (0.1, 0.1)));
    });
    let details = logs.await.words("client", "quic:packet_dropped", "/details");
    for expected in ["duplicate", "decryption_failure"] {
        assert!(details.contains(&expected.into()), "{details:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_limit_that_holds_a_response_back_is_named() {
    let moved = |world: &World| {
        for port in 1024..1030 {
            world
                .network
                .translate(([198, 51, 100, 1], port).into(), ([203, 0, 113, 1], port).into());
        }
    };
    let logs = logged("/bytes/9000", Limits::default(), moved).await;
    assert_eq!(blocking(&logs), ["amplification_protection"; 2]);
    let states = logs.words("server", "quic:connection_data_blocked_updated", "/new");
    assert_eq!(states, ["blocked", "unblocked"]);

    for (limits, reason) in [
        (Limits::default(), "congestion_control"),
        (limits(|limits| limits.stream_window = 2000), "stream_flow_control"),
        (limits(|limits| limits.connection_window = 2000), "connection_flow_control"),
    ] {
        assert_eq!(blocking(&logged("/bytes/30000", limits, |_| ()).await)[0], reason);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_retires_its_0rtt_key_soon_after_the_handshake() {
    let (world, logs) = (World::new(), Qlogs::new());
    world.serve(world.server().logs(logs.logs()));
    world.get_tickets().await;
    let client = world.client();
    client.get(url("/bytes/1")).await.unwrap();
    for (wait, is_retired) in [(RTT, false), (20 * RTT, true)] {
        sleep(wait).await;
        let retired = logs.words("server", "quic:key_retired", "/key_type");
        assert_eq!(retired.contains(&"client_0rtt_secret".into()), is_retired);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_has_the_connection_ids_and_not_their_reset_tokens() {
    let (world, qlogs) = (World::new(), Qlogs::new());
    world.serve(world.server().logs(qlogs.logs()));
    let client = world.client_with(|config| config.logs(qlogs.logs()));
    world.fetch_with(&client, get_request("/bytes/1")).await;
    let logs = qlogs.files("").into_iter().map(|file| std::fs::read_to_string(file).unwrap());
    let has = |log: String| ["new_connection_id", "reset_token"].map(|word| log.contains(word));
    assert_eq!(logs.map(has).collect::<Vec<_>>(), [[true, false]; 2]);
}
