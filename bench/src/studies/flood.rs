//! The memory of `hqrt serve` under abandoned handshakes, and what ordinary clients get meanwhile.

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

use crate::process;
use crate::scheme::{HOST, HQRT, SMALL, fetch};
use crate::servers::Site;
use crate::size::Size;
use crate::table::{Table, figure, optional};

const AT_ONCE: usize = 64;

/// The type bits of a Retry packet in version 1.
const RETRY: u8 = 0xf0;

/// A client's socket that falls silent for good once the server has answered.
struct AbandoningSocket {
    udp: UdpSocket,
    address: SocketAddr,
    answers_retry: bool,
    is_gone: watch::Sender<bool>,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn measure(size: Size) -> anyhow::Result<Table> {
    let (site, count) = (Site::new()?, size.pick(20_000, 500));
    let method = format!(
        "hqrt serve gets {count} hybrid ClientHellos from clients that then fall silent, while an ordinary client makes full handshakes."
    );
    let columns = [
        "The clients",
        "Sent in, s",
        "Peak memory, MB",
        "Ordinary connections",
        "Failed",
        "Slowest, ms",
    ];
    let mut table = Table::new("Abandoned handshakes", method, columns);
    for (name, answers_retry) in [("ignore Retry", false), ("answer Retry", true)] {
        let server = site.serve(&[])?;
        let config = ClientConfig::builder().trust(site.certificates.trust()?).build()?;
        let hellos =
            stream::iter(0..count).map(|_| abandon(&config, server.address, answers_retry));
        let mut flood = pin!(hellos.buffer_unordered(AT_ONCE).try_collect::<()>());

        let (start, mut outcomes) = (Instant::now(), Vec::new());
        loop {
            let ordinary = async {
                tokio::time::sleep(Duration::from_millis(20)).await;
                let client = HQRT.client(&site.certificates, server.address)?.build()?;
                fetch(client, SMALL).await
            };
            tokio::select! {
                result = &mut flood => break result?,
                outcome = ordinary => outcomes.push(outcome.ok().map(|fetched| fetched.last_byte)),
            }
        }
        let cells = [
            figure(start.elapsed().as_secs_f64(), 1),
            figure(process::peak_resident(server.process_id())? / 1e6, 0),
            outcomes.len().to_string(),
            outcomes.iter().filter(|outcome| outcome.is_none()).count().to_string(),
            optional(outcomes.iter().flatten().max().map(Duration::as_millis)),
        ];
        table.add(name, cells);
    }
    Ok(table)
}

async fn abandon(
    config: &ClientConfig,
    server: SocketAddr,
    answers_retry: bool,
) -> anyhow::Result<()> {
    let udp = UdpSocket::bind("127.0.0.1:0").await?;
    udp.writable().await?;
    let (is_gone, mut has_gone) = watch::channel(false);
    let socket = AbandoningSocket { address: udp.local_addr()?, udp, answers_retry, is_gone };
    tokio::select! {
        biased;
        _ = has_gone.wait_for(|is_gone| *is_gone) => Ok(()),
        result = Endpoint::client_on(socket).connect(config, server, HOST) => Ok(result.map(drop)?),
    }
}

impl Socket for AbandoningSocket {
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
