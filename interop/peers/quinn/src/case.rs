//! The runner's cases that quinn can play.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Case {
    Transfer,
    ChaCha20,
    Http3,
    KeyUpdate,
    MultiConnect,
    PreferredAddress,
    Resumption,
    Retry,
    ZeroRtt,
}

impl Case {
    /// quinn has no QUIC version 2, and its client ignores a preferred address.
    pub fn named(name: &str, is_server: bool) -> Option<Self> {
        Some(match name {
            // quinn always uses ECN.
            "handshake" | "transfer" | "ecn" => Self::Transfer,
            "chacha20" => Self::ChaCha20,
            "connectionmigration" if is_server => Self::PreferredAddress,
            "http3" => Self::Http3,
            "keyupdate" => Self::KeyUpdate,
            "multiconnect" => Self::MultiConnect,
            "resumption" => Self::Resumption,
            "retry" => Self::Retry,
            "zerortt" => Self::ZeroRtt,
            _ => return None,
        })
    }

    pub fn alpn(self) -> Vec<Vec<u8>> {
        vec![if self == Self::Http3 { "h3" } else { "hq-interop" }.into()]
    }

    /// The application's code for a close without an error.
    pub fn no_error(self) -> quinn::VarInt {
        quinn::VarInt::from_u32(if self == Self::Http3 { 0x100 } else { 0 })
    }
}
