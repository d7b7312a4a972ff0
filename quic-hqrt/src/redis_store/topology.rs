//! Which primary has each shard: the server of the URL, or what a Cluster or Sentinels say.
//!
//! A wrong answer is safe. A replica refuses, and a secret is only given by the primary that got it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::{Value, from_redis_value_ref};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::address::Server;
use super::connection::{Connection, Outage};
use super::link::{self, Route};
use super::shard::SHARDS;
use super::state::State;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// A primary that Sentinels have replaced may go on serving, so they are asked this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How many of a Cluster's nodes are remembered, to ask when those of the URL have gone.
const MAX_LEARNED: usize = 32;

struct Topology {
    state: Arc<State>,
    /// The servers to ask for the topology, in this order.
    seeds: Vec<Server>,
    /// The last answer, which stands while nobody gives another.
    routes: Vec<Route>,
}

/// Keeps a link to each primary. Dropping it ends them.
pub(super) async fn maintain(state: Arc<State>) {
    let seeds = state.address.servers.clone();
    let mut topology = Topology { state: state.clone(), seeds, routes: Vec::new() };
    let (mut tasks, mut links) = (JoinSet::new(), HashMap::<Route, AbortHandle>::new());
    let mut backoff = FIRST_BACKOFF;
    loop {
        if let Err(outage) = topology.refresh().await {
            state.report_down(outage);
        }
        links.retain(|route, link| {
            let stays = topology.routes.contains(route) && !link.is_finished();
            if !stays {
                link.abort();
            }
            stays
        });
        for route in &topology.routes {
            let link = || tasks.spawn(run_link(state.clone(), route.clone()));
            links.entry(route.clone()).or_insert_with(link);
        }

        let routed: usize = topology.routes.iter().map(|route| route.shards.len()).sum();
        let has_sentinels = state.address.primary_name.is_some();
        let ended = tokio::select! {
            outage = next_outage(&mut tasks) => Some(outage),
            () = sleep(RECHECK_INTERVAL), if has_sentinels => continue,
            () = std::future::ready(()), if routed < SHARDS => None,
        };
        if ended.is_some_and(|outage| state.report_down(outage)) {
            backoff = FIRST_BACKOFF;
        }
        // The one that was asked may be out of date.
        topology.seeds.rotate_left(1);
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(2 * backoff);
        while let Some(ended) = tasks.try_join_next() {
            ended.map(|outage| state.report_down(outage)).ok();
        }
    }
}

async fn run_link(state: Arc<State>, route: Route) -> Outage {
    let Err(outage) = link::serve(&state, &route).await;
    outage.at(&route.primary, &state.address)
}

async fn next_outage(tasks: &mut JoinSet<Outage>) -> Outage {
    loop {
        match tasks.join_next().await {
            Some(Ok(outage)) => return outage,
            Some(Err(error)) if error.is_cancelled() => {}
            Some(Err(_)) => return Outage("our connection to it panicked".into()),
            None => std::future::pending().await,
        }
    }
}

impl Topology {
    async fn refresh(&mut self) -> Result<(), Outage> {
        let mut result = Ok(());
        for _ in 0..self.seeds.len() {
            let seed = self.seeds[0].clone();
            let Err(outage) = self.ask(&seed).await else { return Ok(()) };
            result = result.and(Err(outage.at(&seed, &self.state.address)));
            self.seeds.rotate_left(1);
        }
        result
    }

    async fn ask(&mut self, seed: &Server) -> Result<(), Outage> {
        let address = &self.state.address;
        let mut connection = Connection::dial(seed, self.state.tls.as_ref()).await?;
        let primary = if let Some(name) = &address.primary_name {
            let mut command = redis::cmd("SENTINEL");
            command.arg("get-master-addr-by-name").arg(name);
            let mut answer = command.query_async::<Option<_>>(&mut connection.wire).await;
            // Sentinels often have no password, even if the primary has one.
            if answer.as_ref().is_err_and(|error| error.code() == Some("NOAUTH")) {
                connection.log_in(address).await?;
                answer = command.query_async(&mut connection.wire).await;
            }
            let (host, port) = answer?.ok_or(Outage(format!("it knows no primary {name}")))?;
            Server { host, port }
        } else {
            connection.log_in(address).await?;
            let wire = &mut connection.wire;
            let info: String = redis::cmd("INFO").arg("server").query_async(wire).await?;
            if info.contains("_mode:cluster") {
                let slots: Vec<Vec<Value>> =
                    redis::cmd("CLUSTER").arg("SLOTS").query_async(wire).await?;
                return self.follow_cluster(&slots, seed);
            } else if info.contains("_mode:sentinel") {
                return Err(Outage(
                    "it is a Sentinel; write redis[s]+sentinel://HOSTS/NAME".into(),
                ));
            } else if address.servers.len() > 1 {
                return Err(Outage("it is in no Cluster, so give its address alone".into()));
            }
            seed.clone()
        };
        self.routes = vec![Route { primary, shards: (0..SHARDS).collect() }];
        Ok(())
    }

    /// Each of `ranges` is a first and a last slot, their primary, and its replicas.
    fn follow_cluster(&mut self, ranges: &[Vec<Value>], seed: &Server) -> Result<(), Outage> {
        let number = |value: &Value| from_redis_value_ref::<u16>(value).ok();
        let server = |value: &Value| {
            let [host, port, ..] = value.as_sequence()? else { return None };
            // Without a host, it is on the one that was asked.
            let host = from_redis_value_ref::<String>(host).ok().filter(|host| !host.is_empty());
            Some(Server { host: host.unwrap_or(seed.host.clone()), port: number(port)? })
        };
        let (mut routes, mut nodes) = (Vec::<Route>::new(), Vec::new());
        for (index, shard) in self.state.shards.iter().enumerate() {
            let owners = ranges.iter().find_map(|range| {
                let [first, last, owners @ ..] = &range[..] else { return None };
                (number(first)?..=number(last)?).contains(&shard.slot).then_some(owners)
            });
            let Some(primary) = owners.and_then(|owners| server(owners.first()?)) else { continue };
            nodes.extend(owners.into_iter().flatten().filter_map(server).take(MAX_LEARNED));
            match routes.iter_mut().find(|route| route.primary == primary) {
                Some(route) => route.shards.push(index),
                None => routes.push(Route { primary, shards: vec![index] }),
            }
        }
        let routed: usize = routes.iter().map(|route| route.shards.len()).sum();
        if routed > 0 {
            // The URL's servers stay, because a name may come to stand for a new node.
            let given = &self.state.address.servers;
            self.seeds.retain(|known| given.contains(known) || nodes.contains(known));
            for node in nodes {
                if !self.seeds.contains(&node) && self.seeds.len() < given.len() + MAX_LEARNED {
                    self.seeds.push(node);
                }
            }
            self.routes = routes;
        }
        if routed < SHARDS {
            return Err(Outage("its Cluster has slots without a primary".into()));
        }
        Ok(())
    }
}
