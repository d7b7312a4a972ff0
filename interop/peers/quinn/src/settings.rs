//! What each case asks of quinn and rustls.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    ClientConfig, EndpointConfig, QlogConfig, QlogStream, ServerConfig, TransportConfig, VarInt,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ClientSessionStore, Resumption};
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{DigitallySignedStruct, KeyLogFile, SignatureScheme};

use crate::case::Case;

/// Outlasts the back-off of a run of lost probes.
const IDLE_TIMEOUT_MS: VarInt = VarInt::from_u32(120_000);

/// All connections share one file.
static QLOG: LazyLock<Option<QlogStream>> = LazyLock::new(|| {
    let file = File::create(Path::new(&std::env::var_os("QLOGDIR")?).join("quinn.sqlog")).ok()?;
    let mut config = QlogConfig::default();
    config.writer(Box::new(file));
    config.into_stream()
});

pub fn endpoint() -> EndpointConfig {
    let mut config = EndpointConfig::default();
    // tshark, which judges the cases, can miss packets whose fixed bit is clear.
    config.grease_quic_bit(false).supported_versions(vec![1]);
    config
}

/// Without a store for `tickets` the client never resumes.
pub fn client(case: Case, tickets: Option<Arc<dyn ClientSessionStore>>) -> Result<ClientConfig> {
    let provider = provider(case);
    let verifier = AnyChain(provider.signature_verification_algorithms);
    let mut tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    tls.alpn_protocols = case.alpn();
    tls.key_log = Arc::new(KeyLogFile::new());
    tls.enable_early_data = case == Case::ZeroRtt;
    tls.resumption = tickets.map_or_else(Resumption::disabled, Resumption::store);

    let tls = QuicClientConfig::with_initial(Arc::new(tls), initial_suite()?)?;
    let mut config = ClientConfig::new(Arc::new(tls));
    config.transport_config(transport(case));
    Ok(config)
}

pub fn server(case: Case) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_file_iter("/certs/cert.pem")
        .and_then(Iterator::collect)
        .context("cannot read /certs/cert.pem")?;
    let key =
        PrivateKeyDer::from_pem_file("/certs/priv.key").context("cannot read /certs/priv.key")?;
    let mut tls = rustls::ServerConfig::builder_with_provider(provider(case))
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    tls.alpn_protocols = case.alpn();
    tls.key_log = Arc::new(KeyLogFile::new());
    if case == Case::ZeroRtt {
        tls.max_early_data_size = u32::MAX;
    }

    let tls = QuicServerConfig::with_initial(Arc::new(tls), initial_suite()?)?;
    let mut config = ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(transport(case));
    Ok(config)
}

fn transport(case: Case) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .qlog_stream(QLOG.clone())
        .max_idle_timeout(Some(IDLE_TIMEOUT_MS.into()))
        // A link emulator would drop a bundle of datagrams as one.
        .enable_segmentation_offload(false)
        // Probes count against the 1-RTT bytes that `zerortt` allows.
        .mtu_discovery_config(None);
    if case == Case::MultiConnect {
        // With the default, a few lost Initials outlast the five seconds that some peers wait.
        config.initial_rtt(Duration::from_millis(100));
    }
    Arc::new(config)
}

fn provider(case: Case) -> Arc<CryptoProvider> {
    let mut provider = default_provider();
    if case == Case::ChaCha20 {
        provider.cipher_suites = vec![cipher_suite::TLS13_CHACHA20_POLY1305_SHA256];
    }
    Arc::new(provider)
}

/// Initial packets use AES-128-GCM even when the handshake does not offer it.
fn initial_suite() -> Result<rustls::quic::Suite> {
    let suite = cipher_suite::TLS13_AES_128_GCM_SHA256.tls13();
    suite.and_then(|suite| suite.quic_suite()).context("rustls has no AES-128-GCM for QUIC")
}

/// Checks the handshake's signature but not the chain: webpki refuses one as long as the nine
/// certificates of `amplificationlimit`.
#[derive(Debug)]
struct AnyChain(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyChain {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
