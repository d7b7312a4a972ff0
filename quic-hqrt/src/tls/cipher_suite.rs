//! The cipher suites of TLS 1.3.

/// A TLS 1.3 cipher suite. Its value is its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u16)]
pub enum CipherSuite {
    /// `TLS_AES_128_GCM_SHA256`.
    Aes128Gcm = 0x1301,
    /// `TLS_AES_256_GCM_SHA384`.
    Aes256Gcm = 0x1302,
    /// `TLS_CHACHA20_POLY1305_SHA256`.
    ChaCha20Poly1305 = 0x1303,
}
