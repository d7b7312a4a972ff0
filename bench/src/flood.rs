//! The memory of `hqrt serve` under abandoned hellos, and what honest clients get meanwhile.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use quic_hqrt::{ClientConfig, Datagram, Endpoint, Socket, Transmit};
use tokio::io::ReadBuf;
use tokio::net::UdpSocket;
use tokio::sync::watch;

use crate::resident;
use crate::scheme::{HOST, HQRT, SMALL, visit};
use crate::served::Served;

const HELLOS: usize = 20_000;
const AT_ONCE: usize = 64;

/// The type bits of a Retry packet in version 1.
const RETRY: u8 = 0xf0;

/// A client's socket that falls silent for good once the server has answered.
struct Deserter {
    udp: UdpSocket,
    address: SocketAddr,
    answers_retry: bool,
    is_gone: watch::Sender<bool>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> anyhow::Result<()> {
    println!("\n{HELLOS} abandoned hybrid hellos, and first visits by honest clients meanwhile");
    println!("the flood        seconds  peak MB  visits  failed  slowest ms");
    for (name, answers_retry) in [("ignores Retry", false), ("answers Retry", true)] {
        let server = Served::start(&[])?;
        let config = ClientConfig::builder().trust(server.certificates.trust()?).build()?;
        let hellos =
            stream::iter(0..HELLOS).map(|_| abandon(&config, server.address, answers_retry));
        let mut flood = pin!(hellos.buffer_unordered(AT_ONCE).try_collect::<()>());

        let (start, mut outcomes) = (Instant::now(), Vec::new());
        loop {
            let honest = async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                let client = HQRT.client(&server.certificates, server.address)?.build()?;
                visit(client, SMALL).await
            };
            tokio::select! {
                result = &mut flood => break result?,
                outcome = honest => outcomes.push(outcome.ok().map(|visit| visit.last_byte)),
            }
        }
        println!(
            "{name:<15} {:>8.1} {:>8.1} {:>7} {:>7} {:>11.0}",
            start.elapsed().as_secs_f64(),
            resident::peak(&server.process_id())? / 1e6,
            outcomes.len(),
            outcomes.iter().filter(|outcome| outcome.is_none()).count(),
            outcomes.iter().flatten().max().unwrap_or(&Duration::ZERO).as_secs_f64() * 1e3,
        );
    }
    Ok(())
}

async fn abandon(
    config: &ClientConfig,
    server: SocketAddr,
    answers_retry: bool,
) -> anyhow::Result<()> {
    let udp = UdpSocket::bind("127.0.0.1:0").await?;
    udp.writable().await?;
    let (is_gone, mut has_gone) = watch::channel(false);
    let socket = Deserter { address: udp.local_addr()?, udp, answers_retry, is_gone };
    tokio::select! {
        biased;
        _ = has_gone.wait_for(|is_gone| *is_gone) => Ok(()),
        result = Endpoint::client_on(socket).connect(config, server, HOST) => Ok(result.map(drop)?),
    }
}

impl Socket for Deserter {
    fn local_address(&self) -> SocketAddr {
        self.address
    }

    fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        received: &mut Vec<Datagram>,
    ) -> Poll<io::Result<()>> {
        let mut space = [0; 1500];
        let mut payload = ReadBuf::new(&mut space);
        let from = ready!(self.udp.poll_recv_from(cx, &mut payload))?;
        if self.answers_retry
            && payload.filled().first().is_some_and(|first| first & RETRY == RETRY)
        {
            received.push(Datagram::new(from, payload.filled()));
            return Poll::Ready(Ok(()));
        }
        self.is_gone.send_replace(true);
        // This ends the client's connection, and frees its socket.
        Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        if !*self.is_gone.borrow() {
            let _ = self.udp.try_send_to(transmit.contents, transmit.to);
        }
        Ok(())
    }
}
