//! libssl's QUIC interface without QUIC. It hands over messages in the clear, so that a test can
//! alter even the encrypted ones.

use std::ffi::c_int;

use boring::ssl::SslRef;
use boring_sys::{SSL, SSL_CIPHER, SSL_QUIC_METHOD, ssl_encryption_level_t as Level};
use boringssl_patches::ConnectionExt;
use foreign_types::ForeignTypeRef;

use crate::messages::Message;
use crate::record::record_of;

static METHOD: SSL_QUIC_METHOD = SSL_QUIC_METHOD {
    set_read_secret: Some(set_secret),
    set_write_secret: Some(set_secret),
    add_handshake_data: Some(add_handshake_data),
    flush_flight: Some(flush_flight),
    send_alert: Some(send_alert),
};

pub(crate) fn install(ssl: &mut SslRef) {
    let parameters = b"transport parameters";
    unsafe {
        boring_sys::SSL_set_quic_method(ssl.as_ptr(), &METHOD);
        boring_sys::SSL_set_quic_transport_params(
            ssl.as_ptr(),
            parameters.as_ptr(),
            parameters.len(),
        );
    }
    ssl.set_quic_early_data_context(b"limits").unwrap();
}

pub(crate) fn provide(ssl: &SslRef, level: Level, message: &Message) {
    unsafe {
        boring_sys::SSL_provide_quic_data(ssl.as_ptr(), level, message.0.as_ptr(), message.0.len())
    };
}

pub(crate) fn process_tickets(ssl: &SslRef) {
    unsafe { boring_sys::SSL_process_quic_post_handshake(ssl.as_ptr()) };
}

unsafe extern "C" fn set_secret(
    ssl: *mut SSL,
    level: Level,
    _: *const SSL_CIPHER,
    secret: *const u8,
    len: usize,
) -> c_int {
    if level == Level::ssl_encryption_early_data {
        let (ssl, secret) =
            unsafe { (SslRef::from_ptr(ssl), std::slice::from_raw_parts(secret, len)) };
        record_of(ssl).early_secret = Some(secret.to_vec());
    }
    1
}

unsafe extern "C" fn add_handshake_data(
    ssl: *mut SSL,
    level: Level,
    data: *const u8,
    len: usize,
) -> c_int {
    let (ssl, data) = unsafe { (SslRef::from_ptr(ssl), std::slice::from_raw_parts(data, len)) };
    let record = &mut *record_of(ssl);
    record.unsplit.extend(data);
    while let [_, a, b, c, ..] = record.unsplit[..]
        && let length = 4 + u32::from_be_bytes([0, a, b, c]) as usize
        && length <= record.unsplit.len()
    {
        record.flight.push_back((level, Message(record.unsplit.drain(..length).collect())));
    }
    1
}

unsafe extern "C" fn flush_flight(_: *mut SSL) -> c_int {
    1
}

unsafe extern "C" fn send_alert(_: *mut SSL, _: Level, _: u8) -> c_int {
    1
}
