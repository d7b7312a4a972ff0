//! A client's part of the driver: its first flight, a second attempt, and keeping its tickets.

use std::future::Future;
use std::pin::Pin;
use std::task::Context;

use quiche::{Addresses, ConnectionId};

use super::ConnectionError;
use super::migration::Migration;
use super::registration::Registration;
use super::state::State;
use crate::config::ClientConfig;
use crate::qlog::QlogFile;
use crate::resumption::Server;
use crate::tls::{Offer, ends_tickets, take_new_tickets};
use crate::{Origin, QuicVersion, clock};

pub(super) struct ClientSide {
    pub(super) config: ClientConfig,
    pub(super) migration: Migration,
    host: String,
    cache_key: String,
    offered_ticket_expires: u64,
    offered_origin: Option<Origin>,
    /// The version of the first attempt, if Version Negotiation has ended that.
    abandoned_version: Option<u32>,
    /// The server's past makes us refuse classical keys, whatever the policy (H13).
    was_downgraded: bool,
    reconnect: Reconnect,
    has_saved_rtt: bool,
    saving: Option<Pin<Box<dyn Future<Output = usize> + Send>>>,
}

#[derive(PartialEq)]
enum Reconnect {
    NotNeeded,
    /// The alert has to leave first.
    Due,
    Done,
}

impl ClientSide {
    /// Spends a ticket and a token, if the cache has them.
    pub(super) async fn new(
        config: &ClientConfig,
        host: String,
        port: u16,
        is_dialled: bool,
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
            has_saved_rtt: false,
            saving: None,
            config: config.clone(),
            host,
            cache_key,
        };
        (client, offer)
    }

    /// Writes the ClientHello without sending it, so that early data can share its datagram.
    pub(super) fn first_flight(
        &self,
        registration: &mut Registration,
        addresses: Addresses,
        offer: &Offer,
        send_early: bool,
    ) -> Result<(quiche::Connection, Option<QlogFile>), ConnectionError> {
        let failed = |error: &dyn ToString| ConnectionError::Tls(error.to_string());
        let transport = &self.config.0.quic;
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
            &transport.quiche,
        )
        .map_err(|error| failed(&error))?;
        transport
            .apply(&mut quic, offer.path.rtt)
            .and_then(|()| quic.start_in_version(offer.version.code(), self.abandoned_version))
            .map_err(|error| failed(&error))?;
        if let Some(token) = &offer.path.token {
            quic.present_address_token(&token.0);
        }
        let original_id = quic.destination_id().to_vec();
        let qlog = transport
            .qlog_dir
            .as_ref()
            .map(|folder| QlogFile::attach(&mut quic, folder, &original_id));

        quic.advance_handshake().map_err(|_| ConnectionError::from_tls(quic.as_mut()))?;
        if let Some(ticket) = offer.ticket.as_ref().filter(|_| quic.is_in_early_data()) {
            // Without the old limits nothing can be sent early, and the handshake goes on.
            let _ = quic.set_remembered_transport_params(&ticket.transport_parameters.0);
        }
        Ok((quic, qlog))
    }

    /// Hides the first downgrade (H13) or Version Negotiation from the handles, because a second
    /// attempt follows.
    pub(super) fn intercept_first_failure(&mut self, state: &mut State) {
        let is_downgrade =
            |error| ends_tickets(error, self.offered_origin, state.quic.is_established());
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

    pub(super) fn must_reconnect(&self) -> bool {
        self.reconnect == Reconnect::Due
    }

    /// Starts over under the same handles, with no ticket.
    pub(super) fn reconnect(
        &mut self,
        state: &mut State,
        registration: &mut Registration,
    ) -> Option<QlogFile> {
        self.reconnect = Reconnect::Done;
        registration.remove_id(&state.quic.source_id());
        state.inbox.wake_driver();
        let suggested = state.quic.suggested_version().and_then(QuicVersion::from_code);
        let offer = self
            .config
            .0
            .tls
            .without_ticket(suggested.unwrap_or(state.version()), self.was_downgraded);
        match self.first_flight(registration, state.addresses, &offer, false) {
            Ok((quic, qlog)) => {
                (state.quic, state.reconnected) = (quic, self.offered_origin.is_some());
                qlog
            }
            Err(error) => {
                state.fail(error);
                None
            }
        }
    }

    /// Moves new tickets, tokens and the round trip to the cache, without holding the connection up for a disk.
    pub(super) fn poll_cache(&mut self, state: &mut State, cx: &mut Context<'_>) {
        loop {
            if let Some(saving) = &mut self.saving {
                let std::task::Poll::Ready(count) = saving.as_mut().poll(cx) else { break };
                state.tickets.saved += count;
                self.saving = None;
            }
            let (mut tickets, version) = (take_new_tickets(state.quic.as_mut()), state.version());
            tickets.iter_mut().for_each(|ticket| ticket.version = version);
            let tokens: Vec<_> = std::iter::from_fn(|| state.quic.take_address_token()).collect();
            let is_measured = state.quic.is_confirmed() && !self.has_saved_rtt;
            let rtt = is_measured.then(|| state.rtt());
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
        state.tickets.saving = self.saving.is_some();
    }
}
