//! HTTP/3 on unpatched quiche, with hybrid 0-RTT. The client reads ca.pem.

mod client;
mod common;
mod server;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [address, certificate, key] => server::run(address.parse()?, certificate, key),
        ["fetch", address, host, path] => client::run(address.parse()?, host, path),
        ["--version"] => {
            println!("quiche 0.30.0");
            Ok(())
        }
        _ => bail!("usage: stock-quiche ADDRESS CERT KEY | fetch ADDRESS HOST PATH"),
    }
}
