//! `hqrt dgram serve`.

use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use quic_hqrt::messages::{Channel, Listener};
use quic_hqrt::{DatagramError, EarlyDataReason, Handshake, Retry, ServerConfigBuilder};
use serde::Serialize;
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::Link;
use crate::access_log::{self, AccessLog};
use crate::flag_values::socket_address;
use crate::peer_flags::{self, ServerFlags};
use crate::signals::Signals;
use crate::sockets::{self, raise_descriptor_limit};
use crate::terminal::{report, show_server_logs};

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
    /// Hold early messages until the handshake ends, for a service that must not see a replay
    #[arg(long)]
    confirm: bool,
    /// Make every client prove its address first, and not only under load
    #[arg(long)]
    retry: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    event: &'static str,
    client_ip: IpAddr,
    client_port: u16,
    transport: &'static str,
    bytes: usize,
    early: bool,
    #[serde(flatten)]
    handshake: &'a Handshake,
    client_certificate: Option<&'a str>,
    error: Option<String>,
}

struct Service {
    options: Options,
    log: AccessLog,
}

#[tokio::main]
pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    show_server_logs(options.server.verbose)?;
    let mut signals = Signals::new()?;
    raise_descriptor_limit();
    let log = options.server.start_log()?;
    let service = Arc::new(Service { options, log });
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
        let settings = server.settings()?.alpn([&link.alpn]).limits(link.limits());
        let settings = settings.retry(if *retry { Retry::Always } else { Retry::UnderLoad });
        Ok(settings.on_hello(move |handshake, client| {
            tracing::debug!("{client} {handshake}");
            if handshake.early_data_reason == Some(EarlyDataReason::Replay) {
                service.log.write(|| service.line("replay", handshake, client));
            }
        }))
    }

    fn line<'a>(
        &self,
        event: &'static str,
        handshake: &'a Handshake,
        client: SocketAddr,
    ) -> Line<'a> {
        Line {
            time: access_log::now(),
            event,
            client_ip: client.ip().to_canonical(),
            client_port: client.port(),
            transport: self.options.link.transport.as_str(),
            bytes: 0,
            early: false,
            handshake,
            client_certificate: access_log::client_name(handshake),
            error: None,
        }
    }

    async fn attend(self: Arc<Self>, channel: Channel, mut stopping: watch::Receiver<()>) {
        tokio::select! {
            Err(error) = self.relay(&channel) => tracing::debug!("{}: {error:#}", channel.remote_address()),
            _ = stopping.changed() => (),
        }
        channel.close().await;
    }

    async fn relay(&self, channel: &Channel) -> anyhow::Result<()> {
        let handshake = channel.handshake().context("there is no handshake")?;
        // A socket for each peer, so that the service's replies find their way back.
        let service = match self.options.forward {
            Some(address) => Some(connect(address).await.inspect_err(|error| {
                tracing::warn!("cannot open a socket to {address}: {error}");
            })?),
            None => None,
        };
        let log_failure = |bytes, error: String| {
            tracing::debug!("{}: {error}", channel.remote_address());
            let line = || self.line("reply", &handshake, channel.remote_address());
            self.log.write(|| Line { bytes, error: Some(error), ..line() });
        };

        let inward = async {
            loop {
                let message = channel.recv().await?;
                let early = message.is_early() && !self.options.confirm;
                let message =
                    if early { message.assume_replay_safe() } else { message.confirmed().await? };
                let error = match &service {
                    Some(socket) => {
                        forward(socket, &message).await.err().map(|error| error.to_string())
                    }
                    None => {
                        channel.send(message.clone()).await.err().map(|error| error.to_string())
                    }
                };
                let line = || self.line("message", &handshake, channel.remote_address());
                self.log.write(|| Line { bytes: message.len(), early, error, ..line() });
            }
        };
        let outward = async {
            let Some(socket) = &service else { return pending().await };
            loop {
                match next_reply(socket, self.options.link.max_payload.into()).await {
                    Ok(reply) => match channel.send(reply.clone()).await {
                        Ok(()) => (),
                        Err(DatagramError::Connection(error)) => return Err(error.into()),
                        Err(error) => {
                            log_failure(reply.len(), format!("a reply was dropped: {error}"))
                        }
                    },
                    Err(error) => log_failure(0, format!("the service does not answer: {error}")),
                }
            }
        };
        tokio::select! { result = inward => result, result = outward => result }
    }
}

async fn connect(service: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if service.is_ipv4() { [0u8; 4].into() } else { [0u16; 8].into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(service).await?;
    Ok(socket)
}

async fn forward(socket: &UdpSocket, message: &[u8]) -> io::Result<usize> {
    match socket.send(message).await {
        // That is the news of an earlier message, and this one has not gone.
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            socket.send(message).await
        }
        result => result,
    }
}

/// One that is longer than `limit` is cut to just over it, which is enough to be refused.
async fn next_reply(socket: &UdpSocket, limit: usize) -> io::Result<Bytes> {
    // An idle peer then holds no buffer.
    tokio::select! {
        ready = socket.readable() => ready?,
        error = sockets::failure(socket) => return Err(error),
    }
    let mut reply = Vec::with_capacity(limit + 1);
    socket.recv_buf(&mut reply).await?;
    Ok(reply.into())
}
