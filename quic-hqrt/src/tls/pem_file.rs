//! Certificates and keys as people save them: PEM with a BOM, CRLF, indentation or text around the
//! blocks, or plain DER.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use boring::sha::sha256;
use boring::x509::X509;
use zeroize::Zeroizing;

use crate::{SetupError, secret_file};

/// The system's whole set of roots is about 0.2 MiB.
const MAX_FILE_SIZE: u64 = 16 << 20;

const DER_SEQUENCE: u8 = 0x30;
const BEGIN: &str = "-----BEGIN";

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

impl Block {
    /// Reads what follows [`BEGIN`]. The PEM crates would leave copies of a key in freed memory.
    fn parse(text: &str) -> Option<Self> {
        let (label, rest) = text.strip_prefix(' ')?.split_once("-----")?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----"))?;
        // The data follows the last header (RFC 1421 §4.6), if there is any.
        let data = match body.rsplit_once(':') {
            Some((_, rest)) => rest.split_once(['\r', '\n'])?.1,
            None => body,
        };
        let mut base64 = Zeroizing::new(data.as_bytes().to_vec());
        base64.retain(u8::is_ascii_graphic);
        let mut der = Zeroizing::new(Vec::with_capacity(base64.len() + 3));
        BASE64_STANDARD.decode_vec(&*base64, &mut der).ok()?;
        let encrypted = label.starts_with("ENCRYPTED") || body.contains("DEK-Info:");
        (!label.is_empty()).then(|| Self { label: label.into(), encrypted, der })
    }
}

impl PemFile {
    pub(super) fn read(path: &Path) -> Result<Self, SetupError> {
        let contents = secret_file::read(path, MAX_FILE_SIZE).map_err(SetupError::file(path))?;
        Ok(Self { name: path.display().to_string(), contents })
    }

    pub(super) fn new(name: &str, contents: &[u8]) -> Self {
        Self { name: name.into(), contents: contents.to_vec().into() }
    }

    pub(super) fn digest(&self) -> [u8; 32] {
        sha256(&self.contents)
    }

    pub(super) fn error(&self, problem: impl ToString) -> SetupError {
        SetupError::malformed(&self.name, problem)
    }

    pub(super) fn blocks(&self) -> Result<Vec<Block>, SetupError> {
        let text = secret_file::decode_text(&self.contents);
        if !text.contains(BEGIN) && self.contents.first() == Some(&DER_SEQUENCE) {
            return Ok(vec![Block {
                label: String::new(),
                encrypted: false,
                der: self.contents.clone(),
            }]);
        }

        let blocks = text.split(BEGIN).skip(1).map(Block::parse).collect::<Option<_>>();
        blocks.ok_or_else(|| self.error("has a PEM block that is cut off or damaged"))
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
