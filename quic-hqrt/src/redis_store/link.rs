//! A node's traffic with one primary. No command is ever sent twice.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use boringssl_patches::Verdict;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::{MutexGuard, mpsc};
use tokio::time::sleep;

use super::address::Server;
use super::connection::{Connection, MAX_IN_FLIGHT, Outage};
use super::script::{Answer, Script};
use super::shard::{Request, Shard, Witness};
use super::state::State;
use crate::sync::lock;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// For this long after a take, a copy of its flight may be fresh (H16).
const FRESH_FOR: Duration = Duration::from_secs(22);

/// A primary and the shards that it holds.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) primary: Server,
    pub(super) shards: Vec<usize>,
}

/// The sole right to a shard's queue. The shard is down when it is dropped.
struct Claim<'a> {
    shard: &'a Shard,
    waiting: MutexGuard<'a, mpsc::Receiver<Request>>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.shard.is_up.store(false, Ordering::Relaxed);
    }
}

/// Serves the route's shards until the connection fails.
pub(super) async fn serve(state: &State, route: &Route) -> Result<Infallible, Outage> {
    let connection = Connection::dial(&route.primary, state.tls.as_ref()).await?;
    let script = &Script::load(connection, &state.address).await?;
    let shards: Vec<_> = route.shards.iter().map(|number| &state.shards[*number]).collect();
    let mut claims = Vec::new();
    for &shard in &shards {
        claims.push(Claim { shard, waiting: shard.waiting.lock().await });
    }
    let polls = shards.iter().map(|shard| script.call(shard, &Request::Poll));
    for (shard, answer) in shards.iter().zip(try_join_all(polls).await?) {
        apply_answer(state, shard, Request::Poll, answer);
    }
    state.report_up(&shards);

    let mut turn = 0;
    let requests = stream::poll_fn(|cx| {
        for _ in 0..shards.len() {
            turn = (turn + 1) % shards.len();
            if let Poll::Ready(request) = claims[turn].waiting.poll_recv(cx) {
                return Poll::Ready(request.map(|request| (turn, request)));
            }
        }
        Poll::Pending
    });
    let shards = &shards;
    let calls = requests.map(|(index, request)| async move {
        let answer = script.call(shards[index], &request).await;
        (index, request, answer)
    });
    let mut answers = calls.buffered(MAX_IN_FLIGHT);
    let work = async {
        while let Some((index, request, answer)) = answers.next().await {
            apply_answer(state, shards[index], request, answer?);
        }
        Err(Outage::closed())
    };
    tokio::select! {
        result = work => result,
        never = keep_polling(shards) => match never {},
    }
}

/// Polls one shard after the other, and each in which a rollback could let a flight run again.
async fn keep_polling(shards: &[&Shard]) -> Infallible {
    let mut turn = 0;
    loop {
        sleep(POLL_INTERVAL).await;
        turn = (turn + 1) % shards.len();
        for (index, shard) in shards.iter().enumerate() {
            let witness = lock(&shard.seen).witness;
            if index == turn || witness.is_some_and(|it| it.since.elapsed() < FRESH_FOR) {
                let _ = shard.queue.send(Request::Poll).await;
            }
        }
    }
}

fn apply_answer(state: &State, shard: &Shard, request: Request, answer: Answer) {
    let Answer { verdict, time, epoch, held, evicted, expired } = answer;
    let mut seen = lock(&shard.seen);
    let was_erased = seen.epoch.replace(epoch).is_some_and(|before| before != epoch);
    seen.held = held;
    let is_taken = matches!(verdict, Verdict::FirstUse(_));
    state.count(is_taken.into(), evicted, expired);
    if let Request::Take(id, handshake) = request {
        if is_taken {
            seen.witness = Some(Witness { id, time, epoch, since: Instant::now() });
        }
        let _ = handshake.send(verdict);
    }
    drop(seen);
    if was_erased {
        state.report_erasure();
    }
}
