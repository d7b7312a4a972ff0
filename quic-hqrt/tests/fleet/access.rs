//! URLs, passwords, rights and TLS.

use crate::harness::*;
use crate::valkey::free_port;

/// As in docs/fleet.md.
const RIGHTS: &str =
    "~hqrt:replay:* +script|load +evalsha +info +time +zadd +zcard +zrange +zrem +select";

fn parse(url: &str) -> Result<RedisReplayStore, SetupError> {
    RedisReplayStore::new(url, &Trust::system())
}

async fn assert_refused(store: RedisReplayStore, cause: &str) {
    let warnings = Warnings::about(&store);
    store.start().await;
    warnings.wait_for(cause).await;
    assert_eq!((store.is_up(), record(&store, 1).await), (false, Verdict::Unavailable));
    assert_eq!(warnings.count("hunter2"), 0);
}

#[test]
fn a_url_is_shown_without_its_credentials() {
    for (url, shown) in [
        ("redis://a.test", "redis://a.test:6379"),
        ("redis://:hunter2@127.0.0.1:7000/", "redis://127.0.0.1:7000"),
        ("rediss://me:hunter2%40@[::1]:7000/3", "rediss://[::1]:7000/3"),
    ] {
        let store = parse(url).unwrap();
        assert_eq!(store.to_string(), shown);
        assert!(!format!("{store:?}").contains("hunter2"));
    }
}

#[test]
fn a_mistaken_url_is_explained_and_not_quoted() {
    for (url, problem) in [
        ("", "is not valid"),
        ("hunter2:6379", "another scheme"),
        ("http://:hunter2@a.test", "another scheme"),
        ("redis://", "no host"),
        ("redis://hunter2@a.test", "no password"),
        ("redis://me:hunter2/x@a.test", "is not valid"),
        ("redis://me:1/hunter2@a.test", "not a number"),
        ("redis://a.test?password=hunter2", "a ? or a #"),
        ("redis://:hunter2@a.test:70000", "is not valid"),
    ] {
        let error = parse(url).unwrap_err();
        assert!(error.to_string().contains(problem), "{url}: {error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_password_must_be_given_and_right() {
    let valkey = Valkey::with(&["--requirepass", "hunter2@/:%"]).await;
    let store = |login| parse(&format!("redis://{login}127.0.0.1:{}", valkey.port)).unwrap();
    assert_refused(store(""), "wants a password").await;
    assert_refused(store(":hunter2@"), "password is wrong").await;
    let store = connected(store(":hunter2%40%2F%3A%25@")).await;
    assert_eq!(record(&store, 1).await, Verdict::FirstUse);
}

#[tokio::test]
async fn a_server_that_quotes_the_password_back_does_not_get_it_logged() {
    let valkey = Valkey::with(&["--rename-command", "AUTH", ""]).await;
    assert!(valkey.try_ask::<()>("AUTH hunter2").unwrap_err().to_string().contains("hunter2"));
    let store = parse(&format!("redis://:hunter2@127.0.0.1:{}", valkey.port)).unwrap();
    assert_refused(store, "did not take the password").await;
}

#[tokio::test]
async fn the_documented_rights_are_enough_and_each_is_missed_at_the_start() {
    let valkey = Valkey::start().await;
    let store = || parse(&format!("redis://node:hunter2@127.0.0.1:{}/2", valkey.port)).unwrap();
    for missing in RIGHTS.split(' ') {
        let rights: Vec<_> = RIGHTS.split(' ').filter(|right| *right != missing).collect();
        valkey.tell(&format!("ACL SETUSER node reset on >hunter2 {}", rights.join(" ")));
        assert_refused(store(), "it answered").await;
    }
    valkey.tell(&format!("ACL SETUSER node reset on >hunter2 {RIGHTS}"));
    let store = connected(store()).await;
    assert_eq!(record(&store, 1).await, Verdict::FirstUse);
    let expired = store.record([2; 16], clock::wall() - Duration::from_secs(5));
    assert_eq!(expired.await, Verdict::FirstUse);
}

#[tokio::test]
async fn rediss_needs_a_trusted_certificate_for_the_host() {
    let [ours, theirs] = [(); 2].map(|()| Certificates::request(["localhost"]).issue().unwrap());
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port().to_string());
    ours.write_to(&folder).unwrap();
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    let flags = [
        ["--tls-port", &port],
        ["--tls-auth-clients", "no"],
        ["--tls-cert-file", cert.to_str().unwrap()],
        ["--tls-key-file", key.to_str().unwrap()],
    ];
    let valkey = Valkey::with(flags.as_flattened()).await;
    let store = |host, authority: &Certificates| {
        let url = format!("rediss://{host}:{port}");
        RedisReplayStore::new(&url, &authority.trust().unwrap()).unwrap()
    };
    assert_refused(store("localhost", &theirs), "certificate").await;
    assert_refused(store("127.0.0.1", &ours), "certificate").await;

    let fleet = Fleet::new();
    fleet.handshake(&fleet.node(valkey.store().await)).await;
    let node = fleet.node(connected(store("localhost", &ours)).await);
    assert_eq!(fleet.revisit(&node).await, ACCEPTED);
}

#[tokio::test]
async fn a_cluster_is_refused() {
    let bus_port = free_port().to_string();
    let valkey = Valkey::with(&["--cluster-enabled", "yes", "--cluster-port", &bus_port]).await;
    valkey.tell("CLUSTER ADDSLOTSRANGE 0 16383");
    until("it serves", || valkey.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")).await;
    assert_refused(parse(&valkey.url()).unwrap(), "Cluster").await;
}
