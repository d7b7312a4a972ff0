//! What a server does with a datagram that belongs to no connection. It runs in the router, so it
//! does no handshake work.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quiche::{ConnectionId, Header, Type, WireErrorCode};

use super::endpoint::Shared;
use super::retry_tokens::{Proof, RetryTokens};
use super::routes::{Destination, FirstId, ID_LEN};
use super::waiting_room::{Newcomer, WaitingRoom};
use super::{ConnectionSlot, Datagram, HandshakeSlot, Retry, Server, ServerConfig};
use crate::net::MIN_DATAGRAM_SIZE;
use crate::resumption::random;
use crate::sync::lock;
use crate::{QuicVersion, SetupError, clock};

const MAX_RESETS_PER_SECOND: u32 = 1000;

/// RFC 9000 §10.3: the least that a peer recognises, and the least that passes for a real packet.
const RESET_SIZES: (usize, usize) = (21, 43);

/// RFC 9000 §15: offered so that clients keep ignoring versions that they do not know.
const GREASE_VERSION: u32 = 0x1a2a_3a4a;

pub(super) struct Acceptor {
    pub(super) config: ServerConfig,
    endpoint: Arc<Shared>,
    tokens: RetryTokens,
    room: WaitingRoom,
    resets: (Instant, u32),
}

pub(super) enum Decision {
    /// Nothing is sent now. A client that is let in has joined the line.
    Silence,
    Reply(Vec<u8>),
}

/// A client that gets a connection.
pub(super) struct Admission {
    pub(super) first_id: FirstId,
    pub(super) newcomer: Newcomer,
    pub(super) connection: ConnectionSlot,
    pub(super) handshake: HandshakeSlot,
}

impl Acceptor {
    pub(super) fn new(config: ServerConfig, endpoint: Arc<Shared>) -> Result<Self, SetupError> {
        Ok(Self {
            config,
            endpoint,
            tokens: RetryTokens::new().map_err(SetupError::tls)?,
            room: WaitingRoom::default(),
            resets: (clock::now(), 0),
        })
    }

    pub(super) fn decide(&mut self, datagram: &mut Datagram) -> Decision {
        let size = datagram.payload.len();
        let Some(destination) = Destination::of(&datagram.payload) else {
            return Decision::Silence;
        };
        let Some(code) = destination.version else {
            return self.stateless_reset(destination.id, size);
        };
        let config = self.config.current();
        let versions = &config.quic.versions;
        match versions.iter().copied().find(|version| version.code() == code) {
            Some(version) => {
                match Header::from_slice(&mut datagram.payload, ID_LEN) {
                    // RFC 9000 §14.1, §7.2.
                    Ok(header)
                        if header.ty == Type::Initial
                            && size >= MIN_DATAGRAM_SIZE
                            && header.dcid.len() >= 8 =>
                    {
                        self.initial(&header, version, datagram, config)
                    }
                    Ok(header) if header.ty == Type::ZeroRTT => {
                        self.room.hold_early_data((datagram.from, header.dcid.to_vec()), datagram);
                        Decision::Silence
                    }
                    _ => Decision::Silence,
                }
            }
            // RFC 9000 §6.1, §5.2.2: not for Version Negotiation itself, nor for a small datagram.
            None if code == 0 || size < MIN_DATAGRAM_SIZE => Decision::Silence,
            None => {
                let peer = datagram.from;
                tracing::debug!("no connection with {peer}: QUIC version {code:#x} is not enabled");
                Decision::Reply(version_negotiation(destination, versions))
            }
        }
    }

    fn initial(
        &mut self,
        header: &Header<'_>,
        version: QuicVersion,
        datagram: &Datagram,
        config: Arc<Server>,
    ) -> Decision {
        let first_id = (datagram.from, header.dcid.to_vec());
        if self.room.add_to_flight(&first_id, datagram) {
            return Decision::Silence;
        }
        let token = header.token.as_deref().unwrap_or_default();
        let retried_from = match self.tokens.check(token, datagram.from, version, &header.dcid) {
            Proof::Retried { original_id } => Some(original_id),
            Proof::ExpiredRetry => return Refusal::ExpiredToken.of(header, datagram.from),
            Proof::None => None,
        };
        let (limits, occupancy) = (&config.limits, &config.persistent.quic);
        // A full server says so at once, and leaves the client its token.
        let accepted = lock(&self.endpoint.door).clone();
        let in_line = self.room.in_line();
        let has_room =
            |queue: &_| !occupancy.refuses_all(limits, datagram.from.ip(), in_line, queue);
        let Some(accepted) = accepted.filter(|queue| !queue.is_closed() && has_room(queue)) else {
            return Refusal::NoRoom.of(header, datagram.from);
        };
        let last_rtt = config.persistent.address_tokens.redeem(token, datagram.from.ip(), version);
        if retried_from.is_none()
            && (config.retry == Retry::Always
                || (last_rtt.is_none() && occupancy.is_busy(limits, in_line)))
        {
            occupancy.count_retry();
            return self
                .retry(header, version, datagram)
                .map_or(Decision::Silence, Decision::Reply);
        }
        let flight = vec![datagram.clone()];
        self.room.join(first_id, Newcomer { config, retried_from, last_rtt, flight, accepted });
        Decision::Silence
    }

    pub(super) fn has_line(&self) -> bool {
        self.room.in_line() > 0
    }

    /// The first client in line, or its Initial and the refusal to send in reply.
    pub(super) fn next(&mut self) -> Option<Result<Admission, (Datagram, Decision)>> {
        let (first_id, mut newcomer) = self.room.next()?;
        let config = &newcomer.config;
        Some(match config.persistent.quic.admit(&config.limits, first_id.0.ip()) {
            Some((connection, handshake)) => {
                Ok(Admission { first_id, newcomer, connection, handshake })
            }
            None => {
                let mut initial = newcomer.flight.swap_remove(0);
                let header = Header::from_slice(&mut initial.payload, ID_LEN);
                let refuse = |header| Refusal::NoRoom.of(&header, initial.from);
                let decision = header.map_or(Decision::Silence, refuse);
                Err((initial, decision))
            }
        })
    }

    fn retry(
        &mut self,
        header: &Header<'_>,
        version: QuicVersion,
        datagram: &Datagram,
    ) -> Option<Vec<u8>> {
        let retry_id = random::<ID_LEN>();
        let token = self.tokens.for_retry(datagram.from, version, &header.dcid, &retry_id)?;
        let new_id = ConnectionId::from_ref(&retry_id);
        written(|out| {
            quiche::retry(&header.scid, &header.dcid, &new_id, &token, header.version, out)
        })
    }

    fn stateless_reset(&mut self, id: &[u8], trigger_size: usize) -> Decision {
        let now = clock::now();
        if now >= self.resets.0 + Duration::from_secs(1) {
            self.resets = (now, 0);
        }
        // RFC 9000 §10.3.3: smaller than its trigger, so that two servers cannot loop.
        let size = (trigger_size - 1).min(RESET_SIZES.1);
        if size < RESET_SIZES.0 || self.resets.1 >= MAX_RESETS_PER_SECOND {
            return Decision::Silence;
        }
        self.resets.1 += 1;
        let token = self.config.current().persistent.node.reset_token(&self.endpoint.name, id);
        let mut reset = [&random::<{ RESET_SIZES.1 }>()[..size - token.len()], &token].concat();
        reset[0] = reset[0] & 0x3f | 0x40;
        Decision::Reply(reset)
    }
}

/// Ours, because quiche's parser stops at version 1's limit on the length of an ID.
fn version_negotiation(destination: Destination<'_>, versions: &[QuicVersion]) -> Vec<u8> {
    let mut packet = vec![random::<1>()[0] | 0xc0, 0, 0, 0, 0];
    for id in [destination.source_id, destination.id] {
        packet.push(id.len() as u8);
        packet.extend(id);
    }
    let offered = versions.iter().map(|version| version.code()).chain([GREASE_VERSION]);
    // A client discards a list that has the version which it tried.
    packet.extend(
        offered.filter(|version| Some(*version) != destination.version).flat_map(u32::to_be_bytes),
    );
    packet
}

enum Refusal {
    NoRoom,
    ExpiredToken,
}

impl Refusal {
    fn of(self, header: &Header<'_>, peer: SocketAddr) -> Decision {
        let (error, why) = match self {
            Self::NoRoom => (WireErrorCode::ConnectionRefused, "the server is full or stopping"),
            Self::ExpiredToken => (WireErrorCode::InvalidToken, "its Retry token has expired"),
        };
        tracing::debug!("no connection with {peer}: {why}");
        written(|out| quiche::refuse(header, error, out)).map_or(Decision::Silence, Decision::Reply)
    }
}

fn written(write: impl FnOnce(&mut [u8]) -> quiche::Result<usize>) -> Option<Vec<u8>> {
    let mut packet = vec![0; 256];
    let length = write(&mut packet).ok()?;
    packet.truncate(length);
    Some(packet)
}

#[cfg(test)]
mod fuzzing;
