//! A connection's streams, between their handles and quiche.
//!
//! Writes go to a backlog here, and reach quiche just before it sends. That shares the window fairly,
//! bounds what quiche buffers, and lets refused early data be written again under the new limits.

use std::collections::{HashMap, HashSet, VecDeque};
use std::task::{Poll, Waker};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use quiche::{Error, Shutdown};

use super::StreamError;

/// A writer waits while its stream's backlog is this large.
pub(super) const MAX_BACKLOG: usize = 64 << 10;

/// Two GSO batches: enough that quiche never runs dry in the middle of one.
const MAX_BUFFERED_IN_QUICHE: usize = 128 << 10;

/// What one stream may hand over before the next has its turn.
const TURN: usize = 16 << 10;

/// HTTP/3 keeps this many streams open for as long as the connection.
const LASTING_STREAMS: usize = 3;

/// Which way a stream carries data.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Both = 0,
    One = 1,
}

#[derive(Default)]
pub(super) struct StreamTable {
    is_server: bool,
    /// Raised when streams are voided, so that old handles do not reach new streams of the same ID.
    pub(super) generation: u8,
    /// These three count streams, by [`Direction`].
    opened: [u64; 2],
    opened_by_peer: [u64; 2],
    accepted: [u64; 2],
    sends: HashMap<u64, Outgoing>,
    /// Streams that have something for quiche, in turn.
    ready: VecDeque<u64>,
    readers: HashMap<u64, Waker>,
    /// Bidirectional streams whose reader has yet to reach the end.
    unread: usize,
    stops: Vec<(u64, u64)>,
    /// Streams whose writer waits for the peer to acknowledge the end.
    awaiting_ack: HashSet<u64>,
    /// Whether what quiche is given may have to be given again.
    journaling: bool,
    pub(super) early_bytes: u64,
    /// How many of those have left in 0-RTT packets.
    pub(super) early_bytes_sent: u64,
    /// The streams that have left whole in 0-RTT packets.
    pub(super) sent_early: Vec<u64>,
    /// Whether the application has finished writing to any bidirectional stream.
    pub(super) has_ended_one: bool,
    pub(super) has_fed_any: bool,
    /// Whether a stream has become readable since the driver last looked.
    pub(super) has_news: bool,
}

#[derive(Default)]
struct Outgoing {
    backlog: VecDeque<Bytes>,
    backlog_len: usize,
    journal: Vec<Bytes>,
    end: Option<End>,
    /// quiche has the end, or needs none.
    ended: bool,
    stopped: Option<u64>,
    /// The stop came while some of the data was unsent.
    is_cut_short: bool,
    is_ready: bool,
    released: bool,
    writer: Option<Waker>,
    stop_watcher: Option<Waker>,
    ack_watcher: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Finish,
    Reset(u64),
}

enum Presence {
    Live,
    /// Beyond the peer's limit after a refusal, or opened by the peer only through a higher ID.
    NotYet,
    Stopped(u64),
    Collected,
}

impl StreamTable {
    pub(super) fn new(is_server: bool) -> Self {
        Self { is_server, ..Self::default() }
    }

    /// RFC 9000 §2.1.
    fn id(index: u64, direction: Direction, by_server: bool) -> u64 {
        index << 2 | (direction as u64) << 1 | u64::from(by_server)
    }

    pub(super) fn open(
        &mut self,
        quic: &mut quiche::Connection,
        direction: Direction,
    ) -> Option<u64> {
        let id = Self::id(self.opened[direction as usize], direction, self.is_server);
        quic.stream_send(id, &[], false).ok()?;
        self.opened[direction as usize] += 1;
        self.sends.insert(id, Outgoing::default());
        self.unread += usize::from(direction == Direction::Both);
        Some(id)
    }

    pub(super) fn accept(
        &mut self,
        quic: &mut quiche::Connection,
        direction: Direction,
    ) -> Option<u64> {
        let index = self.accepted[direction as usize];
        if index == self.opened_by_peer[direction as usize] {
            return None;
        }
        self.accepted[direction as usize] += 1;
        let id = Self::id(index, direction, !self.is_server);
        if direction == Direction::Both {
            self.unread += 1;
            let stream = self.sends.entry(id).or_default();
            // STOP_SENDING may have come before there was anyone to tell.
            if let Presence::Stopped(code) = presence(quic, id) {
                stream.stop(code);
            }
        }
        Some(id)
    }

    pub(super) fn opened_by_peer(&self) -> [u64; 2] {
        self.opened_by_peer
    }

    pub(super) fn is_waiting_for_peer(&self) -> bool {
        self.unread > 0
    }

    /// A reader has reached the end, failed or stopped.
    pub(super) fn reader_done(&mut self, id: u64) {
        self.readers.remove(&id);
        self.unread -= usize::from(is_bidirectional(id));
    }

    /// The next piece and whether it is the last.
    pub(super) fn poll_read(
        &mut self,
        quic: &mut quiche::Connection,
        id: u64,
        limit: usize,
        waker: &Waker,
    ) -> Poll<Result<(Bytes, bool), StreamError>> {
        // quiche hands over a FIN only if there is room for a byte.
        let size = quic.stream_readable_len(id, limit).max(1);
        let mut piece = BytesMut::with_capacity(size);
        match quic.stream_recv_buf(id, (&mut piece).limit(size)) {
            Ok((_, is_last)) => Poll::Ready(Ok((piece.freeze(), is_last))),
            Err(Error::StreamReset(code)) => Poll::Ready(Err(StreamError::Reset(code))),
            Err(_) => {
                self.readers.insert(id, waker.clone());
                Poll::Pending
            }
        }
    }

    pub(super) fn stop_reading(&mut self, id: u64, code: u64) {
        self.reader_done(id);
        self.stops.push((id, code));
    }

    /// Takes as much of `data` as the backlog has room for.
    pub(super) fn poll_write(
        &mut self,
        id: u64,
        data: &mut impl Buf,
        waker: &Waker,
    ) -> Poll<Result<(), StreamError>> {
        let stream = self.writable(id)?;
        if stream.backlog_len >= MAX_BACKLOG {
            stream.writer = Some(waker.clone());
            return Poll::Pending;
        }
        let piece = data.copy_to_bytes(data.chunk().len().min(MAX_BACKLOG));
        stream.backlog_len += piece.len();
        stream.backlog.push_back(piece);
        self.mark_ready(id);
        Poll::Ready(Ok(()))
    }

    pub(super) fn end(&mut self, id: u64, end: End) -> Result<(), StreamError> {
        match (end, self.sends.get_mut(&id)) {
            // A reset may follow a FIN, for as long as quiche has the stream.
            (End::Reset(_), Some(stream))
                if stream.end == Some(End::Finish) && stream.stopped.is_none() =>
            {
                (stream.end, stream.ended) = (Some(end), false);
            }
            _ => self.writable(id)?.end = Some(end),
        }
        self.has_ended_one |= is_bidirectional(id);
        self.mark_ready(id);
        Ok(())
    }

    fn writable(&mut self, id: u64) -> Result<&mut Outgoing, StreamError> {
        match self.sends.get_mut(&id) {
            Some(Outgoing { stopped: Some(code), .. }) => Err(StreamError::Stopped(*code)),
            Some(stream) if stream.end.is_none() => Ok(stream),
            _ => Err(StreamError::Ended),
        }
    }

    pub(super) fn poll_stopped(&mut self, id: u64, waker: &Waker) -> Poll<u64> {
        let Some(stream) = self.sends.get_mut(&id) else { return Poll::Pending };
        stream.stop_watcher = Some(waker.clone());
        stream.stopped.map_or(Poll::Pending, Poll::Ready)
    }

    /// For a finished stream. A stop counts as delivery if all the data had been sent by then.
    pub(super) fn poll_delivered(
        &mut self,
        quic: &quiche::Connection,
        id: u64,
        waker: &Waker,
    ) -> Poll<Result<(), StreamError>> {
        match self.sends.get_mut(&id) {
            Some(Outgoing { stopped: Some(code), is_cut_short: true, .. }) => {
                Poll::Ready(Err(StreamError::Stopped(*code)))
            }
            Some(stream) if self.journaling || !stream.ended || !quic.stream_delivered(id) => {
                stream.ack_watcher = Some(waker.clone());
                self.awaiting_ack.insert(id);
                Poll::Pending
            }
            _ => Poll::Ready(Ok(())),
        }
    }

    /// The handle is gone. A stream that was not finished must not look whole.
    pub(super) fn release(&mut self, id: u64, code: u64) {
        let Some(stream) = self.sends.get_mut(&id) else { return };
        stream.released = true;
        stream.end.get_or_insert(End::Reset(code));
        self.mark_ready(id);
    }

    fn mark_ready(&mut self, id: u64) {
        if let Some(stream) = self.sends.get_mut(&id).filter(|stream| !stream.is_ready) {
            stream.is_ready = true;
            self.ready.push_back(id);
        }
    }

    pub(super) fn backlog(&self, id: u64) -> usize {
        self.sends.get(&id).map_or(0, |stream| stream.backlog_len)
    }

    pub(super) fn total_backlog(&self) -> usize {
        self.sends.values().map(|stream| stream.backlog_len).sum()
    }

    /// Whether no stream is open but the few that a protocol keeps for itself.
    pub(super) fn is_at_rest(&self) -> bool {
        self.unread == 0 && self.ready.is_empty() && self.sends.len() <= LASTING_STREAMS
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.sends.shrink_to_fit();
        self.sends.values_mut().for_each(|stream| stream.backlog.shrink_to_fit());
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Wakes the handles that the last packets concern.
    pub(super) fn notice(&mut self, quic: &mut quiche::Connection) {
        while let Some(id) = quic.stream_readable_next() {
            self.has_news = true;
            if (id & 1 == 1) != self.is_server {
                let opened = &mut self.opened_by_peer[(id >> 1 & 1) as usize];
                *opened = (*opened).max((id >> 2) + 1);
            }
            if let Some(reader) = self.readers.remove(&id) {
                reader.wake();
            }
        }
        self.awaiting_ack.retain(|id| match self.sends.get_mut(id) {
            Some(stream) if stream.ended && quic.stream_delivered(*id) => {
                stream.ack_watcher.take().into_iter().for_each(Waker::wake);
                false
            }
            stream => stream.is_some(),
        });
        // Asking is also what lets quiche collect a stream that the peer has stopped.
        while let Some(id) = quic.stream_writable_next() {
            if let (Err(Error::StreamStopped(code)), Some(stream)) =
                (quic.stream_capacity(id), self.sends.get_mut(&id))
            {
                stream.stop(code);
            }
        }
    }

    /// Gives quiche what it can send soon.
    pub(super) fn feed(&mut self, quic: &mut quiche::Connection) {
        // quiche puts no RESET_STREAM or STOP_SENDING in 0-RTT packets, and a refusal would lose them.
        if !self.journaling {
            self.stops.retain(|(id, code)| match presence(quic, *id) {
                Presence::NotYet => true,
                _ => {
                    let _ = quic.stream_shutdown(*id, Shutdown::Read, *code);
                    false
                }
            });
        }

        let mut stalled = 0;
        while stalled < self.ready.len() && quic.stream_bytes_buffered() < MAX_BUFFERED_IN_QUICHE {
            let Some(id) = self.ready.pop_front() else { break };
            let Some(stream) = self.sends.get_mut(&id) else { continue };
            let given = stream.take_turn(quic, id, self.journaling);
            self.has_fed_any |= given > 0;
            self.early_bytes += if self.journaling { given as u64 } else { 0 };
            if !stream.ended && (stream.end.is_some() || !stream.backlog.is_empty()) {
                // A stalled stream keeps its place, because every other one goes round it too.
                stalled = if given == 0 { stalled + 1 } else { 0 };
                self.ready.push_back(id);
            } else if stream.released && !self.journaling {
                self.sends.remove(&id);
            } else {
                stream.is_ready = false;
            }
        }
    }

    pub(super) fn begin_early_data(&mut self) {
        self.journaling = true;
    }

    /// Call before each datagram from the server, since any may be the end of 0-RTT.
    pub(super) fn note_early_flight(&mut self, quic: &quiche::Connection) {
        // Not `journaling`, which lasts until a whole batch of datagrams is read.
        if quic.early_data() != quiche::EarlyData::Offered {
            return;
        }
        let unsent = quic.stream_bytes_buffered() as u64;
        self.early_bytes_sent = self.early_bytes_sent.max(self.early_bytes.saturating_sub(unsent));
        // quiche does not say whose the unsent bytes are, so they count against every stream.
        if unsent == 0 {
            self.sent_early =
                self.sends.iter().filter(|(_, stream)| stream.ended).map(|(id, _)| *id).collect();
        }
    }

    pub(super) fn early_data_accepted(&mut self) {
        self.journaling = false;
        self.sends.values_mut().for_each(|stream| stream.journal = Vec::new());
        self.sends.retain(|_, stream| stream.is_ready || !stream.released);
    }

    /// quiche has forgotten every stream: write them again from their first byte.
    pub(super) fn rewind(&mut self) {
        self.journaling = false;
        for stream in self.sends.values_mut() {
            for piece in std::mem::take(&mut stream.journal).into_iter().rev() {
                stream.backlog_len += piece.len();
                stream.backlog.push_front(piece);
            }
            (stream.ended, stream.is_ready) = (false, true);
        }
        self.ready = self.sends.keys().copied().collect();
        self.ready.make_contiguous().sort_unstable();
    }

    /// The early streams must never be sent again.
    pub(super) fn void(&mut self) {
        self.wake_all();
        *self = Self {
            generation: self.generation + 1,
            early_bytes: self.early_bytes,
            early_bytes_sent: self.early_bytes_sent,
            ..Self::new(self.is_server)
        };
    }

    pub(super) fn wake_all(&mut self) {
        self.readers.drain().for_each(|(_, reader)| reader.wake());
        self.sends.values_mut().for_each(Outgoing::wake);
    }
}

impl Outgoing {
    fn wake(&mut self) {
        let wakers = [self.writer.take(), self.stop_watcher.take(), self.ack_watcher.take()];
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    fn stop(&mut self, code: u64) {
        self.stopped.get_or_insert(code);
        self.is_cut_short |= self.backlog_len > 0;
        self.discard();
        self.wake();
    }

    fn discard(&mut self) {
        (self.backlog, self.backlog_len, self.ended) = (VecDeque::new(), 0, true);
    }

    /// Returns how many bytes quiche took.
    fn take_turn(&mut self, quic: &mut quiche::Connection, id: u64, journaling: bool) -> usize {
        if self.ended {
            return 0;
        }
        match (presence(quic, id), self.end) {
            (Presence::NotYet, _) => (),
            (Presence::Stopped(code), _) => self.stop(code),
            // Only STOP_SENDING lets quiche collect a stream that we have not ended.
            (Presence::Collected, _) => self.stop(0),
            (Presence::Live, Some(End::Reset(_))) if journaling => (),
            (Presence::Live, Some(End::Reset(code))) => {
                let _ = quic.stream_shutdown(id, Shutdown::Write, code);
                self.discard();
            }
            (Presence::Live, _) => return self.send_backlog(quic, id, journaling),
        }
        0
    }

    fn send_backlog(&mut self, quic: &mut quiche::Connection, id: u64, journaling: bool) -> usize {
        let finishing = self.end == Some(End::Finish);
        let mut given = 0;
        while given < TURN && !self.ended && (finishing || !self.backlog.is_empty()) {
            let piece =
                self.backlog.front().map_or(&[][..], |piece| &piece[..piece.len().min(TURN)]);
            let (offered, fin) = (piece.len(), finishing && piece.len() == self.backlog_len);
            let Ok(taken) = quic.stream_send(id, piece, fin) else { break };
            self.ended = fin && taken == offered;
            self.backlog_len -= taken;
            given += taken;
            if let Some(front) = self.backlog.front_mut() {
                let sent = front.split_to(taken);
                self.journal.extend(journaling.then_some(sent));
                if front.is_empty() {
                    self.backlog.pop_front();
                }
            }
        }
        if self.backlog_len < MAX_BACKLOG
            && let Some(writer) = self.writer.take()
        {
            writer.wake();
        }
        given
    }
}

pub(super) fn is_bidirectional(id: u64) -> bool {
    id & 2 == 0
}

fn presence(quic: &mut quiche::Connection, id: u64) -> Presence {
    match quic.stream_capacity(id) {
        Ok(_) => Presence::Live,
        Err(Error::StreamStopped(code)) => Presence::Stopped(code),
        Err(_) if quic.stream_closed(id) => Presence::Collected,
        // An empty write opens a stream of ours again after a refusal.
        Err(_) => quic.stream_send(id, &[], false).map_or(Presence::NotYet, |_| Presence::Live),
    }
}
