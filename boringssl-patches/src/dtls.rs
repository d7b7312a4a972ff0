//! What a DTLS 1.3 event loop needs: timers, epochs and the cookie exchange.

use std::time::Duration;

use boring::error::ErrorStack;
use boring::ssl::{SslOptions, SslRef};
use foreign_types::ForeignTypeRef;

use crate::context::sealed::Sealed;
use crate::ffi;

/// What a server does about cookies with the ClientHello that it is about to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CookieMode {
    /// It asks for one, unless a ticket is resumed. The address is then not yet proved.
    UnlessResumed = 1,
    /// It asks for one.
    Always = 2,
    /// This is a second ClientHello, which must bring one.
    Expected = 3,
}

/// The DTLS functions that [`boring`] leaves out, and ours. They are for DTLS connections only.
pub trait DtlsExt: Sealed {
    /// Makes this a server with the stateless cookie exchange of RFC 9147 §5.1. `key` must be
    /// derived from a secret and the client's address.
    fn set_cookie_mode(&mut self, mode: CookieMode, key: &[u8; 32]) -> Result<(), ErrorStack>;

    /// Whether it has answered with a cookie. It is then of no more use.
    fn sent_cookie(&self) -> bool;

    /// Makes this a client.
    fn set_client(&mut self);

    /// Sets the size of the datagrams that handshake messages are cut into.
    fn set_fragment_size(&mut self, size: u32) -> Result<(), ErrorStack>;

    /// Sets how long a flight waits for its first retransmission.
    fn set_retransmit_time(&mut self, time: Duration);

    /// The time until [`handle_timers`](Self::handle_timers) is due.
    fn next_timer(&self) -> Option<Duration>;

    /// Sends the retransmissions and acknowledgements that are due.
    fn handle_timers(&mut self) -> Result<(), ErrorStack>;

    /// The highest epoch whose records can be read.
    fn read_epoch(&self) -> u16;

    /// Whether the handshake is over and the peer has acknowledged all of it.
    fn is_handshake_idle(&self) -> bool;

    /// Starts a change of our keys.
    fn update_keys(&mut self) -> Result<(), ErrorStack>;
}

impl DtlsExt for SslRef {
    fn set_cookie_mode(&mut self, mode: CookieMode, key: &[u8; 32]) -> Result<(), ErrorStack> {
        // SAFETY: the connection is valid, and libssl copies the key's 32 bytes.
        ffi::check(unsafe {
            boring_sys::SSL_set_accept_state(self.as_ptr());
            ffi::DTLS_set_cookie_mode(self.as_ptr(), mode as _, key.as_ptr())
        })
    }

    fn sent_cookie(&self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { ffi::DTLS_sent_cookie(self.as_ptr()) == 1 }
    }

    fn set_client(&mut self) {
        // SAFETY: the connection is valid.
        unsafe { boring_sys::SSL_set_connect_state(self.as_ptr()) }
    }

    fn set_fragment_size(&mut self, size: u32) -> Result<(), ErrorStack> {
        self.set_options(SslOptions::NO_QUERY_MTU);
        self.set_mtu(size)
    }

    fn set_retransmit_time(&mut self, time: Duration) {
        let milliseconds = time.as_millis().try_into().unwrap_or(u32::MAX);
        // SAFETY: the connection is valid.
        unsafe { boring_sys::DTLSv1_set_initial_timeout_duration(self.as_ptr(), milliseconds) }
    }

    fn next_timer(&self) -> Option<Duration> {
        let mut time = boring_sys::timeval { tv_sec: 0, tv_usec: 0 };
        // SAFETY: both pointers are valid for the call.
        let is_set = unsafe { boring_sys::DTLSv1_get_timeout(self.as_ptr(), &mut time) } == 1;
        is_set.then(|| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
    }

    fn handle_timers(&mut self) -> Result<(), ErrorStack> {
        // SAFETY: the connection is valid.
        ffi::check((unsafe { boring_sys::DTLSv1_handle_timeout(self.as_ptr()) } >= 0).into())
    }

    fn read_epoch(&self) -> u16 {
        if is_dtls(self) {
            // SAFETY: the connection is valid. libssl would abort if it were not DTLS.
            unsafe { boring_sys::SSL_get_dtls_read_epoch(self.as_ptr()) }
        } else {
            0
        }
    }

    fn is_handshake_idle(&self) -> bool {
        // SAFETY: as in `read_epoch`.
        is_dtls(self) && unsafe { boring_sys::SSL_is_dtls_handshake_idle(self.as_ptr()) } == 1
    }

    fn update_keys(&mut self) -> Result<(), ErrorStack> {
        let request = boring_sys::SSL_KEY_UPDATE_NOT_REQUESTED;
        // SAFETY: the connection is valid.
        ffi::check(unsafe { boring_sys::SSL_key_update(self.as_ptr(), request) })
    }
}

fn is_dtls(ssl: &SslRef) -> bool {
    // SAFETY: the connection is valid.
    unsafe { boring_sys::SSL_is_dtls(ssl.as_ptr()) == 1 }
}
