//! The TLS settings that client and server share.

use std::io::Write;
use std::path::Path;

use boring::ssl::{SslContextBuilder, SslMethod, SslMode, SslVersion};
use boringssl_patches::{ContextExt, Policy, Settings};
use zeroize::Zeroizing;

use super::CipherSuite;
use crate::clock::TlsClock;
use crate::{SetupError, secret_file};

const DEFAULT_GROUPS: &str = "X25519MLKEM768:X25519:P-256:P-384";

/// For TLS 1.2, which only TCP can carry: forward secrecy and an AEAD, or nothing.
const TLS12_CIPHERS: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Strength {
    Classical,
    PostQuantum,
    Hqrt,
}

const HQC_GROUP: &str = "X25519HQC128";

/// BoringSSL's name for each group, its IANA name where that differs, and what it counts as (H1).
const GROUPS: &[(&str, &str, Strength)] = &[
    ("X25519MLKEM768", "", Strength::Hqrt),
    ("SecP256r1MLKEM768", "", Strength::Hqrt),
    ("SecP384r1MLKEM1024", "", Strength::Hqrt),
    (HQC_GROUP, "", Strength::Hqrt),
    ("MLKEM512", "", Strength::PostQuantum),
    ("MLKEM768", "", Strength::PostQuantum),
    ("MLKEM1024", "", Strength::PostQuantum),
    ("X25519", "", Strength::Classical),
    ("P-256", "secp256r1", Strength::Classical),
    ("P-384", "secp384r1", Strength::Classical),
    ("P-521", "secp521r1", Strength::Classical),
];

/// IANA's codes, by which a ticket names its root group (H7).
const POST_QUANTUM_CODES: &[(&str, u16)] = &[
    ("X25519MLKEM768", 0x11ec),
    ("SecP256r1MLKEM768", 0x11eb),
    ("SecP384r1MLKEM1024", 0x11ed),
    (HQC_GROUP, 0xfea3),
    ("MLKEM512", 0x0200),
    ("MLKEM768", 0x0201),
    ("MLKEM1024", 0x0202),
];

fn nameable_groups() -> impl Iterator<Item = &'static (&'static str, &'static str, Strength)> {
    #[cfg(feature = "benchmark-algorithms")]
    let has_hqc = super::benchmark_only::is_hqc_allowed();
    #[cfg(not(feature = "benchmark-algorithms"))]
    let has_hqc = false;
    GROUPS.iter().filter(move |group| has_hqc || group.0 != HQC_GROUP)
}

pub(super) fn is_post_quantum(group: &str) -> bool {
    GROUPS.iter().any(|(name, _, strength)| *name == group && *strength > Strength::Classical)
}

#[derive(Clone, Debug)]
pub(crate) struct TlsOptions {
    pub(crate) hqrt: Settings,
    pub(crate) groups: String,
    /// `None` leaves the choice to libssl, which goes by the processor.
    pub(crate) cipher_suites: Option<Vec<CipherSuite>>,
    pub(crate) alpn: Vec<Vec<u8>>,
    pub(crate) early_data: bool,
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
            is_dtls: false,
        }
    }
}

impl TlsOptions {
    pub(crate) fn for_dtls(self) -> Self {
        Self { is_dtls: true, ..self }
    }

    pub(super) fn context(&self, key_log: Option<&Path>) -> Result<SslContextBuilder, SetupError> {
        // libssl's DTLS 1.2 server cannot make a client prove its address.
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
        if let Some(path) = key_log {
            let file = secret_file::open_for_append(path).map_err(SetupError::file(path))?;
            context.set_keylog_callback(move |_, line| {
                // One write, so that lines from several processes do not mix.
                if let Err(error) =
                    (&file).write_all(Zeroizing::new([line, "\n"].concat()).as_bytes())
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
        let names = self.checked_groups()?;
        let is_enabled = |name| names.split(':').any(|enabled| enabled == name);
        Ok(POST_QUANTUM_CODES
            .iter()
            .filter(|group| is_enabled(group.0))
            .map(|group| group.1)
            .collect())
    }

    pub(super) fn checked_groups(&self) -> Result<String, SetupError> {
        let needed = match self.hqrt.policy {
            Policy::Off | Policy::Prefer => Strength::Classical,
            Policy::RequirePq => Strength::PostQuantum,
            Policy::Require => Strength::Hqrt,
        };
        let (mut names, mut satisfied) = (Vec::new(), false);
        for given in self.groups.split([':', ',', ' ']).filter(|given| !given.is_empty()) {
            let is_given = |name: &str| name.eq_ignore_ascii_case(given);
            let Some((name, _, strength)) =
                nameable_groups().find(|(name, iana, _)| is_given(name) || is_given(iana))
            else {
                let known: Vec<_> = nameable_groups().map(|group| group.0).collect();
                return Err(SetupError::Setting(format!(
                    "unknown group {given:?}; expected {}",
                    known.join(", ")
                )));
            };
            satisfied |= *strength >= needed;
            if !names.contains(name) {
                names.push(name);
            }
        }
        if !satisfied {
            let (groups, policy) = (&self.groups, self.hqrt.policy);
            return Err(SetupError::Setting(format!(
                "no group in {groups:?} meets the policy {policy}; add X25519MLKEM768"
            )));
        }
        Ok(names.join(":"))
    }
}
