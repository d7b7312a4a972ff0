//! Why a request failed.

use h3::error::{Code, ConnectionError as H3ConnectionError, LocalError, StreamError as H3Error};

use super::BoxError;
use crate::{Connection, ConnectionError, StreamError};

/// Why a request, a response or a body failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection could not be made, or ended.
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    /// The request cannot be sent as it is.
    #[error("bad request: {0}")]
    InvalidRequest(String),
    /// The server did not process the request, so it can be sent again.
    #[error("the server turned the request away without processing it")]
    Rejected,
    /// The peer abandoned the message, with this HTTP/3 code.
    #[error("the peer abandoned the message ({})", Code::from(*.0))]
    Abandoned(u64),
    /// The body ended before its Content-Length.
    #[error("the body ended {0} bytes short of its Content-Length")]
    Incomplete(u64),
    /// The peer broke a rule of HTTP/3.
    #[error("the peer broke the HTTP/3 protocol: {0}")]
    PeerMisbehaved(String),
    /// A header section or a body is larger than a limit.
    #[error("the {what} is larger than the limit of {limit} bytes")]
    TooLarge {
        /// Which.
        what: &'static str,
        /// The limit.
        limit: u64,
    },
    /// The peer was slower than a limit allows.
    #[error("the peer took too long to {0}")]
    TimedOut(&'static str),
    /// The body that we were sending failed, or one that had failed was read again.
    #[error("the body could not be produced: {0}")]
    Body(BoxError),
}

impl Error {
    pub(super) fn from_h3(error: H3Error, connection: &Connection) -> Self {
        let misbehaved = |text: &str| Self::PeerMisbehaved(text.escape_debug().take(200).collect());
        match error {
            H3Error::RemoteClosing => Self::Rejected,
            H3Error::RemoteTerminate { code } if code == Code::H3_REQUEST_REJECTED => {
                Self::Rejected
            }
            H3Error::RemoteTerminate { code } => Self::Abandoned(code.value()),
            H3Error::HeaderTooBig { max_size, .. } => {
                Self::TooLarge { what: "header section", limit: max_size }
            }
            H3Error::StreamError { reason, .. } => misbehaved(&reason),
            H3Error::ConnectionError(H3ConnectionError::Local {
                error: LocalError::Application { code, reason, .. },
            }) if code != Code::H3_NO_ERROR => misbehaved(&reason),
            H3Error::Undefined(ours) => match ours.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => misbehaved(&other.to_string()),
            },
            _ => Self::Connection(
                connection.close_reason().unwrap_or(ConnectionError::LocallyClosed),
            ),
        }
    }

    pub(super) fn from_stream(error: StreamError) -> Self {
        match error {
            StreamError::Connection(error) => Self::Connection(error),
            StreamError::Reset(code) | StreamError::Stopped(code) => Self::Abandoned(code),
            other => Self::InvalidRequest(other.to_string()),
        }
    }
}
