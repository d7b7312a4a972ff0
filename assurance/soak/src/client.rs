//! A client that makes one connection after another, each of a kind chosen at random.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use fastrand::Rng;
use http::Request;
use quic_hqrt::http3::Client;
use quic_hqrt::{
    ClientConfig, EarlyData, Endpoint, Handshake, HandshakeKind, Mode, Policy, TicketCache,
};
use tokio::time::timeout;

use crate::attacker::COPY;
use crate::events::{
    CLASSICAL_EARLY_DATA, CLASSICAL_HANDSHAKE, EARLY_POST, FAILED_CONNECTION, WRONG_RESPONSE,
};
use crate::fleet::{FILE, HOST};
use crate::origin::{page, upload};
use crate::soak::Soak;
use crate::tap::{Conditions, FLEET, Tap};

/// Longer than any timeout of the stack's own.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// With so few, no timeout is reached, so a connection that fails is a fault.
const MAX_LOSSES: u8 = 3;

const H3_NO_ERROR: u64 = 0x100;

pub(crate) struct Worker {
    soak: Arc<Soak>,
    random: Rng,
    tap: Tap,
    endpoint: Endpoint,
    resuming: Client,
    browser: Client,
    classical: Client,
    without_tickets: Client,
    /// For POSTs in early data, which `Client` refuses to send.
    early_post_config: ClientConfig,
}

#[derive(Clone, Copy, Debug)]
enum RequestKind {
    Get,
    File,
    Post,
    EarlyPost,
    /// A GET that is given up after this many milliseconds.
    Abandoned(u64),
}

impl Worker {
    pub(crate) fn new(soak: Arc<Soak>, random: Rng) -> anyhow::Result<Self> {
        let tap = Tap::new(soak.attacker.clone(), soak.ledger.clone())?;
        let (endpoint, trust) = (Endpoint::client_on(tap.clone()), soak.fleet.trust()?);
        let client = |policy, tickets| {
            let client = Client::builder().trust(trust.clone()).policy(policy).tickets(tickets);
            client.endpoint(endpoint.clone()).resolve(HOST, FLEET.port(), [FLEET])
        };
        // It would send early data if the server let it.
        let classical = client(Policy::Off, TicketCache::in_memory())
            .quic(|config| config.groups("X25519").classical_early_data(true));
        let early_post_config = ClientConfig::builder().alpn(["h3"]).trust(trust.clone());
        Ok(Self {
            resuming: client(Policy::Require, TicketCache::in_memory()).build()?,
            browser: client(Policy::Off, TicketCache::in_memory()).build()?,
            classical: classical.build()?,
            without_tickets: client(Policy::Prefer, TicketCache::disabled()).build()?,
            early_post_config: early_post_config.tickets(TicketCache::in_memory()).build()?,
            soak,
            random,
            tap,
            endpoint,
        })
    }

    pub(crate) async fn run(mut self) {
        while let Some(number) = self.soak.ledger.begin() {
            self.connect(number).await;
        }
    }

    async fn connect(&mut self, number: u64) {
        let (Soak { fleet, ledger, attacker, .. }, random) =
            (&*self.soak.clone(), &mut self.random);
        let node = &fleet.nodes[random.usize(..2)];
        let losses = if random.u8(..100) < 20 { MAX_LOSSES } else { 0 };
        let overtaken = (random.u8(..100) < 2).then(|| attacker.choose_route(random));
        overtaken.inspect(|_| ledger.count(COPY));
        let kind = match random.u8(..100) {
            0..60 => RequestKind::Get,
            60..80 => RequestKind::File,
            80..89 => RequestKind::Post,
            89..99 => RequestKind::EarlyPost,
            _ => RequestKind::Abandoned(random.u64(..50)),
        };
        let client = match random.u8(..100) {
            0..75 => &self.resuming,
            75..90 => &self.browser,
            90..95 => &self.classical,
            _ => &self.without_tickets,
        };
        self.tap.begin(Conditions { node: node.address, losses, overtaken, random: random.fork() });

        let pid = node.pid();
        let outcome = timeout(CONNECTION_TIMEOUT, self.request(kind, client, number)).await;
        match outcome.context("no timeout ended it").flatten() {
            Ok(()) => ledger.count("connections: finished"),
            Err(_) if pid.is_none() || pid != node.pid() => {
                ledger.count("connections: cut off by a kill");
            }
            Err(error) => {
                let detail =
                    format!("connection {number}, {kind:?}, up to {losses} losses: {error:#}");
                ledger.record_failure(FAILED_CONNECTION, detail);
            }
        }
        client.close_now().await;

        let flight = self.tap.first_flight();
        if self.random.u8(..100) < 10 {
            attacker.send_junk(&flight, &mut self.random);
        }
        if self.random.u8(..100) < 5 {
            attacker.replay_later(flight.clone(), &mut self.random);
            attacker.replay_later(flight, &mut self.random);
        }
    }

    async fn request(&self, kind: RequestKind, client: &Client, number: u64) -> anyhow::Result<()> {
        let url = format!("https://{HOST}/page/{number}");
        let post = || Request::post(&url).body(upload(number));
        let (response, expected) = match kind {
            RequestKind::Get => (client.get(&url).await?, page(number)),
            RequestKind::File => (client.get(format!("https://{HOST}/{FILE}")).await?, page(FILE)),
            RequestKind::Post => {
                if self.soak.is_sabotaged {
                    client.send(post()?).await?.bytes().await?;
                }
                (client.send(post()?).await?, page(number))
            }
            RequestKind::EarlyPost => return self.post_early(number).await,
            RequestKind::Abandoned(after) => {
                drop(timeout(Duration::from_millis(after), client.get(&url)).await);
                self.soak.ledger.count("request: abandoned");
                return Ok(());
            }
        };
        self.record(number, response.handshake(), !std::ptr::eq(client, &self.classical));
        let status = response.status();
        if response.bytes().await? != expected || status != 200 {
            self.soak
                .ledger
                .record_failure(WRONG_RESPONSE, format!("connection {number}, {kind:?}, {status}"));
        }
        client.close().await;
        Ok(())
    }

    async fn post_early(&self, number: u64) -> anyhow::Result<()> {
        let connecting = self.endpoint.connect(&self.early_post_config, FLEET, HOST);
        let connection = connecting.early().await?.assume_replay_safe();
        let mut control = connection.open_uni().await?;
        // The stream's type, and an empty SETTINGS.
        control.write_chunk(vec![0x00, 0x04, 0x00]).await?;
        let (mut request, mut response) = connection.open_bi().await?;
        request.write_chunk(post_frames(number)?).await?;
        request.finish()?;
        let frames = response.read_to_end(1 << 20).await?;
        let handshake = connection.established().await?;
        self.record(number, &handshake, true);
        if handshake.early_data == EarlyData::Accepted {
            self.soak.ledger.count(EARLY_POST);
        }
        if data_in(&frames) != Some(page(number)) {
            self.soak.ledger.record_failure(
                WRONG_RESPONSE,
                format!("connection {number}, a POST in early data"),
            );
        }
        connection.wait_for_tickets().await;
        connection.close(H3_NO_ERROR, b"");
        connection.closed().await;
        Ok(())
    }

    fn record(&self, number: u64, handshake: &Handshake, is_post_quantum_client: bool) {
        let ledger = &self.soak.ledger;
        let was_accepted = handshake.early_data == EarlyData::Accepted;
        ledger.update(number, |entry| entry.was_accepted = was_accepted);
        if was_accepted && !handshake.has_post_quantum_early_data() {
            ledger.record_failure(CLASSICAL_EARLY_DATA, format!("connection {number}"));
        }
        // A ticket whose secret has gone must not leave its client with X25519 alone.
        let has_kem = handshake.hqrt == Some(Mode::Kem) || handshake.group.contains("MLKEM");
        let inherits = handshake.hqrt.is_some() && handshake.kind == HandshakeKind::Resumed;
        if is_post_quantum_client && !has_kem && !inherits {
            ledger.record_failure(CLASSICAL_HANDSHAKE, format!("connection {number}"));
        }
        let mode = handshake.hqrt.map_or("no HQRT", |mode| mode.as_str());
        ledger.count(format!(
            "handshake: {}, {}, {mode}",
            handshake.kind.as_str(),
            handshake.group
        ));
        let reason = handshake.early_data_reason.map_or("accepted", |reason| reason.as_str());
        ledger.count(format!("early data: {reason}"));
    }
}

/// HEADERS, from QPACK's static table, and DATA.
fn post_frames(number: u64) -> anyhow::Result<Vec<u8>> {
    const POST_AND_HTTPS: [u8; 4] = [0, 0, 0xc0 | 20, 0xc0 | 23];
    let mut fields = POST_AND_HTTPS.to_vec();
    for (name, value) in [(0, HOST), (1, &format!("/page/{number}"))] {
        fields.extend([0x50 | name, value.len() as u8]);
        fields.extend(value.bytes());
    }
    let mut frames = Vec::new();
    for (kind, payload) in [(0x01, fields), (0x00, upload(number))] {
        ensure!(payload.len() < 1 << 14, "a length must fit in two bytes");
        frames.push(kind);
        frames.extend((0x4000 | payload.len() as u16).to_be_bytes());
        frames.extend(payload);
    }
    Ok(frames)
}

fn data_in(mut frames: &[u8]) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    while !frames.is_empty() {
        let (kind, length) = (varint(&mut frames)?, varint(&mut frames)?);
        let payload = frames.split_off(..length as usize)?;
        if kind == 0x00 {
            data.extend(payload);
        }
    }
    Some(data)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.first()?;
    let rest = &bytes.split_off(..1 << (first >> 6))?[1..];
    Some(rest.iter().fold((first & 0x3f).into(), |value, byte| value << 8 | u64::from(*byte)))
}
