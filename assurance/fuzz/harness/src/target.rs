//! What a fuzzer's program does, apart from calling libFuzzer.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use crate::{Input, MARKS, Parser};

/// Parsers that are fuzzed together. An input's first byte says whose the rest is.
pub struct Target<'a>(pub &'a [&'a Parser]);

impl Target<'_> {
    /// Runs one input.
    pub fn check(&self, input: &[u8]) {
        let mut input = Input(input);
        (input.pick(self.0).check)(input.rest());
    }

    /// Writes every parser's seeds to `folder`.
    pub fn write_seeds(&self, folder: &Path) -> io::Result<ExitCode> {
        for (selector, parser) in (0u8..).zip(self.0) {
            for (number, seed) in (parser.seeds)().iter().enumerate() {
                let name = format!("{}-{number}", parser.name);
                fs::write(folder.join(name), [&[selector], &seed[..]].concat())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Runs the inputs in `folder`, and prints how often each mark is reached. Fails if one is not.
    pub fn survey(&self, folder: &Path) -> io::Result<ExitCode> {
        let files = fs::read_dir(folder)?.map(|entry| fs::read(entry?.path()));
        let inputs = files.collect::<io::Result<Vec<_>>>()?;
        let mut outcome = ExitCode::SUCCESS;
        for parser in self.0 {
            let is_its = |input: &&Vec<u8>| Input(input).pick(self.0).name == parser.name;
            inputs.iter().filter(is_its).for_each(|input| self.check(input));
            let counts = MARKS.take();
            let count = |mark| counts.get(mark).unwrap_or(&0);
            let marks = parser.marks.iter().map(|mark| format!("{mark} {}", count(mark)));
            println!("{}: {}", parser.name, marks.collect::<Vec<_>>().join(", "));
            if parser.marks.iter().any(|mark| *count(mark) == 0) {
                outcome = ExitCode::FAILURE;
            }
        }
        Ok(outcome)
    }
}
