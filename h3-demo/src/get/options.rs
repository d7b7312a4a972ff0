//! The flags of `hqrt get`, which are curl's.

use std::io::Read;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use quic_hqrt::Policy;

use super::failure::{Code, Failure};

/// A body given with `@FILE` is held in memory.
const MAX_BODY: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Options {
    /// Write the body to FILE; give it once for each URL
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Vec<PathBuf>,
    /// Put the response's head before its body
    #[arg(short, long, alias = "show-headers")]
    pub(super) include: bool,
    /// Send HEAD, and show the response's head
    #[arg(short = 'I', long)]
    pub(super) head: bool,
    /// Print no errors
    #[arg(short, long)]
    pub(super) silent: bool,
    /// Print errors even with -s
    #[arg(short = 'S', long)]
    pub(super) show_error: bool,
    /// Show the handshake and both heads on standard error
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// Exit with 22, and write no body, on a status of 400 or more
    #[arg(short, long)]
    pub(super) fail: bool,
    /// Print FORMAT after each URL, such as '%{json}' or '%{early_data}\n', or @FILE
    #[arg(short, long, value_name = "FORMAT", allow_hyphen_values = true)]
    write_out: Option<String>,
    /// The method
    #[arg(short = 'X', long, value_name = "METHOD")]
    pub(super) request: Option<Method>,
    /// Add 'Name: value' to the request, or remove a header with 'Name:'
    #[arg(short = 'H', long, value_name = "HEADER", value_parser = header)]
    pub(super) header: Vec<(HeaderName, Option<HeaderValue>)>,
    /// POST this, or @FILE without its line ends
    #[arg(short, long, value_name = "DATA", allow_hyphen_values = true, conflicts_with = "head")]
    data: Vec<String>,
    /// POST this, or @FILE as it is
    #[arg(long, value_name = "DATA", allow_hyphen_values = true, conflicts_with = "head")]
    data_binary: Vec<String>,
    /// The User-Agent header
    #[arg(short = 'A', long, value_name = "NAME", default_value = concat!("hqrt/", env!("CARGO_PKG_VERSION")))]
    pub(super) user_agent: HeaderValue,
    /// Give up on a URL after this long
    #[arg(short, long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) max_time: Option<Duration>,
    /// Give up on the handshake after this long [default: 15]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(super) connect_timeout: Option<Duration>,
    /// Do not verify the certificate
    #[arg(short = 'k', long)]
    pub(super) insecure: bool,
    /// Trust the certificates in FILE instead of the system's
    #[arg(long, value_name = "FILE")]
    pub(super) cacert: Option<PathBuf>,
    /// Use IPv4 only
    #[arg(short = '4', long, overrides_with = "ipv6")]
    pub(super) ipv4: bool,
    /// Use IPv6 only
    #[arg(short = '6', long)]
    pub(super) ipv6: bool,
    /// Use these addresses for a host and port
    #[arg(long, value_name = "HOST:PORT:ADDR[,ADDR]", value_parser = resolve)]
    pub(super) resolve: Vec<Resolve>,
    /// Keep tickets in FILE, and send safe requests as early data on the next run
    #[arg(long, value_name = "FILE")]
    pub(super) ssl_sessions: Option<PathBuf>,
    /// Send early data when there is a ticket for it (the default)
    #[arg(long, overrides_with = "no_tls_earlydata")]
    tls_earlydata: bool,
    /// Resume without early data
    #[arg(long)]
    pub(super) no_tls_earlydata: bool,
    /// Send early data on classical tickets too, which a quantum computer could read later
    #[arg(long)]
    pub(super) classical_early_data: bool,
    /// Send the first datagram twice, for a link that is known to be lossy
    #[arg(long)]
    pub(super) spare_datagram: bool,
    /// Which servers are acceptable: off, prefer, require-pq or require
    #[arg(long, default_value_t)]
    pub(super) policy: Policy,
    /// Key exchange groups [default: X25519MLKEM768:X25519:P-256:P-384]
    #[arg(long, value_name = "LIST")]
    pub(super) curves: Option<String>,
    /// Accepted for scripts written for curl: HTTP/3 is all there is
    #[arg(long, alias = "http3-only", hide = true)]
    http3: bool,
    #[arg(required = true, value_name = "URL")]
    pub(super) urls: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Resolve {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) addresses: Vec<IpAddr>,
}

impl Options {
    pub(super) fn body(&self) -> Result<Option<Bytes>, Failure> {
        let mut parts = Vec::new();
        for data in &self.data {
            let mut part = inline_or_file(data)?;
            part.retain(|byte| !data.starts_with('@') || !b"\r\n".contains(byte));
            parts.push(part);
        }
        for data in &self.data_binary {
            parts.push(inline_or_file(data)?);
        }
        Ok((!parts.is_empty()).then(|| parts.join(&b'&').into()))
    }

    pub(super) fn write_out(&self) -> Result<Option<String>, Failure> {
        let format = self.write_out.as_deref().map(inline_or_file).transpose()?;
        Ok(format.map(|format| String::from_utf8_lossy(&format).into_owned()))
    }
}

fn inline_or_file(argument: &str) -> Result<Vec<u8>, Failure> {
    let Some(name) = argument.strip_prefix('@') else { return Ok(argument.into()) };
    let unreadable = |cause: &dyn std::fmt::Display| {
        Code::Read.because()(format!("cannot read {name}: {cause}"))
    };
    let source: Box<dyn Read> = match name {
        "-" => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(name).map_err(|error| unreadable(&error))?),
    };
    let mut contents = Vec::new();
    if source.take(MAX_BODY + 1).read_to_end(&mut contents).map_err(|error| unreadable(&error))?
        as u64
        > MAX_BODY
    {
        return Err(unreadable(&"it is larger than the limit of 1 GiB"));
    }
    Ok(contents)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("expected a number of seconds, such as 2.5")
}

fn header(text: &str) -> Result<(HeaderName, Option<HeaderValue>), &'static str> {
    let (name, value) = match (text.split_once(':'), text.strip_suffix(';')) {
        (Some((name, value)), _) => (name, Some(value.trim()).filter(|value| !value.is_empty())),
        (None, Some(name)) => (name, Some("")),
        (None, None) => return Err("expected 'Name: value'"),
    };
    let value = value.map(|value| HeaderValue::from_bytes(value.as_bytes())).transpose();
    Ok((
        name.trim().parse().map_err(|_| "that is no header name")?,
        value.map_err(|_| "the value has a control character")?,
    ))
}

fn resolve(text: &str) -> Result<Resolve, &'static str> {
    let parse = || {
        let (host, rest) = text.split_once(':')?;
        let (port, addresses) = rest.split_once(':')?;
        let addresses =
            addresses.split(',').map(|address| address.trim_matches(['[', ']']).parse().ok());
        Some(Resolve {
            host: host.into(),
            port: port.parse().ok()?,
            addresses: addresses.collect::<Option<_>>()?,
        })
    };
    parse().ok_or("expected HOST:PORT:ADDRESS, such as example.test:443:127.0.0.1")
}
