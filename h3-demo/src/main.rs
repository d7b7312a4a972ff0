//! The `hqrt` executable.

/// It takes BoringSSL's allocations too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    hqrt::main()
}
