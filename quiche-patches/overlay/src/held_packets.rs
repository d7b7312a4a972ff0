//! Packets that arrive before their keys (RFC 9001 §5.7).

use std::time::Instant;

use crate::events::Dropped;
use crate::packet::{Epoch, Header, Type};
use crate::{packet_type, BufFactory, Connection, RecvInfo, Result};

/// Two initial windows: a flight, and one retransmission of it.
const MAX_BYTES: usize = 24_000;
const MAX_PACKETS: usize = 40;

/// The length of the packet that `datagram` starts with, if another may follow it.
pub fn long_packet_len(datagram: &mut [u8]) -> Option<usize> {
    let mut bytes = octets::OctetsMut::with_slice(datagram);
    let header = Header::from_bytes(&mut bytes, 0).ok()?;
    if !matches!(header.ty, Type::Initial | Type::ZeroRTT | Type::Handshake) {
        return None;
    }
    let length = usize::try_from(bytes.get_varint().ok()?).ok()?;
    (length <= bytes.cap()).then(|| bytes.off() + length)
}

enum Keys {
    Present,
    Awaited,
    Gone,
}

impl<F: BufFactory> Connection<F> {
    fn keys_for(&self, ty: Type) -> Keys {
        let can_open = |epoch: Epoch| self.crypto_ctx[epoch].crypto_open.is_some();
        let (present, awaited) = match ty {
            Type::ZeroRTT => (
                self.crypto_ctx[Epoch::Application].crypto_0rtt_open.is_some(),
                // A server that has Handshake keys has decided about early data.
                self.is_server && !can_open(Epoch::Handshake),
            ),
            Type::Handshake => (can_open(Epoch::Handshake), !self.is_server),
            Type::Short => {
                (can_open(Epoch::Application), !self.is_server || can_open(Epoch::Handshake))
            }
            _ => (false, false),
        };
        match (present, awaited && !self.handshake_completed) {
            (true, _) => Keys::Present,
            (false, true) => Keys::Awaited,
            (false, false) => Keys::Gone,
        }
    }

    /// Keeps a packet that cannot be opened, if its keys may yet come and there is room.
    pub(crate) fn hold(
        &mut self,
        header: &Header,
        packet: &[u8],
        info: &RecvInfo,
        now: Instant,
    ) -> bool {
        // The zeros that pad a datagram parse as a 1-RTT packet too.
        if header.ty == Type::Short && self.ids.find_scid_seq(&header.dcid).is_none() {
            return false;
        }
        let held = &self.undecryptable_pkts;
        let bytes: usize = held.iter().map(|(packet, ..)| packet.len()).sum();
        let dropped = match self.keys_for(header.ty) {
            Keys::Awaited if held.len() < MAX_PACKETS && bytes + packet.len() <= MAX_BYTES => {
                self.undecryptable_pkts.push_back((packet.to_vec(), *info, now, self.ecn.incoming));
                self.log_buffered(header.ty, packet.len(), now);
                return true;
            }
            Keys::Awaited => Dropped::NoRoom,
            _ => Dropped::NoKeys,
        };
        self.log_dropped(header.ty, packet.len(), dropped, now);
        false
    }

    /// Whether something shows that the server's Initial packet is missing.
    pub(crate) fn lacks_server_initial(&self) -> bool {
        !self.is_server
            && !self.undecryptable_pkts.is_empty()
            && matches!(self.keys_for(Type::Handshake), Keys::Awaited)
    }

    /// Processes the packets whose keys have come, and drops those whose keys never will.
    pub(crate) fn process_held_packets(&mut self) -> Result<()> {
        while let Some((mut packet, info, arrived, mark)) = self
            .undecryptable_pkts
            .iter()
            .position(|(packet, ..)| !matches!(self.keys_for(packet_type(packet)), Keys::Awaited))
            .and_then(|index| self.undecryptable_pkts.remove(index))
        {
            let epoch = packet_type(&packet).to_epoch()?;
            let largest = self.pkt_num_spaces[epoch].recv_pkt_need_ack.last();
            // Its bytes were credited when its datagram arrived.
            self.held_since = Some(arrived);
            let outer_mark = std::mem::replace(&mut self.ecn.incoming, mark);
            let result = self.recv_credited(&mut packet, info, 0);
            (self.held_since, self.ecn.incoming) = (None, outer_mark);
            result?;
            let space = &mut self.pkt_num_spaces[epoch];
            if space.recv_pkt_need_ack.last() != largest {
                // RFC 9000 §13.2.5: the wait is ACK delay, and no part of the round trip.
                space.largest_rx_pkt_time = arrived;
            }
        }
        Ok(())
    }
}
