//! Fills a datagram that has an Initial packet with PADDING frames (RFC 9000 §14.1).
//!
//! Zeros after the last packet do as well, but to a peer or an analyser with an empty connection ID
//! they are a 1-RTT packet that fails to decrypt.
//!
//! Packets with stream data can be padded too, against traffic analysis.

use crate::frame::Frame;
use crate::packet::{Epoch, Type};
use crate::{BufFactory, Connection};

#[derive(Default)]
pub(crate) struct Padding {
    pub(crate) uses_frames: bool,
    /// Whether the datagram being written has to be filled.
    pub(crate) is_due: bool,
    /// What it lacks, before the packet being written.
    pub(crate) shortfall: usize,
    stream_block: usize,
    omits_initial_ack: bool,
}

impl Padding {
    /// What takes a payload of `len` bytes to a whole block, if it has stream data.
    pub(crate) fn to_block(&self, frames: &[Frame], len: usize) -> usize {
        let has_data = || frames.iter().any(|frame| matches!(frame, Frame::StreamHeader { .. }));
        len.checked_next_multiple_of(self.stream_block).filter(|_| has_data()).unwrap_or(len) - len
    }
}

impl<F: BufFactory> Connection<F> {
    /// Pads inside a datagram's last packet, and leaves a server's bare acknowledgements short.
    pub fn pad_with_frames(&mut self) {
        self.padding.uses_frames = true;
    }

    /// Pads the payload of each packet with stream data to a multiple of `block`, if that is not 0.
    pub fn pad_stream_packets(&mut self, block: usize) {
        self.padding.stream_block = block;
    }

    /// Lets a client send its Finished without an Initial packet, which would only acknowledge and
    /// would need padding. Both sides discard that space on the Handshake packet (RFC 9001 §4.9.1).
    pub fn omit_last_initial_ack(&mut self) {
        self.padding.omits_initial_ack = true;
    }

    pub(crate) fn finished_replaces_ack(&self) -> bool {
        self.padding.omits_initial_ack
            && !self.is_server
            && self.handshake_completed
            && self.crypto_ctx[Epoch::Handshake].data_available()
    }

    /// Whether no packet of a later space can follow one of this type.
    pub(crate) fn ends_datagram(&self, ty: Type, path_id: usize) -> bool {
        let next = match ty {
            Type::Initial => Epoch::Handshake,
            Type::Handshake => Epoch::Application,
            _ => return true,
        };
        self.local_error.is_none() && self.write_pkt_type_from(next, path_id).is_err()
    }
}
