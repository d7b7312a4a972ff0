//! Access to secrets, for tests. The C side of it is not compiled into release builds, where these
//! functions panic.

use boring::ssl::SslRef;

/// Key-log label of the X25519 or ECDH shared secret.
pub const CLASSICAL_SECRET: &str = "HQRT_TEST_CLASSICAL_SECRET";
/// Key-log label of the resumption master secret.
pub const RESUMPTION_SECRET: &str = "HQRT_TEST_RESUMPTION_SECRET";

/// The inputs and outputs of H6. Fields of 48 bytes are used up to the hash's length.
#[repr(C)]
#[allow(missing_docs)]
pub struct Schedule {
    pub psk: [u8; 48],
    pub client_random: [u8; 32],
    pub classical_secret: [u8; 32],
    pub kem_secret: [u8; 32],
    pub rms: [u8; 48],
    pub ticket_secret: [u8; 32],
    pub nonce: [u8; 1],
    pub has_ticket_secret: bool,
    pub out_hikm: [u8; 48],
    pub out_handshake_secret: [u8; 48],
    pub out_hrms: [u8; 48],
    pub out_psk: [u8; 48],
}

#[cfg(hqrt_test_hooks)]
#[allow(improper_ctypes, reason = "an `SslRef` is the `SSL` itself")]
unsafe extern "C" {
    safe fn HQRT_test_leak_secrets();
    safe fn HQRT_test_key_schedule(ssl: &mut SslRef, suite: u16, io: &mut Schedule) -> i32;
}

/// Makes this thread's connections add [`CLASSICAL_SECRET`] and [`RESUMPTION_SECRET`] to their key log.
pub fn leak_secrets() {
    #[cfg(hqrt_test_hooks)]
    HQRT_test_leak_secrets();
    #[cfg(not(hqrt_test_hooks))]
    panic!("release builds have no test hooks");
}

/// Runs a handshake's own key schedule on fixed inputs, with a connection that is new.
pub fn run_key_schedule(_ssl: &mut SslRef, _suite: u16, _schedule: &mut Schedule) {
    #[cfg(hqrt_test_hooks)]
    assert_eq!(HQRT_test_key_schedule(_ssl, _suite, _schedule), 1);
    #[cfg(not(hqrt_test_hooks))]
    panic!("release builds have no test hooks");
}
