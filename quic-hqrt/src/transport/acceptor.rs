//! What a server does with a datagram that belongs to no connection. It runs in the router, so it
//! does no handshake work.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use quiche::{ConnectionId, Header, Type, WireErrorCode};
use tokio::sync::mpsc;

use super::limits::MIN_DATAGRAM_SIZE;
use super::retry_tokens::{Proof, RetryTokens};
use super::routes::{Destination, FirstId, ID_LEN};
use super::{Connection, ConnectionSlot, Datagram, HandshakeSlot, Retry, Server, ServerConfig};
use crate::resumption::random;
use crate::sync::lock;
use crate::{QuicVersion, SetupError, clock};

/// 0-RTT that overtook its Initial waits for this long, from this many clients, up to a first flight.
const HOLD_TIME: Duration = Duration::from_secs(2);
const MAX_HELD_FLIGHTS: usize = 512;
const MAX_HELD_BYTES: usize = 16 << 10;

const MAX_RESETS_PER_SECOND: u32 = 1000;

/// RFC 9000 §10.3: the least that a peer recognises, and the least that passes for a real packet.
const RESET_SIZES: (usize, usize) = (21, 43);

/// RFC 9000 §15: offered so that clients keep ignoring versions that they do not know.
const GREASE_VERSION: u32 = 0x1a2a_3a4a;

/// The way to the application, or `None` once no new client is let in.
pub(super) type Door = Arc<Mutex<Option<mpsc::Sender<Connection>>>>;

pub(super) struct Acceptor {
    pub(super) config: ServerConfig,
    door: Door,
    tokens: RetryTokens,
    held: LinkedHashMap<FirstId, (Instant, Vec<Datagram>)>,
    resets: (Instant, u32),
}

pub(super) enum Decision {
    Ignore,
    Reply(Vec<u8>),
    Accept(Admission),
}

/// A client that gets a connection.
pub(super) struct Admission {
    pub(super) config: Arc<Server>,
    pub(super) first_id: FirstId,
    /// The destination ID that the client used before our Retry.
    pub(super) retried_from: Option<Vec<u8>>,
    /// The round trip of the last visit, if a token from it has proved the address.
    pub(super) last_rtt: Option<Duration>,
    pub(super) held: Vec<Datagram>,
    pub(super) accepted: mpsc::Sender<Connection>,
    pub(super) connection: ConnectionSlot,
    pub(super) handshake: HandshakeSlot,
}

impl Acceptor {
    pub(super) fn new(config: ServerConfig, door: Door) -> Result<Self, SetupError> {
        Ok(Self {
            config,
            door,
            tokens: RetryTokens::new().map_err(SetupError::tls)?,
            held: LinkedHashMap::new(),
            resets: (clock::now(), 0),
        })
    }

    pub(super) fn decide(&mut self, datagram: &mut Datagram) -> Decision {
        let size = datagram.payload.len();
        let Some(destination) = Destination::of(&datagram.payload) else { return Decision::Ignore };
        let Some(code) = destination.version else {
            return self.stateless_reset(destination.id, size);
        };
        let config = self.config.current();
        let versions = &config.transport.versions;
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
                    Ok(header) if header.ty == Type::ZeroRTT => self.hold(&header, datagram),
                    _ => Decision::Ignore,
                }
            }
            // RFC 9000 §6.1, §5.2.2: not for Version Negotiation itself, nor for a small datagram.
            None if code == 0 || size < MIN_DATAGRAM_SIZE => Decision::Ignore,
            None => Decision::Reply(version_negotiation(destination, versions)),
        }
    }

    fn initial(
        &mut self,
        header: &Header<'_>,
        version: QuicVersion,
        datagram: &Datagram,
        config: Arc<Server>,
    ) -> Decision {
        let token = header.token.as_deref().unwrap_or_default();
        let retried_from = match self.tokens.check(token, datagram.from, version, &header.dcid) {
            Proof::Retried { original_id } => Some(original_id),
            Proof::ExpiredRetry => return refusal(header, WireErrorCode::InvalidToken),
            Proof::None => None,
        };
        let (limits, occupancy) = (&config.transport.limits, &config.lasting.quic);
        // A full server says so at once, and leaves the client its token.
        let accepted = lock(&self.door).clone();
        let Some(accepted) =
            accepted.filter(|queue| !queue.is_closed() && !occupancy.refuses_all(limits))
        else {
            return refusal(header, WireErrorCode::ConnectionRefused);
        };
        let last_rtt = config.lasting.address_tokens.redeem(token, datagram.from.ip(), version);
        if retried_from.is_none()
            && (config.retry == Retry::Always || (last_rtt.is_none() && occupancy.is_busy(limits)))
        {
            occupancy.count_retry();
            return self.retry(header, version, datagram).map_or(Decision::Ignore, Decision::Reply);
        }
        let Some((connection, handshake)) = occupancy.admit(limits) else {
            return refusal(header, WireErrorCode::ConnectionRefused);
        };

        let first_id = (datagram.from, header.dcid.to_vec());
        Decision::Accept(Admission {
            config,
            held: self.held.remove(&first_id).map(|(_, held)| held).unwrap_or_default(),
            first_id,
            retried_from,
            last_rtt,
            accepted,
            connection,
            handshake,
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

    fn hold(&mut self, header: &Header<'_>, datagram: &Datagram) -> Decision {
        let now = clock::now();
        while self.held.len() >= MAX_HELD_FLIGHTS
            || self.held.front().is_some_and(|(_, (since, _))| *since + HOLD_TIME < now)
        {
            self.held.pop_front();
        }
        let (_, flight) =
            self.held.entry((datagram.from, header.dcid.to_vec())).or_insert((now, Vec::new()));
        let cost = |datagram: &Datagram| datagram.payload.len().max(MIN_DATAGRAM_SIZE);
        if flight.iter().chain([datagram]).map(cost).sum::<usize>() <= MAX_HELD_BYTES {
            flight.push(datagram.clone());
        }
        Decision::Ignore
    }

    fn stateless_reset(&mut self, id: &[u8], trigger_size: usize) -> Decision {
        let now = clock::now();
        if now >= self.resets.0 + Duration::from_secs(1) {
            self.resets = (now, 0);
        }
        // RFC 9000 §10.3.3: smaller than its trigger, so that two servers cannot loop.
        let size = (trigger_size - 1).min(RESET_SIZES.1);
        if size < RESET_SIZES.0 || self.resets.1 >= MAX_RESETS_PER_SECOND {
            return Decision::Ignore;
        }
        self.resets.1 += 1;
        let token = self.config.current().lasting.node.reset_token(id);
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

fn refusal(header: &Header<'_>, error: WireErrorCode) -> Decision {
    written(|out| quiche::refuse(header, error, out)).map_or(Decision::Ignore, Decision::Reply)
}

fn written(write: impl FnOnce(&mut [u8]) -> quiche::Result<usize>) -> Option<Vec<u8>> {
    let mut packet = vec![0; 256];
    let length = write(&mut packet).ok()?;
    packet.truncate(length);
    Some(packet)
}
