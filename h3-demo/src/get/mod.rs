//! `hqrt get`.

mod failure;
mod options;
mod output;
mod transfer;
mod write_out;

use std::process::ExitCode;

use quic_hqrt::http3::Client;
use quic_hqrt::{Limits, Logs, TicketCache, Trust};

use self::failure::{Code, Failure};
pub(crate) use self::options::Options;
use self::transfer::Transfer;
use crate::terminal::{report, show_logs};

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(options: Options) -> ExitCode {
    // Even with -s: a tickets file that silently does nothing would go unnoticed for good.
    show_logs(false);
    let complain = |failure: &Failure| {
        if !options.silent || options.show_error {
            report(format_args!("hqrt: ({}) {}", failure.code as u8, failure.message));
        }
        ExitCode::from(failure.code as u8)
    };
    let prepared =
        client(&options).and_then(|client| Ok((client, options.body()?, options.write_out()?)));
    let (client, body, write_out) = match prepared {
        Ok(prepared) => prepared,
        Err(failure) => return complain(&failure),
    };

    let mut exit_code = ExitCode::SUCCESS;
    for (index, url) in options.urls.iter().enumerate() {
        let mut transfer = Transfer::new(&options, url, options.output.get(index));
        let failure = transfer.run(&client, body.clone()).await.err();
        if let Some(failure) = &failure {
            exit_code = complain(failure);
        }
        if let Some(format) = &write_out {
            write_out::print(format, &transfer.variables(failure.as_ref()));
        }
    }
    if options.ssl_sessions.is_some() {
        client.close().await
    } else {
        client.close_now().await
    }
    exit_code
}

fn client(options: &Options) -> Result<Client, Failure> {
    let trust = match (&options.cacert, options.insecure) {
        (_, true) => Trust::dangerously_anyone(),
        (Some(file), _) => Trust::from_pem_file(file).map_err(Code::BadCaFile.because())?,
        (None, _) => Trust::system(),
    };
    let mut limits = Limits::default();
    limits.handshake_timeout =
        options.connect_timeout.filter(|time| !time.is_zero()).unwrap_or(limits.handshake_timeout);

    let mut client = Client::builder().trust(trust).policy(options.policy).quic(|quic| {
        let quic = quic.logs(Logs::from_env()).limits(limits).early_data(!options.no_tls_earlydata);
        let quic = quic.classical_early_data(options.classical_early_data);
        let quic = quic.spare_first_datagram(options.spare_datagram);
        if let Some(groups) = &options.curves { quic.groups(groups) } else { quic }
    });
    if let Some(file) = &options.ssl_sessions {
        client = client.tickets(TicketCache::in_file(file));
    }
    for entry in &options.resolve {
        client = client.resolve(
            &entry.host,
            entry.port,
            entry.addresses.iter().map(|ip| (*ip, entry.port).into()),
        );
    }
    client = match (options.ipv4, options.ipv6) {
        (true, _) => client.ipv4_only(),
        (_, true) => client.ipv6_only(),
        _ => client,
    };
    client.build().map_err(Code::Usage.because())
}
