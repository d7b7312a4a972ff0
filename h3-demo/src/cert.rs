//! `hqrt cert`.

use std::path::PathBuf;

use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quic_hqrt::{Algorithm, Certificates};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Where to write ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The kind of key throughout the chain
    #[arg(long, default_value_t, value_parser = algorithms())]
    algorithm: Algorithm,
    /// Put an intermediate certificate between the CA and the leaf
    #[arg(long)]
    intermediate: bool,
    /// Make a client's certificate, for `hqrt get --cert`, and not a server's
    #[arg(long)]
    client: bool,
    /// Replace files that are already there
    #[arg(long)]
    force: bool,
    /// Host names, wildcards and IP addresses
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

fn algorithms() -> impl TypedValueParser<Value = Algorithm> {
    PossibleValuesParser::new(Algorithm::ALL.iter().map(|algorithm| algorithm.as_str()))
        .try_map(|name| name.parse::<Algorithm>())
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| options.out.join(name));
    if let Some(existing) = [&ca, &cert, &key]
        .into_iter()
        .find(|path| !options.force && path.symlink_metadata().is_ok())
    {
        bail!("{} already exists; use --force to replace it, or another --out", existing.display());
    }
    let request = Certificates::request(&options.names).algorithm(options.algorithm);
    let (request, holder, peers) = match options.client {
        true => (request.for_client(), "client", "servers"),
        false => (request, "server", "clients"),
    };
    request.intermediates(options.intermediate.into()).issue()?.write_to(&options.out)?;
    crate::terminal::report(format_args!(
        "Wrote {} and {} for the {holder}, and {} for its {peers} to trust.",
        cert.display(),
        key.display(),
        ca.display()
    ));
    Ok(())
}
