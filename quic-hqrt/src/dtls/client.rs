//! A client's part of an association: its socket, its tickets, and the rule against downgrades.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use boring::ssl::Ssl;
use boringssl_patches::{ConnectionExt, DtlsExt, KEM_KEY_LIFETIME};

use super::Association;
use super::driver::{Driver, RETRANSMIT_TIME};
use crate::tls::{ClientTls, Offer, needs_reconnect, take_new_tickets};
use crate::{ClientConfig, ConnectionError, Handshake, QuicVersion, Socket, Transmit, clock};

struct Client {
    driver: Driver,
    tls: Arc<ClientTls>,
    host: String,
    server: SocketAddr,
    cache_key: String,
    offered_ticket_expires: u64,
    offered_origin: Option<crate::Origin>,
    /// An earlier downgrade makes us refuse classical keys, whatever the policy (H13).
    was_downgraded: bool,
    has_reconnected: bool,
    early_data_withheld: bool,
    started: Instant,
    /// Measured on this association, and not yet in the cache.
    unsaved_rtt: Option<Duration>,
    erase_kem_key: Option<Instant>,
}

/// Starts an association, and says whether messages can go as early data.
pub(crate) async fn connect(
    config: &ClientConfig,
    (host, port): (String, u16),
    (socket, server): (Arc<dyn Socket>, SocketAddr),
    send_early: bool,
) -> Result<(Association, bool), ConnectionError> {
    let (tls, limits) =
        config.for_dtls().map_err(|error| ConnectionError::Tls(error.to_string()))?;
    let cache_key = tls.cache_key(&host, port);
    let offer = tls.offer(&cache_key, &[QuicVersion::default()]).await;
    let (association, channels) = Association::new(server, limits);
    let ssl = ssl_for(&tls, &host, &offer, send_early)?;
    let mut driver = Driver::new(ssl, channels, (socket, Transmit::new(server, &[])), limits)?;
    driver.session.start()?;
    let is_early = driver.session.ssl().in_early_data();
    if is_early {
        driver.cork();
        let alpn = driver.session.ssl().selected_alpn_protocol().unwrap_or_default().to_vec();
        driver.channels.status.send_modify(|status| status.early_alpn = alpn);
    }
    let client = Client {
        offered_ticket_expires: offer.ticket.as_ref().map_or(0, |ticket| ticket.expires),
        offered_origin: offer.ticket.as_ref().map(|ticket| ticket.origin),
        was_downgraded: offer.settings.refuse_classical,
        has_reconnected: false,
        early_data_withheld: tls.early_data && !send_early && offer.ticket.is_some(),
        started: clock::now(),
        unsaved_rtt: None,
        erase_kem_key: None,
        driver,
        tls,
        host,
        server,
        cache_key,
    };
    tokio::spawn(client.run());
    Ok((association, is_early))
}

fn ssl_for(
    tls: &ClientTls,
    host: &str,
    offer: &Offer,
    send_early: bool,
) -> Result<Ssl, ConnectionError> {
    let ssl = tls.connect(host, offer, send_early);
    let mut ssl = ssl.map_err(|error| ConnectionError::Tls(error.to_string()))?;
    ssl.set_client();
    ssl.set_retransmit_time(offer.path.rtt.map_or(RETRANSMIT_TIME, retransmit_time));
    Ok(ssl)
}

/// RFC 9147 §5.8.2, with room for a busy server and for libssl, which rounds 15 ms down to none.
fn retransmit_time(rtt: Duration) -> Duration {
    (rtt * 3 / 2 + Duration::from_millis(80)).min(Duration::from_secs(2))
}

impl Client {
    async fn run(mut self) {
        let error = loop {
            let Err(error) = self.exchange().await;
            self.driver.send_close().await;
            let is_established = self.driver.session.is_established();
            match error {
                _ if !self.has_reconnected
                    && needs_reconnect(&error, self.offered_origin, is_established) =>
                {
                    if let Err(error) = self.reconnect().await {
                        break error;
                    }
                }
                ConnectionError::PeerIsClassical if self.was_downgraded => {
                    break ConnectionError::Downgrade;
                }
                error => break error,
            }
        };
        // What came in the same datagram as the end still counts.
        self.report_handshake();
        self.save().await;
        self.driver.end(error);
    }

    async fn exchange(&mut self) -> Result<Infallible, ConnectionError> {
        let (socket, mut received) = (self.driver.socket.clone(), Vec::new());
        loop {
            self.driver.send().await?;
            self.save().await;
            let erase_at = self.erase_kem_key;
            tokio::select! {
                biased;
                Some(()) = async {
                    tokio::time::sleep_until(erase_at?.into()).await;
                    Some(())
                } => {
                    // H5.
                    self.driver.session.ssl_mut().erase_kem_key();
                    self.erase_kem_key = None;
                }
                result = poll_fn(|cx| socket.poll_receive(cx, &mut received)) => {
                    result.map_err(|error| ConnectionError::Unreachable(error.into()))?;
                }
                // Last, because it is always ready while the application keeps the queue full.
                () = self.driver.wait() => (),
            }
            let server = self.server;
            for datagram in received.drain(..).filter(|datagram| datagram.from == server) {
                self.measure_rtt();
                self.driver.receive(&datagram.payload);
            }
            self.driver.process_records()?;
            self.report_handshake();
        }
    }

    /// After a retransmission this is too long, which is good enough to wait by but not to keep.
    fn measure_rtt(&mut self) {
        if self.driver.channels.status.borrow().rtt.is_none() {
            let rtt = clock::now() - self.started;
            self.driver.channels.status.send_modify(|status| status.rtt = Some(rtt));
            if !self.driver.has_retransmitted {
                self.driver.session.ssl_mut().set_retransmit_time(retransmit_time(rtt));
                self.unsaved_rtt = Some(rtt);
            }
        }
    }

    fn report_handshake(&mut self) {
        let Driver { session, channels, early_bytes, socket, .. } = &self.driver;
        if session.is_established() && !channels.status.borrow().is_established {
            let mut report = Handshake::of(session.ssl());
            (report.early_bytes, report.early_bytes_sent) = (*early_bytes, *early_bytes);
            report.correct_for_client(self.early_data_withheld, self.has_reconnected);
            channels.status.send_modify(|status| {
                (status.handshake, status.is_established) = (Some(report), true);
                status.remote_address = socket.connected_peer().unwrap_or(self.server);
            });
            self.erase_kem_key = Some(clock::now() + KEM_KEY_LIFETIME);
        }
    }

    async fn save(&mut self) {
        let tickets = take_new_tickets(self.driver.session.ssl_mut());
        let has_tickets = !tickets.is_empty();
        if has_tickets {
            let (rtt, now) = (self.unsaved_rtt.take(), clock::posix_seconds());
            let saved = self.tls.tickets.update(&self.cache_key, move |server| {
                server.add_tickets(tickets.clone());
                server.path.learn(&[], QuicVersion::default(), rtt, now);
            });
            saved.await;
        }
        let ssl = self.driver.session.ssl();
        let is_settled = ssl.is_handshake_idle() && !ssl.hqrt_status().holds_kem_key;
        self.driver.channels.status.send_if_modified(|status| {
            status.has_tickets |= has_tickets;
            std::mem::replace(&mut status.is_settled, is_settled) != is_settled || has_tickets
        });
    }

    /// H13: starts over, with no ticket and no classical keys.
    async fn reconnect(&mut self) -> Result<(), ConnectionError> {
        (self.has_reconnected, self.was_downgraded) = (true, true);
        let expires = self.offered_ticket_expires;
        self.tls
            .tickets
            .update(&self.cache_key, move |server| server.record_downgrade(expires))
            .await;
        let offer = self.tls.without_ticket(QuicVersion::default(), true);
        self.driver.restart(ssl_for(&self.tls, &self.host, &offer, false)?)?;
        self.driver.session.start()
    }
}
