//! Joins two TUN devices through the link model, and captures both ends.

#[cfg(target_os = "linux")]
mod bridge;
#[cfg(target_os = "linux")]
mod options;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    match bridge::run(&clap::Parser::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tun-link: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("tun-link: this needs Linux, for its TUN devices and network namespaces");
    ExitCode::FAILURE
}
