//! The hook through which libssl asks a replay store (H16).

use std::ffi::{c_int, c_void};
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::ssl::SslRef;
use foreign_types::ForeignTypeRef;

use crate::ffi;

/// Connects a server to its replay store.
pub trait ReplayHook: Send + Sync + 'static {
    /// Who the store is, or `None` if its epoch is not known at present. Must not block.
    fn identity(&self) -> Option<StoreIdentity>;

    /// Atomically inserts `binder` if it is absent, to be kept until `expires_at`.
    ///
    /// On [`Poll::Pending`] the handshake pauses with `ErrorCode::PENDING_TICKET`, and asks again
    /// when it is resumed. The caller bounds the wait.
    fn record(&self, ssl: &mut SslRef, binder: &[u8], expires_at: SystemTime) -> Poll<Verdict>;
}

/// How tickets name the store that guards them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreIdentity {
    /// The same for all servers that share the store, and for no others.
    pub name: [u8; 8],
    /// Random, and renewed whenever the store may have lost entries.
    pub epoch: [u8; 8],
    /// When the epoch was renewed.
    pub epoch_start: SystemTime,
}

/// A store's answer. Only [`Verdict::FirstUse`] lets early data in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The hello was absent, and is now recorded.
    FirstUse = 0,
    /// The hello was already there.
    Duplicate = 1,
    /// There is no room to record it.
    Full = 2,
    /// The store failed, or was too slow.
    Unavailable = 3,
}

const PENDING: c_int = 4;

pub(crate) const fn method<H: ReplayHook>() -> &'static ffi::SSL_HQRT_REPLAY_METHOD {
    &ffi::SSL_HQRT_REPLAY_METHOD { identify: identify::<H>, record: record::<H> }
}

unsafe extern "C" fn identify<H: ReplayHook>(
    hook: *mut c_void,
    out: *mut ffi::SSL_HQRT_STORE,
) -> c_int {
    // SAFETY: `set_replay_hook` pairs this function with an `H` that the context owns.
    let hook = unsafe { &*hook.cast::<H>() };
    let Some(StoreIdentity { name, epoch, epoch_start }) = hook.identity() else { return 0 };
    let Ok(since_1970) = epoch_start.duration_since(UNIX_EPOCH) else { return 0 };
    // SAFETY: libssl passes a pointer that is valid for writing.
    unsafe { out.write(ffi::SSL_HQRT_STORE { name, epoch, epoch_start: since_1970.as_secs() }) };
    1
}

unsafe extern "C" fn record<H: ReplayHook>(
    hook: *mut c_void,
    ssl: *mut boring_sys::SSL,
    binder: *const u8,
    binder_len: usize,
    expires_at: u64,
) -> c_int {
    // SAFETY: `hook` is as in `identify`; libssl lends the rest for the call.
    let (hook, ssl, binder) = unsafe {
        (
            &*hook.cast::<H>(),
            SslRef::from_ptr_mut(ssl),
            std::slice::from_raw_parts(binder, binder_len),
        )
    };
    match hook.record(ssl, binder, UNIX_EPOCH + Duration::from_secs(expires_at)) {
        Poll::Ready(verdict) => verdict as c_int,
        Poll::Pending => PENDING,
    }
}
