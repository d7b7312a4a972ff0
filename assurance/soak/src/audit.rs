//! Whether the store has erased the secrets of tickets that were used.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;

use crate::events::{AUDITED, SECRET_KEPT};
use crate::soak::Soak;

/// In a shard, tombstones are scored from 0, and secrets from here.
const SECRETS: u64 = 1 << 42;

/// Gives the ticket IDs in a range of a shard's scores.
const IDS: &str = "\
    local ids = redis.call('ZRANGE', KEYS[1], ARGV[1], ARGV[2], 'BYSCORE') \
    for index, member in ipairs(ids) do \
        ids[index] = string.format('id %x %x %x', struct.unpack('>I4I4I4', member)) \
    end \
    return ids";

/// Leaves the tombstones, so that the nodes do not notice.
const REVIVE: &str = "\
    redis.call('ZRANGESTORE', 'unspent', KEYS[1], ARGV[1], '+inf', 'BYSCORE') \
    redis.call('ZUNIONSTORE', 'all:' .. KEYS[1], 2, 'all:' .. KEYS[1], 'unspent', 'AGGREGATE', 'MAX') \
    redis.call('ZUNIONSTORE', KEYS[1], 2, KEYS[1], 'all:' .. KEYS[1], 'AGGREGATE', 'MAX')";

async fn on_each_shard(soak: &Soak, script: &str, arguments: &str) -> anyhow::Result<Vec<String>> {
    let (store, mut ids) = (&soak.fleet.store, Vec::new());
    let keys = store.execute("KEYS hqrt:replay:v2:*").await?;
    for key in keys.lines().filter(|line| line.starts_with("hqrt:")) {
        let answer = store.execute(&format!("EVAL \"{script}\" 1 {key} {arguments}")).await?;
        ids.extend(answer.lines().filter(|line| line.starts_with("id ")).map(String::from));
    }
    Ok(ids)
}

/// The tickets that were used in the last half minute.
pub(crate) async fn spent(soak: &Soak) -> anyhow::Result<HashSet<String>> {
    Ok(on_each_shard(soak, IDS, &format!("0 ({SECRETS}")).await?.into_iter().collect())
}

/// Records a failure for each ticket of `spent` that has a secret, once a node has reached the store.
pub(crate) async fn check(soak: &Soak, spent: &HashSet<String>) -> anyhow::Result<()> {
    while soak.fleet.nodes[0].metric("hqrt_replay_store_up", "").await? == 0 {
        sleep(Duration::from_millis(50)).await;
    }
    let unspent = on_each_shard(soak, IDS, &format!("{SECRETS} +inf")).await?;
    for id in unspent.into_iter().filter(|id| spent.contains(id)) {
        soak.ledger.record_failure(SECRET_KEPT, id);
    }
    spent.iter().for_each(|_| soak.ledger.count(AUDITED));
    Ok(())
}

/// The control: puts back every secret that an earlier call has seen.
pub(crate) async fn revive_secrets(soak: &Soak) -> anyhow::Result<()> {
    on_each_shard(soak, REVIVE, &SECRETS.to_string()).await.map(drop)
}
