//! An endpoint for the QUIC Interop Runner on quinn. The environment names its role and its case.

mod case;
mod client;
mod server;
mod settings;
mod tickets;
mod two_ports;

use std::env;
use std::process::ExitCode;

use case::Case;

const UNSUPPORTED: u8 = 127;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let variable = |name| env::var(name).unwrap_or_default();
    let is_server = variable("ROLE") == "server";
    let Some(case) = Case::named(&variable("TESTCASE"), is_server) else {
        return ExitCode::from(UNSUPPORTED);
    };
    let outcome = if is_server {
        server::run(case).await
    } else {
        client::run(case, &variable("REQUESTS")).await
    };
    if let Err(error) = outcome {
        eprintln!("{error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
