//! What a handshake negotiated, and what a ticket records.

use std::ffi::c_int;
use std::fmt;
use std::time::SystemTime;

use boring_sys::ssl_early_data_reason_t as Upstream;

/// What is known so far about a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The HQRT mode, if HQRT was negotiated.
    pub mode: Option<Mode>,
    /// The origin of the ticket that was resumed.
    pub ticket_origin: Option<Origin>,
    /// Whether the first ClientHello offered early data.
    pub early_data_offered: bool,
    /// Whether the server accepted it.
    pub early_data_accepted: bool,
    /// Why there is no early data, once that is known.
    pub early_data_reason: Option<EarlyDataReason>,
    /// The rule of HQRT that made this side abort.
    pub failure: Option<Failure>,
    /// This side's KEM key generations, encapsulations and decapsulations.
    pub kem_operations: u32,
    /// Whether a client still keeps its KEM key (H5).
    pub holds_kem_key: bool,
}

/// What a ticket records (H7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TicketInfo {
    /// What protects its PSK.
    pub origin: Origin,
    /// The code of the post-quantum group that the PSK descends from, or zero.
    pub root_group: u16,
    /// The compact resumptions that are still allowed.
    pub hops_left: u16,
    /// When compact resumptions end.
    pub compact_deadline: SystemTime,
    /// When the first certificate of the peer's verified chain expires, and with it the session.
    pub chain_expires: Option<SystemTime>,
}

/// Gives an enum its words in logs, JSON and metrics.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            /// The word for this value in logs and JSON.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

vocabulary! {
    /// How an HQRT connection gets its post-quantum secret (H2).
    Mode {
        /// From a KEM exchange in this handshake.
        Kem = "kem",
        /// From the ticket.
        Inherit = "inherit",
    }
}

vocabulary! {
    /// What protects a ticket's PSK (H7).
    Origin {
        /// A classical key exchange only.
        Classical = "classical",
        /// A post-quantum key exchange without HQRT.
        Pq = "pq",
        /// HQRT.
        Hqrt = "hqrt",
    }
}

vocabulary! {
    /// Why a connection has no early data.
    EarlyDataReason {
        /// This side has early data turned off.
        Disabled = "disabled",
        /// The client offered no ticket.
        NoTicket = "no-ticket",
        /// The server did not resume the ticket.
        TicketRejected = "ticket-rejected",
        /// The ticket's origin is classical (H9).
        ClassicalTicket = "classical-ticket",
        /// The ticket was issued without early data.
        TicketWithoutEarlyData = "ticket-without-early-data",
        /// The client had a ticket, but nothing to send early.
        NotRequested = "not-requested",
        /// The server resumed, and refused the early data. TLS does not tell the client why.
        Declined = "declined",
        /// The server needed another key share.
        HelloRetryRequest = "hello-retry-request",
        /// The application protocol is not the ticket's.
        AlpnChanged = "alpn-changed",
        /// The transport limits or application settings are not the ticket's (H15).
        SettingsChanged = "settings-changed",
        /// The ticket's age is more than 10 s from what the server expects (H16).
        Stale = "stale",
        /// The ticket has been used before (H16).
        Replay = "replay",
        /// The replay store has evicted the ticket's secret.
        StoreFull = "store-full",
        /// The replay store failed, or did not answer in time.
        StoreUnavailable = "store-unavailable",
        /// The ticket's secret is in another replay store, or went with an earlier run of this one.
        OtherStore = "other-store",
        /// The replay store has lost the ticket's secret.
        StoreRestarted = "store-restarted",
        /// The TLS version or an extension rules early data out.
        Unsupported = "unsupported",
    }
}

/// The rule of HQRT that made this side abort.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// The peer broke H4, H11 or H12.
    PeerMisbehaved,
    /// A classical full handshake followed a post-quantum ticket (H13).
    Downgrade,
    /// The policy refuses classical peers.
    PeerIsClassical,
    /// The policy refuses peers without HQRT.
    PeerLacksHqrt,
}

impl Mode {
    pub(crate) fn from_ffi(value: c_int) -> Option<Self> {
        nth(value, [Self::Kem, Self::Inherit])
    }
}

impl Origin {
    pub(crate) fn from_ffi(value: c_int) -> Self {
        nth(value, [Self::Pq, Self::Hqrt]).unwrap_or(Self::Classical)
    }
}

impl Failure {
    pub(crate) fn from_ffi(value: c_int) -> Option<Self> {
        use Failure::*;
        nth(value, [PeerMisbehaved, Downgrade, PeerIsClassical, PeerLacksHqrt])
    }
}

impl EarlyDataReason {
    pub(crate) fn from_ffi(refusal: c_int, upstream: Upstream, is_server: bool) -> Option<Self> {
        use EarlyDataReason::*;
        let by_hqrt = [
            ClassicalTicket,
            Stale,
            Replay,
            StoreFull,
            StoreUnavailable,
            OtherStore,
            StoreRestarted,
        ];
        Some(match (upstream, nth(refusal, by_hqrt)) {
            (Upstream::ssl_early_data_unknown | Upstream::ssl_early_data_accepted, _) => {
                return None;
            }
            (Upstream::ssl_early_data_disabled, _) => Disabled,
            (_, Some(reason)) => reason,
            (Upstream::ssl_early_data_no_session_offered, _) => NoTicket,
            (Upstream::ssl_early_data_session_not_resumed, _) => TicketRejected,
            (Upstream::ssl_early_data_unsupported_for_session, _) => TicketWithoutEarlyData,
            (Upstream::ssl_early_data_peer_declined, _) if is_server => NotRequested,
            (Upstream::ssl_early_data_peer_declined, _) => Declined,
            (Upstream::ssl_early_data_hello_retry_request, _) => HelloRetryRequest,
            (Upstream::ssl_early_data_alpn_mismatch, _) => AlpnChanged,
            (Upstream::ssl_early_data_ticket_age_skew, _) => Stale,
            (Upstream::ssl_early_data_quic_parameter_mismatch, _) => SettingsChanged,
            (Upstream::ssl_early_data_alps_mismatch, _) => SettingsChanged,
            _ => Unsupported,
        })
    }
}

/// Reads a C enum in which zero means none and the rest count from one.
fn nth<T: Copy, const N: usize>(value: c_int, values: [T; N]) -> Option<T> {
    values.get(usize::try_from(value).ok()?.checked_sub(1)?).copied()
}
