//! H16 across nodes, with a store that works.

use futures_util::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn a_ticket_from_one_node_gives_early_data_on_another() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let nodes = [fleet.node(valkey.store().await), fleet.node(valkey.store().await)];
    fleet.handshake(&nodes[0]).await;
    for node in [1, 0, 1] {
        assert!(fleet.handshake(&nodes[node]).await.has_post_quantum_early_data());
    }
}

#[tokio::test]
async fn h16_a_flight_sent_to_two_nodes_at_once_runs_once() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let (a, b) = (fleet.node(valkey.store().await), fleet.node(valkey.store().await));
    fleet.handshake(&a).await;
    let flight = fleet.flight().await;
    let verdicts = <[_; 2]>::from(tokio::join!(a.receive(&flight), b.receive(&flight)));
    assert!(verdicts.contains(&ACCEPTED) && verdicts.contains(&Some(Replay)), "{verdicts:?}");
    fleet.assert_early_runs(1).await;
}

/// Claims to be the fleet's store, and keeps its hellos to itself.
struct Impostor(StoreIdentity, MemoryReplayStore);

impl ReplayStore for Impostor {
    fn identity(&self) -> Option<StoreIdentity> {
        Some(self.0)
    }

    fn record(&self, hello: HelloId, expires_at: std::time::SystemTime) -> Recording {
        self.1.record(hello, expires_at)
    }
}

#[tokio::test]
async fn control_without_shared_entries_the_flight_runs_twice() {
    let (valkey, fleet) = (Valkey::start().await, Fleet::new());
    let store = valkey.store().await;
    let impostor = Impostor(store.identity().unwrap(), MemoryReplayStore::new(10));
    let (a, b) = (fleet.node(store), fleet.node(Arc::new(impostor)));
    fleet.handshake(&a).await;
    let flight = fleet.flight().await;
    assert_eq!([a.receive(&flight).await, b.receive(&flight).await], [ACCEPTED; 2]);
    fleet.assert_early_runs(2).await;
}

#[tokio::test]
async fn h16_another_server_or_database_is_another_store() {
    let (valkey, other, fleet) = (Valkey::start().await, Valkey::start().await, Fleet::new());
    let home = fleet.node(valkey.store().await);
    fleet.handshake(&home).await;
    let flight = fleet.flight().await;
    for url in [other.url(), format!("{}/1", valkey.url())] {
        let store = connected(RedisReplayStore::new(&url, &Trust::system()).unwrap()).await;
        assert_ne!(store.identity().unwrap().name, valkey.store().await.identity().unwrap().name);
        assert_eq!(fleet.node(store).receive(&flight).await, Some(OtherStore));
    }
    assert_eq!(home.receive(&flight).await, ACCEPTED);
}

#[tokio::test]
async fn h16_of_racing_copies_each_hello_has_one_first_use() {
    let valkey = Valkey::start().await;
    let stores = [valkey.store().await, valkey.store().await, valkey.store().await];
    let copies = |hello| join_all(stores.iter().map(move |store| record(store, hello)));
    for mut verdicts in join_all((0..100).map(copies)).await {
        verdicts.sort_by_key(|verdict| *verdict as u8);
        assert_eq!(verdicts, [Verdict::FirstUse, Verdict::Duplicate, Verdict::Duplicate]);
    }
}

#[tokio::test]
async fn h16_a_full_store_refuses_and_forgets_nothing() {
    let valkey = Valkey::start().await;
    let small = RedisReplayStore::new(&valkey.url(), &Trust::system()).unwrap().with_capacity(2);
    let (small, large) = (connected(small).await, valkey.store().await);
    let verdicts = [record(&small, 1).await, record(&small, 2).await, record(&small, 3).await];
    assert_eq!(verdicts, [Verdict::FirstUse, Verdict::FirstUse, Verdict::Full]);
    assert_eq!(record(&large, 1).await, Verdict::Duplicate);
    assert_eq!(record(&large, 3).await, Verdict::FirstUse);
}

#[tokio::test]
async fn h16_expired_hellos_are_trimmed_and_no_clock_revives_them() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let (identity, past) = (store.identity(), clock::wall() - Duration::from_secs(5));
    assert_eq!(record(&store, 1).await, Verdict::FirstUse);
    assert_eq!(store.record([2; 16], past).await, Verdict::FirstUse);
    let backlog: String = (0..5000).map(|hello| format!(" 1000 old-{hello}")).collect();
    valkey.tell(&format!("ZADD {KEY}{backlog}"));
    until("only the fresh hello is left", || valkey.hellos() == 1).await;

    assert_eq!(store.record([2; 16], past).await, Verdict::Unavailable);
    assert_eq!(record(&store, 1).await, Verdict::Duplicate);
    assert_eq!(store.identity(), identity);
}

#[tokio::test]
async fn h16_a_hello_that_would_outlast_a_quarantine_is_refused() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let fresh_for = |seconds| store.record([1; 16], clock::wall() + Duration::from_secs(seconds));
    assert_eq!(fresh_for(30).await, Verdict::Unavailable);
    assert_eq!(fresh_for(21).await, Verdict::FirstUse);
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
