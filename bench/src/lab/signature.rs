//! The signature schemes that a plan can name.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;
use itertools::Itertools;
use quic_hqrt::benchmark_only::{self, BenchmarkSignature};
use quic_hqrt::{Algorithm, Certificates, Identity, Trust};

use crate::scheme::HOST;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signature {
    Standard(Algorithm),
    BenchmarkOnly(BenchmarkSignature),
}

#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) identity: Identity,
    pub(crate) trust: Trust,
}

impl Signature {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        use BenchmarkSignature::{Falcon512, P256MlDsa44, SphincsSha2_128f};
        let others = [P256MlDsa44, Falcon512, SphincsSha2_128f].map(Self::BenchmarkOnly);
        Algorithm::ALL.iter().copied().map(Self::Standard).chain(others)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Standard(algorithm) => algorithm.as_str(),
            Self::BenchmarkOnly(signature) => signature.as_str(),
        }
    }

    pub(crate) fn issue(self, intermediates: usize) -> anyhow::Result<Credentials> {
        let request = Certificates::request([HOST]).intermediates(intermediates);
        let (identity, trust) = match self {
            Self::Standard(algorithm) => {
                let certificates = request.algorithm(algorithm).issue()?;
                (certificates.identity()?, certificates.trust()?)
            }
            Self::BenchmarkOnly(signature) => benchmark_only::issue(&request, signature)?,
        };
        Ok(Credentials { identity, trust })
    }
}

impl FromStr for Signature {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let found = Self::all().find(|known| known.as_str().eq_ignore_ascii_case(name));
        found.with_context(|| format!("expected one of {}", Self::all().join(", ")))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}
