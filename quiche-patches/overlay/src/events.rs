//! qlog events that explain a wait: loss, dropped and held packets, timers, keys, limits, TLS.

use std::time::{Duration, Instant};

use qlog::events::quic::{
    BlockedReason, BlockedState, ConnectionDataBlockedUpdated, KeyDiscarded, KeyType,
    KeyUpdateOrRetiredTrigger, KeyUpdated, PacketBuffered, PacketBufferedTrigger, PacketDropped,
    PacketDroppedTrigger, PacketHeader, PacketLost, PacketLostTrigger, PacketNumberSpace,
    TimerEventType, TimerType, TimerUpdated,
};
use qlog::events::{EventData, EventImportance, JsonEvent, RawInfo};
use serde_json::json;

use crate::packet::{Epoch, Type};
use crate::recovery::RecoveryOps;
use crate::{clock, BufFactory, Connection, Result};

/// With less room than this, no packet with data fits.
const MIN_USEFUL_ROOM: usize = 100;

/// What the log has last said, so that only changes are written.
#[derive(Default)]
pub(crate) struct Logged {
    keys: [bool; 7],
    timer: Option<LossTimer>,
    blocked: Option<BlockedReason>,
}

/// A packet that recovery has given up on.
#[derive(Debug)]
pub struct Loss {
    pub(crate) epoch: Epoch,
    pub(crate) pkt_num: u64,
    pub(crate) by_time: bool,
    /// 0 if it was not in flight.
    pub(crate) size: usize,
    pub(crate) is_mtu_probe: bool,
}

/// What the loss detection timer is set for.
#[derive(Clone, Copy, PartialEq)]
pub struct LossTimer {
    pub(crate) due: Instant,
    pub(crate) epoch: Epoch,
    pub(crate) is_probe: bool,
}

pub(crate) enum Dropped {
    NoKeys,
    NoRoom,
    Forged,
    Duplicate,
}

/// What the caller knows about why it has stopped sending.
#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    /// It has given the connection all that it has.
    Empty,
    /// It has stream data that the connection would not take.
    Refused,
    /// Its pacer is holding packets back.
    Paced,
}

fn header(ty: Type, pkt_num: Option<u64>) -> Option<PacketHeader> {
    Some(PacketHeader::with_type(ty.to_qlog(), pkt_num, None, None, None))
}

fn size(length: usize) -> Option<RawInfo> {
    Some(RawInfo { length: Some(length as u64), ..Default::default() })
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn thread_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result, and stays zero on failure.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl LossTimer {
    fn event(self, event_type: TimerEventType, now: Instant) -> EventData {
        let is_set = event_type == TimerEventType::Set;
        EventData::QuicTimerUpdated(TimerUpdated {
            timer_type: Some(if self.is_probe { TimerType::Pto } else { TimerType::LossTimeout }),
            timer_id: None,
            packet_number_space: Some(match self.epoch {
                Epoch::Initial => PacketNumberSpace::Initial,
                Epoch::Handshake => PacketNumberSpace::Handshake,
                Epoch::Application => PacketNumberSpace::ApplicationData,
            }),
            event_type,
            delta: is_set.then(|| milliseconds(self.due.saturating_duration_since(now)) as f32),
        })
    }
}

impl<F: BufFactory> Connection<F> {
    pub(crate) fn is_logging(&self) -> bool {
        self.qlog.streamer.is_some()
    }

    fn log(&mut self, now: Instant, event: impl FnOnce() -> EventData) {
        // As JSON, because the level that has timers and limits would also log every stream read.
        if let Some(Ok(mut event)) = self.is_logging().then(|| serde_json::to_value(event())) {
            let data = event["data"].take();
            self.log_json(event["name"].as_str().unwrap_or_default(), data, now);
        }
    }

    pub(crate) fn log_json(&mut self, name: &str, data: serde_json::Value, now: Instant) {
        if let Some(log) = &mut self.qlog.streamer {
            let (importance, name) = (EventImportance::Core, name.into());
            // A full disk must not end the connection.
            log.add_event_with_instant(JsonEvent { time: 0.0, importance, name, data }, now).ok();
        }
    }

    /// Adds an event that qlog's schema lacks, if there is a log.
    pub fn log_custom(&mut self, name: &str, data: impl FnOnce() -> serde_json::Value) {
        if self.is_logging() {
            self.log_json(name, data(), clock::now());
        }
    }

    pub(crate) fn log_buffered(&mut self, ty: Type, length: usize, now: Instant) {
        self.log(now, || {
            EventData::QuicPacketBuffered(PacketBuffered {
                header: header(ty, None),
                raw: size(length),
                datagram_id: None,
                trigger: Some(PacketBufferedTrigger::KeysUnavailable),
            })
        });
    }

    pub(crate) fn log_dropped(&mut self, ty: Type, length: usize, why: Dropped, now: Instant) {
        let (trigger, details) = match why {
            Dropped::NoKeys => (PacketDroppedTrigger::General, "key_unavailable"),
            Dropped::NoRoom => (PacketDroppedTrigger::Rejected, "buffer_full"),
            Dropped::Forged => (PacketDroppedTrigger::DecryptionFailure, "decryption_failure"),
            Dropped::Duplicate => (PacketDroppedTrigger::General, "duplicate"),
        };
        self.log(now, || {
            EventData::QuicPacketDropped(PacketDropped {
                header: header(ty, None),
                raw: size(length),
                datagram_id: None,
                details: Some(details.into()),
                trigger: Some(trigger),
            })
        });
    }

    /// Also empties recovery's list when there is no log.
    pub(crate) fn log_losses(&mut self, now: Instant) {
        self.log_resume(now);
        let paths = self.paths.iter_mut();
        let losses: Vec<_> = paths.flat_map(|(_, path)| path.recovery.take_losses()).collect();
        for Loss { epoch, pkt_num, by_time, is_mtu_probe, .. } in losses {
            let is_early = !self.is_server && pkt_num < self.first_short_pkt_num;
            let ty = match Type::from_epoch(epoch) {
                Type::Short if is_early => Type::ZeroRTT,
                ty => ty,
            };
            let trigger = match by_time {
                true => PacketLostTrigger::TimeThreshold,
                false => PacketLostTrigger::ReorderingThreshold,
            };
            self.log(now, || {
                EventData::QuicPacketLost(PacketLost {
                    header: header(ty, Some(pkt_num)),
                    trigger: Some(trigger),
                    is_mtu_probe_packet: is_mtu_probe.then_some(true),
                    frames: None,
                })
            });
        }
    }

    pub(crate) fn log_retransmission(&mut self, trigger: &str) {
        self.log_custom("hqrt:flight_repeated", || json!({ "trigger": trigger }));
    }

    pub(crate) fn loss_timer(&self) -> Option<LossTimer> {
        let status = self.handshake_status();
        self.paths.get_active().ok()?.recovery.describe_timer(status)
    }

    pub(crate) fn log_expiry(&mut self, timer: LossTimer, now: Instant) {
        self.logged.timer = None;
        self.log(now, || timer.event(TimerEventType::Expired, now));
    }

    pub(crate) fn log_idle_timeout(&mut self, now: Instant) {
        self.log(now, || {
            EventData::QuicTimerUpdated(TimerUpdated {
                timer_type: Some(TimerType::IdleTimeout),
                timer_id: None,
                packet_number_space: None,
                event_type: TimerEventType::Expired,
                delta: None,
            })
        });
    }

    pub(crate) fn log_local_key_update(&mut self, now: Instant) {
        let key_phase = Some(self.key_updates.count);
        for key_type in [KeyType::Client1RttSecret, KeyType::Server1RttSecret] {
            let trigger = Some(KeyUpdateOrRetiredTrigger::LocalUpdate);
            let update = KeyUpdated { key_type, key_phase, trigger, ..Default::default() };
            self.log(now, || EventData::QuicKeyUpdated(update));
        }
    }

    /// Says which keys have come and gone, and never what they are.
    pub(crate) fn log_keys(&mut self, now: Instant) {
        if !self.is_logging() {
            return;
        }
        let [initial, handshake, application] = &self.crypto_ctx;
        let seals_early = !self.is_server && !self.handshake_completed;
        let (seals, opens) = (application.crypto_seal.is_some(), application.crypto_open.is_some());
        let (client, server) = match self.is_server {
            true => (opens, seals),
            false => (seals && !seals_early, opens),
        };
        let early = application.crypto_0rtt_open.is_some() || (seals && seals_early);
        let keys = [
            (KeyType::ClientInitialSecret, initial.has_keys()),
            (KeyType::ServerInitialSecret, initial.has_keys()),
            (KeyType::Client0RttSecret, early),
            (KeyType::ClientHandshakeSecret, handshake.has_keys()),
            (KeyType::ServerHandshakeSecret, handshake.has_keys()),
            (KeyType::Client1RttSecret, client),
            (KeyType::Server1RttSecret, server),
        ];
        for (index, (key_type, is_present)) in keys.into_iter().enumerate() {
            if std::mem::replace(&mut self.logged.keys[index], is_present) != is_present {
                let trigger = Some(KeyUpdateOrRetiredTrigger::Tls);
                self.log(now, || match is_present {
                    true => EventData::QuicKeyUpdated(KeyUpdated {
                        key_type,
                        trigger,
                        ..Default::default()
                    }),
                    false => EventData::QuicKeyDiscarded(KeyDiscarded {
                        key_type,
                        trigger,
                        key: None,
                        key_phase: None,
                    }),
                });
            }
        }
    }

    /// Runs TLS on new input, and logs the CPU time that it takes.
    pub(crate) fn do_timed_handshake(&mut self, now: Instant) -> Result<()> {
        if !self.is_logging() {
            return self.do_handshake(now);
        }
        self.log_keys(now);
        let start = thread_cpu_time();
        let result = self.do_handshake(now);
        let time = thread_cpu_time().saturating_sub(start);
        self.log_keys(now);
        self.log_custom("hqrt:tls_cpu", || json!({ "duration": milliseconds(time) }));
        result
    }

    /// Logs what the connection now waits for. Call when sending has stopped.
    pub fn log_pause(&mut self, backlog: Backlog) {
        if !self.is_logging() || self.is_closed() || self.is_draining() {
            return;
        }
        let now = clock::now();
        self.log_keys(now);
        self.log_resume(now);

        let timer = self.loss_timer();
        match (std::mem::replace(&mut self.logged.timer, timer), timer) {
            (old, Some(new)) if old != timer => {
                self.log(now, || new.event(TimerEventType::Set, now))
            }
            (Some(old), None) => self.log(now, || old.event(TimerEventType::Cancelled, now)),
            _ => (),
        }

        let reason = self.blocked_by(backlog);
        let old = std::mem::replace(&mut self.logged.blocked, reason.clone());
        if old != reason {
            let state = |reason: &Option<_>| match reason {
                Some(_) => BlockedState::Blocked,
                None => BlockedState::Unblocked,
            };
            let update = ConnectionDataBlockedUpdated {
                old: Some(state(&old)),
                new: state(&reason),
                reason: reason.or(old),
            };
            self.log(now, || EventData::QuicConnectionDataBlockedUpdated(update));
        }
    }

    fn blocked_by(&self, backlog: Backlog) -> Option<BlockedReason> {
        let path = self.paths.get_active().ok()?;
        let has_crypto = Epoch::epochs(Epoch::Initial..=Epoch::Application)
            .iter()
            .any(|epoch| self.crypto_ctx[*epoch].data_available() && self.may_send_crypto(*epoch));
        let has_data =
            has_crypto || self.streams.has_flushable() || self.dgram_send_queue.has_pending();
        if !has_data && backlog != Backlog::Refused {
            None
        } else if self.is_server
            && !path.verified_peer_address
            && path.max_send_bytes < MIN_USEFUL_ROOM
        {
            Some(BlockedReason::AmplificationProtection)
        } else if path.recovery.cwnd_available() < MIN_USEFUL_ROOM {
            Some(BlockedReason::CongestionControl)
        } else if backlog == Backlog::Paced {
            Some(BlockedReason::Pacing)
        } else if has_data {
            None
        } else if self.tx_data >= self.max_tx_data {
            Some(BlockedReason::ConnectionFlowControl)
        } else if self.tx_cap == 0 {
            Some(BlockedReason::CongestionControl)
        } else {
            Some(BlockedReason::StreamFlowControl)
        }
    }
}
