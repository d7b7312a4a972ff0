//! Remembers a client's latest first flight that had 0-RTT packets, so that it can be replayed.

use octets::Octets;

use crate::ip_packet::Datagram;

/// A flight is cut short after this many datagrams.
const MAX_DATAGRAMS: usize = 64;

const VERSION_2: u32 = 0x6b33_43cf;
const INITIAL: u8 = 0;
const ZERO_RTT: u8 = 1;

pub(crate) fn is_version_negotiation(payload: &[u8]) -> bool {
    matches!(payload, [0x80..=0xff, 0, 0, 0, 0, ..])
}

/// A flight is the datagrams in a row that go to one connection ID, starting with an Initial.
#[derive(Default)]
pub(crate) struct FlightRecorder {
    destination_id: Vec<u8>,
    current: Vec<Datagram>,
    has_early_data: bool,
    latest_with_early_data: Vec<Datagram>,
}

impl FlightRecorder {
    pub(crate) fn observe(&mut self, datagram: &Datagram) {
        let mut rest = Octets::with_slice(&datagram.payload);
        let packets: Vec<_> = std::iter::from_fn(|| long_packet(&mut rest)).collect();
        let Some(&(kind, id)) = packets.first() else { return };
        if id != self.destination_id {
            if kind != INITIAL {
                return;
            }
            self.destination_id = id.into();
            self.current.clear();
            self.has_early_data = false;
        }
        if self.current.len() < MAX_DATAGRAMS {
            self.current.push(datagram.clone());
            self.has_early_data |= packets.iter().any(|(kind, _)| *kind == ZERO_RTT);
            if self.has_early_data {
                self.latest_with_early_data.clone_from(&self.current);
            }
        }
    }

    pub(crate) fn flight(&self) -> &[Datagram] {
        &self.latest_with_early_data
    }
}

/// Reads past one long-header packet. Gives its type, as version 1 numbers it, and destination ID.
fn long_packet<'a>(bytes: &mut Octets<'a>) -> Option<(u8, &'a [u8])> {
    let first = bytes.get_u8().ok().filter(|first| first & 0x80 != 0)?;
    let is_version_2 = bytes.get_u32().ok()? == VERSION_2;
    let kind = ((first >> 4) - u8::from(is_version_2)) & 3;
    let destination_id = bytes.get_bytes_with_u8_length().ok()?.buf();
    let _source_id = bytes.get_bytes_with_u8_length().ok()?;
    if kind == INITIAL {
        let _token = bytes.get_bytes_with_varint_length().ok()?;
    }
    let _payload = bytes.get_bytes_with_varint_length().ok()?;
    Some((kind, destination_id))
}
