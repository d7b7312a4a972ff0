//! What `tests/fuzzing` needs beyond quiche's API, to act as a hostile peer and to check limits.
//!
//! These are in every build, so that the fuzzer links the library that ships. Nothing else calls
//! them, and the linker drops them from programs.

use std::net::SocketAddr;

use crate::packet::{self, Header, Type};
use crate::{Connection, ConnectionId, TransportParams};

/// The longest header and the AEAD tag fit in this.
const MAX_OVERHEAD: usize = 128;
const NUMBER_LEN: usize = 4;

/// A packet with any bytes as its frames.
pub struct Packet<'a> {
    pub ty: Type,
    pub version: u32,
    pub dcid: ConnectionId<'static>,
    pub flips_key_phase: bool,
    /// How many packet numbers to leave out before this packet's.
    pub skip: u64,
    pub frames: &'a [u8],
}

/// Protects `packet` with the connection's keys. Returns `None` if it lacks them.
pub fn seal(conn: &mut Connection, packet: Packet) -> Option<Vec<u8>> {
    let Packet { ty, version, dcid, flips_key_phase, skip, frames } = packet;
    let header = Header {
        ty,
        version,
        dcid,
        scid: conn.source_id().into_owned(),
        pkt_num: 0,
        pkt_num_len: NUMBER_LEN,
        token: None,
        versions: None,
        key_phase: conn.key_phase ^ flips_key_phase,
    };
    let (epoch, number) = (ty.to_epoch().ok()?, conn.next_pkt_num + skip);
    let seal = conn.crypto_ctx[epoch].crypto_seal.as_mut()?;
    // Without this, the connection would take the acknowledgement for an optimistic ACK.
    conn.pkt_num_spaces[epoch].largest_tx_pkt_num = Some(number);
    conn.next_pkt_num = number + 1;

    let mut bytes = vec![0; frames.len() + MAX_OVERHEAD];
    let mut out = octets::OctetsMut::with_slice(&mut bytes);
    header.to_bytes(&mut out).ok()?;
    if ty != Type::Short {
        out.put_varint((NUMBER_LEN + frames.len() + seal.alg().tag_len()) as u64).ok()?;
    }
    out.put_u32(number as u32).ok()?;
    let start = out.off();
    out.put_bytes(frames).ok()?;
    let length = packet::encrypt_pkt(&mut out, number, NUMBER_LEN, frames.len(), start, None, seal);
    bytes.truncate(length.ok()?);
    Some(bytes)
}

/// Makes the connection send only its connection IDs and `encoded` as transport parameters, and
/// version_information if it has more than version 1.
pub fn replace_transport_params(conn: &mut Connection, encoded: &[u8]) {
    conn.local_transport_params = TransportParams {
        initial_source_connection_id: Some(conn.source_id().into_owned()),
        max_udp_payload_size: 0,
        ack_delay_exponent: 0,
        max_ack_delay: 0,
        ..Default::default()
    };
    // This is appended to the others as it is.
    conn.preferred_address_param = encoded.into();
}

/// Acts as if the NEW_CONNECTION_ID frame with this sequence number was declared lost.
pub fn lose_new_connection_id(conn: &mut Connection, sequence: u64) {
    conn.ids.mark_advertise_new_scid_seq(sequence, true);
}

/// Whether a server has seen its client's first Initial packet.
pub fn has_initial_keys(conn: &Connection) -> bool {
    conn.derived_initial_secrets
}

/// The peer's addresses to which the amplification limit no longer applies.
pub fn validated_addresses(conn: &Connection) -> impl Iterator<Item = SocketAddr> + '_ {
    let paths = conn.paths.iter().map(|(_, path)| path);
    paths.filter(|path| path.verified_peer_address).map(|path| path.peer_addr())
}

/// The length of each packet that waits for its keys.
pub fn held_packet_lengths(conn: &Connection) -> Vec<usize> {
    conn.undecryptable_pkts.iter().map(|(packet, ..)| packet.len()).collect()
}
