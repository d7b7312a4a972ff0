//! Cluster and Sentinel, whose replicas may have secrets that their primaries have given out.

use std::sync::Weak;

use crate::harness::*;
use crate::valkey::free_port;

/// Three primaries, and a replica of the first.
async fn cluster() -> [Valkey; 4] {
    let mut nodes = [(); 4].map(|()| Valkey::stopped());
    let mut meetings = Vec::new();
    for (index, node) in nodes.iter_mut().enumerate() {
        let bus = free_port().to_string();
        let flags = [
            ["--cluster-enabled", "yes"],
            ["--cluster-port", &bus],
            ["--cluster-node-timeout", "1500"],
            ["--cluster-require-full-coverage", "no"],
            ["--cluster-replica-validity-factor", "0"],
        ];
        node.run(flags.as_flattened()).await;
        node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        meetings.iter().for_each(|meeting: &String| node.tell(meeting));
        meetings.push(format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
    }
    for (node, slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    let replicate = format!("CLUSTER REPLICATE {}", name_of(&nodes[0]));
    until("the replica knows its primary", || nodes[3].try_ask::<()>(&replicate).is_ok()).await;
    nodes[3].until_copied().await;
    let is_ready = |node: &Valkey| {
        let info = node.ask::<String>("CLUSTER INFO");
        info.contains("cluster_state:ok")
            && info.contains("cluster_slots_ok:16384")
            && node.ask::<String>("CLUSTER NODES").contains("slave")
    };
    until("the cluster serves", || nodes.iter().all(is_ready)).await;
    nodes
}

fn name_of(node: &Valkey) -> String {
    node.ask("CLUSTER MYID")
}

/// Lets a test drop the store of a node that runs on.
struct Lent(Weak<RedisReplayStore>);

impl ReplayStore for Lent {
    fn put(&self, _: &TicketSecret, _: SystemTime) -> Option<SecretId> {
        None
    }

    fn take(&self, id: SecretId) -> Taking {
        self.0.upgrade().unwrap().take(id)
    }
}

/// Kills `primary` when it has given out secrets that `replica` still has, and connects throughout.
async fn survives_a_failover(url: &str, primary: &mut Valkey, replica: &Valkey) {
    let (store, fleet) = (connected(parse(url)).await, Fleet::new());
    let node = fleet.node(store.clone());
    let mut flights = Vec::new();
    while flights.is_empty() || primary.secrets().len() < 4 {
        fleet.handshake(&node).await;
        flights.push(fleet.flight().await);
    }
    let ids = put_everywhere(&store, 1).await;
    let held = primary.secrets().len();
    let copied = || replica.shards().iter().map(|key| members_on(replica, key)).sum::<usize>();
    until("all is copied", || copied() == held).await;

    // Replication stops here. The replica's own view of its primary stays as it is.
    replica.tell("CONFIG SET masterauth wrong");
    primary.tell("CLIENT KILL TYPE replica");
    let spender = connected(parse(url)).await;
    assert_eq!(take_all(&spender, &ids).await, [first_use(1)]);
    for flight in &flights {
        let node = fleet.node(Arc::new(Lent(Arc::downgrade(&spender))));
        assert_eq!(node.receive(flight).await, ACCEPTED);
    }
    // Its witnesses would notice the spent secrets by themselves.
    drop(spender);
    assert_eq!(copied(), held, "the replica has spent secrets");
    primary.kill();

    let failover = async {
        while !(replica.is_primary() && store.is_up()) {
            fleet.handshake(&node).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, failover).await.unwrap();
    fleet.handshake(&node).await;
    assert_eq!(fleet.resume(&node).await, ACCEPTED);

    let new_store = connected(parse(url)).await;
    assert!(!replica.dump_has(&secret(1)));
    for flight in &flights {
        assert_ne!(fleet.node(new_store.clone()).receive(flight).await, ACCEPTED);
    }
    fleet.assert_early_runs(0).await;
    assert!(!take_all(&new_store, &ids).await.contains(&first_use(1)));
    let ids = put_everywhere(&store, 2).await;
    assert_eq!(take_all(&new_store, &ids).await, [first_use(2)]);
}

/// The secrets in a replica's copy of a shard.
fn members_on(replica: &Valkey, key: &str) -> usize {
    let mut connection = redis::Client::open(replica.url()).unwrap().get_connection().unwrap();
    // Outside a Cluster it is refused, and not needed.
    let _ = redis::cmd("READONLY").exec(&mut connection);
    redis::cmd("ZCOUNT").arg(key).arg(1u64 << 42).arg("+inf").query(&mut connection).unwrap()
}

#[tokio::test]
async fn h16_a_cluster_shares_the_work_and_survives_a_moved_slot_and_a_failover() {
    let mut nodes = cluster().await;
    let rights = format!("{} +cluster|slots", crate::access::RIGHTS);
    nodes.iter().for_each(|node| node.tell(&format!("ACL SETUSER node on >hunter2 {rights}")));
    // The first is the one that fails.
    let url =
        format!("redis://node:hunter2@127.0.0.1:{},127.0.0.1:{}", nodes[0].port, nodes[1].port);
    let store = connected(parse(&url)).await;
    let ids = put_everywhere(&store, 3).await;
    assert_eq!([0, 1, 2].map(|index| nodes[index].secrets().len()), [5, 6, 5]);

    let (from, to, key) = (&nodes[1], &nodes[2], nodes[1].shards().remove(0));
    let slot: u16 = from.ask(&format!("CLUSTER KEYSLOT {key}"));
    to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", name_of(from)));
    from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", name_of(to)));
    from.tell(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
    for node in [to, from, &nodes[0]] {
        node.tell(&format!("CLUSTER SETSLOT {slot} NODE {}", name_of(to)));
    }
    until("the moved shard is erased", || to.secrets().len() == 5 && store.is_up()).await;
    let verdicts = join_all(ids.map(|id| store.take(id))).await;
    assert_eq!(verdicts.iter().filter(|verdict| **verdict == first_use(3)).count(), SHARDS - 1);
    drop(store);

    let [primary, .., replica] = &mut nodes;
    survives_a_failover(&url, primary, replica).await;
}

#[tokio::test]
async fn h16_sentinels_lead_to_the_new_primary() {
    let (mut primary, replica) = (Valkey::start().await, Valkey::start().await);
    replica.follow(&primary).await;
    let (gone, mut sentinel) = (Valkey::stopped(), Valkey::sentinel(&primary, "").await);
    let has_replica = || sentinel.ask::<String>("INFO sentinel").contains("slaves=1");
    until("the Sentinel knows the replica", has_replica).await;
    let url = format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/main", gone.port, sentinel.port);
    survives_a_failover(&url, &mut primary, &replica).await;

    // A node needs no Sentinel to come back to the primary that it knows.
    let store = connected(parse(&url)).await;
    sentinel.kill();
    replica.tell("CLIENT KILL TYPE normal");
    assert_eq!(store.take([0; 12]).await, Verdict::Unavailable);
    until("the store is back", || store.is_up()).await;
}
