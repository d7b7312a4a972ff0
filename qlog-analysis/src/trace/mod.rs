//! What one side's log says about one connection, in bounded memory.

mod acks;
mod builder;
pub(crate) mod collector;
mod facts;
pub(crate) mod flow;
mod kept;
pub(crate) mod mirror;
pub(crate) mod parse;
mod reach;
mod record;
pub(crate) mod series;
pub(crate) mod waits;

use serde::{Deserialize, Serialize};

pub(crate) use self::facts::{Facts, Origin};
pub(crate) use self::kept::Kept;
use self::reach::Reach;
pub(crate) use self::record::{Flow, Kind, Packet, Signal};
use self::series::Series;
use self::waits::Waits;
use crate::cause::Side;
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
