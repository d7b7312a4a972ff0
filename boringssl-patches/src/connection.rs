//! HQRT's additions to a connection and to a session.

use std::time::{Duration, UNIX_EPOCH};

use boring::error::ErrorStack;
use boring::sha::sha256;
use boring::ssl::{SslRef, SslSession, SslSessionRef};
use foreign_types::{ForeignType, ForeignTypeRef};

use crate::context::sealed::Sealed;
use crate::{EarlyDataReason, Failure, Mode, Origin, Settings, Status, TicketInfo, ffi};

/// For how long after the handshake a client may keep its KEM key (H5).
pub const KEM_KEY_LIFETIME: Duration = Duration::from_secs(10);

/// HQRT, and the early-data and QUIC functions that [`boring`] leaves out.
pub trait ConnectionExt: Sealed {
    /// Replaces the context's settings for this connection. Fails once the handshake has used them.
    fn set_hqrt(&mut self, settings: &Settings) -> Result<(), ErrorStack>;

    /// What is known so far.
    fn hqrt_status(&self) -> Status;

    /// Erases the client's KEM key. libssl has no timers, so the owner of a connection that may lie
    /// idle calls this [`KEM_KEY_LIFETIME`] after the handshake, and in QUIC also on close.
    fn erase_kem_key(&mut self);

    /// Offers a ticket that [`SslSessionRef::to_der`] wrote. Fails once the handshake has begun.
    fn offer_ticket(&mut self, der: &[u8]) -> Result<(), ErrorStack>;

    /// Replaces the context's early-data setting for this connection.
    fn set_early_data_enabled(&mut self, enabled: bool);

    /// Whether reads and writes are early data at present.
    fn in_early_data(&self) -> bool;

    /// Lets a client's handshake go on if it has stopped at refused early data, and says whether it
    /// had. What was written early has then to be written again.
    fn resume_after_refusal(&mut self) -> bool;

    /// Binds a QUIC server's early data to `context`, which stands for its limits and settings (H15).
    fn set_quic_early_data_context(&mut self, context: &[u8]) -> Result<(), ErrorStack>;

    /// Makes a server's tickets good only on connections that are bound to the same `label`. It adds
    /// to the session ID context, so call it after any change of that.
    fn bind_tickets_to(&mut self, label: &[u8]) -> Result<(), ErrorStack>;

    /// The peer's QUIC transport parameters as it sent them.
    fn peer_quic_transport_params(&self) -> &[u8];
}

/// What HQRT adds to a session.
pub trait SessionExt: Sealed {
    /// What the session records under H7.
    fn hqrt_info(&self) -> TicketInfo;
}

impl ConnectionExt for SslRef {
    fn set_hqrt(&mut self, settings: &Settings) -> Result<(), ErrorStack> {
        // SAFETY: both pointers are valid for the call.
        ffi::check(unsafe { ffi::SSL_set_hqrt(self.as_ptr(), &settings.to_ffi()) })
    }

    fn hqrt_status(&self) -> Status {
        let mut raw = ffi::SSL_HQRT_STATUS::default();
        // SAFETY: both pointers are valid for the calls.
        let (upstream_reason, accepted) = unsafe {
            ffi::SSL_get_hqrt_status(self.as_ptr(), &mut raw);
            (
                boring_sys::SSL_get_early_data_reason(self.as_ptr()),
                boring_sys::SSL_early_data_accepted(self.as_ptr()),
            )
        };
        Status {
            mode: Mode::from_ffi(raw.mode),
            ticket_origin: self.session_reused().then(|| Origin::from_ffi(raw.resumed_origin)),
            early_data_offered: raw.early_data_offered == 1,
            early_data_accepted: accepted == 1,
            early_data_reason: EarlyDataReason::from_ffi(
                raw.refusal,
                upstream_reason,
                self.is_server(),
            ),
            failure: Failure::from_ffi(raw.failure),
            kem_operations: raw.kem_operations,
            holds_kem_key: raw.holds_kem_key == 1,
        }
    }

    fn erase_kem_key(&mut self) {
        // SAFETY: the connection is valid.
        unsafe { ffi::SSL_hqrt_erase_kem_key(self.as_ptr()) }
    }

    fn offer_ticket(&mut self, der: &[u8]) -> Result<(), ErrorStack> {
        // SAFETY: the pointers are valid for the calls, and the session is parsed for this very
        // context, which is what `SSL_set_session` asks of its caller.
        unsafe {
            let context = self.ssl_context().as_ptr();
            let session = boring_sys::SSL_SESSION_from_bytes(der.as_ptr(), der.len(), context);
            if session.is_null() {
                return Err(ErrorStack::get());
            }
            let session = SslSession::from_ptr(session);
            ffi::check(ffi::SSL_hqrt_offer_session(self.as_ptr(), session.as_ptr()))
        }
    }

    fn set_early_data_enabled(&mut self, enabled: bool) {
        // SAFETY: the connection is valid.
        unsafe { boring_sys::SSL_set_early_data_enabled(self.as_ptr(), enabled.into()) }
    }

    fn in_early_data(&self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { boring_sys::SSL_in_early_data(self.as_ptr()) == 1 }
    }

    fn resume_after_refusal(&mut self) -> bool {
        // SAFETY: the connection is valid. The reset aborts the process in any other state.
        unsafe {
            let refused = self.in_early_data()
                && boring_sys::SSL_want(self.as_ptr()) == boring_sys::SSL_ERROR_EARLY_DATA_REJECTED;
            if refused {
                boring_sys::SSL_reset_early_data_reject(self.as_ptr());
            }
            refused
        }
    }

    fn set_quic_early_data_context(&mut self, context: &[u8]) -> Result<(), ErrorStack> {
        // SAFETY: the pointers are valid for the call, and libssl copies the bytes.
        ffi::check(unsafe {
            boring_sys::SSL_set_quic_early_data_context(
                self.as_ptr(),
                context.as_ptr(),
                context.len(),
            )
        })
    }

    fn bind_tickets_to(&mut self, label: &[u8]) -> Result<(), ErrorStack> {
        let mut len = 0;
        // SAFETY: the bytes belong to the connection, and are not used after it has changed.
        let present = unsafe {
            let start = boring_sys::SSL_get0_session_id_context(self.as_ptr(), &mut len);
            if len == 0 { &[] } else { std::slice::from_raw_parts(start, len) }
        };
        let context = sha256(&[&sha256(label), present].concat());
        // SAFETY: the pointers are valid for the call, and libssl copies the bytes.
        ffi::check(unsafe {
            boring_sys::SSL_set_session_id_context(self.as_ptr(), context.as_ptr(), context.len())
        })
    }

    fn peer_quic_transport_params(&self) -> &[u8] {
        let (mut start, mut len) = (std::ptr::null(), 0);
        // SAFETY: the bytes belong to the connection, which stays borrowed.
        unsafe {
            boring_sys::SSL_get_peer_quic_transport_params(self.as_ptr(), &mut start, &mut len);
            if len == 0 { &[] } else { std::slice::from_raw_parts(start, len) }
        }
    }
}

impl SessionExt for SslSessionRef {
    fn hqrt_info(&self) -> TicketInfo {
        let mut raw = ffi::SSL_HQRT_TICKET_INFO::default();
        // SAFETY: both pointers are valid for the call.
        unsafe { ffi::SSL_SESSION_get_hqrt_info(self.as_ptr(), &mut raw) };
        let time =
            |seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)).unwrap_or(UNIX_EPOCH);
        TicketInfo {
            origin: Origin::from_ffi(raw.origin),
            root_group: raw.root_group,
            hops_left: raw.hops_left,
            compact_deadline: time(raw.compact_deadline),
            chain_expires: (raw.chain_expires != 0).then(|| time(raw.chain_expires)),
        }
    }
}
