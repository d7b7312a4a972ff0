//! Where a server's ticket keys come from (H15).

use std::ffi::{c_int, c_void};

use zeroize::Zeroizing;

use crate::ffi;

/// The public name of a ticket key, which each ticket carries.
pub type KeyName = [u8; 8];

/// An AES-256-GCM-SIV key for sealing tickets.
#[derive(Clone)]
pub struct TicketKey {
    /// Its public name.
    pub name: KeyName,
    /// The key itself.
    pub secret: Zeroizing<[u8; 32]>,
}

/// Supplies ticket keys during handshakes.
pub trait TicketKeySource: Send + Sync + 'static {
    /// The key for new tickets. With `None`, no ticket is issued.
    fn sealing_key(&self) -> Option<TicketKey>;

    /// The key of this name. With `None`, the ticket is ignored.
    fn opening_key(&self, name: &KeyName) -> Option<TicketKey>;
}

/// # Safety
///
/// `source` points to an `S`, and `out` to an initialised key.
pub(crate) unsafe extern "C" fn find_key<S: TicketKeySource>(
    source: *mut c_void,
    out: *mut ffi::SSL_HQRT_TICKET_KEY,
    seal: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let (source, out) = unsafe { (&*source.cast::<S>(), &mut *out) };
    let found = if seal == 1 { source.sealing_key() } else { source.opening_key(&out.name) };
    let Some(key) = found else { return 0 };
    out.name = key.name;
    out.secret.copy_from_slice(&*key.secret);
    1
}
