//! Asks the resolver, over UDP and TCP.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use hickory_proto::op::Header;
use hickory_proto::serialize::binary::BinDecodable;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use crate::dns::framing;
use crate::dns::message::{Message, UDP_PAYLOAD};

/// The wait before a query is sent again. It doubles.
const FIRST_RETRY: Duration = Duration::from_millis(400);

/// Resolvers take few TCP clients. More queries wait their turn, within their deadline.
const MAX_TCP_CONNECTIONS: usize = 64;

/// More than we ask for. A datagram that fills it counts as truncated.
const MAX_DATAGRAM: usize = 4097;

pub(super) struct Upstream {
    address: SocketAddr,
    deadline: Duration,
    queries: Semaphore,
    connections: Semaphore,
}

pub(super) enum Failure {
    Busy,
    Silent,
    Broken(anyhow::Error),
}

impl Upstream {
    pub(super) fn new(address: SocketAddr, deadline: Duration, max_queries: usize) -> Self {
        let (queries, connections) =
            (Semaphore::new(max_queries), Semaphore::new(MAX_TCP_CONNECTIONS));
        Self { address, deadline, queries, connections }
    }

    /// The answer, with the query's own ID, and the transport that brought it.
    pub(super) async fn ask(&self, query: &Message) -> Result<(Message, &'static str), Failure> {
        let _place = self.queries.try_acquire().map_err(|_| Failure::Busy)?;
        let outcome = timeout(self.deadline, self.exchange(query.clone())).await;
        let (mut answer, transport) =
            outcome.map_err(|_| Failure::Silent)?.map_err(Failure::Broken)?;
        answer.set_id(query.header.id);
        answer.remove_hop_options();
        Ok((answer, transport))
    }

    async fn exchange(&self, mut query: Message) -> anyhow::Result<(Message, &'static str)> {
        // SIG(0) covers the ID. A signed query goes over TCP, where the ID guards nothing.
        if !query.is_signed() {
            let random = getrandom::u32().map_err(|error| anyhow!("no random ID: {error}"))?;
            query.set_id(random as u16);
        }
        query.remove_hop_options();
        // The client's size says nothing about our path (RFC 8484 §6).
        query.set_udp_payload(UDP_PAYLOAD);
        // UDP's retries are replays too.
        if query.is_replay_safe()
            && query.bytes().len() <= UDP_PAYLOAD.into()
            && let Some(answer) = self.over_udp(&query).await.context("over UDP")?
        {
            return Ok((answer, "udp"));
        }
        Ok((self.over_tcp(&query).await.context("over TCP")?, "tcp"))
    }

    /// `None` if the answer is truncated or malformed. The caller bounds the wait.
    async fn over_udp(&self, query: &Message) -> anyhow::Result<Option<Message>> {
        // RFC 5452 §9.2: a port for each query, which the kernel picks at random. Being connected,
        // the socket takes datagrams from the upstream only.
        let socket = match self.address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
        };
        socket.connect(self.address).await?;
        let (mut buffer, mut wait) = (vec![0; MAX_DATAGRAM], FIRST_RETRY);
        loop {
            socket.send(query.bytes()).await?;
            let retry_at = Instant::now() + wait;
            while let Ok(length) = timeout_at(retry_at, receive(&socket, &mut buffer)).await {
                let datagram = &buffer[..length?];
                if query.is_answered_by(datagram) {
                    let is_whole = datagram.len() < MAX_DATAGRAM
                        && !Header::from_bytes(datagram)?.metadata.truncation;
                    return Ok(Message::parse(datagram).ok().filter(|_| is_whole));
                }
            }
            wait *= 2;
        }
    }

    async fn over_tcp(&self, query: &Message) -> anyhow::Result<Message> {
        let _place = self.connections.acquire().await?;
        let mut stream = TcpStream::connect(self.address).await?;
        stream.write_all(&framing::frame(query)).await?;
        let answer = framing::read(&mut stream).await?.context("it closed without an answer")?;
        ensure!(query.is_answered_by(&answer), "it answered another question");
        Message::parse(&answer).context("its answer is malformed")
    }
}

/// A datagram, or the news that the port is closed.
async fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> std::io::Result<usize> {
    tokio::select! {
        length = socket.recv(buffer) => length,
        error = crate::sockets::failure(socket) => Err(error),
    }
}
