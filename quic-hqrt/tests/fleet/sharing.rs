//! H16 across nodes, with a store that works.

use crate::harness::*;

#[tokio::test]
async fn a_ticket_from_one_node_gives_early_data_and_hops_on_another() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let stores = [valkey.store().await, valkey.store().await];
    let nodes = stores.clone().map(|store| fleet.node(store));
    fleet.handshake(&nodes[0]).await;
    for node in [1, 0, 1] {
        settle(&stores[1 - node]).await;
        let hello = fleet.handshake(&nodes[node]).await;
        assert!(hello.has_post_quantum_early_data() && hello.hqrt == Some(Mode::Inherit));
    }
}

#[tokio::test]
async fn h16_a_flight_sent_to_two_nodes_at_once_runs_once() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let store = valkey.store().await;
    let (a, b) = (fleet.node(store.clone()), fleet.node(valkey.store().await));
    fleet.handshake(&a).await;
    settle(&store).await;
    let flight = fleet.flight().await;
    let verdicts = <[_; 2]>::from(tokio::join!(a.receive(&flight), b.receive(&flight)));
    assert!(verdicts.contains(&ACCEPTED) && verdicts.contains(&Some(Replay)), "{verdicts:?}");
    fleet.assert_early_runs(1).await;
}

/// A thief's copy of the store, which erases nothing.
struct StolenSecrets(Vec<(SecretId, TicketSecret)>);

impl ReplayStore for StolenSecrets {
    fn put(&self, _: &TicketSecret, _: SystemTime) -> Option<SecretId> {
        None
    }

    fn take(&self, id: SecretId) -> Taking {
        let found = self.0.iter().find(|(other, _)| *other == id).cloned();
        Box::pin(async { found.map_or(Verdict::Lost, |(_, secret)| Verdict::FirstUse(secret)) })
    }
}

#[tokio::test]
async fn h16_the_keys_and_a_dump_of_the_store_open_a_flight_only_until_it_is_used() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let store = valkey.store().await;
    let node = fleet.node(store.clone());
    fleet.handshake(&node).await;
    settle(&store).await;
    let (flight, before) = (fleet.flight().await, valkey.secrets());
    assert!(before.iter().all(|(_, secret)| valkey.dump_has(secret)));
    assert_eq!(node.receive(&flight).await, ACCEPTED);

    let gone = before.iter().filter(|(_, secret)| !valkey.dump_has(secret));
    assert_eq!(gone.count(), 1);
    let thief = fleet.node(Arc::new(StolenSecrets(valkey.secrets())));
    assert_eq!(thief.receive(&flight).await, Some(StoreRestarted));
    fleet.assert_early_runs(1).await;

    // The control.
    assert_eq!(fleet.node(Arc::new(StolenSecrets(before))).receive(&flight).await, ACCEPTED);
    fleet.assert_early_runs(2).await;
}

#[tokio::test]
async fn h16_another_server_or_database_has_no_secret_to_give() {
    let (valkey, other, fleet) = (Valkey::start().await, Valkey::start().await, Fleet::new());
    let home = fleet.node(valkey.store().await);
    fleet.handshake(&home).await;
    let flight = fleet.flight().await;
    for url in [other.url(), format!("{}/1", valkey.url())] {
        let node = fleet.node(connected(parse(&url)).await);
        assert_eq!(node.receive(&flight).await, Some(StoreRestarted));
    }
    assert_eq!(home.receive(&flight).await, ACCEPTED);
}

#[tokio::test]
async fn h16_of_racing_takes_one_gets_the_secret() {
    let valkey = Valkey::start().await;
    let stores = [valkey.store().await, valkey.store().await, valkey.store().await];
    let ids: Vec<_> = (0..100).map(|_| put(&stores[0], 1)).collect();
    settle(&stores[0]).await;
    let copies = |id| join_all(stores.iter().map(move |store| store.take(id)));
    for mut verdicts in join_all(ids.into_iter().map(copies)).await {
        verdicts.sort_by_key(|verdict| *verdict == Verdict::Duplicate);
        assert_eq!(verdicts, [first_use(1), Verdict::Duplicate, Verdict::Duplicate]);
    }
}

#[tokio::test]
async fn a_take_never_overtakes_its_nodes_put_and_runs_though_nobody_waits() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let takes: Vec<_> = (0..1000).map(|_| store.take(put(&store, 1))).collect();
    assert!(join_all(takes).await.iter().all(|verdict| *verdict == first_use(1)));
    drop(store.take(put(&store, 2)));
    settle(&store).await;
    assert_eq!((valkey.secrets(), store.stats().taken), (vec![], 1001));
}

#[tokio::test]
async fn h16_a_put_that_another_nodes_take_has_overtaken_keeps_nothing() {
    let valkey = Valkey::start().await;
    let (slow, quick) = (valkey.store().await, valkey.store().await);
    let expiry = in_an_hour();
    let last = slow.put(&secret(1), expiry).unwrap();
    let mut next = last;
    let counter = u64::from_be_bytes(*last.last_chunk().unwrap()).wrapping_add(1);
    next[4..].copy_from_slice(&counter.to_be_bytes());
    assert_eq!(quick.take(next).await, Verdict::Lost);
    assert_eq!(slow.put(&secret(2), expiry), Some(next));
    settle(&slow).await;
    assert_eq!(valkey.secrets(), [(last, secret(1))]);
}

#[tokio::test]
async fn h16_a_full_store_evicts_the_oldest_that_is_unspent() {
    let valkey = Valkey::start().await;
    let store = connected(parse(&valkey.url()).with_capacity(2 * SHARDS)).await;
    let [oldest, spent] = [put_everywhere(&store, 1).await, put_everywhere(&store, 2).await];
    assert_eq!(take_all(&store, &spent).await, [first_use(2)]);
    let kept = put_everywhere(&store, 3).await;
    assert!(valkey.dump_has(&secret(1)), "a spent ticket takes no place");
    put_everywhere(&store, 4).await;
    assert!(!valkey.dump_has(&secret(1)));
    assert_eq!(
        take_all(&store, &[oldest, spent, kept].concat()).await,
        [Verdict::Evicted, Verdict::Duplicate, first_use(3)]
    );
    let StoreStats { held, capacity, taken, evicted, expired, .. } = store.stats();
    assert_eq!([held, capacity, taken, evicted, expired], [16, 32, 32, 16, 0]);
}

#[tokio::test]
async fn h16_secrets_and_tombstones_are_erased_in_time() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let (kept, soon) = (put(&store, 1), clock::wall() + Duration::from_secs(3));
    let short = store.put(&secret(2), soon).unwrap();
    assert_eq!(store.take(put(&store, 3)).await, first_use(3));
    for key in valkey.shards() {
        valkey.tell(&format!("ZADD {key} 1000 an-old-tombstone"));
    }
    until("the secret has expired", || store.stats().expired == 1).await;
    let has_old = |key: &String| valkey.ask::<bool>(&format!("ZCOUNT {key} 0 1000"));
    until("the tombstones are trimmed", || !valkey.shards().iter().any(has_old)).await;
    assert!(!valkey.dump_has(&secret(2)));
    assert_eq!(take_all(&store, &[short, kept]).await, [Verdict::Lost, first_use(1)]);
}

#[tokio::test]
async fn the_first_releases_key_is_left_to_its_nodes() {
    let valkey = Valkey::start().await;
    valkey.tell("ZADD hqrt:replay:v1 -1 header 1000 hello");
    let store = valkey.store().await;
    assert_eq!(store.take(put(&store, 1)).await, first_use(1));
    assert_eq!(valkey.ask::<Vec<String>>("ZRANGE hqrt:replay:v1 0 -1"), ["header", "hello"]);
}

#[tokio::test]
async fn dropping_the_store_closes_its_connection() {
    let valkey = Valkey::start().await;
    let is_connected = || valkey.ask::<String>("CLIENT LIST").contains("cmd=evalsha");
    let store = valkey.store().await;
    assert!(is_connected());
    drop(store);
    until("the connection has closed", || !is_connected()).await;
}
