//! A sensor that wakes, sends one message, gets the reply and sleeps, on each transport.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use link_emulator::{Direction, Network, Path};
use quic_hqrt::messages::{Dialing, Listener, Transport};
use quic_hqrt::{Certificates, ClientConfig, Handshake, ServerConfig};

use super::comparison;
use crate::lockstep::Lockstep;
use crate::scheme::{HOST, HYBRID, SCHEMES, Scheme};
use crate::size::Size;
use crate::table::Table;

const TRANSPORTS: [Transport; 2] = [Transport::Quic, Transport::Dtls];
const MESSAGE: &[u8] = &[b'x'; 100];
const ROUND_TRIP: Duration = Duration::from_millis(50);
const IPV4_AND_UDP_HEADERS: usize = 28;

pub(super) fn measure(size: Size) -> anyhow::Result<Vec<Table>> {
    let (certificates, wake_ups) = (&Certificates::request([HOST]).issue()?, size.pick(100, 3));
    let method = format!(
        "Server CPU for a client of the message API that wakes, sends {} bytes, gets them back, keeps its new ticket and closes. {}",
        MESSAGE.len(),
        comparison::method(size)
    );
    let columns = ["Transport", "Scheme"].into_iter().chain(comparison::COLUMNS);
    let mut cpu = Table::new("Wake-ups", method, columns);
    for transport in TRANSPORTS {
        for (scheme, cells) in SCHEMES.iter().zip(server_cpu(transport, certificates, size)?) {
            cpu.add(transport, [scheme.name.into()].into_iter().chain(cells));
        }
    }

    let method = format!(
        "The sum over {wake_ups} wake-ups after a first connection, on a lossless {} ms link in memory, with \
         {IPV4_AND_UDP_HEADERS} bytes of IPv4 and UDP for each datagram. HQRT's include its rekeys. A full handshake uses \
         X25519MLKEM768 and one ECDSA certificate. QUIC pads each client datagram that holds an Initial packet to 1,200 bytes.",
        ROUND_TRIP.as_millis()
    );
    let columns = ["Transport", "Scheme", "Bytes both ways", "From the client", "Datagrams"];
    let mut wire = Table::new("Wake-ups on the wire", method, columns);
    let schemes = SCHEMES.map(Some).into_iter().chain([None]);
    let cases = itertools::iproduct!(TRANSPORTS, schemes);
    let rows = cases
        .clone()
        .map(|(transport, scheme)| on_the_wire(transport, scheme, certificates, wake_ups));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    for ((transport, scheme), counts) in cases.zip(runtime.block_on(try_join_all(rows))?) {
        let name = scheme.map_or("full handshakes", |scheme| scheme.name);
        wire.add(transport, [name.into()].into_iter().chain(counts.map(|count| count.to_string())));
    }
    Ok(vec![cpu, wire])
}

fn server_cpu(
    transport: Transport,
    certificates: &Certificates,
    size: Size,
) -> anyhow::Result<[[String; 4]; 3]> {
    let mut pairs = Vec::new();
    for scheme in SCHEMES {
        let (network, lockstep) = (Network::new(Path::default()), Lockstep::new()?);
        let (server, client) = (scheme.server(certificates)?, scheme.sender(certificates)?);
        lockstep.server.block_on(async { echo(transport, server, &network) })?;
        lockstep.time(wake(transport, client.clone(), network.clone()))?;
        pairs.push((lockstep, client, network));
    }
    comparison::compare(size, |index| {
        let (lockstep, client, network) = &pairs[index];
        let (handshake, time) = lockstep.time(wake(transport, client.clone(), network.clone()))?;
        SCHEMES[index].check(&handshake)?;
        Ok(time)
    })
}

/// All bytes, the client's, and the datagrams. Without a scheme, the sensor keeps nothing, and each handshake is full.
async fn on_the_wire(
    transport: Transport,
    scheme: Option<Scheme>,
    certificates: &Certificates,
    wake_ups: usize,
) -> anyhow::Result<[usize; 3]> {
    let network = Network::new(Path::with_round_trip(ROUND_TRIP));
    echo(transport, scheme.unwrap_or(HYBRID).server(certificates)?, &network)?;
    let mut client = scheme.unwrap_or(HYBRID).sender(certificates)?;
    wake(transport, client.clone(), network.clone()).await?;
    tokio::time::sleep(ROUND_TRIP).await;
    network.start_capture();
    for _ in 0..wake_ups {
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
    Ok([up + down, up, captured.len()])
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
