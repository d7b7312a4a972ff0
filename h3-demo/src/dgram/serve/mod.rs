//! `hqrt dgram serve`.

mod forward;
mod ledger;
mod once;
mod peer;
mod plain;
mod service;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use quic_hqrt::budget::Account;
use quic_hqrt::messages::{Channel, Listener};
use quic_hqrt::{EarlyDataReason, Retry, ServerConfigBuilder};
use tokio::sync::watch;

use self::peer::Peer;
pub(super) use self::service::Options;
use self::service::Service;
use super::wire;
use crate::peer_flags;
use crate::signals::Signals;
use crate::sockets::raise_descriptor_limit;
use crate::terminal::{report, show_server_logs};

/// How long peers have to hear that the server is stopping.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[tokio::main]
pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    show_server_logs(options.server.verbose)?;
    let mut signals = Signals::new()?;
    raise_descriptor_limit();
    let log = options.server.start_log()?;
    let service = Arc::new(Service::new(options, log));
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
            tokio::spawn(service.clone().serve_channel(channel, stopping.subscribe()));
        }
    };
    let reload = || peer_flags::reload(&config, &service.log, || service.settings());
    tokio::select! {
        () = accept => anyhow::bail!("the socket failed"),
        () = signals.reload_until_stop(reload) => (),
    }
    drop(listener);
    stopping.send_replace(());
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, stopping.closed()).await;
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

    async fn serve_channel(self: Arc<Self>, channel: Channel, mut stopping: watch::Receiver<()>) {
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
