//! The handshakes that a plan can name.

use std::fmt;
use std::time::Duration;

use anyhow::ensure;
use quic_hqrt::{
    Algorithm, Certificates, ClientConfig, ClientConfigBuilder, EarlyData, Handshake,
    HandshakeKind, Mode, Policy, ServerConfig, ServerConfigBuilder,
};
use serde::{Deserialize, Serialize};

use super::plan::Cell;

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
}

impl Scheme {
    pub(super) fn is_resumed(self) -> bool {
        !matches!(self, Self::ClassicalFull | Self::HqrtFull | Self::PqcFull)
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

    pub(super) fn signature(self) -> Algorithm {
        if self == Self::PqcFull { Algorithm::MlDsa44 } else { Algorithm::EcdsaP256 }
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

pub(super) fn server(
    cell: &Cell,
    certificates: &Certificates,
) -> anyhow::Result<ServerConfigBuilder> {
    let server = ServerConfig::builder(certificates.identity()?).policy(cell.scheme.policy());
    let server = server.groups(groups(cell)).classical_early_data(cell.scheme.is_classical());
    // Each cell measures one kind of hello, so the budget never runs out in the middle.
    let hops = if cell.scheme == Scheme::HqrtRekey { 0 } else { u16::MAX };
    Ok(server.compact_hops(hops).compact_lifetime(Duration::from_secs(7 * 24 * 3600)))
}

pub(super) fn client(
    cell: &Cell,
    certificates: &Certificates,
) -> anyhow::Result<ClientConfigBuilder> {
    let client = ClientConfig::builder().trust(certificates.trust()?).policy(cell.scheme.policy());
    let client = client.groups(groups(cell)).classical_early_data(cell.scheme.is_classical());
    Ok(client.compact_hops(u16::MAX).compact_lifetime(Duration::from_secs(7 * 24 * 3600)))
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
