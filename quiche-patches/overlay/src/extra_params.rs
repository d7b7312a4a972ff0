//! The transport parameters that [`crate::TransportParams`] has no field for.

use octets::Octets;

use crate::{Error, Result};

pub(crate) const PREFERRED_ADDRESS: u8 = 0x0d;
pub(crate) const VERSION_INFORMATION: u8 = 0x11;

/// The value of one parameter among those that the peer sent.
pub(crate) fn find(encoded: &[u8], wanted: u8) -> Result<Option<&[u8]>> {
    let mut params = Octets::with_slice(encoded);
    while params.cap() > 0 {
        let (id, value) = params
            .get_varint()
            .and_then(|id| Ok((id, params.get_bytes_with_varint_length()?)))
            .map_err(|_| Error::InvalidTransportParam)?;
        if id == u64::from(wanted) {
            return Ok(Some(value.buf()));
        }
    }
    Ok(None)
}

/// One parameter. Ours are all short enough for a length of one byte.
pub(crate) fn encode(id: u8, value: &[u8]) -> Vec<u8> {
    debug_assert!(value.len() < 64);
    [&[id, value.len() as u8], value].concat()
}
