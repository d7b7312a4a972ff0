//! Runs one check of a parser in two ways: as a seeded property test under `cargo test`, and under
//! libFuzzer through `assurance/fuzz/run`.
//!
//! Each check lives beside its parser, in a `fuzzing` module that only tests compile.
//!
//! bolero does not fit: under `cargo test` it cannot edit valid inputs or fix its random seed, and its
//! libFuzzer engine needs `RUSTFLAGS`, which would compile BoringSSL again.

mod input;
mod mutation;
mod target;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, panic};

pub use input::{Input, chunk};
pub use target::Target;

thread_local! {
    static MARKS: RefCell<BTreeMap<&'static str, u64>> = RefCell::default();
    static SCRATCH: tempfile::TempDir = tempfile::tempdir().expect("no temporary folder");
}

/// A parser's check, and what to start it from. Declare one with [`parser!`].
pub struct Parser {
    /// Unique in the workspace.
    pub name: &'static str,
    /// Honest inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Takes any bytes, and panics if the parser breaks an invariant.
    pub check: fn(&[u8]),
    /// What a run must have [`reached`], or else it has shown nothing.
    pub marks: &'static [&'static str],
    /// How many changed seeds the property test tries.
    pub cases: usize,
}

/// Declares a [`Parser`]: a test of that name, and a symbol by which a fuzzer's program finds it.
#[macro_export]
macro_rules! parser {
    ($name:ident {
        seeds: $seeds:expr, check: $check:expr, marks: $marks:expr, cases: $cases:expr,
    }) => {
        mod $name {
            use super::*;

            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("fuzz_parser_", stringify!($name)))]
            static PARSER: $crate::Parser = $crate::Parser {
                name: stringify!($name),
                seeds: $seeds,
                check: $check,
                marks: &$marks,
                cases: $cases,
            };

            #[test]
            fn keeps_its_invariants() {
                PARSER.test();
            }
        }
    };
}

/// Notes that an input got this far.
pub fn reached(mark: &'static str) {
    MARKS.with_borrow_mut(|marks| *marks.entry(mark).or_default() += 1);
}

/// This thread's temporary folder, emptied.
pub fn scratch() -> PathBuf {
    let folder = SCRATCH.with(|folder| folder.path().to_owned());
    for entry in fs::read_dir(&folder).unwrap() {
        let path = entry.unwrap().path();
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }
    folder
}

impl Parser {
    /// Checks the seeds, and then the same changes to them on every run.
    pub fn test(&self) {
        let (seeds, mut random) = ((self.seeds)(), fastrand::Rng::with_seed(1));
        let changed = (0..self.cases).map(|_| mutation::of(&seeds, &mut random));
        MARKS.take();
        for input in seeds.iter().cloned().chain(changed) {
            let outcome = panic::catch_unwind(|| (self.check)(&input));
            assert!(outcome.is_ok(), "{} fails on b\"{}\"", self.name, input.escape_ascii());
        }
        let marks = MARKS.take();
        for mark in self.marks {
            assert!(marks.contains_key(mark), "no input of {} reached \"{mark}\"", self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parser(check: fn(&[u8])) -> Parser {
        let seeds = || vec![b"seed".to_vec()];
        Parser { name: "control", seeds, check, marks: &["parsed"], cases: 100 }
    }

    #[test]
    #[should_panic(expected = "control fails on")]
    fn a_fault_that_no_seed_shows_fails_the_test() {
        parser(|input| assert!(input.len() >= 4)).test();
    }

    #[test]
    #[should_panic(expected = "no input of control reached")]
    fn a_check_that_never_reaches_its_parser_fails_the_test() {
        parser(|_| ()).test();
    }
}
