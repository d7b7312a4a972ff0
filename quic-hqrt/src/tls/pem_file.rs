//! Certificates and keys as people save them: PEM with a BOM, CRLF, indentation or text around the
//! blocks, or plain DER.

use std::path::Path;

use boring::x509::X509;
use zeroize::Zeroizing;

use crate::{SetupError, secret_file};

/// The system's whole set of roots is about 0.2 MiB.
const MAX_FILE_SIZE: u64 = 16 << 20;

const DER_SEQUENCE: u8 = 0x30;

/// The contents of a file, and what to call it in an error.
pub(super) struct PemFile {
    pub(super) name: String,
    contents: Zeroizing<Vec<u8>>,
}

pub(super) struct Block {
    /// Empty for a DER file.
    pub(super) label: String,
    pub(super) encrypted: bool,
    pub(super) der: Zeroizing<Vec<u8>>,
}

impl PemFile {
    pub(super) fn read(path: &Path) -> Result<Self, SetupError> {
        let contents = secret_file::read(path, MAX_FILE_SIZE).map_err(SetupError::file(path))?;
        Ok(Self { name: path.display().to_string(), contents })
    }

    pub(super) fn new(name: &str, contents: &[u8]) -> Self {
        Self { name: name.into(), contents: contents.to_vec().into() }
    }

    pub(super) fn error(&self, problem: impl ToString) -> SetupError {
        SetupError::malformed(&self.name, problem)
    }

    pub(super) fn blocks(&self) -> Result<Vec<Block>, SetupError> {
        // PEM is ASCII, so dropping every other kind of byte also reads UTF-16, which is what
        // PowerShell's redirection writes.
        let mut text = self.contents.clone();
        text.retain(|byte| byte.is_ascii() && *byte != 0);
        let begun = text.windows(10).filter(|window| window == b"-----BEGIN").count();
        if begun == 0 && self.contents.first() == Some(&DER_SEQUENCE) {
            return Ok(vec![Block {
                label: String::new(),
                encrypted: false,
                der: self.contents.clone(),
            }]);
        }

        let blocks = pem::parse_many(&*text).ok().filter(|blocks| blocks.len() == begun);
        let blocks =
            blocks.ok_or_else(|| self.error("has a PEM block that is cut off or damaged"))?;
        let convert = |block: pem::Pem| Block {
            label: block.tag().into(),
            encrypted: block.tag().starts_with("ENCRYPTED")
                || block.headers().get("DEK-Info").is_some(),
            der: block.into_contents().into(),
        };
        Ok(blocks.into_iter().map(convert).collect())
    }

    /// At least one certificate, in the file's order.
    pub(super) fn certificates(&self) -> Result<Vec<X509>, SetupError> {
        let mut certificates = Vec::new();
        for block in self.blocks()? {
            if block.label.is_empty() || block.label.ends_with("CERTIFICATE") {
                let number = certificates.len() + 1;
                let unreadable = |_| {
                    self.error(format!("has a certificate (number {number}) that cannot be read"))
                };
                certificates.push(X509::from_der(&block.der).map_err(unreadable)?);
            }
        }
        if certificates.is_empty() {
            return Err(self.error("holds no certificate; expected a \"BEGIN CERTIFICATE\" block"));
        }
        Ok(certificates)
    }
}
