//! The `hqrt` executable.

// It replaces `malloc`, for BoringSSL too. As Rust's global allocator it would take its slower path
// for aligned blocks at every call.
use mimalloc as _;

fn main() -> std::process::ExitCode {
    hqrt::main()
}
