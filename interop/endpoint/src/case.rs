//! The values of `TESTCASE`. Several of the runner's cases share one.

use quic_hqrt::{CipherSuite, QuicVersion};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Case {
    /// Nothing beyond the defaults, which include ECN and following a preferred address.
    Transfer,
    ChaCha20,
    Retry,
    Resumption,
    ZeroRtt,
    Http3,
    KeyUpdate,
    MultiConnect,
    V2,
    ConnectionMigration,
}

const CASES: &[(&str, Case)] = &[
    ("handshake", Case::Transfer),
    ("transfer", Case::Transfer),
    ("ecn", Case::Transfer),
    ("chacha20", Case::ChaCha20),
    ("retry", Case::Retry),
    ("resumption", Case::Resumption),
    ("zerortt", Case::ZeroRtt),
    ("http3", Case::Http3),
    ("keyupdate", Case::KeyUpdate),
    ("multiconnect", Case::MultiConnect),
    ("v2", Case::V2),
    ("connectionmigration", Case::ConnectionMigration),
];

impl Case {
    pub(crate) fn named(name: &str) -> Option<Self> {
        CASES.iter().find(|(known, _)| *known == name).map(|(_, case)| *case)
    }

    pub(crate) fn names() -> String {
        CASES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn alpn(self) -> &'static str {
        if self == Self::Http3 { "h3" } else { "hq-interop" }
    }

    pub(crate) fn versions(self) -> Vec<QuicVersion> {
        match self {
            Self::V2 => vec![QuicVersion::V2, QuicVersion::V1],
            _ => vec![QuicVersion::V1],
        }
    }

    pub(crate) fn only_cipher_suite(self) -> Option<CipherSuite> {
        (self == Self::ChaCha20).then_some(CipherSuite::ChaCha20Poly1305)
    }
}
