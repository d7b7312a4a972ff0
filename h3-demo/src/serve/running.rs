//! The parts of a running server, and how a reload changes them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::bail;
use quic_hqrt::{EarlyDataReason, Hosts, RedisReplayStore, ServerConfig, ServerConfigBuilder};
use tokio::sync::watch;

use super::certificates::TlsSettings;
use super::files::{Files, Hidden};
use super::front::{Front, Sites};
use super::health::Tasks;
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
    pub(super) tasks: Tasks,
    tls: Mutex<TlsSettings>,
}

impl Running {
    pub(super) async fn start(mut settings: Settings) -> anyhow::Result<Self> {
        let (fixed, log) =
            (settings.fixed.clone(), AccessLog::start(settings.access_log.as_deref())?);
        let mut server = observed(&settings.tls, &settings.hosts, &log).state_dir(&fixed.state_dir);
        if let Some(keys) = settings.fleet_keys.take() {
            server = server.ticket_keys(keys);
        }
        let capacity = settings.limits.transport.tickets;
        let replay_store =
            settings.replay_store.take().map(|store| Arc::new(store.with_capacity(capacity)));
        if let Some(store) = &replay_store {
            store.start().await;
            server = server.replay_store(store.clone());
        }
        let config = server.build()?;
        let (tls, sites) = sites(settings);
        let (front, draining) = (Front::new(sites, log.clone()), watch::Sender::new(false));
        Ok(Self {
            fixed,
            config,
            front,
            log,
            replay_store,
            draining,
            tasks: Tasks::default(),
            tls: tls.into(),
        })
    }

    pub(super) fn tls(&self) -> MutexGuard<'_, TlsSettings> {
        self.tls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn dead_tasks(&self) -> Vec<&'static str> {
        self.tasks
            .dead()
            .into_iter()
            .chain((!self.log.is_alive()).then_some("access-log"))
            .collect()
    }

    /// Reads every file again, and gives the time that a drain may now take. After an error the
    /// running settings stay, but the log is still reopened and the certificates are still renewed.
    pub(super) fn reload(&self, options: &Options) -> anyhow::Result<Duration> {
        self.log.reopen();
        self.apply(options).inspect_err(|_| {
            self.renew_certificates()
                .unwrap_or_else(|error| tracing::warn!("cannot renew the certificates: {error:#}"));
        })
    }

    fn apply(&self, options: &Options) -> anyhow::Result<Duration> {
        let settings = Settings::load(options)?;
        if let Some(key) = self.fixed.difference(&settings.fixed) {
            bail!("a change of {key} needs a restart");
        }
        if settings.fixed.workers != self.fixed.workers {
            tracing::warn!("workers stays at {} until a restart", self.fixed.workers);
        }
        self.log.open(settings.access_log.as_deref())?;
        let drain_timeout = settings.limits.drain_timeout;
        self.config.ticket_keys().reload()?;
        let server = observed(&settings.tls, &settings.hosts, &self.log);
        let (tls, sites) = sites(settings);
        self.config.reload(server)?;
        self.front.replace(sites);
        *self.tls() = tls;
        Ok(drain_timeout)
    }

    fn renew_certificates(&self) -> anyhow::Result<()> {
        let (tls, old) = (self.tls().clone(), self.front.sites());
        let tls = tls.renewed();
        self.config.reload(observed(&tls, &old.hosts, &self.log))?;
        self.front.replace(Sites { hosts: self.config.hosts(), ..Sites::clone(&old) });
        *self.tls() = tls;
        Ok(())
    }
}

fn observed(tls: &TlsSettings, hosts: &Hosts, log: &AccessLog) -> ServerConfigBuilder {
    let labels: Vec<_> = tls.hosts.iter().map(|host| host.label.clone()).collect();
    let (hosts, log) = (hosts.clone(), log.clone());
    tls.builder().on_hello(move |handshake, client| {
        tracing::debug!("{client} {handshake}");
        let site = hosts.find(handshake.server_name.as_deref()).map(|index| &labels[index]);
        metrics::count_handshake(site, handshake);
        if handshake.early_data_reason == Some(EarlyDataReason::Replay) {
            log.write(|| Line::about(handshake, client));
        }
    })
}

/// Call this once the state directory and the logs exist, so that they can be hidden.
fn sites(settings: Settings) -> (TlsSettings, Sites) {
    let Settings { fixed, tls, hosts, sites, limits, trusted_proxies, own_files, .. } = settings;
    tls.warn_of_expiry();
    let keys = tls.hosts.iter().filter_map(|host| Some(&host.files.as_ref()?.1));
    let hidden = Hidden::new(&own_files, keys, &fixed.state_dir, tls.logs.qlog_dir.as_deref());
    let files = Arc::new(Files::new(hidden, limits.file_cache));
    (tls, Sites { hosts, sites: sites.into(), files, trusted_proxies })
}
