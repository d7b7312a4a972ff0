//! `hqrt serve`.

mod development;
mod files;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use etcetera::BaseStrategy;
use quic_hqrt::{Endpoint, Identity, Logs, Policy, Retry, ServerConfig, http3};
use tokio::signal::unix::{SignalKind, signal};

use crate::terminal::{report, show_logs};

/// How long requests in progress may take after a signal.
const DRAIN_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The UDP address; [::]:443 takes IPv4 and IPv6
    #[arg(long, value_name = "ADDR:PORT", default_value = "127.0.0.1:4433", value_parser = listen_address)]
    listen: SocketAddr,
    /// The certificate chain [default: a development certificate in the state directory]
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The folder to serve
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// Which clients are served: off, prefer, require-pq or require
    #[arg(long, default_value_t)]
    policy: Policy,
    /// Key exchange groups [default: X25519MLKEM768:X25519:P-256:P-384]
    #[arg(long, value_name = "LIST")]
    groups: Option<String>,
    /// Resumptions that may inherit one KEM exchange; with 0, each runs its own
    #[arg(long, value_name = "N", default_value_t = 32)]
    compact_hops: u16,
    /// Accept no early data
    #[arg(long, conflicts_with = "classical_early_data")]
    no_early_data: bool,
    /// Accept early data on classical tickets too, which a quantum computer could read later
    #[arg(long)]
    classical_early_data: bool,
    /// Make every client prove its address first, and not only under load
    #[arg(long)]
    retry: bool,
    /// Where ticket keys outlive a restart [default: $XDG_STATE_HOME/hqrt]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Write a qlog file for each connection here [default: $QLOGDIR]
    #[arg(long, value_name = "DIR")]
    qlog_dir: Option<PathBuf>,
    /// Log each handshake and request, and why connections fail
    #[arg(short, long)]
    verbose: bool,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected an address and a port, such as 127.0.0.1:4433 or [::]:443")
}

#[tokio::main]
pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    show_logs(options.verbose);
    let state_dir = options.state_dir.clone().map_or_else(default_state_dir, Ok)?;
    let (identity, development_ca) = match (&options.cert, &options.key) {
        (Some(cert), Some(key)) => (Identity::from_pem_files(cert, key)?, None),
        _ => development::identity(&state_dir, options.listen.ip())
            .map(|(identity, ca)| (identity, Some(ca)))?,
    };
    let private = [Some(state_dir.as_path()), options.key.as_deref()];
    let mut site = files::Site::new(&options.root)?;
    let endpoint = listen(&options, identity, &state_dir)?;
    private.into_iter().flatten().for_each(|path| site.hide(path));

    // Before the announcement, so that whoever acts on it can also stop the server.
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut stop_signal =
        async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    let address = endpoint.local_address();
    report(format_args!(
        "Serving {} on https://{address}/ (HTTP/3, policy {})",
        options.root.display(),
        options.policy
    ));
    if let Some(ca) = development_ca {
        let url = format!("https://{}/", development::reachable(address));
        report(format_args!(
            "The certificate is for development. Trust its CA with: hqrt get --cacert {} {url}",
            ca.display()
        ));
    }

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    // Reading a file twice does no harm.
    let server = http3::serve(endpoint, site.into_router()).allow_early(|_| true);
    let server = server.with_graceful_shutdown(async { drop(stopped.await) });
    let patience = async {
        stop_signal().await;
        drop(stop);
        drop(tokio::time::timeout(DRAIN_TIME, stop_signal()).await);
    };
    tokio::select! {
        result = server => result.context("the server stopped"),
        () = patience => Ok(()),
    }
}

fn listen(
    options: &Options,
    identity: Identity,
    state_dir: &std::path::Path,
) -> anyhow::Result<Endpoint> {
    let mut logs = Logs::from_env();
    logs.qlog_dir = options.qlog_dir.clone().or(logs.qlog_dir);
    let mut config = ServerConfig::builder(identity)
        .policy(options.policy)
        .compact_hops(options.compact_hops)
        .early_data(!options.no_early_data)
        .classical_early_data(options.classical_early_data)
        .retry(if options.retry { Retry::Always } else { Retry::UnderLoad })
        .state_dir(state_dir)
        .logs(logs);
    if options.verbose {
        config = config.on_hello(|handshake, client| tracing::debug!("{client} {handshake}"));
    }
    if let Some(groups) = &options.groups {
        config = config.groups(groups);
    }
    // A busy port first: if the same command holds it, the state directory would add a warning.
    let address = options.listen;
    std::net::UdpSocket::bind(address)
        .map_err(|cause| quic_hqrt::SetupError::Bind { address, cause })?;
    Ok(Endpoint::server(config.build()?, address)?)
}

fn default_state_dir() -> anyhow::Result<PathBuf> {
    let base =
        etcetera::choose_base_strategy().context("there is no home directory; give --state-dir")?;
    Ok(base.state_dir().unwrap_or_else(|| base.data_dir()).join("hqrt"))
}
