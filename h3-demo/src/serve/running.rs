//! The parts of a running server, and how a reload changes them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::bail;
use quic_hqrt::{EarlyDataReason, RedisReplayStore, ServerConfig, ServerConfigBuilder};
use tokio::sync::watch;

use super::files::{Files, Hidden};
use super::front::{Front, Sites};
use super::log_line::Line;
use super::metrics;
use super::settings::{Fixed, Options, Settings};
use crate::access_log::AccessLog;

pub(super) struct Running {
    pub(super) fixed: Fixed,
    pub(super) config: ServerConfig,
    pub(super) front: Front,
    pub(super) log: AccessLog,
    pub(super) replay_store: Option<Arc<RedisReplayStore>>,
    pub(super) draining: watch::Sender<bool>,
}

impl Running {
    pub(super) async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        let (fixed, log) =
            (settings.fixed.clone(), AccessLog::start(settings.access_log.as_deref())?);
        let mut server = observed(&settings, &log).state_dir(&fixed.state_dir);
        let replay_store = settings.replay_store.take().map(Arc::new);
        if let Some(store) = &replay_store {
            store.start().await;
            server = server.replay_store(store.clone());
        }
        let config = server.build()?;
        let front = Front::new(sites(settings), log.clone());
        Ok(Self { fixed, config, front, log, replay_store, draining: watch::Sender::new(false) })
    }

    /// Reads every file again. If one has a mistake, the running settings stay. Gives the time that
    /// a drain may now take.
    pub(super) fn reload(&self, options: &Options) -> anyhow::Result<Duration> {
        // First, so that a mistake elsewhere does not stop its rotation.
        let reopened = self.log.reopen();
        let settings = Settings::load(options).inspect_err(|_| {
            reopened.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        })?;
        if let Some(key) = self.fixed.difference(&settings.fixed) {
            bail!("a change of {key} needs a restart");
        }
        if settings.fixed.workers != self.fixed.workers {
            tracing::warn!("workers stays at {} until a restart", self.fixed.workers);
        }
        self.log.open(settings.access_log.as_deref())?;
        let drain_timeout = settings.limits.drain_timeout;
        self.config.ticket_keys().reload()?;
        let (server, sites) = (observed(&settings, &self.log), sites(settings));
        self.config.reload(server)?;
        self.front.replace(sites);
        Ok(drain_timeout)
    }
}

fn observed(settings: &Settings, log: &AccessLog) -> ServerConfigBuilder {
    let labels: Vec<_> = settings.sites.iter().map(|site| site.label.clone()).collect();
    let (hosts, log) = (settings.hosts.clone(), log.clone());
    settings.server.clone().on_hello(move |handshake, client| {
        tracing::debug!("{client} {handshake}");
        let site = hosts.find(handshake.server_name.as_deref()).map(|index| &labels[index]);
        metrics::count_handshake(site, handshake);
        if handshake.early_data_reason == Some(EarlyDataReason::Replay) {
            log.write(|| Line::about(handshake, client));
        }
    })
}

/// Call this once the state directory and the logs exist, so that they can be hidden.
fn sites(settings: Settings) -> Sites {
    warn_of_expiry(&settings);
    let Settings { fixed, hosts, sites, limits, trusted_proxies, secrets, qlog_dir, .. } = settings;
    let files = Arc::new(Files::new(
        Hidden::new(&secrets, &fixed.state_dir, qlog_dir.as_deref()),
        limits.file_cache,
    ));
    Sites { hosts, sites, files, trusted_proxies }
}

pub(super) fn warn_of_expiry(settings: &Settings) {
    for site in settings.sites.iter().filter(|site| site.certificate_expires < SystemTime::now()) {
        let end = humantime::format_rfc3339_seconds(site.certificate_expires);
        tracing::warn!("the certificate of host {} expired at {end}; renew it", site.label);
    }
}
