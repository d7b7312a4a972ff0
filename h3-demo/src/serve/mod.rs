//! `hqrt serve`.

mod certificates;
mod development;
mod files;
mod front;
mod health;
mod listeners;
mod log_line;
mod metrics;
mod monitoring;
mod proxy;
mod record;
mod reply;
mod routes;
mod running;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use quic_hqrt::{Endpoint, http3, tcp};

use self::running::Running;
pub(crate) use self::settings::Options;
use self::settings::Settings;
use crate::signals::Signals;
use crate::terminal::{report, show_server_logs};

/// For files and name lookups. Each has a stack and a heap, and a burst of requests starts them all.
const MAX_BLOCKING_THREADS: usize = 64;

pub(crate) fn run(options: Options) -> anyhow::Result<()> {
    show_server_logs(options.verbose)?;
    let settings = Settings::load(&options)?;
    if options.check {
        settings.tls.warn_of_expiry();
        report("The configuration is valid.");
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(settings.fixed.workers.get())
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(options, settings));
    // Requests that outlasted the drain are logged as their tasks go. A hung disk must not hold us.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result.map(|server| {
        server.config.hand_over();
        server.log.flush();
    })
}

async fn serve(options: Options, settings: Settings) -> anyhow::Result<Arc<Running>> {
    let signals = Signals::new()?;
    listeners::check_free(settings.fixed.listen)?;
    let monitoring = match settings.fixed.metrics {
        Some(address) => Some(listeners::bind_monitoring(address).await?),
        None => None,
    };
    if monitoring.is_some() {
        metrics::start()?;
    }
    let (drain_timeout, development_ca) =
        (settings.limits.drain_timeout, settings.development_ca.clone());
    let server = Arc::new(Running::start(settings).await?);
    let (endpoint, listener) = listeners::bind(&server.config, &server.fixed)?;

    if let Some(listener) = monitoring {
        report(format_args!("Metrics are at http://{}/metrics", listener.local_addr()?));
        tokio::spawn(monitoring::serve(listener, server.clone()));
        server.tasks.spawn("metrics", metrics::run_upkeep());
    }
    announce(&server, endpoint.local_address(), listener.is_some(), development_ca.as_deref());
    // In tasks, because this thread is no worker, and so that a reload holds nothing up.
    let serving = tokio::spawn(serve_until_drained(server.clone(), endpoint, listener));
    tokio::select! {
        result = serving => result?.context("the server stopped")?,
        () = handle_signals(signals, &server, &options, drain_timeout) => (),
    }
    Ok(server)
}

async fn serve_until_drained(
    server: Arc<Running>,
    endpoint: Endpoint,
    listener: Option<tcp::Listener>,
) -> io::Result<()> {
    let drain = || {
        let mut draining = server.draining.subscribe();
        async move { drop(draining.wait_for(|is_draining| *is_draining).await) }
    };
    let port = server.fixed.alt_svc_port.unwrap_or(endpoint.local_address().port());
    let over_tcp = listener.map(|listener| {
        let serve = tcp::serve(listener, server.front.clone()).advertise_http3(Some(port));
        server
            .tasks
            .spawn("tcp", serve.as_intermediary().with_graceful_shutdown(drain()).into_future())
    });
    // Unsafe methods wait in any case. For the safe ones, the route decides.
    let over_quic = http3::serve(endpoint, server.front.clone()).allow_early(|_| true);
    over_quic.as_intermediary().with_graceful_shutdown(drain()).await?;
    match over_tcp {
        Some(task) => task.await?,
        None => Ok(()),
    }
}

fn announce(server: &Running, address: SocketAddr, has_tcp: bool, development_ca: Option<&Path>) {
    let sites = server.front.sites();
    let (what, policy) = match &sites.sites[..] {
        [site] => {
            let only = site.routes.actions().next().filter(|_| site.routes.actions().len() == 1);
            (
                only.map_or(site.label.to_string(), ToString::to_string),
                format!(", policy {}", site.policy),
            )
        }
        sites => (format!("{} hosts", sites.len()), String::new()),
    };
    report(format_args!("Serving {what} on https://{address}/ (HTTP/3{policy})"));
    if has_tcp {
        report("HTTP/2 and HTTP/1.1 are on the same port, over TCP.");
    }
    if let Some(ca) = development_ca {
        let url = format!("https://{}/", development::reachable(address));
        report(format_args!(
            "The certificate is for development. Trust its CA with: hqrt get --cacert {} {url}",
            ca.display()
        ));
    }
}

/// Reloads when asked. Returns when the server should be gone, whether it has drained or not.
async fn handle_signals(
    mut signals: Signals,
    server: &Running,
    options: &Options,
    mut drain_timeout: Duration,
) {
    let reload = || {
        let reloaded = server.reload(options);
        metrics::count_reload(reloaded.is_ok());
        reloaded.map(|timeout| drain_timeout = timeout)
    };
    signals.reload_until_stop(reload).await;
    server.draining.send_replace(true);
    if tokio::time::timeout(drain_timeout, signals.stop()).await.is_err() {
        tracing::warn!("stopping with connections still open after {drain_timeout:?}");
    }
}
