//! The handshakes that a plan can name.

use std::fmt;
use std::time::Duration;

use anyhow::ensure;
use quic_hqrt::benchmark_only::BenchmarkSignature;
use quic_hqrt::{
    Algorithm, ClientConfig, ClientConfigBuilder, EarlyData, Handshake, HandshakeKind, Mode,
    Policy, ServerConfig, ServerConfigBuilder,
};
use serde::{Deserialize, Serialize};

use super::plan::Cell;
use super::signature::{Credentials, Signature};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Scheme {
    #[serde(rename = "classical-0rtt")]
    ClassicalEarly,
    #[serde(rename = "mlkem-0rtt")]
    MlkemEarly,
    #[serde(rename = "hqrt-0rtt")]
    HqrtEarly,
    HqrtRekey,
    ClassicalFull,
    HqrtFull,
    PqcFull,
    HybridFull,
}

impl Scheme {
    pub(super) const IN_THE_PAPER: [Self; 4] =
        [Self::ClassicalEarly, Self::HqrtEarly, Self::PqcFull, Self::HybridFull];

    pub(super) fn is_resumed(self) -> bool {
        !matches!(self, Self::ClassicalFull | Self::HqrtFull | Self::PqcFull | Self::HybridFull)
    }

    fn is_classical(self) -> bool {
        matches!(self, Self::ClassicalEarly | Self::ClassicalFull)
    }

    fn mode(self) -> Option<Mode> {
        match self {
            Self::HqrtEarly => Some(Mode::Inherit),
            Self::HqrtRekey | Self::HqrtFull => Some(Mode::Kem),
            _ => None,
        }
    }

    fn policy(self) -> Policy {
        if self.mode().is_some() { Policy::Require } else { Policy::Off }
    }

    pub(super) fn group(self) -> &'static str {
        if self.is_classical() { "X25519" } else { "X25519MLKEM768" }
    }

    pub(super) fn signature(self) -> Signature {
        match self {
            Self::PqcFull => Signature::Standard(Algorithm::MlDsa44),
            Self::HybridFull => Signature::BenchmarkOnly(BenchmarkSignature::P256MlDsa44),
            _ => Signature::Standard(Algorithm::EcdsaP256),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// Both ends list X25519 too, as real ones do, and a compact hello needs it.
fn groups(cell: &Cell) -> String {
    format!("{}:X25519", cell.group)
}

/// A cell of compact hellos measures only those, so its budget must never run out.
const ENDLESS: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) fn server(cell: &Cell, credentials: &Credentials) -> ServerConfigBuilder {
    let server = ServerConfig::builder(credentials.identity.clone()).policy(cell.scheme.policy());
    let server = server.groups(groups(cell)).classical_early_data(cell.scheme.is_classical());
    match cell.scheme {
        Scheme::HqrtEarly => server.compact_hops(u16::MAX).compact_lifetime(ENDLESS),
        Scheme::HqrtRekey => server.compact_hops(0),
        _ => server,
    }
}

pub(super) fn client(cell: &Cell, credentials: &Credentials) -> ClientConfigBuilder {
    let client = ClientConfig::builder().trust(credentials.trust.clone());
    let client = client.policy(cell.scheme.policy()).groups(groups(cell));
    let client = client.classical_early_data(cell.scheme.is_classical());
    client.compact_hops(u16::MAX).compact_lifetime(ENDLESS)
}

/// Keeps a fallback from passing for the scheme. Loss may make early data stale, which is counted.
pub(super) fn check(cell: &Cell, handshake: &Handshake) -> anyhow::Result<()> {
    let scheme = cell.scheme;
    let is_as_planned = (handshake.kind == HandshakeKind::Resumed) == scheme.is_resumed()
        && handshake.hqrt == scheme.mode()
        && (handshake.early_data == EarlyData::NotOffered) != scheme.is_resumed()
        && (handshake.early_data != EarlyData::Refused || cell.loss_pct > 0.0)
        && (scheme == Scheme::HqrtEarly || handshake.group.eq_ignore_ascii_case(&cell.group));
    ensure!(is_as_planned, "a visit was not what the plan asks for, but a {handshake}");
    Ok(())
}
