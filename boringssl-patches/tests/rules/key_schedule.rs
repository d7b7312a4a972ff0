//! H6.

use boring::ssl::{Ssl, SslContext, SslMethod};
use boringssl_patches::test_hooks::{Schedule, run_key_schedule};

fn run(method: SslMethod, suite: u16, psk: u8, has_ticket_secret: bool) -> Schedule {
    let mut schedule = Schedule {
        psk: [psk; 48],
        client_random: [1; 32],
        classical_secret: [2; 32],
        kem_secret: [3; 32],
        rms: [4; 48],
        ticket_secret: [5; 32],
        nonce: [0],
        has_ticket_secret,
        out_hikm: [0; 48],
        out_handshake_secret: [0; 48],
        out_hrms: [0; 48],
        out_psk: [0; 48],
    };
    let context = SslContext::builder(method).unwrap().build();
    run_key_schedule(&mut Ssl::new(&context).unwrap(), suite, &mut schedule);
    schedule
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
fn h6_vectors_for_sha256() {
    let hex = |secret: [u8; 48]| hex::encode(&secret[..32]);
    let with = run(SslMethod::tls(), 0x1301, 0, true);
    assert_eq!(
        hex(with.out_hikm),
        "c5b226247d2cecc0acbbcf4f839e9c5a05595eef73cee6ac4a74b99a8cdae0d6"
    );
    assert_eq!(
        hex(with.out_handshake_secret),
        "bc8029c2c154a5afedeebe93fc54cdb081700898c5016a27523853366c7dfcf8"
    );
    assert_eq!(
        hex(with.out_hrms),
        "e15408c220270936fc87e17b0dea02e5fa9ec83da699036b085cfc1f27910bf8"
    );
    assert_eq!(
        hex(with.out_psk),
        "99817449a91dd464d55532c18d0585b9261d04b988eb8b116c7f8a7998edd3a4"
    );
    let without = run(SslMethod::tls(), 0x1301, 0, false);
    assert_eq!(
        hex(without.out_hrms),
        "81625a634c0adea16a87d5ff215d3ae171c1314dbd9663f1a5bc4503d57cb4db"
    );
    assert_eq!(
        hex(without.out_psk),
        "3e61cb675e385f601a6e6cd521c33c27e584230dfa1c49a04fd1864bdeee143e"
    );

    let dtls =
        |has_ticket_secret| hex(run(SslMethod::dtls(), 0x1301, 0, has_ticket_secret).out_psk);
    assert_eq!(dtls(true), "07caf7e848066945ca13293cd85b6f82394eb651894802790a1435d7acf6b421");
    assert_eq!(dtls(false), "11aae16b7570de8f29e8d5ea9d023f6d7dbdc3b4f1ee70729ec5cd759d43b4f4");
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no test hooks")]
fn h6_vectors_for_sha384_with_a_psk() {
    let schedule = run(SslMethod::tls(), 0x1302, 6, true);
    assert_eq!(
        hex::encode(schedule.out_handshake_secret),
        "b794d6d2b1d0b93a4f167d463633c3da9b4984c13102197e4a95acf39b5ff432244333f2d4ffbf37ff6805f62a320cf9"
    );
    assert_eq!(
        hex::encode(schedule.out_psk),
        "4bc84541c600e55ae2702e723b7621e5ec56150e2f3f4e67041e7cdf96bf4b74b49d64e6119a7889c53d4933c0b01a4d"
    );
}
