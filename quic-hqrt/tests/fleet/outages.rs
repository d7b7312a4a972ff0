//! A store that keeps its secrets but cannot be used costs early data, and only for that long.

use futures_util::FutureExt;

use crate::harness::*;

/// Goes through an outage that the node must put down to `cause`.
async fn survives(valkey: &Valkey, begin: impl Fn(), end: impl Fn(), cause: &str) {
    let (store, fleet, warnings) =
        (valkey.store().await, Fleet::new(), Warnings::about(valkey.url()));
    let (node, kept, shown) = (fleet.node(store.clone()), put(&store, 1), put(&store, 2));
    fleet.handshake(&node).await;
    let flight = fleet.flight().await;
    assert_eq!(node.receive(&flight).await, ACCEPTED);
    fleet.handshake(&node).await;
    settle(&store).await;

    begin();
    warnings.wait_for(cause).await;
    assert_eq!((store.is_up(), store.put(&secret(3), in_an_hour())), (false, None));
    assert_eq!(store.take(shown).now_or_never(), Some(Verdict::Unavailable));
    assert_eq!(fleet.resume(&node).await, Some(StoreUnavailable));
    fleet.assert_plain_resumption(&node).await;
    // Time for several attempts, which must not each warn.
    sleep(Duration::from_millis(500)).await;

    end();
    until("the store is back", || store.is_up()).await;
    assert_eq!([warnings.count("no early data until"), warnings.count("is back")], [1, 1]);
    fleet.assert_plain_resumption(&node).await;
    assert_eq!(fleet.resume(&node).await, ACCEPTED);
    assert_eq!(store.take(kept).await, first_use(1));
    assert_eq!(store.take(shown).await, Verdict::Duplicate, "the outage only put its erasure off");
    assert_eq!(fleet.node(store).receive(&flight).await, Some(Replay));
}

#[tokio::test]
async fn a_store_that_hangs() {
    let valkey = Valkey::start().await;
    survives(&valkey, || valkey.signal("STOP"), || valkey.signal("CONT"), "did not answer").await;
}

#[tokio::test]
async fn a_store_that_pauses_writes() {
    let valkey = Valkey::start().await;
    let pause = || valkey.tell("CLIENT PAUSE 60000 WRITE");
    survives(&valkey, pause, || valkey.tell("CLIENT UNPAUSE"), "did not answer").await;
}

#[tokio::test]
async fn a_store_that_is_out_of_memory_evicts_and_is_down_only_when_nothing_is_left() {
    // Our keys have no time to live, so the volatile policies never evict them.
    for policy in ["noeviction", "volatile-lru"] {
        let valkey = Valkey::with(&["--maxmemory-policy", policy]).await;
        let (store, warnings) = (valkey.store().await, Warnings::about(valkey.url()));
        let mut ids = Vec::new();
        for _ in 0..3 {
            ids.push(put_everywhere(&store, 1).await[0]);
        }
        // This blocks the only thread, so no poll comes between the limit and the calls.
        valkey.tell("CONFIG SET maxmemory 1");
        ids.push(put(&store, 1));
        assert_eq!(take_all(&store, &ids).await, [Verdict::Evicted, first_use(1)]);
        warnings.wait_for("OOM").await;
        until("all is evicted", || valkey.secrets().is_empty()).await;
        valkey.tell("CONFIG SET maxmemory 0");
        until("the store is back", || store.is_up()).await;
    }
}

#[tokio::test]
async fn a_store_that_refuses_writes() {
    let valkey = Valkey::start().await;
    let require = |replicas| valkey.tell(&format!("CONFIG SET min-replicas-to-write {replicas}"));
    survives(&valkey, || require(1), || require(0), "NOREPLICAS").await;
}

#[tokio::test]
async fn a_store_that_is_down_at_the_start_or_later() {
    let (mut valkey, fleet) = (Valkey::stopped(), Fleet::new());
    let warnings = Warnings::about(valkey.url());
    let store = Arc::new(parse(&valkey.url()));
    store.start().await;
    warnings.wait_for("refused").await;
    let node = fleet.node(store.clone());
    fleet.handshake(&node).await;
    fleet.assert_plain_resumption(&node).await;

    valkey.run(&[]).await;
    until("the store is up", || store.is_up()).await;
    fleet.assert_plain_resumption(&node).await;
    assert_eq!(fleet.resume(&node).await, ACCEPTED);

    valkey.kill();
    assert_eq!(fleet.resume(&node).await, Some(StoreUnavailable));
    assert!(!store.is_up());
}

#[tokio::test]
async fn a_closed_connection_or_a_flushed_script_loses_no_secret() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    for fault in ["CLIENT KILL TYPE normal", "SCRIPT FLUSH"] {
        let (kept, spent) = (put(&store, 1), put(&store, 2));
        settle(&store).await;
        assert_eq!(store.take(spent).await, first_use(2));
        valkey.tell(fault);
        assert_eq!(store.take(spent).await, Verdict::Unavailable);
        until("the store is back", || store.is_up()).await;
        assert_eq!(take_all(&store, &[kept, spent]).await, [first_use(1), Verdict::Duplicate]);
    }
}

#[tokio::test]
async fn calls_beyond_the_queues_limit_are_refused_at_once() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let ids: Vec<_> = (0..SHARDS * 1024).map(|_| put(&store, 1)).collect();
    assert_eq!(store.put(&secret(1), in_an_hour()), None);
    assert_eq!(store.take(ids[0]).now_or_never(), Some(Verdict::Unavailable));
}

#[tokio::test]
async fn a_logger_that_panics_does_not_end_the_link() {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let log = log.with_writer(|| -> std::io::Sink { panic!("standard error is closed") });
    let _default = tracing::subscriber::set_default(log.finish());
    let mut valkey = Valkey::start().await;
    let store = valkey.store().await;
    valkey.kill();
    until("the store is down", || !store.is_up()).await;
    valkey.run(&[]).await;
    until("the store is back", || store.is_up()).await;
    assert_eq!(store.take(put(&store, 1)).await, first_use(1));
}

#[tokio::test]
async fn a_store_whose_task_has_ended_is_not_up() {
    let valkey = Valkey::start().await;
    let store = parse(&valkey.url());
    let on_another_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(connected(store))
    };
    assert!(!tokio::task::spawn_blocking(on_another_runtime).await.unwrap().is_up());
}
