//! Random bytes for keys, nonces and IDs.

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    boring::rand::rand_bytes(&mut bytes).expect("RAND_bytes aborts rather than fail");
    bytes
}
