//! The key exchange groups that a configuration can name (H1).

use std::sync::atomic::{AtomicBool, Ordering};

use boringssl_patches::Policy;

use crate::SetupError;

#[derive(Debug, PartialEq)]
pub(super) struct Group {
    /// BoringSSL's.
    pub(super) name: &'static str,
    /// IANA's, where that differs.
    alias: &'static str,
    /// IANA's, by which a ticket names its root group (H7).
    pub(super) code: u16,
    strength: Strength,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Strength {
    Classical,
    PostQuantum,
    Hqrt,
}

const HQC: &str = "X25519HQC128";

/// Only the `benchmark_only` module sets this.
pub(super) static IS_HQC_ALLOWED: AtomicBool = AtomicBool::new(false);

const GROUPS: &[Group] = &[
    Group::new("X25519MLKEM768", "", 0x11ec, Strength::Hqrt),
    Group::new("SecP256r1MLKEM768", "", 0x11eb, Strength::Hqrt),
    Group::new("SecP384r1MLKEM1024", "", 0x11ed, Strength::Hqrt),
    Group::new(HQC, "", 0xfea3, Strength::Hqrt),
    Group::new("MLKEM512", "", 0x0200, Strength::PostQuantum),
    Group::new("MLKEM768", "", 0x0201, Strength::PostQuantum),
    Group::new("MLKEM1024", "", 0x0202, Strength::PostQuantum),
    Group::new("X25519", "", 0x001d, Strength::Classical),
    Group::new("P-256", "secp256r1", 0x0017, Strength::Classical),
    Group::new("P-384", "secp384r1", 0x0018, Strength::Classical),
    Group::new("P-521", "secp521r1", 0x0019, Strength::Classical),
];

impl Group {
    const fn new(name: &'static str, alias: &'static str, code: u16, strength: Strength) -> Self {
        Self { name, alias, code, strength }
    }

    pub(super) fn is_post_quantum(&self) -> bool {
        self.strength > Strength::Classical
    }
}

pub(super) fn is_post_quantum(name: &str) -> bool {
    GROUPS.iter().any(|group| group.name == name && group.is_post_quantum())
}

/// The groups of `list`, each once. At least one must meet `policy`.
pub(super) fn parse(list: &str, policy: Policy) -> Result<Vec<&'static Group>, SetupError> {
    let mut groups = Vec::new();
    for given in list.split([':', ',', ' ']).filter(|given| !given.is_empty()) {
        let is_given = |name: &str| name.eq_ignore_ascii_case(given);
        let Some(group) = available().find(|group| is_given(group.name) || is_given(group.alias))
        else {
            let known = available().map(|group| group.name).collect::<Vec<_>>().join(", ");
            return Err(SetupError::Setting(format!("unknown group {given:?}; expected {known}")));
        };
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
    let needed = match policy {
        Policy::Off | Policy::Prefer => Strength::Classical,
        Policy::RequirePq => Strength::PostQuantum,
        _ => Strength::Hqrt,
    };
    if !groups.iter().any(|group| group.strength >= needed) {
        return Err(SetupError::Setting(format!(
            "no group in {list:?} meets the policy {policy}; add X25519MLKEM768"
        )));
    }
    Ok(groups)
}

fn available() -> impl Iterator<Item = &'static Group> {
    let has_hqc = IS_HQC_ALLOWED.load(Ordering::Relaxed);
    GROUPS.iter().filter(move |group| has_hqc || group.name != HQC)
}
