//! A fuzzer's program. `instrument.py` appends the call of `parsers!` for its target.

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::process::ExitCode;
use std::{env, io, ptr, slice};

use fuzz_harness::{Parser, Target};
use subject as _;

type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(count: *mut c_int, words: *mut *mut *mut c_char, run: Callback)
    -> c_int;
}

macro_rules! parsers {
    ($($symbol:ident),*) => {
        // SAFETY: `fuzz_harness::parser!` defines each of these, with this type.
        unsafe extern "Rust" { $(safe static $symbol: Parser;)* }
        static TARGET: Target<'_> = Target(&[$(&$symbol),*]);
    };
}

/// A panic cannot leave this, so it aborts, and libFuzzer saves the input.
extern "C" fn run(input: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer passes an allocation of that length, and keeps it for the call.
    TARGET.check(unsafe { slice::from_raw_parts(input, length) });
    0
}

fn main() -> io::Result<ExitCode> {
    let words: Vec<String> = env::args().collect();
    match &words[1..] {
        [command, folder] if command == "seeds" => return TARGET.write_seeds(Path::new(folder)),
        [command, folder] if command == "survey" => return TARGET.survey(Path::new(folder)),
        _ => (),
    }
    let mut count = words.len() as c_int;
    let words = words.into_iter().map(|word| CString::new(word).unwrap().into_raw());
    let mut words: Vec<_> = words.chain([ptr::null_mut()]).collect();
    // SAFETY: these are a C `main`'s arguments, and they outlive the call.
    let status = unsafe { LLVMFuzzerRunDriver(&mut count, &mut words.as_mut_ptr(), run) };
    Ok(ExitCode::from(status as u8))
}
