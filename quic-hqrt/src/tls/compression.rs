//! Certificate compression (RFC 8879).

use std::io::{self, Write};
use std::sync::Mutex;

use boring::error::ErrorStack;
use boring::ssl::{CertificateCompressionAlgorithm, CertificateCompressor, SslContextBuilder};
use flate2::Compression;
use flate2::bufread::{ZlibDecoder, ZlibEncoder};

use crate::sync::lock;

/// The best levels are many times slower, and save only a few bytes of a chain.
const BROTLI_QUALITY: u32 = 9;
const BROTLI_WINDOW_BITS: u32 = 16;

/// Chromium offers only Brotli, and Safari only zlib.
pub(super) fn install_on_server(context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    context.add_certificate_compression_algorithm(Brotli::default())?;
    context.add_certificate_compression_algorithm(Zlib::default())
}

/// Only zlib, whose decoder takes a fixed 32 KiB whatever the server sends.
pub(super) fn install_on_client(context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    context.add_certificate_compression_algorithm(Inflate)
}

/// libssl asks at each full handshake, and a context's message hardly ever changes.
#[derive(Default)]
struct LastMessage(Mutex<Option<(Vec<u8>, Vec<u8>)>>);

#[derive(Default)]
struct Brotli(LastMessage);

#[derive(Default)]
struct Zlib(LastMessage);

struct Inflate;

impl LastMessage {
    fn write<R: io::Read>(
        &self,
        message: &[u8],
        output: &mut impl Write,
        encoder: impl FnOnce() -> R,
    ) -> io::Result<()> {
        let mut last = lock(&self.0);
        if let Some((_, compressed)) = last.as_ref().filter(|(plain, _)| plain == message) {
            return output.write_all(compressed);
        }
        let mut compressed = Vec::new();
        encoder().read_to_end(&mut compressed)?;
        output.write_all(&last.insert((message.into(), compressed)).1)
    }
}

impl CertificateCompressor for Brotli {
    const ALGORITHM: CertificateCompressionAlgorithm = CertificateCompressionAlgorithm::BROTLI;
    const CAN_COMPRESS: bool = true;
    const CAN_DECOMPRESS: bool = false;

    fn compress<W: Write>(&self, input: &[u8], output: &mut W) -> io::Result<()> {
        let encoder =
            || brotli::CompressorReader::new(input, 4096, BROTLI_QUALITY, BROTLI_WINDOW_BITS);
        self.0.write(input, output, encoder)
    }
}

impl CertificateCompressor for Zlib {
    const ALGORITHM: CertificateCompressionAlgorithm = CertificateCompressionAlgorithm::ZLIB;
    const CAN_COMPRESS: bool = true;
    const CAN_DECOMPRESS: bool = false;

    fn compress<W: Write>(&self, input: &[u8], output: &mut W) -> io::Result<()> {
        self.0.write(input, output, || ZlibEncoder::new(input, Compression::best()))
    }
}

impl CertificateCompressor for Inflate {
    const ALGORITHM: CertificateCompressionAlgorithm = CertificateCompressionAlgorithm::ZLIB;
    const CAN_COMPRESS: bool = false;
    const CAN_DECOMPRESS: bool = true;

    /// `output` has the declared length, which libssl limits, so a bomb fails there.
    fn decompress<W: Write>(&self, input: &[u8], output: &mut W) -> io::Result<()> {
        io::copy(&mut ZlibDecoder::new(input), output).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_message_comes_back_whole_and_a_longer_one_does_not_fit() {
        let (brotli, zlib) = (Brotli::default(), Zlib::default());
        for message in [[1; 900], [1; 900], [2; 900]] {
            let (mut small, mut back) = (Vec::new(), Vec::new());
            brotli.compress(&message, &mut small).unwrap();
            brotli::BrotliDecompress(&mut &small[..], &mut back).unwrap();
            assert!(small.len() < 100 && back == message);

            let (mut small, mut back) = (Vec::new(), [0; 900]);
            zlib.compress(&message, &mut small).unwrap();
            assert!(Inflate.decompress(&small, &mut &mut back[..899]).is_err());
            Inflate.decompress(&small, &mut &mut back[..]).unwrap();
            assert!(small.len() < 100 && back == message);
        }
    }
}
