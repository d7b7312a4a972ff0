//! H16 with a store that loses secrets, or gets spent ones back.

use crate::harness::*;

/// A fleet whose node has accepted a flight. `keep` runs while the flight's secret is in the store.
async fn after_a_flight(
    store: &Arc<RedisReplayStore>,
    keep: impl AsyncFnOnce(),
) -> (Fleet, Node, Flight) {
    let fleet = Fleet::new();
    let node = fleet.node(store.clone());
    fleet.handshake(&node).await;
    assert_eq!(fleet.resume(&node).await, ACCEPTED);
    let flight = fleet.flight().await;
    settle(store).await;
    keep().await;
    assert_eq!(node.receive(&flight).await, ACCEPTED);
    (fleet, node, flight)
}

/// The flight does not run again, and after a full handshake the client has early data.
async fn assert_recovers(fleet: &Fleet, store: Arc<RedisReplayStore>, flight: &Flight) {
    let node = fleet.node(store);
    assert_eq!(node.receive(flight).await, Some(StoreRestarted));
    fleet.assert_early_runs(1).await;
    assert_eq!(fleet.handshake(&node).await.kind, Full);
    assert_eq!(fleet.resume(&node).await, ACCEPTED);
}

fn for_each_shard(valkey: &Valkey, command: &str) {
    valkey.shards().iter().for_each(|key| valkey.tell(&command.replace("KEY", key)));
}

#[tokio::test]
async fn control_with_a_spent_secret_put_back_beside_its_tombstone_the_replay_runs() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let keep = async || for_each_shard(&valkey, "ZRANGESTORE old:KEY KEY 1 -1");
    let (fleet, _, flight) = after_a_flight(&store, keep).await;
    for_each_shard(&valkey, "ZUNIONSTORE KEY 2 KEY old:KEY AGGREGATE MAX");
    assert_eq!(fleet.node(store).receive(&flight).await, ACCEPTED);
    fleet.assert_early_runs(2).await;
}

#[tokio::test]
async fn h16_a_shard_that_goes_back_in_time_in_a_running_store_is_erased() {
    for (keep, put_back) in [("PING", "SWAPDB 0 1"), ("SAVE", "DEBUG RELOAD NOSAVE")] {
        let valkey = Valkey::with(&["--enable-debug-command", "yes"]).await;
        let (store, other) = (valkey.store().await, valkey.store().await);
        let warnings = Warnings::about(valkey.url());
        let [asked, unasked] = [put(&store, 1), put(&store, 2)];
        settle(&store).await;
        for_each_shard(&valkey, "COPY KEY KEY DB 1");
        valkey.tell(keep);
        assert_eq!(take_all(&store, &[asked, unasked]).await, [first_use(1), first_use(2)]);
        // This blocks the only thread, so no poll comes between the rollback and the take.
        valkey.tell(put_back);
        assert_eq!(valkey.secrets().len(), 2);
        assert_eq!(store.take(asked).await, Verdict::Lost, "{put_back}");
        until("a poll has noticed", || valkey.secrets().is_empty()).await;
        assert_eq!(other.take(unasked).await, Verdict::Lost);
        warnings.wait_for("lost entries").await;

        // The witnesses of what was erased erase nothing more.
        let ids = put_everywhere(&store, 3).await;
        assert_eq!(take_all(&store, &ids).await, [first_use(3)]);
    }
}

#[tokio::test]
async fn h16_a_flush_or_an_eviction_costs_a_full_handshake() {
    for loss in ["FLUSHALL", "CONFIG SET maxmemory 1"] {
        let valkey = Valkey::with(&["--maxmemory-policy", "allkeys-lru"]).await;
        let store = valkey.store().await;
        let (fleet, _, flight) = after_a_flight(&store, async || {}).await;
        settle(&store).await;
        valkey.tell(loss);
        while !valkey.shards().is_empty() {}
        valkey.tell("CONFIG SET maxmemory 0");
        assert_recovers(&fleet, store, &flight).await;
    }
}

#[tokio::test]
async fn h16_a_restart_from_a_snapshot_erases_every_secret() {
    let mut valkey = Valkey::start().await;
    let (store, warnings) = (valkey.store().await, Warnings::about(valkey.url()));
    let (fleet, _, flight) = after_a_flight(&store, async || valkey.tell("SAVE")).await;
    valkey.kill();
    valkey.run(&[]).await;
    assert!(valkey.ask::<String>("INFO persistence").contains("rdb_last_load_keys_loaded:16"));
    warnings.wait_for("has restarted").await;
    until("the store is back", || store.is_up()).await;
    assert_eq!((valkey.secrets(), warnings.count("has restarted")), (vec![], 1));
    // A node that is new has no witness to go by.
    drop(store);
    assert_recovers(&fleet, valkey.store().await, &flight).await;
}

#[tokio::test]
async fn h16_a_replica_promoted_beside_its_primary_never_gives_the_primarys_secrets() {
    let (primary, replica) = (Valkey::start().await, Valkey::start().await);
    replica.follow(&primary).await;
    let (store, warnings) = (primary.store().await, Warnings::about(replica.url()));
    let promoted = Arc::new(parse(&replica.url()));
    promoted.start().await;
    warnings.wait_for("it is a replica").await;
    let promote = async || {
        until("all is copied", || replica.secrets().len() == primary.secrets().len()).await;
        replica.tell("REPLICAOF NO ONE");
    };
    let (fleet, _, flight) = after_a_flight(&store, promote).await;
    until("the replica serves", || promoted.is_up()).await;
    assert_recovers(&fleet, promoted, &flight).await;
}

#[tokio::test]
async fn h16_a_primary_that_gets_its_own_old_secrets_back_from_a_replica_erases_them() {
    let (primary, replica) = (Valkey::start().await, Valkey::start().await);
    replica.follow(&primary).await;
    let store = primary.store().await;
    let ids = put_everywhere(&store, 1).await;
    until("all is copied", || replica.secrets().len() == SHARDS).await;
    replica.tell("REPLICAOF NO ONE");
    assert_eq!(take_all(&store, &ids).await, [first_use(1)]);
    // With it goes the witness.
    drop(store);
    primary.follow(&replica).await;
    primary.tell("REPLICAOF NO ONE");
    assert_eq!(primary.secrets().len(), SHARDS);
    assert_eq!(take_all(&*primary.store().await, &ids).await, [Verdict::Lost]);
}
