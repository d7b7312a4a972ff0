//! Clients that each begin a visit as their last one ends.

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
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::tally::{Tally, Visit};
use crate::cpu_clock::CpuClock;

/// A response that is silent for this long has failed.
const PATIENCE: Duration = Duration::from_secs(30);
const WARMING_AT_ONCE: usize = 32;
/// Keeps a server that refuses from being asked in a tight loop.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub(crate) struct Crowd {
    pub(crate) client: ClientBuilder,
    pub(crate) url: Uri,
    pub(crate) address: SocketAddr,
    pub(crate) clients: usize,
    pub(crate) resumed_share: f64,
    pub(crate) requests: NonZero<u64>,
    pub(crate) threads: usize,
    pub(crate) server_clock: Option<CpuClock>,
    pub(crate) shows_progress: bool,
}

/// When no more visits begin. Those in progress are finished and counted.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Time(Duration),
    Visits(u64),
}

/// One client, with tickets and without. It has only what its share of visits needs.
struct Member {
    returning: Option<Client>,
    new: Option<Client>,
}

struct Run {
    url: String,
    requests: u64,
    resumed_share: f64,
    until: Until,
    start: Instant,
    begun: AtomicU64,
    tally: Mutex<Tally>,
    progress: ProgressBar,
}

impl Crowd {
    /// Return visits of one request each.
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
            shows_progress: false,
        }
    }

    pub(crate) fn run(&self, until: Until) -> anyhow::Result<Tally> {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(1 << 20)), maximum });
        let mut runtime = match self.threads {
            1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        runtime.worker_threads(self.threads).enable_all().build()?.block_on(self.measure(until))
    }

    async fn measure(&self, until: Until) -> anyhow::Result<Tally> {
        let members = stream::iter(0..self.clients).map(|number| self.prepare(number));
        let members: Vec<_> = members.buffer_unordered(WARMING_AT_ONCE).try_collect().await?;
        let length = match until {
            Until::Time(time) => time.as_millis() as u64,
            Until::Visits(count) => count,
        };
        let server_time = || self.server_clock.map(CpuClock::read).transpose();
        let before = server_time()?;
        let run = Arc::new(Run {
            url: self.url.to_string(),
            requests: self.requests.get(),
            resumed_share: self.resumed_share,
            until,
            start: Instant::now(),
            begun: AtomicU64::new(0),
            tally: Mutex::new(Tally::new()?),
            progress: if self.shows_progress {
                ProgressBar::new(length)
            } else {
                ProgressBar::hidden()
            },
        });
        try_join_all(
            members.into_iter().map(|member| tokio::spawn(run.clone().keep_visiting(member))),
        )
        .await?;
        run.progress.finish_and_clear();
        let mut tally = run.tally.lock().unwrap_or_else(PoisonError::into_inner).clone();
        tally.elapsed = run.start.elapsed();
        tally.server_time =
            server_time().ok().flatten().zip(before).map(|(after, before)| after - before);
        Ok(tally)
    }

    /// Gets the client its first tickets, in a visit that is not counted.
    async fn prepare(&self, number: usize) -> anyhow::Result<Member> {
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
        let member = Member {
            returning: build(self.resumed_share > 0.0, TicketCache::in_memory())?,
            new: build(self.resumed_share < 1.0, TicketCache::disabled())?,
        };
        // One visit is enough to find a wrong URL or certificate.
        if let Some(client) =
            member.returning.as_ref().or(member.new.as_ref().filter(|_| number == 0))
        {
            let first = visit(client, &self.url.to_string(), 1).await;
            client.close().await;
            first.with_context(|| format!("a first visit to {} failed", self.address))?;
        }
        Ok(member)
    }
}

impl Run {
    async fn keep_visiting(self: Arc<Self>, member: Member) {
        loop {
            let number = self.begun.fetch_add(1, Ordering::Relaxed);
            match self.until {
                Until::Time(time) if self.start.elapsed() >= time => return,
                Until::Visits(count) if number >= count => return,
                Until::Time(_) => {
                    self.progress.set_position(self.start.elapsed().as_millis() as u64)
                }
                Until::Visits(_) => self.progress.set_position(number),
            }
            // Spread evenly, so that the share is exact.
            let resumed_among = |visits: u64| (visits as f64 * self.resumed_share + 1e-6).floor();
            let resumes = resumed_among(number + 1) > resumed_among(number);
            let Some(client) = (if resumes { &member.returning } else { &member.new }) else {
                return;
            };
            let outcome = visit(client, &self.url, self.requests).await;
            if resumes {
                client.close().await
            } else {
                client.close_now().await
            }
            self.tally.lock().unwrap_or_else(PoisonError::into_inner).add(&outcome);
            if outcome.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

async fn visit(client: &Client, url: &str, requests: u64) -> anyhow::Result<Visit> {
    const SILENT: &str = "the server was silent for 30 s";
    let (start, mut first, mut bytes) = (Instant::now(), None, 0);
    for _ in 0..requests {
        let mut response = timeout(PATIENCE, client.get(url)).await.ok().context(SILENT)??;
        first.get_or_insert_with(|| (start.elapsed(), response.handshake().clone()));
        let status = response.status();
        ensure!(status.as_u16() < 400, "the status was {status}");
        while let Some(chunk) = timeout(PATIENCE, response.chunk()).await.ok().context(SILENT)?? {
            bytes += chunk.len() as u64;
        }
    }
    let (first_byte, handshake) = first.context("a visit has requests")?;
    Ok(Visit { first_byte, handshake, requests, bytes })
}
