//! The time of each cryptographic operation, in the libraries that the stack uses.

use std::hint::black_box;
use std::time::Instant;

use anyhow::ensure;
use boring::derive::Deriver;
use boring::ec::{EcGroup, EcKey};
use boring::hash::MessageDigest;
use boring::hkdf::HkdfSuite;
use boring::nid::Nid;
use boring::pkey::{Id, PKey, Private};
use boring::sign::{Signer, Verifier};
use boringssl_patches::{BenchmarkSignature, MlDsa, generate_ml_dsa};
use oqs::kem::{Algorithm, Kem};

use crate::size::Size;
use crate::statistics::{mean, quantile};
use crate::table::{Table, figure, optional};

const IN_A_ROW: usize = 100;

/// About the size of what a CertificateVerify signs.
const MESSAGE: &[u8] = &[0x20; 130];

/// Table 10's means and P95s on the Xeon.
const PAPER: [(&str, u32, u32); 11] = [
    ("X25519 key generation", 16, 19),
    ("X25519 exchange", 49, 55),
    ("ML-KEM-768 key generation", 54, 61),
    ("ML-KEM-768 encapsulation", 68, 76),
    ("ML-KEM-768 decapsulation", 58, 65),
    ("ECDSA P-256 signing", 89, 102),
    ("ECDSA P-256 verification", 72, 82),
    ("ML-DSA-44 signing", 890, 980),
    ("ML-DSA-44 verification", 2410, 2650),
    ("HKDF-Extract", 4, 5),
    ("HKDF-Expand", 6, 8),
];

/// Table 6: a step, its operation, how often we run it, and the paper's share.
const STEPS: [(&str, &str, f64, f64); 6] = [
    ("Key generation, client", "ML-KEM-768 key generation", 1.0, 17.4),
    ("Encapsulation, server", "ML-KEM-768 encapsulation", 1.0, 21.9),
    ("Decapsulation, client", "ML-KEM-768 decapsulation", 1.0, 18.7),
    ("Encapsulation, two tickets", "ML-KEM-768 encapsulation", 2.0, 21.9),
    ("Decapsulation, two tickets", "ML-KEM-768 decapsulation", 2.0, 18.7),
    ("HIKM and HRMS, both ends", "HKDF-Extract", 6.0, 1.3),
];

struct Operation<'a> {
    name: String,
    run: Box<dyn Fn() -> anyhow::Result<()> + 'a>,
    microseconds: Vec<f64>,
}

fn operation<'a, T, E: Into<anyhow::Error>>(
    name: &str,
    run: impl Fn() -> Result<T, E> + 'a,
) -> Operation<'a> {
    let run = Box::new(move || run().map(|result| drop(black_box(result))).map_err(Into::into));
    Operation { name: name.into(), run, microseconds: Vec::new() }
}

fn signing<'a>(
    name: &str,
    key: &'a PKey<Private>,
    digest: Option<MessageDigest>,
) -> anyhow::Result<[Operation<'a>; 2]> {
    let sign = move || {
        let signer = digest.map(|digest| Signer::new(digest, key));
        signer.unwrap_or_else(|| Signer::new_without_digest(key))?.sign_oneshot_to_vec(MESSAGE)
    };
    let signature = sign()?;
    let verify = move || {
        let verifier = digest.map(|digest| Verifier::new(digest, key));
        let mut verifier = verifier.unwrap_or_else(|| Verifier::new_without_digest(key))?;
        ensure!(verifier.verify_oneshot(&signature, MESSAGE)?, "a good signature was refused");
        Ok(())
    };
    Ok([
        operation(&format!("{name} signing"), sign),
        operation(&format!("{name} verification"), verify),
    ])
}

pub(super) fn measure(size: Size) -> anyhow::Result<Vec<Table>> {
    let (ours, theirs) = (PKey::generate(Id::X25519)?, PKey::generate(Id::X25519)?);
    let kem = Kem::new(Algorithm::MlKem768)?;
    let (public, secret) = kem.keypair()?;
    let (ciphertext, _) = kem.encapsulate(&public)?;
    let p256 = EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?;
    let (p256, ml_dsa) = (PKey::from_ec_key(p256)?, generate_ml_dsa(MlDsa::MlDsa44)?);
    let composite = BenchmarkSignature::P256MlDsa44.generate()?;
    let hkdf = HkdfSuite::new(MessageDigest::sha256());

    let mut operations = vec![
        operation("X25519 key generation", || PKey::generate(Id::X25519)),
        operation("X25519 exchange", || {
            let mut deriver = Deriver::new(&ours)?;
            deriver.set_peer(&theirs)?;
            deriver.derive_to_vec()
        }),
        operation("ML-KEM-768 key generation", || kem.keypair()),
        operation("ML-KEM-768 encapsulation", || kem.encapsulate(&public)),
        operation("ML-KEM-768 decapsulation", || kem.decapsulate(&secret, &ciphertext)),
        operation("HKDF-Extract", || hkdf.extract(&[1; 39], &[2; 64])),
        operation("HKDF-Expand", || hkdf.expand(&[1; 32], &[2; 54], &mut [0; 32])),
    ];
    operations.extend(signing("ECDSA P-256", &p256, Some(MessageDigest::sha256()))?);
    operations.extend(signing("ML-DSA-44", &ml_dsa, None)?);
    operations.extend(signing("Composite", &composite, None)?);

    // In turn, so that whatever else the machine does hits all alike.
    for _ in 0..size.pick(20, 1) {
        for Operation { run, microseconds, .. } in &mut operations {
            for _ in 0..IN_A_ROW {
                let start = Instant::now();
                run()?;
                microseconds.push(1e6 * start.elapsed().as_secs_f64());
            }
        }
    }
    Ok(vec![times(&operations), shares(&operations)])
}

fn times(operations: &[Operation<'_>]) -> Table {
    let method = format!(
        "Microseconds, over {} runs each, and the paper's Table 10. ML-KEM is liboqs's {} code.",
        operations[0].microseconds.len(),
        boringssl_patches::kem_implementation()
    );
    let mut table = Table::new(
        "Each operation",
        method,
        ["Operation", "Mean", "In the paper", "P95", "In the paper"],
    );
    for Operation { name, microseconds, .. } in operations {
        let (paper, times) = (PAPER.iter().find(|row| row.0 == name), microseconds.iter().copied());
        table.add(
            name,
            [
                figure(mean(times.clone()), 1),
                optional(paper.map(|row| row.1)),
                figure(quantile(times, 0.95), 1),
                optional(paper.map(|row| row.2)),
            ],
        );
    }
    table
}

fn shares(operations: &[Operation<'_>]) -> Table {
    let times = STEPS.map(|(_, name, count, _)| {
        let runs = operations.iter().filter(|operation| operation.name == name);
        count * mean(runs.flat_map(|operation| operation.microseconds.iter().copied()))
    });
    let total: f64 = times.iter().sum();
    let mut table = Table::new(
        "What HQRT adds to a first connection",
        "The means above, times how often each runs. The paper's Table 6 has one ticket, and a total of 310 µs.",
        ["Step", "µs", "Share, %", "In the paper"],
    );
    for ((step, _, _, paper), time) in STEPS.into_iter().zip(times) {
        table.add(step, [time, 100.0 * time / total, paper].map(|value| figure(value, 1)));
    }
    table.add("Total", [total, 100.0, 100.0].map(|value| figure(value, 1)));
    table
}
