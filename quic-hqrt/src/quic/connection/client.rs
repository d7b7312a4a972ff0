//! A client's part of the driver: its first flight, a second attempt, and keeping its tickets.

use std::sync::Arc;
use std::task::Context;

use futures_util::future::BoxFuture;
use quiche::{Addresses, ConnectionId};

use super::driver::{Io, Role};
use super::migration::Migration;
use super::state::State;
use crate::qlog::QlogFile;
use crate::quic::routing::Registration;
use crate::random::random;
use crate::resumption::{SavedPaths, Server};
use crate::tls::{Offer, needs_reconnect, take_new_tickets};
use crate::{ClientConfig, ConnectionError, EarlyData, Origin, QuicVersion, clock};

pub(crate) struct Client {
    config: ClientConfig,
    migration: Migration,
    host: String,
    cache_key: String,
    offered_ticket_expires: u64,
    offered_origin: Option<Origin>,
    /// The version of the first attempt, if Version Negotiation has ended that.
    abandoned_version: Option<u32>,
    /// The server's past makes us refuse classical keys, whatever the policy (H13).
    was_downgraded: bool,
    reconnect: Reconnect,
    /// These two correct what TLS alone would report.
    withheld_early_data: bool,
    gave_up_ticket: bool,
    has_saved_rtt: bool,
    saving: Option<BoxFuture<'static, usize>>,
}

#[derive(PartialEq)]
enum Reconnect {
    NotNeeded,
    /// The alert has to leave first.
    Due,
    Done,
}

impl Client {
    /// Spends a ticket and a token, if the cache has them.
    pub(crate) async fn new(
        config: &ClientConfig,
        host: String,
        port: u16,
        is_dialled: bool,
        send_early: bool,
    ) -> (Self, Offer) {
        let cache_key = config.0.tls.cache_key(&host, port);
        let offer = config.0.tls.offer(&cache_key, &config.0.quic.versions).await;
        let client = Self {
            offered_ticket_expires: offer.ticket.as_ref().map_or(0, |ticket| ticket.expires),
            offered_origin: offer.ticket.as_ref().map(|ticket| ticket.origin),
            abandoned_version: None,
            migration: Migration::new(config.0.follows_preferred_address, is_dialled),
            was_downgraded: offer.settings.refuse_classical,
            reconnect: Reconnect::NotNeeded,
            withheld_early_data: config.0.tls.early_data && !send_early && offer.ticket.is_some(),
            gave_up_ticket: false,
            has_saved_rtt: false,
            saving: None,
            config: config.clone(),
            host,
            cache_key,
        };
        (client, offer)
    }

    /// Writes the ClientHello without sending it, so that early data can share its datagram.
    pub(crate) fn first_flight(
        &self,
        registration: &mut Registration,
        addresses: Addresses,
        offer: &Offer,
        send_early: bool,
    ) -> Result<(Box<quiche::Connection>, Option<QlogFile>), ConnectionError> {
        let failed = |error: &dyn ToString| ConnectionError::Tls(error.to_string());
        let settings = &self.config.0.quic;
        let ssl = self
            .config
            .0
            .tls
            .connect(&self.host, offer, send_early)
            .map_err(|error| failed(&error))?;
        let id = registration.add_id();
        let mut quic = quiche::Connection::connect_with_ssl(
            ssl,
            &ConnectionId::from_ref(&id),
            addresses,
            &settings.quiche,
        )
        .map(Box::new)
        .map_err(|error| failed(&error))?;
        settings
            .apply(&mut quic, offer.path.rtt)
            .and_then(|()| quic.start_in_version(offer.version.code(), self.abandoned_version))
            .map_err(|error| failed(&error))?;
        if let Some(token) = &offer.path.token {
            quic.present_address_token(&token.0);
        }
        let original_id = quic.destination_id().to_vec();
        let qlog = settings
            .qlog_dir
            .as_ref()
            .map(|folder| QlogFile::attach(&mut quic, folder, &original_id));

        quic.advance_handshake().map_err(|_| ConnectionError::from_tls(quic.ssl()))?;
        if let Some(ticket) = offer.ticket.as_ref().filter(|_| quic.is_in_early_data()) {
            // Without the old limits nothing can be sent early, and the handshake goes on.
            let _ = quic.set_remembered_transport_params(&ticket.transport_parameters.0);
        }
        Ok((quic, qlog))
    }

    /// Hides the first downgrade (H13) or Version Negotiation from the handles, because a second
    /// attempt follows.
    fn intercept_first_failure(&mut self, state: &mut State) {
        let is_downgrade =
            |error| needs_reconnect(error, self.offered_origin, state.quic.is_established());
        match &state.error {
            Some(error) if self.reconnect == Reconnect::NotNeeded && is_downgrade(error) => {
                state.error = None;
                state.early_data_refused();
                (self.reconnect, self.was_downgraded) = (Reconnect::Due, true);
                let (config, key, expires) =
                    (self.config.clone(), self.cache_key.clone(), self.offered_ticket_expires);
                self.saving = Some(Box::pin(async move {
                    config
                        .0
                        .tls
                        .tickets
                        .update(&key, move |server| server.record_downgrade(expires))
                        .await;
                    0
                }));
            }
            Some(ConnectionError::VersionMismatch)
                if self.reconnect == Reconnect::NotNeeded
                    && state.quic.suggested_version().is_some() =>
            {
                state.error = None;
                state.early_data_refused();
                (self.reconnect, self.abandoned_version) =
                    (Reconnect::Due, Some(state.quic.version()));
                // H13: anyone can forge that packet, so it must not lead to weaker keys than the ticket's.
                self.was_downgraded |=
                    matches!(self.offered_origin, Some(Origin::Pq | Origin::Hqrt));
            }
            Some(ConnectionError::PeerIsClassical) if self.was_downgraded => {
                (state.error, self.reconnect) = (Some(ConnectionError::Downgrade), Reconnect::Done);
            }
            _ => (),
        }
    }

    /// Starts over under the same handles, with no ticket.
    fn reconnect(
        &mut self,
        state: &mut State,
        registration: &mut Registration,
    ) -> Option<QlogFile> {
        self.reconnect = Reconnect::Done;
        registration.remove_id(&state.quic.source_id());
        state.wake_driver();
        let suggested = state.quic.suggested_version().and_then(QuicVersion::from_code);
        let offer = self
            .config
            .0
            .tls
            .without_ticket(suggested.unwrap_or(state.version()), self.was_downgraded);
        match self.first_flight(registration, state.addresses, &offer, false) {
            Ok((quic, qlog)) => {
                (state.quic, self.gave_up_ticket) = (quic, self.offered_origin.is_some());
                qlog
            }
            Err(error) => {
                state.fail(error);
                None
            }
        }
    }

    /// Moves new tickets, tokens and the round trip to the cache, without holding the connection up for a disk.
    fn poll_cache(&mut self, state: &mut State, cx: &mut Context<'_>) {
        loop {
            if let Some(saving) = &mut self.saving {
                let std::task::Poll::Ready(count) = saving.as_mut().poll(cx) else { break };
                state.tickets.saved += count;
                self.saving = None;
            }
            let (mut tickets, version) = (take_new_tickets(state.quic.ssl()), state.version());
            tickets.iter_mut().for_each(|ticket| ticket.version = version);
            let tokens: Vec<_> = std::iter::from_fn(|| state.quic.take_address_token()).collect();
            let is_measured = state.quic.is_confirmed() && !self.has_saved_rtt;
            let rtt = is_measured.then(|| state.quic.active_path().rtt);
            self.has_saved_rtt |= is_measured;
            if tickets.is_empty() && tokens.is_empty() && rtt.is_none() {
                break;
            }
            let (config, key, count) = (self.config.clone(), self.cache_key.clone(), tickets.len());
            self.saving = Some(Box::pin(async move {
                let now = clock::posix_seconds();
                let keep = move |server: &mut Server| {
                    server.add_tickets(tickets.clone());
                    server.path.learn(&tokens, version, rtt, now);
                };
                config.0.tls.tickets.update(&key, keep).await;
                count
            }));
        }
        state.tickets.is_saving = self.saving.is_some();
    }
}

impl Role for Client {
    fn saved_paths(&self) -> Option<Arc<SavedPaths>> {
        self.config.0.quic.saved_paths.clone()
    }

    fn after_receive(&mut self, state: &mut State, _: &mut Io, _: &mut Context<'_>) {
        self.intercept_first_failure(state);
    }

    fn after_advance(&mut self, state: &mut State, io: &mut Io, _: &mut Context<'_>) {
        if state.is_handshake_decided() {
            let mut handshake = state.describe_handshake();
            handshake.correct_for_client(self.withheld_early_data, self.gave_up_ticket);
            // A request that has waited for the handshake can share the datagram of our Finished.
            if handshake.early_data != EarlyData::Accepted && !state.streams.has_backlog() {
                state.cork();
            }
            state.set_handshake(handshake);
        }
        state.detect_close();
        // Only now is the server's alert known.
        self.intercept_first_failure(state);
        self.migration.advance(state, &mut io.registration);
    }

    fn after_transmit(&mut self, state: &mut State, io: &mut Io, cx: &mut Context<'_>) {
        state.streams.note_early_flight(&state.quic);
        // A migration waits for our new connection IDs to have left.
        self.migration.advance(state, &mut io.registration);
        self.poll_cache(state, cx);
        if self.reconnect == Reconnect::Due {
            io.qlog = self.reconnect(state, &mut io.registration);
        }
    }

    fn reset_token(&self, _: &[u8], _: &Registration) -> u128 {
        u128::from_be_bytes(random())
    }
}
