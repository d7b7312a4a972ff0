//! Algorithms for measurements, which are not fit for service. No name in a configuration and no
//! certificate in a file reaches them unless the program has called this module.

use std::sync::atomic::Ordering;

use boring::error::ErrorStack;
use boring::pkey::{PKey, Private};
use boring::x509::{X509, X509Builder};
pub use boringssl_patches::BenchmarkSignature;

use super::certificates::Signing;
use super::groups::IS_HQC_ALLOWED;
use super::{CertificateRequest, Identity, Trust};
use crate::SetupError;

/// Lets this process name the group `X25519HQC128`. liboqs's HQC has had advisories.
pub fn allow_hqc() {
    IS_HQC_ALLOWED.store(true, Ordering::Relaxed);
}

/// A chain with `signature` throughout, in place of the request's algorithm, and the trust for it.
///
/// # Errors
/// As [`CertificateRequest::issue`].
pub fn issue(
    request: &CertificateRequest,
    signature: BenchmarkSignature,
) -> Result<(Identity, Trust), SetupError> {
    let (authority, identity) = request.issue_chain(&signature)?;
    Ok((identity, Trust::for_benchmark(authority, signature)?))
}

impl Signing for BenchmarkSignature {
    fn generate(&self) -> Result<PKey<Private>, ErrorStack> {
        BenchmarkSignature::generate(*self)
    }

    fn sign(&self, certificate: X509Builder, key: &PKey<Private>) -> Result<X509, ErrorStack> {
        let mut certificate = certificate.build();
        BenchmarkSignature::sign(&mut certificate, key)?;
        Ok(certificate)
    }
}
