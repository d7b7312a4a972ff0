//! What one side's log says about one connection, in bounded memory.

mod acks;
mod builder;
pub(crate) mod collector;
pub(crate) mod flow;
mod kept;
pub(crate) mod mirror;
pub(crate) mod parse;
mod record;
pub(crate) mod series;
pub(crate) mod waits;

use serde::{Deserialize, Serialize};

use self::flow::Reach;
pub(crate) use self::kept::Kept;
pub(crate) use self::record::{Flow, Kind, Packet, Signal};
use self::series::Series;
use self::waits::Waits;
use crate::cause::Side;
use crate::handshake::Handshake;
use crate::time::Micros;

/// Its times count from its first event.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trace {
    pub(crate) side: Side,
    pub(crate) origin: Origin,
    pub(crate) facts: Facts,
    pub(crate) sent: Kept<Packet>,
    pub(crate) received: Kept<Packet>,
    /// The first request stream that had a response byte.
    pub(crate) response: Option<u64>,
    /// How far into each stream the received packets reach that were not kept.
    pub(crate) omitted: Reach,
    pub(crate) signals: Kept<(Micros, Signal)>,
    pub(crate) waits: Waits,
    pub(crate) series: Series,
    /// The shortest that an acknowledgement took, or else that the log reports.
    pub(crate) round_trip: Option<Micros>,
    pub(crate) has_frames: bool,
    /// Whether it has every packet that was sent, with its frames, and not only those that arrived.
    pub(crate) knows_lost_packets: bool,
    /// Whether it is made up from the peer's log.
    pub(crate) is_mirrored: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) file: String,
    pub(crate) producer: Option<String>,
    /// Its place among all the traces that were read.
    pub(crate) order: usize,
    /// The log's own time for its first event.
    pub(crate) start: Micros,
    /// The Unix time of the log's time 0.
    pub(crate) anchor: Option<Micros>,
}

/// What holds for the whole connection.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Facts {
    /// What the log calls the connection.
    pub(crate) name: Option<String>,
    pub(crate) original_id: Option<String>,
    pub(crate) client_id: Option<String>,
    pub(crate) server_id: Option<String>,
    pub(crate) handshake: Option<Handshake>,
    pub(crate) had_retry: bool,
    pub(crate) had_unreadable_early_data: bool,
    /// Whether the log says when and why it is blocked.
    pub(crate) logs_blocking: bool,
    pub(crate) logs_tls_cpu: bool,
}

impl Trace {
    pub(crate) fn signals_between(
        &self,
        after: Micros,
        until: Micros,
    ) -> impl Iterator<Item = &(Micros, Signal)> {
        self.signals.iter().filter(move |(time, _)| after < *time && *time <= until)
    }

    pub(crate) fn received_between(
        &self,
        after: Micros,
        until: Micros,
    ) -> impl Iterator<Item = &Packet> + Clone {
        let later = self.received.iter().skip_while(move |packet| packet.time <= after);
        later.take_while(move |packet| packet.time <= until)
    }

    /// Roughly the bytes that it takes.
    pub(crate) fn weight(&self) -> usize {
        let packets = self.sent.len() + self.received.len();
        let others = self.signals.len() + self.waits.len() + self.series.len();
        2000 + 2 * (packets * size_of::<Packet>() + others * 40)
    }
}
