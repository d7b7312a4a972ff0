//! Clients that each begin a connection as their last one ends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::http::Uri;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use quic_hqrt::http3::{Client, ClientBuilder};
use quic_hqrt::{Endpoint, TicketCache};
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::tally::{Fetched, Tally};
use crate::cpu_clock::CpuClock;

/// A response that is silent for this long has failed.
const TIMEOUT: Duration = Duration::from_secs(30);
const WARMING_AT_ONCE: usize = 32;
/// Keeps a server that refuses from being asked in a tight loop.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub(crate) struct Generator {
    pub(crate) client: ClientBuilder,
    pub(crate) url: Uri,
    pub(crate) address: SocketAddr,
    pub(crate) clients: usize,
    pub(crate) resumed_share: f64,
    pub(crate) requests: NonZero<u64>,
    pub(crate) threads: usize,
    pub(crate) server_clock: Option<CpuClock>,
    /// Comes before an [`Until::Time`]. The clients start one by one during its first half.
    pub(crate) warm_up: Duration,
    pub(crate) shows_progress: bool,
}

/// When no more connections begin. Those in progress are finished.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    /// A connection that ends later counts only if it fails, so the rates are of a steady load.
    Time(Duration),
    Connections(u64),
}

/// One client, with tickets and without. It has only what its share of connections needs.
struct ClientPair {
    resuming: Option<Client>,
    full: Option<Client>,
}

struct Run {
    url: String,
    requests: u64,
    resumed_share: f64,
    until: Until,
    /// When counting begins.
    start: Instant,
    begun: AtomicU64,
    tally: Mutex<Tally>,
    progress: ProgressBar,
}

impl Generator {
    /// Resumed connections of one request each.
    pub(crate) fn new(
        client: ClientBuilder,
        url: Uri,
        address: SocketAddr,
        clients: usize,
    ) -> Self {
        Self {
            client,
            url,
            address,
            clients,
            resumed_share: 1.0,
            requests: NonZero::<u64>::MIN,
            threads: 1,
            server_clock: None,
            warm_up: Duration::ZERO,
            shows_progress: false,
        }
    }

    pub(crate) fn run(&self, until: Until) -> anyhow::Result<Tally> {
        let runtime =
            Builder::new_multi_thread().worker_threads(self.threads).enable_all().build()?;
        let pairs = stream::iter(0..self.clients).map(|number| self.prepare(number));
        let pairs: Vec<_> =
            runtime.block_on(pairs.buffer_unordered(WARMING_AT_ONCE).try_collect())?;
        let length = match until {
            Until::Time(time) => time.as_millis() as u64,
            Until::Connections(count) => count,
        };
        let run = Arc::new(Run {
            url: self.url.to_string(),
            requests: self.requests.get(),
            resumed_share: self.resumed_share,
            until,
            start: Instant::now() + self.warm_up,
            begun: AtomicU64::new(0),
            tally: Mutex::new(Tally::new()?),
            progress: if self.shows_progress {
                ProgressBar::new(length)
            } else {
                ProgressBar::hidden()
            },
        });
        let server_time = || self.server_clock.map(CpuClock::read).transpose();
        let mut before = server_time()?;
        let clients = try_join_all(pairs.into_iter().enumerate().map(|(number, pair)| {
            let delay = self.warm_up.mul_f64(0.5 * number as f64 / self.clients as f64);
            runtime.spawn(run.clone().keep_connecting(pair, delay))
        }));
        let (elapsed, after);
        if let Until::Time(time) = until {
            // This thread runs no client, so it reads the clock on time.
            std::thread::sleep(run.start.saturating_duration_since(Instant::now()));
            before = server_time()?;
            std::thread::sleep(time.saturating_sub(run.start.elapsed()));
            (elapsed, after) = (time, server_time());
            runtime.block_on(clients)?;
        } else {
            runtime.block_on(clients)?;
            (elapsed, after) = (run.start.elapsed(), server_time());
        }
        run.progress.finish_and_clear();
        let mut tally = run.tally.lock().unwrap_or_else(PoisonError::into_inner).clone();
        tally.elapsed = elapsed;
        tally.server_time = after.ok().flatten().zip(before).map(|(after, before)| after - before);
        Ok(tally)
    }

    /// Gets the client its first tickets, in a connection that is not counted.
    async fn prepare(&self, number: usize) -> anyhow::Result<ClientPair> {
        let any: IpAddr = match self.address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let endpoint = Endpoint::client((any, 0).into()).with_context(|| {
            format!("cannot open client {}'s socket; see `ulimit -n`", number + 1)
        })?;
        let (host, port) =
            (self.url.host().unwrap_or_default(), self.url.port_u16().unwrap_or(443));
        let client = self.client.clone().endpoint(endpoint).resolve(host, port, [self.address]);
        let build = |is_needed: bool, tickets| {
            is_needed.then(|| client.clone().tickets(tickets).build()).transpose()
        };
        let pair = ClientPair {
            resuming: build(self.resumed_share > 0.0, TicketCache::in_memory())?,
            full: build(self.resumed_share < 1.0, TicketCache::disabled())?,
        };
        // One connection is enough to find a wrong URL or certificate.
        if let Some(client) = pair.resuming.as_ref().or(pair.full.as_ref().filter(|_| number == 0))
        {
            let first = fetch(client, &self.url.to_string(), 1).await;
            client.close().await;
            first.with_context(|| format!("a first connection to {} failed", self.address))?;
        }
        Ok(pair)
    }
}

impl Run {
    fn is_counting(&self) -> bool {
        match self.until {
            Until::Time(time) => (self.start..self.start + time).contains(&Instant::now()),
            Until::Connections(_) => true,
        }
    }

    async fn keep_connecting(self: Arc<Self>, pair: ClientPair, delay: Duration) {
        tokio::time::sleep(delay).await;
        loop {
            let number = self.begun.fetch_add(1, Ordering::Relaxed);
            match self.until {
                Until::Time(time) if self.start.elapsed() >= time => return,
                Until::Connections(count) if number >= count => return,
                Until::Time(_) => {
                    self.progress.set_position(self.start.elapsed().as_millis() as u64)
                }
                Until::Connections(_) => self.progress.set_position(number),
            }
            // Spread evenly, so that the share is exact.
            let resumed_among =
                |connections: u64| (connections as f64 * self.resumed_share + 1e-6).floor();
            let resumes = resumed_among(number + 1) > resumed_among(number);
            let Some(client) = (if resumes { &pair.resuming } else { &pair.full }) else {
                return;
            };
            let outcome = fetch(client, &self.url, self.requests).await;
            if resumes {
                client.close().await
            } else {
                client.close_now().await
            }
            if outcome.is_err() || self.is_counting() {
                self.tally.lock().unwrap_or_else(PoisonError::into_inner).add(&outcome);
            }
            if outcome.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

async fn fetch(client: &Client, url: &str, requests: u64) -> anyhow::Result<Fetched> {
    const SILENT: &str = "the server was silent for 30 s";
    let (start, mut first, mut bytes, mut packets_sent) = (Instant::now(), None, 0, 0);
    for number in 1..=requests {
        let mut response = timeout(TIMEOUT, client.get(url)).await.ok().context(SILENT)??;
        first.get_or_insert_with(|| (start.elapsed(), response.handshake().clone()));
        let status = response.status();
        ensure!(status.as_u16() < 400, "the status was {status}");
        while let Some(chunk) = timeout(TIMEOUT, response.chunk()).await.ok().context(SILENT)?? {
            bytes += chunk.len() as u64;
        }
        if number == requests {
            packets_sent = response.connection().stats().packets_sent;
        }
    }
    let (first_byte, handshake) = first.context("a connection has requests")?;
    Ok(Fetched { first_byte, handshake, requests, bytes, packets_sent })
}
