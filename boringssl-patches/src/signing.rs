//! What [`boring`] lacks for issuing ML-DSA and Ed25519 certificates.

use boring::error::ErrorStack;
use boring::hash::MessageDigest;
use boring::pkey::{PKey, PKeyRef, Private};
use boring::x509::X509Builder;
use foreign_types::ForeignType;

/// The parameter sets of FIPS 204.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum MlDsa {
    MlDsa44,
    MlDsa65,
    MlDsa87,
}

/// Makes an ML-DSA key.
pub fn generate_ml_dsa(parameters: MlDsa) -> Result<PKey<Private>, ErrorStack> {
    // SAFETY: the algorithms are static, and the new key's one reference moves to the result.
    unsafe {
        let key = boring_sys::EVP_PKEY_generate_from_alg(match parameters {
            MlDsa::MlDsa44 => boring_sys::EVP_pkey_ml_dsa_44(),
            MlDsa::MlDsa65 => boring_sys::EVP_pkey_ml_dsa_65(),
            MlDsa::MlDsa87 => boring_sys::EVP_pkey_ml_dsa_87(),
        });
        if key.is_null() { Err(ErrorStack::get()) } else { Ok(PKey::from_ptr(key)) }
    }
}

/// Signs a certificate with a key that takes no separate digest: Ed25519 or ML-DSA.
pub fn sign_without_digest(
    certificate: &mut X509Builder,
    key: &PKeyRef<Private>,
) -> Result<(), ErrorStack> {
    // SAFETY: only `X509_sign` sees the null digest, and it allows one.
    let none = unsafe { MessageDigest::from_ptr(std::ptr::null()) };
    certificate.sign(key, none)
}
