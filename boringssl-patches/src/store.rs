//! The hook through which libssl keeps and takes the secrets of single-use tickets (H16).

use std::ffi::{c_int, c_void};
use std::fmt;
use std::task::Poll;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use boring::ssl::SslRef;
use foreign_types::ForeignTypeRef;
use zeroize::Zeroizing;

use crate::ffi;

/// Connects a server to its store.
pub trait StoreHook: Send + Sync + 'static {
    /// Keeps `secret` until `expires_at`, under a new ID. Must not block.
    fn put(&self, secret: &TicketSecret, expires_at: SystemTime) -> Option<SecretId>;

    /// Atomically erases the secret of `id`, and gives it.
    ///
    /// On [`Poll::Pending`] the handshake pauses with `ErrorCode::PENDING_TICKET`, and asks again
    /// when it is resumed. The caller bounds the wait.
    fn take(&self, ssl: &mut SslRef, id: SecretId) -> Poll<Verdict>;
}

/// A store's name for a secret. Tickets carry it encrypted, so it may be a counter.
pub type SecretId = [u8; 12];

/// One ticket's own key. It is wiped when it is dropped, and boxed so that moves leave no copies.
#[derive(Clone)]
pub struct TicketSecret(Box<Zeroizing<[u8; 32]>>);

/// A store's answer. Only [`Verdict::FirstUse`] lets the ticket be resumed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The secret, which the store has now erased.
    FirstUse(TicketSecret),
    /// It was taken before.
    Duplicate,
    /// It had to make room for newer ones.
    Evicted,
    /// The store failed, or was too slow.
    Unavailable,
    /// It was put in another store, or in an earlier run of this one.
    OtherStore,
    /// The store does not have it, and cannot say why.
    Lost,
}

impl TicketSecret {
    /// For a store that reads a secret back.
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Box::new(bytes.into()))
    }

    /// The bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

impl PartialEq for TicketSecret {
    fn eq(&self, other: &Self) -> bool {
        boring::memcmp::eq(self.expose(), other.expose())
    }
}

impl Eq for TicketSecret {}

impl fmt::Debug for TicketSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TicketSecret(..)")
    }
}

pub(crate) const fn method<H: StoreHook>() -> &'static ffi::SSL_HQRT_SECRET_STORE {
    &ffi::SSL_HQRT_SECRET_STORE { put: put::<H>, take: take::<H> }
}

unsafe extern "C" fn put<H: StoreHook>(
    hook: *mut c_void,
    out_id: *mut SecretId,
    secret: *const [u8; 32],
    expires_at: u64,
) -> c_int {
    // SAFETY: `set_store_hook` pairs this function with an `H` that the context owns, and libssl lends
    // the rest for the call.
    let (hook, out_id, secret) = unsafe { (&*hook.cast::<H>(), &mut *out_id, &*secret) };
    let id = hook.put(&TicketSecret::new(*secret), UNIX_EPOCH + Duration::from_secs(expires_at));
    id.map(|id| *out_id = id).is_some().into()
}

unsafe extern "C" fn take<H: StoreHook>(
    hook: *mut c_void,
    ssl: *mut boring_sys::SSL,
    out_secret: *mut [u8; 32],
    id: *const SecretId,
) -> c_int {
    // SAFETY: as in `put`.
    let (hook, ssl, out_secret, id) =
        unsafe { (&*hook.cast::<H>(), SslRef::from_ptr_mut(ssl), &mut *out_secret, *id) };
    // `ssl_hqrt_take_result_t`.
    match hook.take(ssl, id) {
        Poll::Ready(Verdict::FirstUse(secret)) => {
            out_secret.copy_from_slice(secret.expose());
            0
        }
        Poll::Ready(Verdict::Duplicate) => 1,
        Poll::Ready(Verdict::Evicted) => 2,
        Poll::Ready(Verdict::Unavailable) => 3,
        Poll::Ready(Verdict::OtherStore) => 4,
        Poll::Ready(Verdict::Lost) => 5,
        Poll::Pending => 6,
    }
}
