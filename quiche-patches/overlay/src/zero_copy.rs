//! Stream data as shared [`Bytes`], from the application to the packet and from the packet back.

use bytes::Bytes;
use octets::OctetsMut;

use crate::buffers::DefaultBuf;
use crate::packet::Type;
use crate::stream::RecvAction;
use crate::{crypto, BufSplit, Connection, Result};

/// A smaller packet is decrypted in place, and its stream data is copied.
const MIN_SHARED_PAYLOAD: usize = 1024;

impl From<Bytes> for DefaultBuf {
    fn from(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl BufSplit for DefaultBuf {
    fn split_at(&mut self, at: usize) -> Self {
        Self(self.0.split_off(at))
    }
}

pub(crate) fn is_worth_sharing(ty: Type, payload_len: usize) -> bool {
    ty == Type::Short && payload_len >= MIN_SHARED_PAYLOAD
}

/// Decrypts into a buffer that frames can keep, which costs the cipher nothing more.
pub(crate) fn decrypt(
    packet: &mut OctetsMut,
    pkt_num: u64,
    len: usize,
    aead: &crypto::Open,
) -> Result<Bytes> {
    let start = packet.off();
    packet.skip(len - aead.alg().tag_len())?;
    let ciphertext = packet.buf().get(start..start + len).ok_or(crate::Error::BufferTooShort)?;
    Ok(aead.open_to_vec(pkt_num, &packet.buf()[..start], ciphertext)?.into())
}

/// A frame shares its packet only if it is most of it, so that a few bytes cannot hold many.
pub(crate) fn share_or_copy(data: &[u8], packet: &Bytes) -> DefaultBuf {
    match !packet.is_empty() && data.len() > packet.len() * 3 / 4 {
        true => packet.slice_ref(data).into(),
        false => Bytes::copy_from_slice(data).into(),
    }
}

impl Connection {
    /// The memory that streams keep for sending. A stream keeps all from its first unacknowledged
    /// byte on, and that byte may keep a buffer of up to `largest_chunk`.
    pub fn stream_bytes_kept(&self, largest_chunk: u64) -> u64 {
        let sends = self.streams.sends().filter(|send| !send.is_delivered());
        let freed = |acked: u64| acked.saturating_sub(largest_chunk);
        sends.map(|send| send.off_back().saturating_sub(freed(send.ack_off()))).sum()
    }

    /// Like [`stream_recv`](Self::stream_recv), but gives the data of one frame without a copy.
    pub fn stream_recv_chunk(&mut self, stream_id: u64, limit: usize) -> Result<(Bytes, bool)> {
        let front = self.streams.get(stream_id).and_then(|stream| stream.recv.front());
        let chunk = front
            .map_or(Bytes::new(), |buf| buf.data.0.slice(buf.pos..buf.pos + buf.len().min(limit)));
        // A FIN without data is handed over only if there is room for a byte.
        let action = RecvAction::<&mut [u8]>::Share { len: chunk.len().max(1) };
        let (_, fin) = self.do_stream_recv(stream_id, action)?;
        Ok((chunk, fin))
    }
}

#[cfg(test)]
mod tests {
    use crate::test_utils::{emit_flight, process_flight, Pipe};

    #[test]
    fn a_stream_keeps_what_follows_a_gap_although_it_is_acknowledged() {
        for (is_first_lost, kept) in [(true, 10), (false, 0)] {
            let mut pipe = Pipe::new("cubic").unwrap();
            pipe.handshake().unwrap();
            for is_lost in [is_first_lost, false] {
                pipe.client.stream_send(0, b"hello", false).unwrap();
                let flight = emit_flight(&mut pipe.client).unwrap();
                if !is_lost {
                    process_flight(&mut pipe.server, flight).unwrap();
                }
            }
            let acks = emit_flight(&mut pipe.server).unwrap();
            process_flight(&mut pipe.client, acks).unwrap();
            assert_eq!(pipe.client.stream_bytes_kept(0), kept);
        }
    }
}
