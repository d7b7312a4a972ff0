//! Which certificates a peer may show.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use boring::error::ErrorStack;
use boring::sha::{Sha256, sha256};
use boring::ssl::{SslContextBuilder, SslVerifyMode};
use boring::x509::X509;
use boring::x509::verify::X509VerifyFlags;

use super::pem_file::PemFile;
use crate::SetupError;

/// The digests of the certificates that a host trusts for clients.
pub(super) type Authorities = Arc<BTreeSet<[u8; 32]>>;

const MAX_NAMED_AUTHORITIES: usize = 32;

/// Which certificates a peer may show. The default is [`Trust::system`].
#[derive(Clone, Debug, Default)]
pub struct Trust(Anchors);

#[derive(Clone, Debug, Default)]
enum Anchors {
    #[default]
    System,
    Only(Vec<X509>),
    Anyone,
    #[cfg(feature = "benchmark-algorithms")]
    Benchmark(X509, boringssl_patches::BenchmarkSignature),
}

impl Trust {
    /// The operating system's roots, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn system() -> Self {
        Self(Anchors::System)
    }

    /// The certificates in a file, and no others.
    pub fn from_pem_file(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        Ok(Self(Anchors::Only(PemFile::read(path.as_ref())?.certificates()?)))
    }

    /// Like [`from_pem_file`](Self::from_pem_file), from memory.
    pub fn from_pem(pem: &[u8]) -> Result<Self, SetupError> {
        Ok(Self(Anchors::Only(PemFile::new("the trusted certificate", pem).certificates()?)))
    }

    /// No verification: anyone on the path can pose as the server. Tickets got this way are never
    /// used by a client that verifies.
    pub fn dangerously_anyone() -> Self {
        Self(Anchors::Anyone)
    }

    #[cfg(feature = "benchmark-algorithms")]
    pub(super) fn for_benchmark(
        authority: X509,
        signature: boringssl_patches::BenchmarkSignature,
    ) -> Self {
        Self(Anchors::Benchmark(authority, signature))
    }

    /// Like [`install`](Self::install), on a server, whose tickets it binds to these settings.
    pub(super) fn install_for_clients(
        &self,
        context: &mut SslContextBuilder,
    ) -> Result<Authorities, SetupError> {
        let Anchors::Only(authorities) = &self.0 else {
            let problem = "client certificates need a list of the authorities that issue them";
            return Err(SetupError::Setting(problem.into()));
        };
        // The names help a browser to choose. A long list would not fit in the request.
        if authorities.len() <= MAX_NAMED_AUTHORITIES {
            for authority in authorities {
                context.add_client_ca(authority).map_err(SetupError::tls)?;
            }
        }
        // H15: a resumption shows no certificate, so its ticket must end with the trust.
        let fingerprint = sha256(self.install(context)?.as_bytes());
        context.set_session_id_context(&fingerprint).map_err(SetupError::tls)?;
        let digests =
            authorities.iter().map(|authority| authority.to_der().map(|der| sha256(&der)));
        digests.collect::<Result<_, _>>().map(Arc::new).map_err(SetupError::tls)
    }

    /// Returns a fingerprint of these settings. A resumption shows no certificate, so a ticket is
    /// only as good as the settings that got it.
    pub(super) fn install(&self, context: &mut SslContextBuilder) -> Result<String, SetupError> {
        let mut fingerprint = Sha256::new();
        if !matches!(self.0, Anchors::Anyone) {
            context.set_verify(SslVerifyMode::PEER);
        }
        match &self.0 {
            Anchors::Anyone => return Ok("anyone".into()),
            Anchors::Only(certificates) => {
                add(context, certificates, &mut fingerprint).map_err(SetupError::tls)?;
            }
            #[cfg(feature = "benchmark-algorithms")]
            Anchors::Benchmark(authority, signature) => {
                add(context, std::slice::from_ref(authority), &mut fingerprint)
                    .and_then(|()| signature.demand(context))
                    .map_err(SetupError::tls)?;
            }
            Anchors::System => {
                let found = openssl_probe::probe();
                if let Some(file) = &found.cert_file {
                    let certificates = PemFile::read(file)?.certificates()?;
                    add(context, &certificates, &mut fingerprint).map_err(SetupError::tls)?;
                }
                if let Some(folder) = &found.cert_dir {
                    context.load_verify_locations(None, Some(folder)).map_err(SetupError::tls)?;
                    fingerprint.update(folder.as_os_str().as_encoded_bytes());
                }
            }
        }
        // As in curl, trusting an intermediate or the leaf itself is enough.
        context.cert_store_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN);
        Ok(BASE64_URL_SAFE_NO_PAD.encode(&fingerprint.finish()[..18]))
    }
}

fn add(
    context: &mut SslContextBuilder,
    certificates: &[X509],
    fingerprint: &mut Sha256,
) -> Result<(), ErrorStack> {
    for certificate in certificates {
        fingerprint.update(&certificate.to_der()?);
        context.cert_store_mut().add_cert(certificate.clone())?;
    }
    Ok(())
}
