//! The flags that `dgram` and `dns` share, on each side.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use etcetera::BaseStrategy;
use quic_hqrt::{
    ClientAuth, ClientConfig, ClientConfigBuilder, Host, Identity, Limits, Logs, Policy,
    RedisReplayStore, ServerConfig, ServerConfigBuilder, TicketCache, TicketKeys, Trust,
};

use crate::access_log::AccessLog;

#[derive(clap::Args)]
pub(crate) struct ServerFlags {
    /// The address; [::]:PORT takes IPv4 and IPv6
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    pub(crate) listen: SocketAddr,
    /// The certificate chain
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// The certificate's private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Serve only clients with a certificate from these authorities
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    #[command(flatten)]
    rules: Rules,
    /// Resumptions that may inherit one KEM exchange; with 0, each runs its own
    #[arg(long, value_name = "N", default_value_t = 32)]
    compact_hops: u16,
    /// Where ticket keys outlive a restart [default: a folder in $XDG_STATE_HOME/hqrt]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A fleet's ticket keys, from `hqrt keys`
    #[arg(long, value_name = "FILE")]
    ticket_keys: Option<PathBuf>,
    /// A fleet's replay store: redis://HOST:PORT or rediss://HOST:PORT
    #[arg(long, value_name = "URL")]
    replay_store: Option<String>,
    /// Trust these certificates for a rediss:// store, instead of the system's
    #[arg(long, value_name = "FILE", requires = "replay_store")]
    replay_store_ca: Option<PathBuf>,
    /// Append one JSON object for each message here; - is standard output
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Log each handshake, and why connections fail
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

#[derive(clap::Args)]
pub(crate) struct ClientFlags {
    /// Trust the certificates in FILE instead of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not verify the certificate
    #[arg(short = 'k', long)]
    insecure: bool,
    /// Show this certificate chain to a server that asks for one
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its private key, if that is in another file
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Keep tickets in FILE, and send early data on the next run
    #[arg(long, value_name = "FILE")]
    pub(crate) ssl_sessions: Option<PathBuf>,
    #[command(flatten)]
    rules: Rules,
}

#[derive(clap::Args)]
struct Rules {
    /// Which peers are acceptable: off, prefer, require-pq or require
    #[arg(long, default_value_t)]
    policy: Policy,
    /// Key exchange groups [default: X25519MLKEM768:X25519:P-256:P-384]
    #[arg(long, value_name = "LIST", alias = "curves")]
    groups: Option<String>,
    /// Resume without early data
    #[arg(long, alias = "no-tls-earlydata", conflicts_with = "classical_early_data")]
    no_early_data: bool,
    /// Allow early data on classical tickets too, which a quantum computer could read later
    #[arg(long)]
    classical_early_data: bool,
}

/// The two builders have these setters, and no trait for them.
macro_rules! apply_rules {
    ($rules:expr, $builder:expr) => {{
        let Rules { policy, groups, no_early_data, classical_early_data } = &$rules;
        let builder = $builder.policy(*policy).logs(Logs::from_env()).early_data(!no_early_data);
        let builder = builder.classical_early_data(*classical_early_data);
        if let Some(groups) = groups { builder.groups(groups) } else { builder }
    }};
}

impl ServerFlags {
    /// Reads the certificates, each time that it is called.
    pub(crate) fn settings(&self) -> anyhow::Result<ServerConfigBuilder> {
        let authorities = self.client_ca.as_ref().map(Trust::from_pem_file).transpose()?;
        let host = Host::new(["*"], Identity::from_pem_files(&self.cert, &self.key)?)
            .client_auth(authorities.map_or(ClientAuth::Off, ClientAuth::Required));
        let settings = ServerConfig::for_hosts([host]).limits(Limits::for_public_server());
        let settings =
            settings.on_hello(|handshake, client| tracing::debug!("{client} {handshake}"));
        Ok(apply_rules!(self.rules, settings).compact_hops(self.compact_hops))
    }

    /// Adds the keys and the store to `settings`. `service` names the default state folder, since
    /// two running servers cannot share one.
    pub(crate) async fn start(
        &self,
        service: &str,
        mut settings: ServerConfigBuilder,
    ) -> anyhow::Result<ServerConfig> {
        let default_folder = || anyhow::Ok(default_state_dir()?.join(service));
        settings = settings.state_dir(self.state_dir.clone().map_or_else(default_folder, Ok)?);
        if let Some(file) = &self.ticket_keys {
            settings = settings.ticket_keys(TicketKeys::from_fleet_file(file)?);
        }
        if let Some(url) = &self.replay_store {
            let trust = self.replay_store_ca.as_ref().map(Trust::from_pem_file).transpose()?;
            let store = RedisReplayStore::new(url, &trust.unwrap_or_default())?;
            store.start().await;
            settings = settings.replay_store(Arc::new(store));
        }
        Ok(settings.build()?)
    }

    pub(crate) fn start_log(&self) -> anyhow::Result<AccessLog> {
        AccessLog::start(self.access_log.as_deref())
    }
}

/// What SIGHUP does. The log comes first, so that a mistake elsewhere does not stop its rotation.
pub(crate) fn reload(
    config: &ServerConfig,
    log: &AccessLog,
    settings: impl FnOnce() -> anyhow::Result<ServerConfigBuilder>,
) -> anyhow::Result<()> {
    log.reopen()?;
    let settings = settings()?;
    config.ticket_keys().reload()?;
    Ok(config.reload(settings)?)
}

impl ClientFlags {
    pub(crate) fn settings(&self) -> anyhow::Result<ClientConfigBuilder> {
        let mut settings = ClientConfig::builder().trust(match (&self.cacert, self.insecure) {
            (_, true) => Trust::dangerously_anyone(),
            (Some(file), _) => Trust::from_pem_file(file)?,
            (None, _) => Trust::system(),
        });
        if let Some(chain) = &self.cert {
            let key = self.key.as_ref().unwrap_or(chain);
            settings = settings.identity(Identity::from_pem_files(chain, key)?);
        }
        if let Some(file) = &self.ssl_sessions {
            settings = settings.tickets(TicketCache::in_file(file));
        }
        Ok(apply_rules!(self.rules, settings))
    }
}

/// `HOST:PORT`, with an IPv6 address in brackets.
#[derive(Clone)]
pub(crate) struct HostAndPort {
    /// Without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for HostAndPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or((!host.contains([':', '/'])).then_some(host))?;
            (!host.is_empty()).then_some(Self { host: host.into(), port: port.parse().ok()? })
        };
        parse().ok_or("expected a host and a port, such as localhost:4433 or [::1]:4433")
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("expected a number of seconds, such as 2.5")
}

pub(crate) fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected an address and a port, such as 127.0.0.1:4433 or [::]:443")
}

pub(crate) fn default_state_dir() -> anyhow::Result<PathBuf> {
    // systemd's StateDirectory.
    if let Some(folder) = std::env::var_os("STATE_DIRECTORY").map(PathBuf::from)
        && folder.ends_with("hqrt")
    {
        return Ok(folder);
    }
    let base =
        etcetera::choose_base_strategy().context("there is no home directory; give --state-dir")?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("hqrt"))
}
