//! The sizes of handshake messages, for benchmarks.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};

use boring::ssl::SslContextBuilder;

/// Later messages are not recorded.
const MAX_MESSAGES: usize = 1000;

thread_local!(static SENT: RefCell<Option<Vec<(u8, usize)>>> = const { RefCell::new(None) });

/// Runs `work`, and gives the type and size of each handshake message that this thread sent meanwhile
/// from a context that was passed to [`watch_messages`] meanwhile.
pub fn record_messages<T>(work: impl FnOnce() -> T) -> (T, Vec<(u8, usize)>) {
    SENT.set(Some(Vec::new()));
    (work(), SENT.take().unwrap_or_default())
}

/// Does nothing outside [`record_messages`].
pub fn watch_messages(context: &mut SslContextBuilder) {
    if SENT.with_borrow(Option::is_some) {
        // SAFETY: the context is valid, and the callback uses no argument of ours.
        unsafe { boring_sys::SSL_CTX_set_msg_callback(context.as_ptr(), Some(on_message)) }
    }
}

unsafe extern "C" fn on_message(
    is_write: c_int,
    _version: c_int,
    content_type: c_int,
    message: *const c_void,
    length: usize,
    _ssl: *mut boring_sys::SSL,
    _argument: *mut c_void,
) {
    if is_write == 1 && content_type == boring_sys::SSL3_RT_HANDSHAKE && length > 0 {
        // SAFETY: libssl passes `length` bytes.
        let kind = unsafe { *message.cast::<u8>() };
        SENT.with_borrow_mut(|sent| {
            let with_room = sent.iter_mut().filter(|sent| sent.len() < MAX_MESSAGES);
            with_room.for_each(|sent| sent.push((kind, length)));
        });
    }
}
