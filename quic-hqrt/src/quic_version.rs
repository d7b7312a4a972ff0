//! The versions of QUIC.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A version of QUIC. The two can do the same; version 2 keeps middleboxes from relying on 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum QuicVersion {
    /// RFC 9000.
    #[default]
    V1,
    /// RFC 9369.
    V2,
}

impl QuicVersion {
    /// The number in a long header.
    pub fn code(self) -> u32 {
        match self {
            Self::V1 => quiche::PROTOCOL_VERSION,
            Self::V2 => quiche::PROTOCOL_VERSION_V2,
        }
    }

    pub(crate) fn from_code(code: u32) -> Option<Self> {
        [Self::V1, Self::V2].into_iter().find(|version| version.code() == code)
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::V1
    }

    /// What binds a ticket or a token to this version (RFC 9369 §5). Version 1 has nothing, so that
    /// those which were issued without a binding stay good.
    pub(crate) fn binding(self) -> &'static [u8] {
        match self {
            Self::V1 => b"",
            Self::V2 => b"QUIC version 2",
        }
    }
}

impl fmt::Display for QuicVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "QUIC version 1",
            Self::V2 => "QUIC version 2",
        })
    }
}
