//! What a connection's buffers hold, for its account and for flow control.

use crate::Limits;
use crate::budget::{Account, Memory, Unsent};

/// Unread bytes that leave the connection's window open: the first windows of 100 streams, or
/// eight that have grown to their largest.
const MAX_SET_ASIDE: u64 = 128 << 20;

/// The size of a file's read buffer, which stays whole while quiche shares any of it.
const LARGEST_CHUNK: u64 = 128 << 10;

#[derive(Default)]
pub(crate) struct Buffers {
    pub(crate) account: Account,
    /// The streams' backlogs.
    pub(crate) unsent: Unsent,
    unread: Memory,
    in_quiche: Memory,
    set_aside: u64,
}

impl Buffers {
    pub(crate) fn new(account: Account) -> Self {
        Self {
            unsent: Unsent::new(&account),
            unread: account.unread(),
            in_quiche: account.memory(0),
            set_aside: 0,
            account,
        }
    }

    /// Keeps streams that nobody reads from closing the window of the others, while there is room.
    /// A window that cannot hold even one stream's is meant as a hard bound.
    pub(crate) fn note_unread(&mut self, quic: &mut quiche::Connection, limits: &Limits) {
        let unread = quic.stream_bytes_unread();
        self.unread.resize(unread as usize);
        let is_hard = limits.connection_window < limits.stream_window;
        let wanted = if is_hard { 0 } else { unread.min(MAX_SET_ASIDE) };
        if wanted <= self.set_aside || self.account.may_receive_more() {
            self.set_aside = wanted;
        }
        quic.set_unread_bytes_aside(self.set_aside);
    }

    pub(crate) fn note_sent(&mut self, quic: &quiche::Connection, backlog: impl FnOnce() -> usize) {
        if !self.unsent.is_empty() {
            self.unsent.shrink_to(backlog());
        }
        let datagrams = quic.dgram_recv_queue_byte_size() + quic.dgram_send_queue_byte_size();
        self.in_quiche.resize(quic.stream_bytes_kept(LARGEST_CHUNK) as usize + datagrams);
    }
}
