//! What has been written to one stream, and has yet to reach quiche.

use std::collections::VecDeque;
use std::task::Waker;

use bytes::{Buf, Bytes};
use quiche::{Error, Shutdown};

use super::scheduler::Priority;

/// A writer waits while its stream's backlog is this large.
pub(crate) const MAX_BACKLOG: usize = 64 << 10;

/// What one stream may hand over before the next has its turn.
const QUANTUM: usize = 16 << 10;

/// A smaller chunk is copied, because it may be a slice that keeps a large buffer alive.
const MIN_SHARED_CHUNK: usize = 4 << 10;

static NOTHING: Bytes = Bytes::new();

#[derive(Default)]
pub(super) struct SendBuffer {
    pub(super) backlog: VecDeque<Bytes>,
    pub(super) backlog_len: usize,
    /// Early data that quiche has been given.
    pub(super) journal: Vec<Bytes>,
    pub(super) end: Option<End>,
    /// quiche has the end, or needs none.
    pub(super) ended: bool,
    pub(super) stopped: Option<u64>,
    /// The stop came while some of the data was unsent.
    pub(super) is_cut_short: bool,
    /// `None` until the application or the peer has given one.
    pub(super) priority: Option<Priority>,
    /// It is in the scheduler's queue.
    pub(super) is_ready: bool,
    /// Its handle is gone.
    pub(super) released: bool,
    pub(super) writer: Option<Waker>,
    pub(super) stop_watcher: Option<Waker>,
    pub(super) ack_watcher: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Finish,
    Reset(u64),
}

pub(super) enum Presence {
    Live,
    /// Beyond the peer's limit after a refusal, or opened by the peer only through a higher ID.
    NotYet,
    Stopped(u64),
    Collected,
}

impl SendBuffer {
    pub(super) fn rank(&self) -> Priority {
        match self.end {
            Some(End::Reset(_)) => Priority::CONTROL,
            _ => self.priority.unwrap_or(Priority::UNSIGNALLED),
        }
    }

    pub(super) fn wake(&mut self) {
        let wakers = [self.writer.take(), self.stop_watcher.take(), self.ack_watcher.take()];
        wakers.into_iter().flatten().for_each(Waker::wake);
    }

    pub(super) fn stop(&mut self, code: u64) {
        self.stopped.get_or_insert(code);
        self.is_cut_short |= self.backlog_len > 0;
        self.discard();
        self.wake();
    }

    fn discard(&mut self) {
        (self.backlog, self.backlog_len, self.ended) = (VecDeque::new(), 0, true);
    }

    /// Returns how many bytes quiche took.
    pub(super) fn feed(
        &mut self,
        quic: &mut quiche::Connection,
        id: u64,
        journaling: bool,
    ) -> usize {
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
        while given < QUANTUM && !self.ended && (finishing || !self.backlog.is_empty()) {
            let front = self.backlog.front().unwrap_or(&NOTHING);
            let offered = front.len().min(QUANTUM);
            let fin = finishing && offered == self.backlog_len;
            let taken = match offered < MIN_SHARED_CHUNK {
                true => quic.stream_send(id, &front[..offered], fin),
                false => quic.stream_send_zc(id, front.slice(..offered).into(), fin).map(|it| it.0),
            };
            let Ok(taken) = taken else { break };
            self.ended = fin && taken == offered;
            self.backlog_len -= taken;
            given += taken;
            if let Some(front) = self.backlog.front_mut() {
                self.journal.extend(journaling.then(|| front.slice(..taken)));
                front.advance(taken);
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

pub(super) fn presence(quic: &mut quiche::Connection, id: u64) -> Presence {
    match quic.stream_capacity(id) {
        Ok(_) => Presence::Live,
        Err(Error::StreamStopped(code)) => Presence::Stopped(code),
        Err(_) if quic.stream_closed(id) => Presence::Collected,
        // An empty write opens a stream of ours again after a refusal.
        Err(_) => quic.stream_send(id, &[], false).map_or(Presence::NotYet, |_| Presence::Live),
    }
}
