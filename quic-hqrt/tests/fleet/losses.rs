//! H16 with a store that loses entries.

use std::time::UNIX_EPOCH;

use crate::harness::*;

/// A fleet whose first node has accepted a flight.
async fn after_a_flight(store: &Arc<RedisReplayStore>) -> (Fleet, Node, Flight) {
    let fleet = Fleet::new();
    let node = fleet.node(store.clone());
    fleet.handshake(&node).await;
    assert_eq!(fleet.revisit(&node).await, ACCEPTED);
    let flight = fleet.flight().await;
    assert_eq!(node.receive(&flight).await, ACCEPTED);
    (fleet, node, flight)
}

async fn until_renewed(store: &RedisReplayStore, before: Option<StoreIdentity>) {
    until("there is a new epoch", || store.is_up() && store.identity() != before).await;
}

/// An old ticket resumes without early data, and the one that it brings has it.
async fn assert_recovers(fleet: &Fleet, node: &Node, refusal: EarlyDataReason) {
    fleet.assert_early_runs(1).await;
    assert_eq!([fleet.revisit(node).await, fleet.revisit(node).await], [Some(refusal), ACCEPTED]);
}

#[tokio::test]
async fn control_with_the_entry_gone_and_the_epoch_kept_the_replay_runs() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let (fleet, _, flight) = after_a_flight(&store).await;
    // A node looks only for the last hello that it has recorded.
    let later = clock::wall() + Duration::from_secs(20);
    assert_eq!(store.record([0; 16], later).await, Verdict::FirstUse);
    valkey.tell(&format!("ZREMRANGEBYRANK {KEY} 1 -2"));
    assert_eq!(fleet.node(store).receive(&flight).await, ACCEPTED);
    fleet.assert_early_runs(2).await;
}

#[tokio::test]
async fn h16_a_key_that_goes_back_in_time_in_a_running_store_ends_the_epoch() {
    let copy = format!("COPY {KEY} {KEY} DB 1");
    let cases = [
        ("PING", format!("ZREMRANGEBYSCORE {KEY} 0 +inf")),
        (&copy, "SWAPDB 0 1".into()),
        ("SAVE", "DEBUG RELOAD NOSAVE".into()),
    ];
    for (keep, put_back) in cases {
        let valkey = Valkey::with(&["--enable-debug-command", "yes"]).await;
        let (store, other) = (valkey.store().await, valkey.store().await);
        valkey.tell(keep);
        let (fleet, node, flight) = after_a_flight(&store).await;
        let before = store.identity();
        // This blocks the only thread, so no poll comes between the loss and the record.
        valkey.tell(&put_back);
        assert_eq!(record(&store, 1).await, Verdict::Unavailable, "{put_back}");
        until_renewed(&store, before).await;
        until_renewed(&other, before).await;
        assert_eq!(fleet.node(other).receive(&flight).await, Some(StoreRestarted));
        assert_recovers(&fleet, &node, StoreRestarted).await;
    }
}

#[tokio::test]
async fn h16_a_node_that_has_not_yet_seen_the_loss_gets_no_first_use() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    for (hello, loss) in [(1, "FLUSHALL"), (2, "FLUSHDB ASYNC"), (3, &format!("DEL {KEY}"))] {
        let before = store.identity();
        assert_eq!(record(&store, hello).await, Verdict::FirstUse);
        // This blocks the only thread, so no poll comes between the loss and the record.
        valkey.tell(loss);
        assert_eq!(record(&store, hello).await, Verdict::Unavailable);
        until_renewed(&store, before).await;
        assert_eq!(store.identity().unwrap().name, before.unwrap().name);
    }
}

#[tokio::test]
async fn h16_after_a_flush_old_tickets_wait_until_the_flight_is_stale() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let (patient, patients_node, _) = after_a_flight(&store).await;
    let (fleet, node, flight) = after_a_flight(&store).await;
    let before = store.identity();
    valkey.tell("FLUSHALL");
    until_renewed(&store, before).await;

    let quarantine_end = store.identity().unwrap().epoch_start + Duration::from_secs(22);
    let mut verdicts = Vec::new();
    while clock::wall() < quarantine_end {
        verdicts.push(fleet.node(store.clone()).receive(&flight).await);
        sleep(Duration::from_secs(1)).await;
    }
    verdicts.dedup();
    assert_eq!(verdicts, [Some(StoreRestarted), Some(Stale)]);
    fleet.assert_early_runs(1).await;
    assert_eq!(fleet.revisit(&node).await, ACCEPTED);
    assert_eq!(patient.revisit(&patients_node).await, ACCEPTED);
}

#[tokio::test]
async fn h16_eviction_takes_the_epoch_along() {
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        let valkey = Valkey::with(&["--maxmemory-policy", policy]).await;
        let store = valkey.store().await;
        let (fleet, node, flight) = after_a_flight(&store).await;
        let before = store.identity();
        valkey.tell("CONFIG SET maxmemory 1");
        until("the key is evicted", || valkey.ask::<usize>("DBSIZE") == 0).await;
        valkey.tell("CONFIG SET maxmemory 0");
        until_renewed(&store, before).await;
        assert_eq!(fleet.node(store).receive(&flight).await, Some(StoreRestarted));
        assert_recovers(&fleet, &node, StoreRestarted).await;
    }
}

#[tokio::test]
async fn h16_a_restart_from_an_old_snapshot_is_another_store() {
    let mut valkey = Valkey::start().await;
    let store = valkey.store().await;
    valkey.tell("SAVE");
    let (fleet, node, flight) = after_a_flight(&store).await;
    let before = store.identity();
    valkey.kill();
    valkey.run(&[]).await;
    assert!(valkey.ask::<String>("INFO persistence").contains("rdb_last_load_keys_loaded:1"));
    until_renewed(&store, before).await;
    assert_eq!(fleet.node(store).receive(&flight).await, Some(OtherStore));
    assert_recovers(&fleet, &node, OtherStore).await;
}

#[tokio::test]
async fn h16_a_replica_promoted_beside_its_primary_never_takes_the_primarys_tickets() {
    let (primary, replica) = (Valkey::start().await, Valkey::start().await);
    replica.follow(&primary).await;
    let (store, warnings) = (primary.store().await, Warnings::about(replica.url()));
    let promoted = Arc::new(RedisReplayStore::new(&replica.url(), &Trust::system()).unwrap());
    promoted.start().await;
    warnings.wait_for("it is a replica").await;
    until("the epoch is copied", || replica.ask(&format!("EXISTS {KEY}"))).await;
    replica.tell("REPLICAOF NO ONE");
    until("the replica serves", || promoted.is_up()).await;

    // With another name, no quarantine ever ends in its favour.
    assert_ne!(promoted.identity().unwrap().name, store.identity().unwrap().name);
    let (fleet, _, flight) = after_a_flight(&store).await;
    assert_eq!(fleet.node(promoted.clone()).receive(&flight).await, Some(OtherStore));
    assert_recovers(&fleet, &fleet.node(promoted), OtherStore).await;
}

#[tokio::test]
async fn h16_a_primary_that_gets_its_own_old_key_back_from_a_replica_renews_its_epoch() {
    let (primary, replica) = (Valkey::start().await, Valkey::start().await);
    replica.follow(&primary).await;
    let store = primary.store().await;
    until("the epoch is copied", || replica.ask(&format!("EXISTS {KEY}"))).await;
    replica.tell("REPLICAOF NO ONE");
    let (fleet, node, flight) = after_a_flight(&store).await;
    let before = store.identity();
    primary.follow(&replica).await;
    assert_eq!(primary.hellos(), 0);
    primary.tell("REPLICAOF NO ONE");
    until_renewed(&store, before).await;
    assert_eq!(fleet.node(store).receive(&flight).await, Some(StoreRestarted));
    assert_recovers(&fleet, &node, StoreRestarted).await;
}

#[tokio::test]
async fn h16_clocks_that_went_back_cost_old_tickets_until_they_have_caught_up() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let (fleet, node, flight) = after_a_flight(&store).await;
    let (before, ahead) = (store.identity(), clock::wall() + Duration::from_secs(3600));

    // The key as it would be after an hour, with the flight's entry trimmed.
    let header = valkey.ask::<Vec<String>>(&format!("ZRANGE {KEY} 0 0")).remove(0);
    let seconds = ahead.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let header = format!("{} {seconds}", header.rsplit_once(' ').unwrap().0);
    let mut connection = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
    let mut edit = redis::pipe();
    edit.atomic().del(KEY).zadd(KEY, header, -1).exec(&mut connection).unwrap();

    until_renewed(&store, before).await;
    assert!(store.identity().unwrap().epoch_start > ahead);
    assert_eq!(fleet.node(store).receive(&flight).await, Some(StoreRestarted));
    assert_recovers(&fleet, &node, StoreRestarted).await;
}
