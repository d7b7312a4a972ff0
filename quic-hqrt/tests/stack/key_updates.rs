//! Key updates that we start (RFC 9001 §6).

use crate::harness::*;
use crate::packets::*;

#[tokio::test(start_paused = true)]
async fn after_an_update_by_either_side_the_old_key_opens_nothing() {
    for updater in 0..2 {
        let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
        let mut logs = Logs::default();
        logs.key_log = Some(folder.path().join("keys"));
        let endpoint = world.listen(world.server());
        let client = world.connect(world.client_config().logs(logs)).await.unwrap();
        let sides = [client, endpoint.accept().await.unwrap()];
        let keys = std::fs::read_to_string(folder.path().join("keys")).unwrap();
        let secret = keys.lines().find(|line| line.starts_with("CLIENT_TRAFFIC_SECRET_0"));
        let secret = hex::decode(secret.unwrap().rsplit(' ').next().unwrap()).unwrap();

        for updates in 0..4 {
            sleep(Duration::from_secs(2)).await;
            world.network.start_capture();
            sides[0].send_datagram("hello").await.unwrap();
            assert_eq!(sides[1].recv_datagram().await.unwrap().assume_replay_safe(), "hello");
            let sent = packets(&world.network.captured(), Direction::ToServer, Kind::OneRtt);
            assert_eq!(sent[0].open(&secret).is_some(), updates == 0);
            assert_eq!(sides.each_ref().map(|side| side.stats().key_updates), [updates; 2]);
            sides[updater].update_keys();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_waits_for_the_handshake_and_two_at_once_are_one() {
    let world = World::new();
    let endpoint = world.listen(world.server());
    let client = world.connect(world.client_config()).await.unwrap();
    client.update_keys();
    sleep(RTT / 2).await;
    assert_eq!(client.stats().key_updates, 0);
    let sides = [client, endpoint.accept().await.unwrap()];
    sleep(Duration::from_secs(2)).await;
    sides.iter().for_each(Connection::update_keys);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(sides.each_ref().map(|side| side.stats().key_updates), [2; 2]);
    sides[1].send_datagram("hello").await.unwrap();
    assert_eq!(sides[0].recv_datagram().await.unwrap().assume_replay_safe(), "hello");
}

#[tokio::test(start_paused = true)]
async fn keys_are_updated_by_themselves_during_a_transfer_over_a_bad_link() {
    for (packets_per_key, updates) in [(100, 5..40), (1 << 22, 0..1)] {
        let world = World::new();
        let limits = limits(|limits| limits.packets_per_key = packets_per_key);
        echo(world.listen(world.server().limits(limits.clone())));
        world.network.set_path(Path::with_round_trip(RTT).each_way(|link| {
            (link.loss, link.duplication, link.reordering) = (0.05, 0.05, (0.1, RTT));
        }));
        let connection = world.connect(world.client_config().limits(limits)).await.unwrap();
        assert_eq!(ask(&connection, pattern(1_000_000)).await.unwrap(), pattern(1_000_000));
        let count = connection.stats().key_updates;
        assert!(updates.contains(&count), "{count}");
    }
}
