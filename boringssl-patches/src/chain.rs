//! What choosing a certificate's chain needs, and [`boring`] leaves out.

use boring::error::ErrorStack;
use boring::stack::{Stack, StackRef};
use boring::x509::{X509, X509NameRef, X509Ref, X509StoreContextRef};
use foreign_types::{ForeignType, ForeignTypeRef};

use crate::context::sealed::Sealed;

/// For a callback that takes the place of libssl's call to the verifier.
pub trait VerifyExt: Sealed {
    /// The trusted certificates that have this subject.
    fn trusted_named(&mut self, subject: &X509NameRef) -> Vec<X509>;

    /// Verifies the peer's certificate as if it had sent `intermediates`, and as if only `anchors`
    /// were trusted.
    fn verify_with(
        &mut self,
        intermediates: &StackRef<X509>,
        anchors: &StackRef<X509>,
    ) -> Result<bool, ErrorStack>;
}

/// What a certificate's extensions allow.
pub trait CertificateExt: Sealed {
    /// Whether a trust anchor may issue certificates. A root from before basic constraints may.
    fn may_issue(&self) -> bool;

    /// How many intermediates may stand below it.
    fn path_length(&self) -> Option<usize>;

    /// Whether its extended key usage, if it has one, includes TLS servers, or else TLS clients.
    fn allows_tls(&self, for_server: bool) -> bool;

    /// Whether it limits the names below it.
    fn has_name_constraints(&self) -> bool;
}

impl VerifyExt for X509StoreContextRef {
    fn trusted_named(&mut self, subject: &X509NameRef) -> Vec<X509> {
        // SAFETY: both are valid for the call, and the result and its references are ours.
        unsafe {
            let found = boring_sys::X509_STORE_CTX_get1_certs(self.as_ptr(), subject.as_ptr());
            if found.is_null() { Vec::new() } else { Stack::from_ptr(found).into_iter().collect() }
        }
    }

    fn verify_with(
        &mut self,
        intermediates: &StackRef<X509>,
        anchors: &StackRef<X509>,
    ) -> Result<bool, ErrorStack> {
        let context = self.as_ptr();
        // SAFETY: the context only borrows the stacks, and has let go of them before this returns.
        // The chain that it builds holds references of its own.
        unsafe {
            let sent = boring_sys::X509_STORE_CTX_get0_untrusted(context);
            boring_sys::X509_STORE_CTX_set_chain(context, intermediates.as_ptr());
            boring_sys::X509_STORE_CTX_set0_trusted_stack(context, anchors.as_ptr());
            let result = self.verify_cert();
            boring_sys::X509_STORE_CTX_set0_trusted_stack(context, std::ptr::null_mut());
            boring_sys::X509_STORE_CTX_set_chain(context, sent);
            result
        }
    }
}

impl CertificateExt for X509Ref {
    fn may_issue(&self) -> bool {
        // SAFETY: the certificate is valid.
        let flags = unsafe { boring_sys::X509_get_extension_flags(self.as_ptr()) };
        let has = |flag| flags & flag as u32 != 0;
        // Whether a key usage allows signing certificates is part of finding an issuer.
        match has(boring_sys::EXFLAG_BCONS) {
            true => has(boring_sys::EXFLAG_CA),
            false => {
                has(boring_sys::EXFLAG_KUSAGE)
                    || (has(boring_sys::EXFLAG_V1) && has(boring_sys::EXFLAG_SI))
            }
        }
    }

    fn path_length(&self) -> Option<usize> {
        // SAFETY: the certificate is valid.
        unsafe { boring_sys::X509_get_pathlen(self.as_ptr()) }.try_into().ok()
    }

    fn allows_tls(&self, for_server: bool) -> bool {
        let role = if for_server { boring_sys::XKU_SSL_SERVER } else { boring_sys::XKU_SSL_CLIENT };
        // SAFETY: the certificate is valid. Without the extension, every bit is set.
        let usage = unsafe { boring_sys::X509_get_extended_key_usage(self.as_ptr()) };
        usage & role as u32 != 0
    }

    fn has_name_constraints(&self) -> bool {
        // SAFETY: the certificate is valid.
        unsafe {
            boring_sys::X509_get_ext_by_NID(self.as_ptr(), boring_sys::NID_name_constraints, -1)
                >= 0
        }
    }
}
