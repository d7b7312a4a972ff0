//! Error codes (RFC 9114 §8.1, RFC 9204 §6).

macro_rules! codes {
    ($($name:ident = $value:literal,)*) => {
        $(pub(crate) const $name: u64 = $value;)*

        pub(crate) fn name(code: u64) -> String {
            match code {
                $($name => stringify!($name).into(),)*
                _ => format!("{code:#x}"),
            }
        }
    };
}

codes! {
    H3_NO_ERROR = 0x100,
    H3_GENERAL_PROTOCOL_ERROR = 0x101,
    H3_INTERNAL_ERROR = 0x102,
    H3_STREAM_CREATION_ERROR = 0x103,
    H3_CLOSED_CRITICAL_STREAM = 0x104,
    H3_FRAME_UNEXPECTED = 0x105,
    H3_FRAME_ERROR = 0x106,
    H3_EXCESSIVE_LOAD = 0x107,
    H3_ID_ERROR = 0x108,
    H3_SETTINGS_ERROR = 0x109,
    H3_MISSING_SETTINGS = 0x10a,
    H3_REQUEST_REJECTED = 0x10b,
    H3_REQUEST_CANCELLED = 0x10c,
    H3_REQUEST_INCOMPLETE = 0x10d,
    H3_MESSAGE_ERROR = 0x10e,
    H3_CONNECT_ERROR = 0x10f,
    H3_VERSION_FALLBACK = 0x110,
    QPACK_DECOMPRESSION_FAILED = 0x200,
    QPACK_ENCODER_STREAM_ERROR = 0x201,
    QPACK_DECODER_STREAM_ERROR = 0x202,
}

/// A rule that the peer broke.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Violation {
    pub(crate) code: u64,
    /// Otherwise it ends only its stream.
    pub(crate) ends_connection: bool,
    pub(crate) what: &'static str,
}

pub(crate) const fn connection_error(code: u64, what: &'static str) -> Violation {
    Violation { code, ends_connection: true, what }
}

pub(crate) const fn stream_error(code: u64, what: &'static str) -> Violation {
    Violation { code, ends_connection: false, what }
}
