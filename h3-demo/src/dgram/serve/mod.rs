//! `hqrt dgram serve`.

mod forward;
mod ledger;
mod once;
mod peer;
mod plain;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use quic_hqrt::budget::{Account, Quota};
use quic_hqrt::messages::{Channel, Listener};
use quic_hqrt::{EarlyDataReason, Retry, ServerConfigBuilder};
use tokio::sync::watch;

use self::ledger::Ledger;
use self::peer::Peer;
use super::{Link, wire};
use crate::access_log::AccessLog;
use crate::flag_values::socket_address;
use crate::peer_flags::{self, ServerFlags};
use crate::signals::Signals;
use crate::sockets::raise_descriptor_limit;
use crate::terminal::{report, show_server_logs};

/// Each takes a port, of which Linux hands out 28,232 to all programs together.
const MAX_FORWARD_SOCKETS: u64 = 25_000;

/// How long peers have to hear that the server is stopping.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    link: Link,
    #[command(flatten)]
    server: ServerFlags,
    /// Pass each message to this UDP service, and its replies back, instead of echoing
    #[arg(long, value_name = "ADDR:PORT", value_parser = socket_address)]
    forward: Option<SocketAddr>,
    /// Hold early messages until the handshake ends, so that no copy of a flight is delivered
    #[arg(long)]
    confirm: bool,
    /// Make every client prove its address first, and not only under load
    #[arg(long)]
    retry: bool,
}

struct Service {
    options: Options,
    log: AccessLog,
    ledger: Mutex<Ledger>,
    ports: Quota,
}

#[tokio::main]
pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    show_server_logs(options.server.verbose)?;
    let mut signals = Signals::new()?;
    raise_descriptor_limit();
    let log = options.server.start_log()?;
    let ledger = Mutex::new(Ledger::new(Instant::now()));
    let service =
        Arc::new(Service { options, log, ledger, ports: Quota::new(MAX_FORWARD_SOCKETS) });
    let Options { link, server, forward, .. } = &service.options;
    let config = server.start(&format!("dgram-{}", link.transport), service.settings()?).await?;
    let listener = Listener::bind(link.transport, config.clone(), server.listen)?;
    report(format_args!(
        "Serving {} on {}://{}",
        forward.map_or("an echo".into(), |service| format!("udp://{service}")),
        link.transport,
        listener.local_address()
    ));

    let stopping = watch::Sender::new(());
    let accept = async {
        while let Some(channel) = listener.accept().await {
            tokio::spawn(service.clone().attend(channel, stopping.subscribe()));
        }
    };
    let reload = || peer_flags::reload(&config, &service.log, || service.settings());
    tokio::select! {
        () = accept => anyhow::bail!("the socket failed"),
        () = signals.reload_until_stop(reload) => (),
    }
    drop(listener);
    stopping.send_replace(());
    let _ = tokio::time::timeout(FAREWELL, stopping.closed()).await;
    service.log.flush();
    Ok(())
}

impl Service {
    fn settings(self: &Arc<Self>) -> anyhow::Result<ServerConfigBuilder> {
        let (Options { link, server, retry, .. }, service) = (&self.options, self.clone());
        let settings = server.settings()?.alpn(link.protocols()).limits(link.limits());
        let settings = settings.retry(if *retry { Retry::Always } else { Retry::UnderLoad });
        Ok(settings.on_hello(move |handshake, client| {
            tracing::debug!("{client} {handshake}");
            if handshake.early_data_reason == Some(EarlyDataReason::Replay) {
                let handshake = Arc::new(handshake.clone());
                Peer {
                    service: service.clone(),
                    handshake,
                    address: client,
                    account: Account::default(),
                }
                .log_replay();
            }
        }))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn attend(self: Arc<Self>, channel: Channel, mut stopping: watch::Receiver<()>) {
        tokio::select! {
            Err(error) = self.relay(&channel) => tracing::debug!("{}: {error:#}", channel.remote_address()),
            _ = stopping.changed() => (),
        }
        channel.close().await;
    }

    async fn relay(self: Arc<Self>, channel: &Channel) -> anyhow::Result<()> {
        let handshake = Arc::new(channel.handshake().context("there is no handshake")?);
        let peer = Peer {
            service: self,
            handshake,
            address: channel.remote_address(),
            account: channel.account(),
        };
        match peer.handshake.alpn == wire::ALPN.as_bytes() {
            true => once::relay(&peer, channel).await,
            false => plain::relay(&peer, channel).await,
        }
    }
}
