//! The TLS settings that client and server share.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use boring::ssl::{SslContextBuilder, SslMethod, SslMode, SslSignatureAlgorithm, SslVersion};
use boringssl_patches::{ContextExt, Settings};
use zeroize::Zeroizing;

use super::{CipherSuite, groups};
use crate::clock::TlsClock;
use crate::{SetupError, secret_file};

const DEFAULT_GROUPS: &str = "X25519MLKEM768:X25519:P-256:P-384";

/// For TLS 1.2, which only TCP can carry: forward secrecy and an AEAD, or nothing.
const TLS12_CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";

/// ML-DSA-44, 65 and 87; ECDSA; Ed25519; RSA-PSS; and PKCS#1, which TLS 1.3 allows in certificates.
const SIGNATURE_SCHEMES: [u16; 13] = [
    0x0904, 0x0905, 0x0906, 0x0403, 0x0503, 0x0603, 0x0807, 0x0804, 0x0805, 0x0806, 0x0401, 0x0501,
    0x0601,
];

/// An open key log, so that a server's many contexts take one descriptor.
#[derive(Clone)]
pub(crate) struct KeyLog(Arc<File>);

impl KeyLog {
    pub(crate) fn open(path: &Path) -> Result<Self, SetupError> {
        Ok(Self(secret_file::open_for_append(path).map_err(SetupError::file(path))?.into()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TlsOptions {
    pub(crate) hqrt: Settings,
    pub(crate) groups: String,
    /// `None` leaves the choice to libssl, which goes by the processor.
    pub(crate) cipher_suites: Option<Vec<CipherSuite>>,
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) early_data: bool,
    pub(crate) compresses_certificates: bool,
    pub(crate) is_dtls: bool,
}

impl Default for TlsOptions {
    fn default() -> Self {
        Self {
            hqrt: Settings::default(),
            groups: DEFAULT_GROUPS.into(),
            cipher_suites: None,
            alpn: vec![b"h3".into()],
            early_data: true,
            compresses_certificates: true,
            is_dtls: false,
        }
    }
}

impl TlsOptions {
    pub(crate) fn for_dtls(self) -> Self {
        Self { is_dtls: true, ..self }
    }

    pub(super) fn context(
        &self,
        key_log: Option<&KeyLog>,
    ) -> Result<SslContextBuilder, SetupError> {
        // libssl's DTLS 1.2 server cannot make a client validate its address.
        let (method, oldest) = match self.is_dtls {
            true => (SslMethod::dtls(), SslVersion::DTLS1_3),
            false => (SslMethod::tls(), SslVersion::TLS1_2),
        };
        let mut context = SslContextBuilder::new(method).map_err(SetupError::tls)?;
        context.set_hqrt(&self.hqrt).map_err(SetupError::tls)?;
        context.set_curves_list(&self.checked_groups()?).map_err(SetupError::tls)?;
        context.set_early_data_enabled(self.early_data);
        context.set_min_proto_version(Some(oldest)).map_err(SetupError::tls)?;
        context.set_max_proto_version(self.is_dtls.then_some(oldest)).map_err(SetupError::tls)?;
        context.set_cipher_list(TLS12_CIPHERS).map_err(SetupError::tls)?;
        // A connection keeps the list of the context that it began in, whichever host it moves to.
        context
            .set_verify_algorithm_prefs(&SIGNATURE_SCHEMES.map(SslSignatureAlgorithm::from))
            .map_err(SetupError::tls)?;
        if let Some(codes) = self.cipher_suite_codes() {
            // To libssl an empty list means all.
            if codes.is_empty() {
                return Err(SetupError::Setting("at least one cipher suite is needed".into()));
            }
            context.set_tls13_cipher_suites(&codes).map_err(SetupError::tls)?;
        }
        context.set_clock::<TlsClock>();
        #[cfg(feature = "benchmark-algorithms")]
        boringssl_patches::watch_messages(&mut context);
        // What `AsyncWrite` allows its callers.
        context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        if let Some(KeyLog(file)) = key_log.cloned() {
            context.set_keylog_callback(move |_, line| {
                // One write, so that lines from several processes do not mix.
                if let Err(error) =
                    (&*file).write_all(Zeroizing::new([line, "\n"].concat()).as_bytes())
                {
                    tracing::warn!("cannot write the key log: {error}");
                }
            });
        }
        Ok(context)
    }

    pub(super) fn cipher_suite_codes(&self) -> Option<Vec<u16>> {
        Some(self.cipher_suites.as_ref()?.iter().map(|suite| *suite as u16).collect())
    }

    /// The protocols in ALPN's wire format.
    pub(super) fn alpn_list(&self) -> Result<Vec<u8>, SetupError> {
        let mut list = Vec::new();
        for protocol in &self.alpn {
            let length = u8::try_from(protocol.len()).ok().filter(|length| *length > 0);
            list.push(length.ok_or_else(|| {
                SetupError::Setting("an ALPN protocol must have 1 to 255 bytes".into())
            })?);
            list.extend(protocol);
        }
        Ok(list)
    }

    /// The codes of the post-quantum groups that are enabled.
    pub(super) fn post_quantum_groups(&self) -> Result<Vec<u16>, SetupError> {
        let groups = groups::parse(&self.groups, self.hqrt.policy)?;
        Ok(groups.iter().filter(|group| group.is_post_quantum()).map(|group| group.code).collect())
    }

    pub(super) fn checked_groups(&self) -> Result<String, SetupError> {
        let groups = groups::parse(&self.groups, self.hqrt.policy)?;
        Ok(groups.iter().map(|group| group.name).collect::<Vec<_>>().join(":"))
    }
}
