//! What the flags and the configuration file ask for, checked, with every file that they name read.

mod document;
mod flags;
#[cfg(test)]
mod fuzzing;
mod hosts;
mod limits;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use quic_hqrt::{Hosts, Logs, RedisReplayStore, Retry, ServerConfig, TicketKeys};
use toml::Spanned;

use self::document::{Document, Source};
pub(crate) use self::flags::Options;
use self::hosts::HostReader;
pub(super) use self::limits::ServerLimits;
use super::certificates::{TlsHost, TlsSettings};
use super::development;
use super::routes::Site;
use crate::server_state::{default_state_dir, fleet_store};

const DEFAULT_ADDRESS: ([u8; 4], u16) = ([127, 0, 0, 1], 4433);

/// Each has a socket, and so descriptors and kernel buffers.
const MAX_WORKERS: usize = 1024;

pub(super) struct Settings {
    pub(super) fixed: Fixed,
    pub(super) tls: TlsSettings,
    pub(super) fleet_keys: Option<TicketKeys>,
    pub(super) replay_store: Option<RedisReplayStore>,
    pub(super) hosts: Hosts,
    /// In the order of `hosts`.
    pub(super) sites: Vec<Site>,
    pub(super) limits: ServerLimits,
    pub(super) trusted_proxies: Vec<IpNet>,
    pub(super) access_log: Option<PathBuf>,
    /// The configuration, the logs and a fleet's keys, which are never served.
    pub(super) own_files: Vec<PathBuf>,
    pub(super) development_ca: Option<PathBuf>,
}

/// What only a restart can change.
#[derive(Clone)]
pub(super) struct Fixed {
    pub(super) listen: SocketAddr,
    pub(super) tcp: Tcp,
    pub(super) alt_svc_port: Option<u16>,
    pub(super) workers: NonZeroUsize,
    pub(super) metrics: Option<SocketAddr>,
    pub(super) state_dir: PathBuf,
    ticket_keys: Option<PathBuf>,
    replay_store: Option<String>,
    replay_store_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tcp {
    Off,
    On,
    /// A command line may be for HTTP/3 beside another program's TCP server.
    IfFree,
}

impl Settings {
    /// With `--check`, nothing is written.
    pub(super) fn load(options: &Options) -> anyhow::Result<Self> {
        let source = options.config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        let mut document = match options.config {
            Some(_) => source.parse()?,
            None => Document::default(),
        };
        document.host.extend(options.config.is_none().then(|| options.host()));
        options.override_in(&mut document);

        let fixed = Fixed::read(&document, &source, options)?;
        let mut limits = ServerLimits::default();
        for (name, value) in &document.limits {
            limits.set(name.get_ref(), value).map_err(|error| source.at(name, error))?;
        }
        let path = |key: &Option<Spanned<PathBuf>>| key.as_ref().map(|value| source.path(value));
        let (access_log, mut logs) = (path(&document.access_log), Logs::from_env());
        logs.qlog_dir = path(&document.qlog_dir).or(logs.qlog_dir);
        if let (Some(key), Some(file)) = (&document.access_log, &access_log) {
            check_log_place(file).map_err(|error| source.at(key, error))?;
        }
        for key in [&document.state_dir, &document.qlog_dir].into_iter().flatten() {
            check_folder_place(&source.path(key)).map_err(|error| source.at(key, error))?;
        }
        let files = [&options.config, &fixed.ticket_keys, &access_log, &logs.key_log];
        let own_files = files.into_iter().flatten().cloned().collect();

        let mut development_ca = None;
        let mut reader = HostReader {
            source: &source,
            limits: &limits,
            doubts: Vec::new(),
            connectors: Default::default(),
            development: &mut || {
                if options.check {
                    return development::throwaway(fixed.listen.ip());
                }
                let (identity, ca) = development::identity(&fixed.state_dir, fixed.listen.ip())?;
                development_ca = ca;
                Ok(identity)
            },
        };
        let hosts = document.host.iter().map(|table| reader.read(table));
        let (hosts, sites): (Vec<_>, Vec<_>) = hosts.collect::<anyhow::Result<_>>()?;
        let doubts = reader.doubts;
        let names = names_of(&hosts, &document, &source)?;

        let retry = if document.retry { Retry::Always } else { Retry::UnderLoad };
        let fleet_keys = document.ticket_keys.as_ref().map(|file| {
            TicketKeys::from_fleet_file(source.path(file)).map_err(|error| source.at(file, error))
        });
        let fleet_keys = fleet_keys.transpose()?;
        let proxies = document.trusted_proxies.iter().map(|text| network(text, &source));
        let settings = Self {
            trusted_proxies: proxies.collect::<anyhow::Result<_>>()?,
            replay_store: replay_store(&document, &source)?,
            hosts: names,
            fixed,
            tls: TlsSettings {
                hosts,
                limits: limits.transport.clone(),
                retry,
                congestion_control: document
                    .congestion_control
                    .map(|parsed| parsed.0)
                    .unwrap_or_default(),
                careful_resume: document.careful_resume.unwrap_or(true),
                logs,
            },
            fleet_keys,
            sites,
            limits,
            access_log,
            own_files,
            development_ca,
        };
        doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
        Ok(settings)
    }
}

impl Fixed {
    fn read(document: &Document, source: &Source, options: &Options) -> anyhow::Result<Self> {
        let path = |key: &Option<Spanned<PathBuf>>| key.as_ref().map(|value| source.path(value));
        let workers = match &document.workers {
            Some(count) if count.get_ref().get() > MAX_WORKERS => {
                return Err(source.at(count, format!("workers must be from 1 to {MAX_WORKERS}")));
            }
            Some(count) => *count.get_ref(),
            None => std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
        };
        let listen = document.listen.map_or(DEFAULT_ADDRESS.into(), |address| address.0);
        if let Some(metrics) = &document.metrics
            && (metrics.get_ref().0, document.tcp.unwrap_or(true)) == (listen, true)
            && listen.port() != 0
        {
            return Err(source.at(metrics, "metrics needs a port of its own"));
        }
        Ok(Self {
            listen,
            tcp: match (document.tcp, &options.config) {
                (Some(false), _) => Tcp::Off,
                (None, None) => Tcp::IfFree,
                _ => Tcp::On,
            },
            alt_svc_port: document.alt_svc_port.map(Into::into),
            workers,
            metrics: document.metrics.as_ref().map(|address| address.get_ref().0),
            state_dir: path(&document.state_dir).map_or_else(default_state_dir, Ok)?,
            ticket_keys: path(&document.ticket_keys),
            replay_store: document.replay_store.clone().map(Spanned::into_inner),
            replay_store_ca: path(&document.replay_store_ca),
        })
    }

    /// The key of a setting that is not the same in `other`.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        // Not `workers`, whose default changes with the processors that the process may use.
        let same = [
            ("listen", self.listen == other.listen),
            ("tcp", self.tcp == other.tcp),
            ("alt_svc_port", self.alt_svc_port == other.alt_svc_port),
            ("metrics", self.metrics == other.metrics),
            ("state_dir", self.state_dir == other.state_dir),
            ("ticket_keys", self.ticket_keys == other.ticket_keys),
            ("replay_store", self.replay_store == other.replay_store),
            ("replay_store_ca", self.replay_store_ca == other.replay_store_ca),
        ];
        same.into_iter().find(|(_, is_same)| !is_same).map(|(key, _)| key)
    }
}

/// All else about the hosts is checked by now, so a failure is about the names of one of them.
fn names_of(hosts: &[TlsHost], document: &Document, source: &Source) -> anyhow::Result<Hosts> {
    let trial = |count: usize| {
        ServerConfig::for_hosts(hosts[..count].iter().map(|entry| entry.host.clone())).build()
    };
    trial(hosts.len()).map(|config| config.hosts()).map_err(|error| {
        let counts: Vec<_> = (1..hosts.len()).collect();
        let good = counts.partition_point(|count| trial(*count).is_ok());
        source.at(&document.host[good].get_ref().names, error)
    })
}

fn replay_store(document: &Document, source: &Source) -> anyhow::Result<Option<RedisReplayStore>> {
    let trust = document.replay_store_ca.as_ref().map(|file| source.trust(file)).transpose()?;
    if let (Some(file), None) = (&document.replay_store_ca, &document.replay_store) {
        return Err(source.at(file, "replay_store_ca needs replay_store"));
    }
    let Some(url) = &document.replay_store else { return Ok(None) };
    fleet_store(url.get_ref(), trust).map(Some).map_err(|error| source.at(url, error))
}

fn network(text: &Spanned<String>, source: &Source) -> anyhow::Result<IpNet> {
    let single = || text.get_ref().parse::<IpAddr>().map(IpNet::from);
    let network = text.get_ref().parse().or_else(|_| single());
    network.map_err(|_| source.at(text, "expected an address or a network, such as 10.0.0.0/8"))
}

/// The folder is made when the server starts.
fn check_folder_place(folder: &Path) -> anyhow::Result<()> {
    match folder.ancestors().find(|place| place.exists()) {
        Some(file) if !file.is_dir() => anyhow::bail!("{} is not a folder", file.display()),
        _ => Ok(()),
    }
}

fn check_log_place(file: &Path) -> anyhow::Result<()> {
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    anyhow::ensure!(folder.is_dir(), "cannot write {}: there is no such folder", file.display());
    anyhow::ensure!(!file.is_dir(), "cannot write {}: it is a folder", file.display());
    Ok(())
}
