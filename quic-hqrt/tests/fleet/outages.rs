//! A store that keeps its entries but cannot be used costs early data, and only for that long.

use futures_util::FutureExt;

use crate::harness::*;

/// Goes through an outage that the node must put down to `cause`.
async fn survives(valkey: &Valkey, begin: impl Fn(), end: impl Fn(), cause: &str) {
    let (store, fleet, warnings) =
        (valkey.store().await, Fleet::new(), Warnings::about(valkey.url()));
    let (node, identity) = (fleet.node(store.clone()), store.identity());
    fleet.handshake(&node).await;
    let flight = fleet.flight().await;
    assert_eq!(node.receive(&flight).await, ACCEPTED);

    begin();
    assert_eq!(fleet.revisit(&node).await, Some(StoreUnavailable));
    warnings.wait_for(cause).await;
    assert!(!store.is_up());
    assert_eq!(record(&store, 1).now_or_never(), Some(Verdict::Unavailable));
    assert_eq!(fleet.revisit(&node).await, Some(StoreUnavailable));
    // Time for several attempts, which must not each warn.
    sleep(Duration::from_millis(500)).await;

    end();
    until("the store is back", || store.is_up()).await;
    assert_eq!([warnings.count("no early data until"), warnings.count("is back")], [1, 1]);
    assert_eq!(store.identity(), identity);
    assert_eq!(fleet.revisit(&node).await, ACCEPTED);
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
async fn a_store_that_is_out_of_memory() {
    // Our key has no time to live, so the volatile policies never evict it.
    for policy in ["noeviction", "volatile-lru"] {
        let valkey = Valkey::with(&["--maxmemory-policy", policy]).await;
        let limit = |bytes| valkey.tell(&format!("CONFIG SET maxmemory {bytes}"));
        survives(&valkey, || limit(1), || limit(0), "OOM").await;
    }
}

#[tokio::test]
async fn a_store_that_refuses_writes() {
    let valkey = Valkey::start().await;
    let demand = |replicas| valkey.tell(&format!("CONFIG SET min-replicas-to-write {replicas}"));
    survives(&valkey, || demand(1), || demand(0), "NOREPLICAS").await;
}

#[tokio::test]
async fn a_store_that_our_own_expired_hellos_have_filled_is_trimmed_back_to_life() {
    let valkey = Valkey::start().await;
    let backlog: String = (0..5000).map(|hello| format!(" 1000 old-{hello}")).collect();
    drop(valkey.store().await);
    until("no node polls", || !valkey.ask::<String>("CLIENT LIST").contains("cmd=evalsha")).await;
    valkey.tell(&format!("ZADD {KEY}{backlog}"));
    valkey.tell("CONFIG SET maxmemory 1");
    let store = RedisReplayStore::new(&valkey.url(), &Trust::system()).unwrap();
    store.start().await;
    until("the hellos are trimmed", || valkey.hellos() == 0).await;
    assert!(!store.is_up());
}

#[tokio::test]
async fn a_store_that_is_down_at_the_start_or_later() {
    let (mut valkey, fleet) = (Valkey::stopped(), Fleet::new());
    let warnings = Warnings::about(valkey.url());
    let store = Arc::new(RedisReplayStore::new(&valkey.url(), &Trust::system()).unwrap());
    store.start().await;
    warnings.wait_for("refused").await;
    let node = fleet.node(store.clone());
    fleet.handshake(&node).await;
    assert_eq!(fleet.revisit(&node).await, Some(StoreUnavailable));

    valkey.run(&[]).await;
    until("the store is up", || store.is_up()).await;
    assert_eq!(fleet.revisit(&node).await, Some(OtherStore));
    assert_eq!(fleet.revisit(&node).await, ACCEPTED);

    valkey.kill();
    assert_eq!(fleet.revisit(&node).await, Some(StoreUnavailable));
    assert!(!store.is_up() && store.identity().is_some());
}

#[tokio::test]
async fn a_closed_connection_or_a_flushed_script_loses_no_hello() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let identity = store.identity();
    for (hello, mishap) in [(1, "CLIENT KILL TYPE normal"), (2, "SCRIPT FLUSH")] {
        assert_eq!(record(&store, hello).await, Verdict::FirstUse);
        valkey.tell(mishap);
        assert_eq!(record(&store, hello).await, Verdict::Unavailable);
        until("the store is back", || store.is_up()).await;
        assert_eq!((record(&store, hello).await, store.identity()), (Verdict::Duplicate, identity));
    }
}

#[tokio::test]
async fn questions_beyond_the_queues_limit_are_refused_at_once() {
    let valkey = Valkey::start().await;
    let store = valkey.store().await;
    let expires_at = clock::wall() + Duration::from_secs(11);
    let ask = |hello: u128| store.record(hello.to_be_bytes(), expires_at);
    let mut waiting: Vec<_> = (0..1024).map(ask).collect();
    assert_eq!(ask(1024).now_or_never(), Some(Verdict::Unavailable));
    // The store is not asked for handshakes that have given up.
    let last = waiting.pop().unwrap();
    drop(waiting);
    assert_eq!((last.await, valkey.hellos()), (Verdict::FirstUse, 1));
}

#[tokio::test]
async fn h16_a_node_whose_clock_is_off_takes_no_early_data() {
    clock::follow_tokio();
    let valkey = Valkey::start().await;
    let (store, warnings) = (valkey.store().await, Warnings::about(valkey.url()));
    assert_eq!(record(&store, 1).await, Verdict::FirstUse);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(5)).await;
    tokio::time::resume();
    warnings.wait_for("ahead of the store's").await;
    assert_eq!(record(&store, 2).await, Verdict::Unavailable);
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
    assert_eq!(record(&store, 1).await, Verdict::FirstUse);
}

#[tokio::test]
async fn a_store_whose_task_has_ended_is_not_up() {
    let valkey = Valkey::start().await;
    let store = RedisReplayStore::new(&valkey.url(), &Trust::system()).unwrap();
    let on_another_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(connected(store))
    };
    assert!(!tokio::task::spawn_blocking(on_another_runtime).await.unwrap().is_up());
}
