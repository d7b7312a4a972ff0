//! The certificate with which a client proved who it is.

use std::sync::LazyLock;
use std::time::SystemTime;

use boring::ex_data::Index;
use boring::nid::Nid;
use boring::ssl::{SslContext, SslRef};
use boringssl_patches::SessionExt;

use super::identity::expiry;
use super::trust::Authorities;

/// On a host's context: the authorities that it trusts for clients.
pub(super) static CLIENT_TRUST: LazyLock<Index<SslContext, Authorities>> =
    LazyLock::new(|| SslContext::new_ex_index().expect("fails only when memory runs out"));

/// A client's certificate, which has been verified in this handshake or in its ticket's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientCertificate {
    /// The certificate itself.
    pub der: Vec<u8>,
    /// Its subject's common name.
    pub common_name: Option<String>,
    /// The end of its validity.
    pub expires: SystemTime,
    /// When the first certificate of its chain expires, the root included.
    pub(super) chain_expires: SystemTime,
    pub(super) verified_under: Authorities,
}

impl ClientCertificate {
    pub(super) fn of(ssl: &SslRef) -> Option<Self> {
        let certificate = ssl.is_server().then(|| ssl.peer_certificate())??;
        let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).last();
        Some(Self {
            der: certificate.to_der().ok()?,
            // Not `as_utf8`, which would stop at a NUL and so give another's name.
            common_name: common_name
                .map(|entry| String::from_utf8_lossy(entry.data().as_slice()).into()),
            expires: expiry(&certificate),
            chain_expires: ssl.session()?.hqrt_info().chain_expires?,
            verified_under: ssl.ssl_context().ex_data(*CLIENT_TRUST)?.clone(),
        })
    }
}
