//! URLs, passwords, rights and TLS.

use crate::harness::*;
use crate::valkey::free_port;

/// As in docs/guides/fleet.md.
pub(crate) const RIGHTS: &str =
    "~hqrt:replay:* +script|load +evalsha +info +time +zadd +zrange +zrem +select";

fn try_parse(url: &str) -> Result<RedisReplayStore, SetupError> {
    RedisReplayStore::new(url, &Trust::system())
}

async fn assert_refused(store: RedisReplayStore, cause: &str) {
    let warnings = Warnings::about(&store);
    store.start().await;
    warnings.wait_for(cause).await;
    assert_eq!((store.is_up(), store.put(&secret(1), in_an_hour())), (false, None));
    assert_eq!(store.take([1; 12]).await, Verdict::Unavailable);
    assert_eq!(warnings.count("hunter2"), 0);
}

#[test]
fn a_url_is_shown_without_its_credentials() {
    for (url, shown) in [
        ("redis://a.test", "redis://a.test:6379"),
        ("redis://:hunter2@127.0.0.1:7000/", "redis://127.0.0.1:7000"),
        ("rediss://me:hunter2%40@[::1]:7000/3", "rediss://[::1]:7000/3"),
        ("redis://:hunter2,@a.test,[::1]:7000", "redis://a.test:6379,[::1]:7000"),
        ("rediss+sentinel://:hunter2@a,b:1/main/2", "rediss+sentinel://a:26379,b:1/main/2"),
    ] {
        let store = parse(url);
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
        ("redis://a.test,", "no host"),
        ("redis+sentinel://:hunter2@a.test", "primary's name"),
        ("redis+sentinel://me:1/hunter2@a.test", "primary's name"),
        ("redis://hunter2@a.test", "no password"),
        ("redis://me:hunter2/x@a.test", "is not valid"),
        ("redis://me:1/hunter2@a.test", "not a number"),
        ("redis://a.test?password=hunter2", "a ? or a #"),
        ("redis://:hunter2@a.test:70000", "is not valid"),
    ] {
        let error = try_parse(url).unwrap_err();
        assert!(error.to_string().contains(problem), "{url}: {error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_password_must_be_given_and_right() {
    let valkey = Valkey::with(&["--requirepass", "hunter2@/:%"]).await;
    let store = |login| parse(&format!("redis://{login}127.0.0.1:{}", valkey.port));
    assert_refused(store(""), "wants a password").await;
    assert_refused(store(":hunter2@"), "password is wrong").await;
    let store = connected(store(":hunter2%40%2F%3A%25@")).await;
    assert_eq!(store.take(put(&store, 1)).await, first_use(1));
}

#[tokio::test]
async fn a_server_that_quotes_the_password_back_does_not_get_it_logged() {
    let valkey = Valkey::with(&["--rename-command", "AUTH", ""]).await;
    assert!(valkey.try_ask::<()>("AUTH hunter2").unwrap_err().to_string().contains("hunter2"));
    let store = parse(&format!("redis://:hunter2@127.0.0.1:{}", valkey.port));
    assert_refused(store, "did not take the password").await;
}

#[tokio::test]
async fn the_documented_rights_are_enough_and_each_is_missed_at_the_start() {
    let valkey = Valkey::with(&["--enable-debug-command", "yes"]).await;
    let store = || parse(&format!("redis://node:hunter2@127.0.0.1:{}/2", valkey.port));
    for missing in RIGHTS.split(' ') {
        let rights: Vec<_> = RIGHTS.split(' ').filter(|right| *right != missing).collect();
        valkey.tell(&format!("ACL SETUSER node reset on >hunter2 {}", rights.join(" ")));
        assert_refused(store(), "it answered").await;
    }
    valkey.tell(&format!("ACL SETUSER node reset on >hunter2 {RIGHTS}"));
    let store = connected(store()).await;
    assert_eq!(store.take(put(&store, 1)).await, first_use(1));
    // Evicting and erasing need no other right.
    let small = connected(
        parse(&format!("redis://node:hunter2@127.0.0.1:{}", valkey.port)).with_capacity(1),
    )
    .await;
    let [old, new] = [put_everywhere(&small, 2).await, put_everywhere(&small, 3).await];
    assert_eq!(take_all(&small, &old).await, [Verdict::Evicted]);
    valkey.tell("DEBUG CHANGE-REPL-ID");
    assert_eq!(take_all(&small, &new).await, [Verdict::Lost]);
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
    let plain = valkey.store().await;
    fleet.handshake(&fleet.node(plain.clone())).await;
    settle(&plain).await;
    let node = fleet.node(connected(store("localhost", &ours)).await);
    assert_eq!(fleet.resume(&node).await, ACCEPTED);
}

#[tokio::test]
async fn a_url_of_the_wrong_kind_for_its_servers_is_explained() {
    let (valkey, other) = (Valkey::start().await, Valkey::start().await);
    let (sentinel, bus) = (Valkey::sentinel(&valkey, "").await, free_port().to_string());
    let empty = Valkey::with(&["--cluster-enabled", "yes", "--cluster-port", &bus]).await;
    for (url, cause) in [
        (format!("{},127.0.0.1:{}", valkey.url(), other.port), "in no Cluster"),
        (sentinel.url(), "it is a Sentinel"),
        (format!("redis+sentinel://127.0.0.1:{}/other", sentinel.port), "knows no primary other"),
        (empty.url(), "slots without a primary"),
    ] {
        assert_refused(parse(&url), cause).await;
    }
}

#[tokio::test]
async fn sentinels_may_have_the_primarys_password_or_none() {
    let valkey = Valkey::with(&["--requirepass", "hunter2"]).await;
    for setting in ["", "requirepass hunter2"] {
        let settings = format!("sentinel auth-pass main hunter2\n{setting}");
        let sentinel = Valkey::sentinel(&valkey, &settings).await;
        let url = format!("redis+sentinel://:hunter2@127.0.0.1:{}/main/1", sentinel.port);
        let store = connected(parse(&url)).await;
        assert_eq!(store.take(put(&store, 1)).await, first_use(1));
    }
}
