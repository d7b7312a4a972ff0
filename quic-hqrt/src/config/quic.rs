//! The settings in the form that quiche takes.

use std::sync::Arc;
use std::time::Duration;

use boring::ssl::{SslContextBuilder, SslMethod};

use super::{CongestionControl, Limits};
use crate::net::MAX_DATAGRAM_SIZE;
use crate::qlog::QlogFolder;
use crate::resumption::SavedPaths;
use crate::{QuicVersion, SetupError};

/// The guess for an unknown path, as in quic-go. A lost first flight then costs 200 ms.
const INITIAL_RTT: Duration = Duration::from_millis(100);

/// A remembered RTT is clamped to this range. The floor allows for a busy peer, and for a path
/// that has grown longer. The ceiling gives RFC 9002's first probe timeout of a second.
const REMEMBERED_RTT: (Duration, Duration) =
    (Duration::from_millis(10), Duration::from_millis(500));

/// How long a lone ACK waits for data to travel with. It is well within the 25 ms that we advertise.
const ACK_DELAY: Duration = Duration::from_millis(10);

/// `Limits::initial_window` counts datagrams of this size, as TCP's counts segments (RFC 6928).
const FULL_DATAGRAM: usize = 1472;

pub(crate) struct QuicSettings {
    pub(crate) quiche: quiche::Config,
    pub(crate) qlog_dir: Option<QlogFolder>,
    /// Best first, and never empty.
    pub(crate) versions: Vec<QuicVersion>,
    /// `None` without Careful Resume.
    pub(crate) saved_paths: Option<Arc<SavedPaths>>,
    pub(super) ecn: bool,
    pub(super) packets_per_key: u64,
}

impl QuicSettings {
    /// Sets what quiche takes for each connection. `last_rtt` is from the previous one.
    pub(crate) fn apply(
        &self,
        quic: &mut quiche::Connection,
        last_rtt: Option<Duration>,
    ) -> quiche::Result<()> {
        quic.set_packets_per_key(self.packets_per_key);
        quic.enable_flight_retransmission();
        quic.pad_with_frames();
        quic.omit_last_initial_ack();
        quic.enable_path_management();
        quic.remember_rtt(
            last_rtt.unwrap_or(INITIAL_RTT).clamp(REMEMBERED_RTT.0, REMEMBERED_RTT.1),
        );
        quic.delay_acks(ACK_DELAY);
        if self.ecn {
            quic.enable_ecn();
        }
        quic.set_versions(&self.versions.iter().map(|version| version.code()).collect::<Vec<_>>())
    }
}

pub(super) fn quiche_config(
    limits: &Limits,
    congestion_control: CongestionControl,
) -> Result<quiche::Config, SetupError> {
    // Each connection brings its own TLS object, so this context is never used.
    let unused = SslContextBuilder::new(SslMethod::tls()).map_err(SetupError::tls)?;
    let mut config = quiche::Config::with_boring_ssl_ctx_builder(quiche::PROTOCOL_VERSION, unused)
        .map_err(|error| SetupError::Tls(error.to_string()))?;
    config.set_max_idle_timeout(limits.idle_timeout.as_millis() as u64);
    config.set_initial_max_streams_bidi(limits.bidirectional_streams);
    config.set_initial_max_streams_uni(limits.unidirectional_streams);
    config.set_initial_max_stream_data_bidi_local(limits.stream_window);
    config.set_initial_max_stream_data_bidi_remote(limits.stream_window);
    config.set_initial_max_stream_data_uni(limits.stream_window);
    config.set_initial_max_data(limits.connection_window);
    config.set_max_stream_window(limits.stream_window.max(16 << 20));
    config.set_max_connection_window(limits.connection_window.max(24 << 20));
    config.enable_dgram(
        limits.datagram_queue > 0,
        limits.datagram_queue,
        limits.datagram_queue.max(1),
    );
    config.set_max_send_udp_payload_size(limits.largest_payload());
    config.set_usual_udp_payload_size(limits.payload_to(|| ([0u8; 4], 0).into()));
    config.set_max_recv_udp_payload_size(MAX_DATAGRAM_SIZE);
    let packets =
        limits.initial_window * FULL_DATAGRAM / limits.largest_payload().min(FULL_DATAGRAM);
    config.set_initial_congestion_window_packets(packets);
    config.set_cc_algorithm(match congestion_control {
        CongestionControl::Cubic => quiche::CongestionControlAlgorithm::CUBIC,
        CongestionControl::Bbr => quiche::CongestionControlAlgorithm::Bbr2,
    });
    config.set_enable_send_streams_blocked(true);
    config.pack_stream_frames(true);
    config.enable_bulk_tuning(true);
    Ok(config)
}
