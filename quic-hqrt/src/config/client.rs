//! The settings of a client.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::common::{Common, common_setters};
use super::quic::QuicSettings;
use super::{Limits, Logs};
use crate::tls::{ClientTls, Offer};
use crate::{Identity, Policy, QuicVersion, SetupError, TicketCache, Trust};

/// A client's settings. Clones share the ticket cache.
#[derive(Clone)]
pub struct ClientConfig(pub(crate) Arc<ClientSettings>);

pub(crate) struct ClientSettings {
    pub(crate) quic: QuicSettings,
    pub(crate) limits: Arc<Limits>,
    pub(crate) tls: ClientTls,
    pads_first_flight: bool,
    pub(crate) follows_preferred_address: bool,
    pub(crate) short_ids: bool,
    /// Made on first use, because few clients speak DTLS.
    dtls: OnceLock<Arc<ClientTls>>,
    settings: ClientConfigBuilder,
}

/// Builds a [`ClientConfig`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientConfigBuilder {
    pub(crate) common: Common,
    trust: Trust,
    identity: Option<Identity>,
    tickets: Option<TicketCache>,
    spare_first_datagram: bool,
    pad_first_flight: Option<bool>,
    ignores_preferred_address: bool,
    short_ids: bool,
}

impl ClientConfig {
    /// Starts from the defaults: HQRT preferred, the system's roots, tickets in memory.
    pub fn builder() -> ClientConfigBuilder {
        ClientConfigBuilder::default()
    }

    pub(crate) fn for_dtls(&self) -> Result<(Arc<ClientTls>, &Limits), SetupError> {
        let ClientSettings { dtls, settings, limits, .. } = &*self.0;
        let tls = match dtls.get() {
            Some(tls) => tls,
            None => {
                let mut settings = settings.clone();
                settings.common.tls = settings.common.tls.for_dtls();
                let tls = Arc::new(settings.tls()?);
                dtls.get_or_init(|| tls)
            }
        };
        Ok((tls.clone(), limits))
    }
}

impl ClientSettings {
    /// How many copies go with the first flight's datagrams.
    pub(crate) fn spare_datagrams(&self, offer: &Offer) -> u8 {
        // A resumption has no certificate, and a token lifts the amplification limit.
        let is_limited = offer.ticket.is_none() && offer.path.token.is_none();
        match self.pads_first_flight && is_limited {
            true => 2,
            false => self.settings.spare_first_datagram.into(),
        }
    }
}

impl ClientConfigBuilder {
    common_setters!();

    /// Sets which certificates are accepted.
    pub fn trust(mut self, trust: Trust) -> Self {
        self.trust = trust;
        self
    }

    /// Sets the certificate to show a server that asks for one.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Sets where tickets are kept.
    pub fn tickets(mut self, cache: TicketCache) -> Self {
        self.tickets = Some(cache);
        self
    }

    /// Sends each connection's first datagram twice, for links that are known to be lossy. It is off.
    pub fn spare_first_datagram(mut self, enabled: bool) -> Self {
        self.spare_first_datagram = enabled;
        self
    }

    /// Sends a first connection's ClientHello with two spare datagrams, so that the amplification
    /// limit lets a large certificate chain come back in one flight. By default that is done if a
    /// certificate given to [`trust`](Self::trust) is over 3 kB, as with ML-DSA.
    pub fn pad_first_flight(mut self, enabled: bool) -> Self {
        self.pad_first_flight = Some(enabled);
        self
    }

    /// Migrates to a server's preferred address, if it names one and answers there. It is on.
    pub fn follow_preferred_address(mut self, enabled: bool) -> Self {
        self.ignores_preferred_address = !enabled;
        self
    }

    /// Uses connection IDs of 4 bytes and not 12, which leaves 0.6 % more of a download's packets for
    /// data. It is off, and meant for a socket with few connections.
    pub fn short_connection_ids(mut self, enabled: bool) -> Self {
        self.short_ids = enabled;
        self
    }

    /// Checks the settings, and opens the files that they name.
    ///
    /// # Errors
    /// If a setting is out of range or contradicts another, or a file cannot be opened.
    pub fn build(mut self) -> Result<ClientConfig, SetupError> {
        let quic = self.common.quic(&[QuicVersion::V1])?;
        self.tickets.get_or_insert_with(TicketCache::in_memory);
        let tls = self.tls()?;
        Ok(ClientConfig(Arc::new(ClientSettings {
            quic,
            limits: self.common.limits.clone().into(),
            tls,
            pads_first_flight: self.pad_first_flight.unwrap_or_else(|| self.trust.has_large_root()),
            follows_preferred_address: !self.ignores_preferred_address,
            short_ids: self.short_ids,
            dtls: OnceLock::new(),
            settings: self,
        })))
    }

    pub(crate) fn tls(&self) -> Result<ClientTls, SetupError> {
        let Common { tls, logs, .. } = &self.common;
        let tickets = self.tickets.clone().unwrap_or_else(TicketCache::in_memory);
        ClientTls::new(tls, logs.key_log.as_deref(), &self.trust, self.identity.as_ref(), tickets)
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientConfig").field("limits", &self.0.limits).finish_non_exhaustive()
    }
}
