//! The replay store's URL. Nothing here connects to it.

use fuzz_harness::{parser, reached};

use super::address::Address;

const SEEDS: [&str; 4] = [
    "redis://store.test",
    "rediss://me:hunter2%40@[2001:db8::1]:7000/3",
    "redis://:hunter2@a:1/",
    "redis+sentinel://:hunter2@a,b:1/main/2",
];

parser!(store_address {
    seeds: || SEEDS.map(Vec::from).into(),
    check: check,
    marks: ["parsed", "refused"],
    cases: 3000,
});

/// What is displayed names the same store, without the credentials.
fn check(input: &[u8]) {
    let address = match Address::parse(&String::from_utf8_lossy(input)) {
        Ok(address) => address,
        Err(error) => {
            assert!(!error.to_string().contains("hunter2"), "{error}");
            return reached("refused");
        }
    };
    reached("parsed");
    let shown = Address::parse(&address.to_string()).unwrap();
    assert!(
        shown.user.is_none()
            && shown.password.is_none()
            && shown.servers.iter().all(|server| !server.host.is_empty())
    );
    let place = |one: Address| (one.is_tls, one.servers, one.primary_name, one.database);
    assert_eq!(place(shown), place(address));
}
