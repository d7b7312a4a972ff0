//! Reads the data of each event that matters, under every name that its fields have had.

use serde::Deserialize;

use super::Facts;
use super::record::{Flow, Kind, Metrics, Packet, Piece, Record, Signal};
use crate::careful_resume::CarefulResume;
use crate::cause::Cause;
use crate::handshake::Handshake;
use crate::read::Event;
use crate::read::loose::{List, Object, Scalar};
use crate::text::clipped;

/// No UDP datagram is longer.
const MAX_PACKET_SIZE: u64 = 65_535;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct PacketEvent<'a> {
    header: Object<PacketHeader<'a>>,
    packet_type: Scalar<'a>,
    r#type: Scalar<'a>,
    packet_number: Scalar<'a>,
    raw: Object<Raw<'a>>,
    frames: List<Object<Frame<'a>>>,
    is_mtu_probe_packet: Scalar<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct PacketHeader<'a> {
    packet_type: Scalar<'a>,
    packet_number: Scalar<'a>,
    packet_size: Scalar<'a>,
    length: Scalar<'a>,
    scid: Scalar<'a>,
    dcid: Scalar<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Raw<'a> {
    length: Scalar<'a>,
    payload_length: Scalar<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Frame<'a> {
    frame_type: Scalar<'a>,
    stream_id: Scalar<'a>,
    id: Scalar<'a>,
    offset: Scalar<'a>,
    length: Scalar<'a>,
    raw: Object<Raw<'a>>,
    fin: Scalar<'a>,
    acked_ranges: List<List<Scalar<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct MetricsEvent<'a> {
    min_rtt: Scalar<'a>,
    latest_rtt: Scalar<'a>,
    smoothed_rtt: Scalar<'a>,
    congestion_window: Scalar<'a>,
    cwnd: Scalar<'a>,
    bytes_in_flight: Scalar<'a>,
    pto_count: Scalar<'a>,
}

/// The fields of all the rarer events.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct OtherEvent<'a> {
    timer_type: Scalar<'a>,
    event_type: Scalar<'a>,
    trigger: Scalar<'a>,
    new: Scalar<'a>,
    reason: Scalar<'a>,
    duration: Scalar<'a>,
    stream_id: Scalar<'a>,
    frame: Object<Frame<'a>>,
    owner: Scalar<'a>,
    initiator: Scalar<'a>,
    original_destination_connection_id: Scalar<'a>,
    initial_source_connection_id: Scalar<'a>,
    retry_source_connection_id: Scalar<'a>,
}

/// What is learnt before the log's side is known.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) facts: Facts,
    pub(super) own_id: Option<String>,
    pub(super) peer_id: Option<String>,
    /// Where the first Initial packet went, which is to the server.
    pub(super) first_destination: Option<String>,
    has_heard_from_peer: bool,
}

fn data<'a, T: Deserialize<'a> + Default>(event: &Event<'a>) -> Option<T> {
    Some(event.data::<Object<T>>()?.0)
}

/// A connection ID, or a name, in a form that compares between stacks.
pub(crate) fn identifier(text: &str) -> Option<String> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    match digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        _ if digits.is_empty() || text == "(empty)" => None,
        true => Some(clipped(&digits.to_ascii_lowercase())),
        false => Some(clipped(text)),
    }
}

fn learn(slot: &mut Option<String>, id: &Scalar<'_>) {
    if slot.is_none() {
        *slot = id.text().and_then(identifier);
    }
}

/// `unit` is the log's unit of time, in milliseconds. The outer `None` means damaged data.
pub(super) fn record(
    event: &Event<'_>,
    unit: f64,
    findings: &mut Findings,
) -> Option<Option<Record>> {
    let facts = &mut findings.facts;
    Some(match event.name {
        "packet_sent" => Some(packet(&data(event)?, true, findings)),
        "packet_received" => Some(packet(&data(event)?, false, findings)),
        "metrics_updated" => Some(Record::Metrics(metrics(&data(event)?, unit))),
        "packet_lost" => {
            let lost: PacketEvent<'_> = data(event)?;
            // A probe that is too large for the path delays nothing.
            (!lost.is_mtu_probe_packet.is_true())
                .then(|| Record::Signal(Signal::Lost(lost.kind().space().zip(lost.number()))))
        }
        "packet_dropped" | "packet_buffered" => {
            facts.had_unreadable_early_data |=
                data::<PacketEvent<'_>>(event)?.kind() == Kind::ZeroRtt;
            None
        }
        "loss_timer_updated" => {
            let timer: OtherEvent<'_> = data(event)?;
            (timer.event_type.is("expired") && timer.timer_type.is("pto"))
                .then_some(Record::Signal(Signal::ProbeTimeout))
        }
        "connection_data_blocked_updated" | "stream_data_blocked_updated" => {
            let update: OtherEvent<'_> = data(event)?;
            facts.logs_blocking = true;
            Some(Record::Blocked(update.new.is("blocked").then(|| limit(&update.reason))))
        }
        "frame_created" => {
            let created: OtherEvent<'_> = data(event)?;
            let stream =
                created.stream_id.whole().filter(|_| created.frame.0.frame_type.is("headers"));
            stream.map(|id| Record::Signal(Signal::Wrote(id)))
        }
        "parameters_set" => {
            parameters(&data(event)?, findings);
            None
        }
        "flight_repeated" => {
            let is_timeout = data::<OtherEvent<'_>>(event)?.trigger.is("probe_timeout");
            Some(Record::Signal(if is_timeout { Signal::ProbeTimeout } else { Signal::Repeated }))
        }
        "tls_cpu" => {
            // A log with this event has the blocking events too, where there is anything to say.
            (facts.logs_tls_cpu, facts.logs_blocking) = (true, true);
            data::<OtherEvent<'_>>(event)?.duration.duration(unit).map(Record::TlsCpu)
        }
        "careful_resume_phase_updated" => {
            CarefulResume::follow(&mut facts.careful_resume, &event.data()?);
            None
        }
        "handshake" if event.category == "hqrt" => {
            facts.handshake = Handshake::from_log(&event.data()?);
            None
        }
        _ => None,
    })
}

impl PacketEvent<'_> {
    fn kind(&self) -> Kind {
        self.header
            .0
            .packet_type
            .or(&self.packet_type)
            .or(&self.r#type)
            .text()
            .map_or(Kind::Other, Kind::from_name)
    }

    fn number(&self) -> Option<u64> {
        self.header.0.packet_number.or(&self.packet_number).whole()
    }
}

fn packet(logged: &PacketEvent<'_>, is_sent: bool, findings: &mut Findings) -> Record {
    let header = &logged.header.0;
    let size = logged.raw.0.length.or(&header.packet_size).or(&header.length).whole();
    let mut packet = Packet {
        kind: logged.kind(),
        number: logged.number(),
        size: size.unwrap_or(0).min(MAX_PACKET_SIZE) as u32,
        has_frames: !logged.frames.items().is_empty(),
        ..Packet::default()
    };
    if packet.kind == Kind::Initial {
        learn(&mut findings.first_destination, &header.dcid);
        learn(if is_sent { &mut findings.own_id } else { &mut findings.peer_id }, &header.scid);
        // quiche does not log the Retry itself.
        if is_sent && !findings.has_heard_from_peer && !findings.facts.had_retry {
            let destination = header.dcid.text().and_then(identifier);
            packet.follows_retry =
                destination.is_some() && destination != findings.first_destination;
            findings.facts.had_retry = packet.follows_retry;
        }
    }
    findings.has_heard_from_peer |= !is_sent;
    let mut acked = smallvec::SmallVec::new();
    for Object(frame) in logged.frames.items() {
        let is_any = |names: &[&str]| names.iter().any(|name| frame.frame_type.is(name));
        if frame.frame_type.is("stream") {
            let id = frame.stream_id.or(&frame.id).whole();
            packet.pieces.extend(id.and_then(|id| frame.piece(Flow::Stream(id), packet.size)));
        } else if frame.frame_type.is("crypto") {
            packet.pieces.extend(
                packet.kind.space().and_then(|space| frame.piece(Flow::Crypto(space), packet.size)),
            );
        } else if is_any(&["ack", "ack_ecn"]) {
            for range in frame.acked_ranges.items() {
                let ends = [range.items().first(), range.items().last()];
                if let [Some(one), Some(other)] = ends.map(|end| end?.whole()) {
                    packet.largest_acked = packet.largest_acked.max(Some(one.max(other)));
                    acked.push(one.min(other)..one.max(other) + 1);
                }
            }
        } else {
            packet.grants_credit |= is_any(&["max_data", "max_stream_data", "max_streams"]);
            packet.asks_for_credit |=
                is_any(&["data_blocked", "stream_data_blocked", "streams_blocked"]);
        }
    }
    if is_sent { Record::Sent(packet) } else { Record::Received(packet, acked) }
}

impl Frame<'_> {
    fn piece(&self, flow: Flow, packet_size: u32) -> Option<Piece> {
        let raw = &self.raw.0;
        let length = self.length.or(&raw.payload_length).or(&raw.length).whole();
        // pcap2qlog gives none for a frame that runs to the end of its packet.
        let length = length.unwrap_or(if self.fin.is_true() { 0 } else { packet_size.into() });
        let start = self.offset.whole().unwrap_or(0);
        let is_last = self.fin.is_true() && matches!(flow, Flow::Stream(_));
        // Enough for a frame that was put together from a whole batch of datagrams.
        let data = start..start + length.min(u32::MAX.into());
        (length > 0 || is_last).then_some(Piece { flow, data, is_last })
    }
}

fn metrics(logged: &MetricsEvent<'_>, unit: f64) -> Metrics {
    // Stacks write 0 for a round trip that they have yet to measure.
    let round_trip = |value: &Scalar<'_>| value.duration(unit).filter(|time| *time > 0);
    Metrics {
        min_rtt: round_trip(&logged.min_rtt),
        latest_rtt: round_trip(&logged.latest_rtt),
        smoothed_rtt: round_trip(&logged.smoothed_rtt),
        window: logged.congestion_window.or(&logged.cwnd).whole(),
        in_flight: logged.bytes_in_flight.whole(),
        probe_count: logged.pto_count.whole(),
    }
}

fn limit(reason: &Scalar<'_>) -> Cause {
    match reason.text().unwrap_or_default() {
        "amplification_protection" => Cause::AmplificationLimit,
        "congestion_control" => Cause::CongestionWindow,
        "pacing" => Cause::Pacing,
        "connection_flow_control" | "stream_flow_control" | "stream_id" => Cause::FlowControl,
        "application" => Cause::Application,
        _ => Cause::Unexplained,
    }
}

fn parameters(set: &OtherEvent<'_>, findings: &mut Findings) {
    learn(&mut findings.facts.original_id, &set.original_destination_connection_id);
    findings.facts.had_retry |=
        set.retry_source_connection_id.text().is_some_and(|id| !id.is_empty());
    let owner = set.owner.or(&set.initiator);
    if owner.is("local") {
        learn(&mut findings.own_id, &set.initial_source_connection_id);
    } else if owner.is("remote") {
        learn(&mut findings.peer_id, &set.initial_source_connection_id);
    }
}
