//! What goes wrong in operation, in rounds that are spread evenly over the visits.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::sleep;

use crate::Soak;
use crate::fleet::Process;
use crate::report::CRASH;

const VISITS_A_ROUND: u64 = 40_000;

/// The key file holds 64 keys, and a revocation empties it.
const ROUNDS_TO_A_REVOCATION: u64 = 5;

const DOWNTIME: Duration = Duration::from_millis(200);
const KEY_DELAY: Duration = Duration::from_secs(1);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Keeps the epoch and moves its start, so that the nodes take the loss for one that is dealt with.
const LOSE_HELLOS_UNNOTICED: &str = "EVAL \"\
    local header = redis.call('ZRANGE', KEYS[1], 0, 0)[1] \
    local epoch, start, trimmed = string.match(header, '^(%S+ %x+) (%d+) (%d+)$') \
    redis.call('DEL', KEYS[1]) \
    redis.call('ZADD', KEYS[1], -1, string.format('%s %d %s', epoch, start + 1, trimmed))\
    \" 1 hqrt:replay:v1";

pub(crate) const KILLED_NODE: &str = "fault: node killed";
pub(crate) const KILLED_STORE: &str = "fault: store killed";

#[derive(Clone, Copy)]
enum Fault {
    NewKey,
    Reload,
    /// The store comes back from this, without the hellos recorded since.
    Snapshot,
    KillNode,
    KillStore,
}

const ROUND: [Fault; 5] =
    [Fault::NewKey, Fault::Reload, Fault::KillNode, Fault::Snapshot, Fault::KillStore];

pub(crate) async fn inflict(soak: &Soak) -> anyhow::Result<()> {
    let Soak { fleet, ledger, .. } = soak;
    let rounds = ledger.visits().div_ceil(VISITS_A_ROUND);
    let gap = ledger.visits() / (rounds * ROUND.len() as u64 + 1);
    let faults = (1..=rounds).flat_map(|round| ROUND.map(|fault| (round, fault)));
    for (position, (round, fault)) in (1..).zip(faults) {
        while ledger.begun() < position * gap {
            if soak.is_sabotaged {
                fleet.store.tell(LOSE_HELLOS_UNNOTICED).await?;
            }
            sleep(POLL_PERIOD).await;
        }
        match fault {
            Fault::NewKey if round % ROUNDS_TO_A_REVOCATION == 0 => {
                fleet.keys.revoke()?;
                ledger.count("fault: keys revoked");
            }
            Fault::NewKey => {
                fleet.keys.rotate(KEY_DELAY)?;
                ledger.count("fault: keys rotated");
            }
            Fault::Reload => {
                fleet.nodes.iter().try_for_each(|node| node.signal(Signal::HUP))?;
                ledger.count("fault: nodes reloaded");
            }
            Fault::Snapshot => fleet.store.tell("SAVE").await?,
            Fault::KillNode => {
                if soak.is_sabotaged {
                    // A signal that it does not handle passes for a crash.
                    fleet.nodes[1].signal(Signal::USR2)?;
                    sleep(DOWNTIME).await;
                }
                restart(soak, &fleet.nodes[1], KILLED_NODE).await?;
            }
            Fault::KillStore => restart(soak, &fleet.store, KILLED_STORE).await?,
        }
    }
    Ok(())
}

async fn restart(soak: &Soak, process: &Process, event: &str) -> anyhow::Result<()> {
    if process.has_crashed() {
        soak.ledger.complain(CRASH, format!("{} had ended by itself", process.address));
    }
    process.kill();
    soak.ledger.count(event);
    sleep(DOWNTIME).await;
    process.start().await
}
