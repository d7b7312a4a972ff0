//! What can go wrong before the first packet.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use boring::error::ErrorStack;

/// A configuration, file or socket that cannot be used. The message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A file or directory cannot be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    File {
        /// Its path.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// Certificates, keys or stored state are not what they should be.
    #[error("{what} {problem}")]
    Malformed {
        /// The file's path, or a description of the input.
        what: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The private key belongs to none of the certificates.
    #[error("{key} does not match {certificate}; use the key that the certificate was issued for")]
    KeyMismatch {
        /// The key's path or description.
        key: String,
        /// The certificate's path or description.
        certificate: String,
    },
    /// A setting is out of range, or contradicts another.
    #[error("{0}")]
    Setting(String),
    /// The UDP socket cannot be opened.
    #[error("cannot listen on UDP {address}: {cause}{}", bind_advice(cause))]
    Bind {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// The TCP socket cannot be opened.
    #[error("cannot listen on TCP {address}: {cause}{}", bind_advice(cause))]
    BindTcp {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        cause: io::Error,
    },
    /// The TLS library failed.
    #[error("TLS set-up failed: {0}")]
    Tls(String),
}

impl SetupError {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn malformed(what: impl ToString, problem: impl ToString) -> Self {
        Self::Malformed { what: what.to_string(), problem: problem.to_string() }
    }

    // Not `From`, which would put boring's type in our API.
    pub(crate) fn tls(error: ErrorStack) -> Self {
        Self::Tls(error.to_string())
    }
}

fn bind_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop the other program or choose another port",
        io::ErrorKind::PermissionDenied => "; ports below 1024 need privileges",
        io::ErrorKind::AddrNotAvailable => "; this machine has no such address",
        _ => "",
    }
}
