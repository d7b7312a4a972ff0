//! A sensor that wakes, sends one message, gets the reply and sleeps, on each transport.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use link_emulator::{Direction, Network, Path};
use quic_hqrt::messages::{Dialing, Listener, Transport};
use quic_hqrt::{Certificates, ClientConfig, Handshake, ServerConfig};

use crate::scheme::{HOST, HYBRID, SCHEMES, Scheme};
use crate::turns::{self, Turns};

const TRANSPORTS: [Transport; 2] = [Transport::Quic, Transport::Dtls];
const MESSAGE: &[u8] = &[b'x'; 100];
const WAKE_UPS: usize = 100;
const ROUND_TRIP: Duration = Duration::from_millis(50);
const IPV4_AND_UDP_HEADERS: usize = 28;

pub(crate) fn run() -> anyhow::Result<()> {
    let certificates = Certificates::request([HOST]).issue()?;
    for transport in TRANSPORTS {
        server_cpu(transport, &certificates)?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let cases = SCHEMES.map(Some).into_iter().chain([None]);
    let rows = TRANSPORTS.into_iter().flat_map(|transport| {
        let certificates = &certificates;
        cases.clone().map(move |scheme| on_the_air(transport, scheme, certificates))
    });
    let rows = runtime.block_on(try_join_all(rows))?;
    println!("\n{WAKE_UPS} wake-ups with {} bytes each way, with IPv4 and UDP", MESSAGE.len());
    println!("transport  scheme       bytes up  bytes down  bytes in all  datagrams");
    println!("{}", rows.join("\n"));
    Ok(())
}

fn server_cpu(transport: Transport, certificates: &Certificates) -> anyhow::Result<()> {
    let mut pairs = Vec::new();
    for scheme in SCHEMES {
        let (network, turns) = (Network::new(Path::default()), Turns::new()?);
        let (server, client) = (scheme.server(certificates)?, scheme.sender(certificates)?);
        turns.server.block_on(async { echo(transport, server, &network) })?;
        turns.time(wake(transport, client.clone(), network.clone()))?;
        pairs.push((turns, client, network));
    }
    turns::compare(&format!("a wake-up over {transport}"), |index| {
        let (turns, client, network) = &pairs[index];
        let (handshake, time) = turns.time(wake(transport, client.clone(), network.clone()))?;
        SCHEMES[index].check(&handshake)?;
        Ok(time)
    })
}

/// One row of the table. Without a scheme, the sensor keeps nothing, and each handshake is full.
async fn on_the_air(
    transport: Transport,
    scheme: Option<Scheme>,
    certificates: &Certificates,
) -> anyhow::Result<String> {
    let network = Network::new(Path::with_round_trip(ROUND_TRIP));
    echo(transport, scheme.unwrap_or(HYBRID).server(certificates)?, &network)?;
    let mut client = scheme.unwrap_or(HYBRID).sender(certificates)?;
    wake(transport, client.clone(), network.clone()).await?;
    tokio::time::sleep(ROUND_TRIP).await;
    network.start_capture();
    for _ in 0..WAKE_UPS {
        if scheme.is_none() {
            client = HYBRID.sender(certificates)?;
        }
        let handshake = wake(transport, client.clone(), network.clone()).await?;
        match scheme {
            Some(scheme) => scheme.check(&handshake)?,
            None => ensure!(handshake.ticket_origin.is_none(), "a handshake was not full"),
        }
    }
    tokio::time::sleep(ROUND_TRIP).await;

    let captured = network.captured();
    let [up, down] = [Direction::ToServer, Direction::ToClient].map(|direction| {
        let datagrams = captured.iter().filter(|one| one.direction == direction);
        datagrams.map(|one| one.payload.len() + IPV4_AND_UDP_HEADERS).sum::<usize>()
    });
    let (transport, name) = (transport.as_str(), scheme.map_or("full", |scheme| scheme.name));
    let (bytes, datagrams) = (up + down, captured.len());
    Ok(format!("{transport:<10} {name:<10} {up:>10} {down:>11} {bytes:>13} {datagrams:>10}"))
}

fn echo(transport: Transport, config: ServerConfig, network: &Network) -> anyhow::Result<()> {
    let listener = Listener::on(transport, config, network.server_socket())?;
    tokio::spawn(async move {
        while let Some(channel) = listener.accept().await {
            tokio::spawn(async move {
                while let Ok(message) = channel.recv().await {
                    // The sensor fails if the reply is missing.
                    let _ = channel.send(message.assume_replay_safe()).await;
                }
            });
        }
    });
    Ok(())
}

async fn wake(
    transport: Transport,
    config: ClientConfig,
    network: Network,
) -> anyhow::Result<Handshake> {
    let dialing = Dialing::new(transport, &config, HOST, 443);
    let dialing = dialing.through(network.client_socket(), Network::SERVER);
    let channel = dialing.early().await?.assume_replay_safe();
    channel.send(MESSAGE).await?;
    ensure!(channel.recv().await?.assume_replay_safe() == MESSAGE, "the message came back changed");
    let handshake = channel.established().await?;
    ensure!(channel.wait_for_tickets().await, "the server sent no ticket");
    channel.close().await;
    Ok(handshake)
}
