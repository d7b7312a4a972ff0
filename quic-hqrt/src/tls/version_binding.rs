//! Binds a server's tickets to the QUIC version of their connection (RFC 9369 §5).

use std::sync::LazyLock;

use boring::error::ErrorStack;
use boring::ex_data::Index;
use boring::ssl::{ClientHello, SelectCertError, Ssl, SslContextBuilder, SslRef};
use boringssl_patches::ConnectionExt;

use crate::QuicVersion;

/// Settles the version from the ClientHello.
pub(crate) type Negotiation = fn(&mut ClientHello<'_>) -> Option<QuicVersion>;

static VERSION: LazyLock<Index<Ssl, QuicVersion>> =
    LazyLock::new(|| Ssl::new_ex_index().expect("fails only when memory runs out"));

pub(super) fn install(context: &mut SslContextBuilder, negotiate: Negotiation) {
    context.set_select_certificate_callback(move |mut hello| {
        let version = negotiate(&mut hello).ok_or(SelectCertError::ERROR)?;
        if !version.binding().is_empty() {
            hello.ssl_mut().set_ex_data(*VERSION, version);
        }
        apply(hello.ssl_mut()).map_err(|_| SelectCertError::ERROR)
    });
}

/// Call again when a connection has moved to another context, which undoes the binding.
pub(super) fn apply(ssl: &mut SslRef) -> Result<(), ErrorStack> {
    ssl.ex_data(*VERSION).copied().map_or(Ok(()), |version| ssl.bind_tickets_to(version.binding()))
}
