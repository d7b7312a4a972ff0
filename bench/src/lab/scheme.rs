//! The handshakes that a plan can name.

use std::fmt;

use quic_hqrt::benchmark_only::BenchmarkSignature;
use quic_hqrt::{Algorithm, Mode, Policy};
use serde::{Deserialize, Serialize};

use super::signature::Signature;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scheme {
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
    pub(crate) const IN_THE_PAPER: [Self; 4] =
        [Self::ClassicalEarly, Self::HqrtEarly, Self::PqcFull, Self::HybridFull];

    pub(crate) fn is_resumed(self) -> bool {
        !matches!(self, Self::ClassicalFull | Self::HqrtFull | Self::PqcFull | Self::HybridFull)
    }

    pub(super) fn is_classical(self) -> bool {
        matches!(self, Self::ClassicalEarly | Self::ClassicalFull)
    }

    pub(super) fn mode(self) -> Option<Mode> {
        match self {
            Self::HqrtEarly => Some(Mode::Inherit),
            Self::HqrtRekey | Self::HqrtFull => Some(Mode::Kem),
            _ => None,
        }
    }

    pub(super) fn policy(self) -> Policy {
        if self.mode().is_some() { Policy::Require } else { Policy::Off }
    }

    pub(crate) fn group(self) -> &'static str {
        if self.is_classical() { "X25519" } else { "X25519MLKEM768" }
    }

    pub(crate) fn signature(self) -> Signature {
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
