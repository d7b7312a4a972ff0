//! Two ends in virtual time, and the steps of a script: what the link, the applications and a peer
//! that writes its own frames can do.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fuzz_harness::{reached, Input};
use quiche::fuzz_hooks::{self, Packet};
use quiche::{clock, Addresses, Ecn, Type};

use super::end::{Datagram, End, DATAGRAM_SIZE};
use super::setup::{self, client_address, server_address, V1, V2};

pub(super) const CLIENT: usize = 0;
pub(super) const SERVER: usize = 1;

const ONE_WAY: Duration = Duration::from_millis(10);

/// Each timer may need a turn of its own.
const MAX_TIMEOUTS_AT_ONCE: usize = 100;

thread_local!(static NOW: Cell<Instant> = Cell::new(Instant::now()));

/// In a script, each is followed by the side that it is about, and then by its arguments.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Flush,
    Exchange,
    Deliver,
    Lose,
    Wait,
    Write,
    Command,
    Copy,
    Frames,
    Unprotected,
    Retry,
    Versions,
}

pub(super) const STEPS: [Step; 12] = {
    use Step::*;
    [
        Flush,
        Exchange,
        Deliver,
        Lose,
        Wait,
        Write,
        Command,
        Copy,
        Frames,
        Unprotected,
        Retry,
        Versions,
    ]
};

/// Those that need no keys and forge nothing.
pub(super) const LINK_STEPS: &[Step] = STEPS.split_at(Step::Frames as usize).0;

/// As the argument of [`Step::Lose`], or anything above it.
pub(super) const EVERYTHING: u8 = 128;

pub(super) struct Pair {
    pub(super) ends: [End; 2],
    /// What each end has sent, and is still on its way.
    links: [Vec<Datagram>; 2],
    /// So far the link has only delayed, marked, copied and lost what was sent.
    pub(super) is_honest: bool,
}

impl Pair {
    pub(super) fn new(options: u8) -> Self {
        clock::set_source(|| NOW.get());
        let ends = setup::connections(options).map(End::new);
        Self { ends, links: Default::default(), is_honest: true }
    }

    pub(super) fn run(&mut self, steps: &[Step], mut script: Input) {
        while !script.is_empty() {
            let (step, side) = (script.pick(steps), script.pick(&[CLIENT, SERVER]));
            self.step(step, side, &mut script);
        }
        self.ends.iter().for_each(End::finish);
        if self.is_honest {
            self.check_honest_outcome();
        }
    }

    /// Rounds in which nothing is lost.
    pub(super) fn exchange(&mut self, rounds: usize) {
        for side in [CLIENT, SERVER].repeat(rounds) {
            self.flush(side);
            self.wait(ONE_WAY);
            for datagram in std::mem::take(&mut self.links[side]) {
                self.ends[1 - side].receive(datagram);
            }
        }
    }

    fn step(&mut self, step: Step, side: usize, script: &mut Input) {
        let arrival = match step {
            Step::Flush => return self.flush(side),
            Step::Exchange => return self.exchange(1),
            Step::Lose => match script.byte() {
                EVERYTHING.. => return self.links[side].clear(),
                index => return drop(self.take(side, index)),
            },
            Step::Wait => return self.wait(Duration::from_millis(1 << (script.byte() % 12))),
            Step::Command => return self.command(side, script),
            Step::Write => {
                let stream = script.pick(&[0, 4, 1, 2, 3, 20]);
                return self.ends[side].write(stream, 41 * usize::from(script.byte()));
            }
            Step::Deliver => self.take(side, script.byte()).map(|datagram| {
                let mark = script.pick(&[datagram.mark, Ecn::Ce, Ecn::NotEct, Ecn::Ect1]);
                Datagram { mark, ..datagram }
            }),
            Step::Copy => self.copy(side, script),
            Step::Frames => {
                // Even an attempt that fails can use up a packet number.
                self.is_honest = false;
                let packet = self.packet(side, script);
                self.forged(side, script, packet)
            }
            Step::Unprotected => {
                let payload = script.chunk().to_vec();
                self.forged(side, script, Some(payload))
            }
            Step::Versions => {
                let client = &self.ends[CLIENT].quic;
                let ids = [client.source_id(), client.destination_id()];
                let ids = ids.map(|id| [&[id.len() as u8], &id[..]].concat()).concat();
                let packet = [b"\x80\0\0\0\0", &ids[..], script.chunk()].concat();
                self.forged(side, script, Some(packet))
            }
            Step::Retry => {
                let (client, mut retry) = (&self.ends[CLIENT].quic, vec![0; DATAGRAM_SIZE]);
                let (ours, theirs) = (client.source_id(), client.destination_id());
                let (version, token) = (script.pick(&[V1, V2]), script.chunk());
                let length =
                    quiche::retry(&ours, &theirs, &setup::id(true, 99), token, version, &mut retry);
                self.forged(side, script, length.ok().map(|length| retry[..length].into()))
            }
        };
        arrival.into_iter().for_each(|datagram| self.ends[1 - side].receive(datagram));
    }

    fn flush(&mut self, side: usize) {
        // A server is made for a client's first packet, and does not run before it.
        if side == CLIENT || fuzz_hooks::has_initial_keys(&self.ends[SERVER].quic) {
            self.links[side].extend(self.ends[side].flush());
        }
    }

    fn take(&mut self, side: usize, index: u8) -> Option<Datagram> {
        let index = usize::from(index).checked_rem(self.links[side].len())?;
        Some(self.links[side].remove(index))
    }

    fn wait(&mut self, time: Duration) {
        NOW.set(NOW.get() + time);
        for side in [CLIENT, SERVER] {
            let mut turns = 0..MAX_TIMEOUTS_AT_ONCE;
            while self.ends[side].quic.timeout_instant().is_some_and(|due| due <= NOW.get()) {
                turns.next().expect("a timer stays due, so a driver would spin");
                self.ends[side].quic.on_timeout();
                self.ends[side].after_event();
                self.flush(side);
            }
        }
    }

    fn command(&mut self, side: usize, script: &mut Input) {
        let (quic, argument) = (&mut self.ends[side].quic, script.byte());
        match script.byte() % 6 {
            0 => quic.update_keys(),
            1 if quic.is_confirmed() => quic.send_address_token(vec![argument; 49]),
            2 => drop(quic.dgram_send(&vec![0; 4 * usize::from(argument)])),
            3 if quic.is_established() => drop(quic.send_ack_eliciting()),
            4 => quic.shrink_to_fit(),
            _ => {
                let peer = server_address(argument & 1 == 1 && quic.preferred_address().is_some());
                let _ = quic
                    .start_migration(Addresses { local: client_address(argument / 2 % 4), peer });
            }
        }
        self.ends[side].after_event();
    }

    fn packet(&mut self, side: usize, script: &mut Input) -> Option<Vec<u8>> {
        let quic = &mut self.ends[side].quic;
        let ty = script.pick(&[Type::Short, Type::Initial, Type::Handshake, Type::ZeroRTT]);
        let (choices, skip, frames) = (script.byte(), u64::from(script.byte()), script.chunk());
        let dcid = match choices >> 3 {
            0 => quic.destination_id().into_owned(),
            number => setup::id(side == CLIENT, number - 1),
        };
        let version = if choices & 1 == 0 { quic.version() } else { quic.version() ^ V1 ^ V2 };
        let packet = Packet { ty, version, dcid, flips_key_phase: choices & 2 != 0, skip, frames };
        let mut packet = fuzz_hooks::seal(quic, packet)?;
        if choices & 4 != 0 && ty != Type::Short {
            packet.resize(packet.len().max(DATAGRAM_SIZE), 0);
        }
        Some(packet)
    }

    /// The newest datagram, which stays on its way, on a path of the script's choice.
    fn copy(&mut self, side: usize, script: &mut Input) -> Option<Datagram> {
        let (original, was_honest) = (self.links[side].last().cloned(), self.is_honest);
        let copy = self.forged(side, script, original.clone().map(|datagram| datagram.payload));
        let (original, copy) = original.zip(copy)?;
        // RFC 9000 §9.3.3: once the handshake is over, a copy from elsewhere must do no harm.
        let is_harmless = copy.from == original.from || self.ends[CLIENT].quic.is_confirmed();
        self.is_honest = was_honest && is_harmless && copy.to == original.to;
        Some(copy)
    }

    /// A datagram that the side's quiche did not send, on a path of the script's choice.
    fn forged(
        &mut self,
        side: usize,
        script: &mut Input,
        bytes: Option<Vec<u8>>,
    ) -> Option<Datagram> {
        let path = script.byte();
        let addresses = [client_address(path / 2 % 8), server_address(path & 1 == 1)];
        let payload = bytes.filter(|bytes| !bytes.is_empty())?;
        self.is_honest = false;
        Some(Datagram { payload, from: addresses[side], to: addresses[1 - side], mark: Ecn::Ect0 })
    }

    /// Once the link recovers, so does the connection, and every byte arrives as it was written.
    fn check_honest_outcome(&mut self) {
        let is_done = |[client, server]: &[End; 2]| {
            client.quic.is_confirmed()
                && [(client, server), (server, client)].iter().all(|(writer, reader)| {
                    writer.written.iter().all(|(id, sum)| reader.read.get(id) == Some(sum))
                })
        };
        for _ in 0..200 {
            self.exchange(1);
            for end in &self.ends {
                assert_eq!((end.failure, end.quic.local_error()), (None, None));
                assert!(!end.has_read_wrong_bytes);
            }
            if is_done(&self.ends) {
                return reached("honest run");
            }
            if self.is_quiet() {
                let next = self.ends.iter().filter_map(|end| end.quic.timeout()).min();
                self.wait(next.expect("the connection has stalled, with no timer set"));
            }
        }
        panic!("the connection has stalled");
    }

    fn is_quiet(&mut self) -> bool {
        [CLIENT, SERVER].into_iter().for_each(|side| self.flush(side));
        self.links.iter().all(Vec::is_empty)
    }
}
