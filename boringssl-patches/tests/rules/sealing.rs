//! H15's two kinds of ticket as the specification reads them, for QUIC and the host `a.test`.

use boring::aead::{AeadCtx, Algorithm};

/// That of `Key(1)`.
pub(crate) const TICKET_KEY: [u8; 32] = [1; 32];

const STATELESS: u8 = 1;
const SINGLE_USE: u8 = 2;
const NO_NONCE: [u8; 12] = [0; 12];

/// Where a single-use ticket's sealed ID and its sealed session begin.
const ID_AT: usize = 9;
const SESSION_AT: usize = ID_AT + 28;

fn aead(key: &[u8; 32]) -> AeadCtx {
    let siv = unsafe { Algorithm::from_ptr(boring_sys::EVP_aead_aes_256_gcm_siv()) };
    AeadCtx::new_default_tag(&siv, key).unwrap()
}

fn seal(key: &[u8; 32], nonce: &[u8], plaintext: &[u8], bindings: &[u8]) -> Vec<u8> {
    let (mut sealed, mut tag) = (plaintext.to_vec(), [0; 16]);
    aead(key).seal_in_place_mut(nonce, &mut sealed, &mut tag, bindings).unwrap();
    [&sealed[..], &tag].concat()
}

fn open(key: &[u8; 32], nonce: &[u8], sealed: &[u8], bindings: &[u8]) -> Option<Vec<u8>> {
    let (body, tag) = sealed.split_at(sealed.len() - 16);
    let mut plaintext = body.to_vec();
    aead(key).open_in_place_mut(nonce, &mut plaintext, tag, bindings).ok()?;
    Some(plaintext)
}

fn bindings(version: u8) -> Vec<u8> {
    [&[version][..], b"\x01\x00\x00a.test"].concat()
}

/// The key of one single-use ticket's session.
pub(crate) fn mix(ticket_key: &[u8; 32], secret: &[u8; 32]) -> [u8; 32] {
    let (both, label, mut key) =
        ([*ticket_key, *secret].concat(), b"HQRT single-use ticket", [0; 32]);
    let done = unsafe {
        boring_sys::HKDF(
            key.as_mut_ptr(),
            key.len(),
            boring_sys::EVP_sha256(),
            both.as_ptr(),
            both.len(),
            std::ptr::null(),
            0,
            label.as_ptr(),
            label.len(),
        )
    };
    assert_eq!(done, 1);
    key
}

pub(crate) fn open_id(ticket: &[u8]) -> Option<Vec<u8>> {
    open(&TICKET_KEY, &NO_NONCE, &ticket[ID_AT..SESSION_AT], &[SINGLE_USE])
}

pub(crate) fn open_single_use(ticket: &[u8], key: &[u8; 32]) -> Option<Vec<u8>> {
    open(key, &NO_NONCE, &ticket[SESSION_AT..], &bindings(SINGLE_USE))
}

/// `ticket` with another session.
pub(crate) fn reseal_single_use(ticket: &[u8], key: &[u8; 32], session: &[u8]) -> Vec<u8> {
    [&ticket[..SESSION_AT], &seal(key, &NO_NONCE, session, &bindings(SINGLE_USE))].concat()
}

pub(crate) fn open_stateless(ticket: &[u8]) -> Option<Vec<u8>> {
    open(&TICKET_KEY, &ticket[9..21], &ticket[21..], &bindings(STATELESS))
}

pub(crate) fn seal_stateless(session: &[u8]) -> Vec<u8> {
    let (name, nonce) = ([1; 8], [7; 12]);
    let sealed = seal(&TICKET_KEY, &nonce, session, &bindings(STATELESS));
    [&[STATELESS][..], &name, &nonce, &sealed].concat()
}
