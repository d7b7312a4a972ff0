//! How a client starts a connection, and keeps its tickets.

use std::future::{Future, IntoFuture};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Context;

use quiche::{Addresses, ConnectionId};

use super::client_config::ClientConfig;
use super::dial::Dialer;
use super::driver::{Driver, Side};
use super::logs::QlogFile;
use super::migration::Migration;
use super::registration::Registration;
use super::state::State;
use super::udp::as_seen_from;
use super::{Connection, ConnectionError, Endpoint, MaybeReplayed};
use crate::resumption::Server;
use crate::tls::{Offer, canonical_host, take_new_tickets};
use crate::{Origin, QuicVersion, clock};

/// A connection that is yet to start. Await it for an ordinary handshake, or call
/// [`early`](Self::early) to write before the handshake.
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct Connecting {
    config: ClientConfig,
    host: String,
    port: u16,
    route: Route,
}

#[derive(Debug)]
enum Route {
    Endpoint(Endpoint, SocketAddr),
    Addresses(Vec<SocketAddr>),
    Resolve,
}

/// A client's part of the driver.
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

impl Connecting {
    /// Prepares a connection on a socket of its own, to whichever address of `host` answers first.
    pub fn dial(config: &ClientConfig, host: &str, port: u16) -> Self {
        Self { config: config.clone(), host: canonical_host(host), port, route: Route::Resolve }
    }

    /// Tries these addresses instead of resolving the host's name.
    pub fn addresses(self, addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self { route: Route::Addresses(addresses.into_iter().collect()), ..self }
    }

    /// Uses `endpoint`'s socket, and `address` whatever the host and port.
    pub(crate) fn through(self, endpoint: &Endpoint, address: SocketAddr) -> Self {
        let address = as_seen_from(endpoint.local_address(), address);
        Self { route: Route::Endpoint(endpoint.clone(), address), ..self }
    }

    /// Returns at once if a ticket allows early data, and after the handshake otherwise.
    ///
    /// What is written to an early connection is 0-RTT until the handshake ends. The first flight
    /// waits up to a millisecond for it, or until the caller waits for an answer. If the server
    /// refuses, streams are sent again and DATAGRAM frames are
    /// [reported](Connection::lost_early_datagrams).
    pub async fn early(self) -> Result<MaybeReplayed<Connection>, ConnectionError> {
        let (connection, is_early) = self.open(true).await?;
        Ok(MaybeReplayed::new(connection.clone(), &connection, is_early))
    }

    /// A connection that can be written to, and whether that would be early data.
    pub(crate) async fn open(
        self,
        send_early: bool,
    ) -> Result<(Connection, bool), ConnectionError> {
        let (connection, is_early) = self.start(send_early).await?;
        if !is_early {
            connection.established().await?;
        }
        Ok((connection, is_early))
    }

    async fn start(self, send_early: bool) -> Result<(Connection, bool), ConnectionError> {
        let Self { config, host, port, route } = self;
        let is_dialled = !matches!(route, Route::Endpoint(..));
        let (endpoint, peer) = route.open(&host, port).await?;
        let tls = &config.0.tls;
        let cache_key = tls.cache_key(&host, port);
        let offer = tls.offer(&cache_key, &config.0.transport.versions).await;
        let early_data_withheld = tls.early_data && !send_early && offer.ticket.is_some();
        let client = ClientSide {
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

        let mut registration = Registration::new(&endpoint.hub, (peer, Vec::new()));
        if config.0.short_ids {
            registration.use_short_ids();
        }
        let addresses = Addresses { local: endpoint.hub.local, peer };
        let (quic, qlog) = client.first_flight(&mut registration, addresses, &offer, send_early)?;
        let mut state =
            State::new(quic, addresses, &config.0.transport.limits, registration.inbox.clone());
        state.early_data_withheld = early_data_withheld;
        let is_early = state.quic.is_in_early_data();
        if is_early {
            state.begin_early_data();
        }
        let connection = Connection::new(state, &registration);
        tokio::spawn(
            Driver::new(connection.state().clone(), registration, Side::Client(client), qlog).run(),
        );
        Ok((connection, is_early))
    }
}

impl IntoFuture for Connecting {
    type Output = Result<Connection, ConnectionError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.open(false).await?.0) })
    }
}

impl Route {
    async fn open(self, host: &str, port: u16) -> Result<(Endpoint, SocketAddr), ConnectionError> {
        let addresses = match self {
            Self::Endpoint(endpoint, address) => return Ok((endpoint, address)),
            Self::Addresses(addresses) => Some(addresses),
            Self::Resolve => None,
        };
        let (socket, address) = Dialer::open(host, port, addresses).await?;
        Ok((Endpoint::client_on_shared(socket), address))
    }
}

impl ClientSide {
    /// Writes the ClientHello without sending it, so that early data can share its datagram.
    fn first_flight(
        &self,
        registration: &mut Registration,
        addresses: Addresses,
        offer: &Offer,
        send_early: bool,
    ) -> Result<(quiche::Connection, Option<QlogFile>), ConnectionError> {
        let failed = |error: &dyn ToString| ConnectionError::Tls(error.to_string());
        let transport = &self.config.0.transport;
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
            .as_deref()
            .and_then(|folder| QlogFile::attach(&mut quic, folder, &original_id));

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
        match state.error {
            Some(ConnectionError::Downgrade) if self.reconnect == Reconnect::NotNeeded => {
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
