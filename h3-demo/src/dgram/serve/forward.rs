//! A socket to the `--forward` service. Each peer has its own, so that replies find their way back.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use quic_hqrt::budget::Claim;
use tokio::net::UdpSocket;

use crate::sockets;

/// How long another host gets to say that nothing listens on the port.
const REFUSAL_TIME: Duration = Duration::from_millis(100);

pub(super) struct Forward {
    socket: UdpSocket,
    max_payload: usize,
    _claims: [Claim; 2],
}

impl Forward {
    pub(super) async fn connect(
        service: SocketAddr,
        max_payload: usize,
        claims: [Claim; 2],
    ) -> io::Result<Self> {
        let any: IpAddr = if service.is_ipv4() { [0u8; 4].into() } else { [0u16; 8].into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(service).await?;
        Ok(Self { socket, max_payload, _claims: claims })
    }

    pub(super) async fn send(&self, message: &[u8]) -> io::Result<()> {
        match self.socket.send(message).await {
            // The error is about an earlier message, and this one has not been sent.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                self.socket.send(message).await
            }
            result => result,
        }
        .map(drop)
    }

    /// Waits until a refusal of the last message would have come. UDP has no better receipt.
    pub(super) async fn was_accepted(&self) -> io::Result<()> {
        if !self.socket.peer_addr()?.ip().is_loopback() {
            tokio::time::sleep(REFUSAL_TIME).await;
        }
        self.socket.take_error()?.map_or(Ok(()), Err)
    }

    /// One that is too long for a datagram is cut to just over that, which is enough to be refused.
    pub(super) async fn next_reply(&self) -> io::Result<Bytes> {
        // An idle peer then holds no buffer.
        tokio::select! {
            ready = self.socket.readable() => ready?,
            error = sockets::failure(&self.socket) => return Err(error),
        }
        let mut reply = Vec::with_capacity(self.max_payload + 1);
        self.socket.recv_buf(&mut reply).await?;
        Ok(reply.into())
    }
}
