//! Two IPv6 sockets as one, for a server with a preferred address.
//!
//! quinn has one socket and tells paths apart by the peer's address alone. So the peers of the
//! second socket are shown to it with a mark in their address's flow label, which is taken off
//! again when it sends.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};

const SECOND_SOCKET: u32 = 1;

#[derive(Debug)]
pub struct TwoPorts {
    pub first: Arc<dyn AsyncUdpSocket>,
    pub second: Arc<dyn AsyncUdpSocket>,
}

impl AsyncUdpSocket for TwoPorts {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        let sockets = [self.first.clone(), self.second.clone()];
        Box::pin(BothWritable(sockets.map(AsyncUdpSocket::create_io_poller)))
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        match transmit.destination {
            SocketAddr::V6(mut peer) if peer.flowinfo() == SECOND_SOCKET => {
                peer.set_flowinfo(0);
                self.second.try_send(&Transmit { destination: peer.into(), ..transmit.clone() })
            }
            _ => self.first.try_send(transmit),
        }
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut],
        datagrams: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(received) = self.first.poll_recv(cx, buffers, datagrams) {
            return Poll::Ready(received);
        }
        let count = ready!(self.second.poll_recv(cx, buffers, datagrams))?;
        for datagram in &mut datagrams[..count] {
            if let SocketAddr::V6(peer) = &mut datagram.addr {
                peer.set_flowinfo(SECOND_SOCKET);
            }
        }
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.first.local_addr()
    }

    fn max_receive_segments(&self) -> usize {
        self.first.max_receive_segments()
    }
}

#[derive(Debug)]
struct BothWritable([Pin<Box<dyn UdpPoller>>; 2]);

impl UdpPoller for BothWritable {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        for poller in &mut self.0 {
            ready!(poller.as_mut().poll_writable(cx))?;
        }
        Poll::Ready(Ok(()))
    }
}
