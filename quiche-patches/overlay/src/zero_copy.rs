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
