//! Certificates and keys, as PEM and as DER.

use std::fs;

use fuzz_harness::{Input, chunk, parser, reached, scratch};

use super::pem_file::PemFile;
use super::{Algorithm, Certificates, Identity, Trust};

parser!(pem {
    seeds: seeds,
    check: check,
    marks: ["identity", "no identity", "blocks", "damaged"],
    cases: 500,
});

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for algorithm in [Algorithm::default(), Algorithm::Ed25519, Algorithm::MlDsa44] {
        let folder = scratch();
        let request = Certificates::request(["a.test"]).algorithm(algorithm);
        request.issue().unwrap().write_to(&folder).unwrap();
        let pem = ["key.pem", "cert.pem"].map(|name| fs::read(folder.join(name)).unwrap());
        let der = pem.each_ref().map(|pem| blocks(pem).unwrap().remove(0).1);
        seeds.extend([pem, der].map(|[key, chain]| [chunk(&key), chain].concat()));
    }
    seeds
}

fn blocks(contents: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let blocks = PemFile::new("it", contents).blocks().ok()?;
    Some(blocks.into_iter().map(|block| (block.label, block.der.to_vec())).collect())
}

fn check(input: &[u8]) {
    let mut input = Input(input);
    let (key, chain) = (input.chunk(), input.rest());
    if let Ok(identity) = Identity::from_pem(chain, key) {
        reached("identity");
        assert!(identity.leaf.public_key().unwrap().public_eq(&identity.key));
        assert!(Trust::from_pem(chain).is_ok());
        let _ = (identity.expires(), identity.covers("a.test"), format!("{identity:?}"));
    } else {
        reached("no identity");
    }

    // A file means the same in UTF-16.
    for text in [key, chain].into_iter().filter(|file| file.is_ascii() && !file.starts_with(b"0")) {
        let wide = b"\xff\xfe".iter().copied().chain(text.iter().flat_map(|byte| [*byte, 0]));
        let read = blocks(text);
        reached(if read.is_some() { "blocks" } else { "damaged" });
        assert_eq!(blocks(&wide.collect::<Vec<_>>()), read);
    }
}
