//! One end of a connection: quiche, what a driver does for it, and a small application.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::LazyLock;

use fuzz_harness::reached;
use quiche::{
    fuzz_hooks, Connection, EarlyData, Ecn, EcnState, Error, MigrationOutcome, PathEvent, RecvInfo,
};

use super::setup::{id, V1, V2};

pub(super) const DATAGRAM_SIZE: usize = 1200;

/// Far more than the windows allow.
const MAX_BURST: usize = 1000;

#[derive(Clone)]
pub(super) struct Datagram {
    pub(super) payload: Vec<u8>,
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
    pub(super) mark: Ecn,
}

pub(super) struct End {
    pub(super) quic: Connection,
    pub(super) failure: Option<Error>,
    /// Bytes for each stream.
    pub(super) written: HashMap<u64, u64>,
    pub(super) read: HashMap<u64, u64>,
    pub(super) has_read_wrong_bytes: bool,
    /// What the amplification limit lets go to each address, or `None` once that is validated.
    allowances: HashMap<SocketAddr, Option<usize>>,
    has_reset_streams: bool,
    ids_given: u8,
    tokens_taken: usize,
}

const PERIOD: usize = 251;
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| Vec::from_iter(0..PERIOD as u8).repeat(50));

/// What every stream holds.
fn content(offset: u64, length: usize) -> &'static [u8] {
    &PATTERN[offset as usize % PERIOD..][..length]
}

impl End {
    pub(super) fn new(quic: Connection) -> Self {
        Self {
            quic,
            failure: None,
            written: HashMap::new(),
            read: HashMap::new(),
            has_read_wrong_bytes: false,
            allowances: HashMap::new(),
            has_reset_streams: false,
            ids_given: 0,
            tokens_taken: 0,
        }
    }

    pub(super) fn receive(&mut self, Datagram { mut payload, from, to, mark }: Datagram) {
        if let Some(allowance) = self.allowances.entry(from).or_insert(Some(0)) {
            *allowance += 3 * payload.len();
        }
        let result = self.quic.recv_marked(&mut payload, RecvInfo { from, to }, mark);
        self.failure = self.failure.or(result.err().filter(|error| *error != Error::Done));
        self.after_event();
    }

    /// All that it has to send.
    pub(super) fn flush(&mut self) -> Vec<Datagram> {
        let mut flight = Vec::new();
        loop {
            let mut payload = vec![0; DATAGRAM_SIZE];
            let (length, info) = match self.quic.send(&mut payload) {
                Ok(sent) => sent,
                Err(error) => {
                    self.failure = self.failure.or((error != Error::Done).then_some(error));
                    self.after_event();
                    return flight;
                }
            };
            payload.truncate(length);
            let allowance = self.allowances.entry(info.to).or_insert(Some(0));
            if let (true, Some(allowance)) = (self.quic.is_server(), allowance) {
                *allowance = allowance.checked_sub(length).expect("over the amplification limit");
            }
            let mark = self.quic.ecn_mark(&info);
            flight.push(Datagram { payload, from: info.from, to: info.to, mark });
            assert!(flight.len() < MAX_BURST, "it sends without end");
        }
    }

    pub(super) fn write(&mut self, stream: u64, length: usize) {
        let offset = self.written.get(&stream).copied().unwrap_or(0);
        if let Ok(taken @ 1..) =
            self.quic.stream_send(stream, content(offset, length), length % 2 == 1)
        {
            self.written.insert(stream, offset + taken as u64);
        }
    }

    /// Does what a driver does after each event, and checks the limits.
    pub(super) fn after_event(&mut self) {
        self.renew_ids();
        self.read_all();
        let quic = &mut self.quic;
        self.allowances.extend(fuzz_hooks::validated_addresses(quic).map(|peer| (peer, None)));
        if quic.early_data() == EarlyData::Refused && !self.has_reset_streams {
            reached("0-RTT refused");
            (self.written, self.has_reset_streams) = (HashMap::new(), true);
        }
        while let Some(event) = quic.path_event_next() {
            if matches!(event, PathEvent::PeerMigrated(..)) {
                reached("peer migrated");
            }
        }
        while let Some(token) = quic.take_address_token() {
            reached("token");
            self.tokens_taken += 1;
            assert!(
                !quic.is_server() && (1..=512).contains(&token.len()) && self.tokens_taken <= 16
            );
        }
        if quic.is_confirmed() && quic.poll_migration() == Some(MigrationOutcome::Migrated) {
            reached("migrated");
        }
        let held = fuzz_hooks::held_packet_lengths(quic);
        assert!(held.len() <= 40 && held.iter().sum::<usize>() <= 24_000);
        assert!(quic.stats().paths_count <= 4);
        if !held.is_empty() {
            reached("held packet");
        }
    }

    fn renew_ids(&mut self) {
        while self.quic.retired_scid_next().is_some() {}
        if self.quic.is_confirmed() && !self.quic.source_id().is_empty() {
            for _ in 0..self.quic.scids_left() {
                self.ids_given = self.ids_given.wrapping_add(1);
                let id = id(self.quic.is_server(), self.ids_given);
                let _ = self.quic.new_scid(&id, self.ids_given.into(), false);
            }
        }
    }

    fn read_all(&mut self) {
        let mut bytes = [0; 2000];
        for stream in self.quic.readable() {
            while let Ok((length, _)) = self.quic.stream_recv(stream, &mut bytes) {
                let offset = self.read.entry(stream).or_default();
                self.has_read_wrong_bytes |= bytes[..length] != *content(*offset, length);
                *offset += length as u64;
            }
        }
        while self.quic.dgram_recv(&mut bytes).is_ok() {}
    }

    /// Notes how far this end got.
    pub(super) fn finish(&self) {
        let quic = &self.quic;
        assert!(!quic.is_established() || [V1, V2].contains(&quic.version()));
        let marks = [
            ("established", quic.is_established()),
            ("closed with an error", quic.local_error().is_some()),
            ("version 2", quic.is_established() && quic.version() == V2),
            ("version negotiation", quic.suggested_version().is_some()),
            ("retry", quic.was_retried()),
            ("0-RTT accepted", quic.early_data() == EarlyData::Accepted),
            ("preferred address", !quic.is_server() && quic.preferred_address().is_some()),
            ("key update", quic.key_update_count() > 0),
            ("congestion mark", quic.congestion_marks() > 0),
            ("ECN failed", quic.ecn_state() == EcnState::Failed),
        ];
        marks.into_iter().filter(|(_, is_so)| *is_so).for_each(|(mark, _)| reached(mark));
    }
}
