//! DATAGRAM frames on their way out (RFC 9221).

use std::collections::VecDeque;

use bytes::Bytes;

use crate::DatagramError;

#[derive(Default)]
pub(crate) struct Datagrams {
    queue: VecDeque<Bytes>,
    capacity: usize,
    /// Kept here, because quiche has no answer between refused early data and the 1-RTT keys.
    max_size: Option<usize>,
    /// What quiche was given as early data, while its fate is open.
    journal: Option<Vec<Bytes>>,
    lost_early: Vec<Bytes>,
    /// The largest that quiche has been given since its queue was last empty.
    largest_queued: usize,
    pub(crate) early_bytes: u64,
    pub(crate) has_sent_one: bool,
}

impl Datagrams {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity: capacity.max(1), ..Self::default() }
    }

    pub(crate) fn max_size(&self) -> Option<usize> {
        self.max_size
    }

    pub(crate) fn learn_max_size(&mut self, quic: &quiche::Connection) {
        self.max_size = quic.dgram_max_writable_len();
    }

    pub(crate) fn has_room(&self) -> bool {
        self.queue.len() + self.journal.as_ref().map_or(0, Vec::len) < self.capacity
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns whether there was room.
    pub(crate) fn push(&mut self, datagram: &Bytes) -> Result<bool, DatagramError> {
        let limit = self.max_size.ok_or(DatagramError::Unsupported)?;
        if datagram.len() > limit {
            return Err(DatagramError::TooLarge(limit));
        }
        let has_room = self.has_room();
        self.queue.extend(has_room.then(|| datagram.clone()));
        Ok(has_room)
    }

    pub(crate) fn feed(&mut self, quic: &mut quiche::Connection) {
        if quic.dgram_send_queue_len() == 0 {
            self.largest_queued = 0;
        }
        while !quic.is_dgram_send_queue_full()
            && let Some(datagram) = self.queue.pop_front()
        {
            // It fails only if the limit has shrunk since, and then it is lost like any datagram.
            let _ = quic.dgram_send(&datagram);
            self.has_sent_one = true;
            self.largest_queued = self.largest_queued.max(datagram.len());
            if let Some(journal) = &mut self.journal {
                self.early_bytes += datagram.len() as u64;
                journal.push(datagram);
            }
        }
    }

    /// How much of the `largest` packet the queued frames need.
    pub(crate) fn packet_size(&self, largest: usize) -> usize {
        let spare = self.max_size.unwrap_or(usize::MAX).saturating_sub(self.largest_queued);
        largest.saturating_sub(spare)
    }

    pub(crate) fn begin_early_data(&mut self) {
        self.journal = Some(Vec::new());
    }

    /// A server that sends Retry has read nothing, so sending again delivers each once.
    pub(crate) fn retried(&mut self, quic: &mut quiche::Connection) {
        if let Some(journal) = &mut self.journal {
            quic.dgram_purge_outgoing(|_| true);
            journal.drain(..).rev().for_each(|datagram| self.queue.push_front(datagram));
            self.early_bytes = 0;
        }
    }

    pub(crate) fn early_data_accepted(&mut self) {
        self.journal = None;
    }

    /// A copy of the flight may have been accepted, so only the caller can decide to send again.
    pub(crate) fn early_data_refused(&mut self) {
        self.lost_early.extend(self.journal.take().into_iter().flatten());
    }

    /// What is still queued was meant for another application protocol.
    pub(crate) fn void(&mut self) {
        self.lost_early.extend(self.queue.drain(..));
    }

    pub(crate) fn take_lost_early(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.lost_early)
    }
}
