//! The flags of `hqrt get`, which are curl's.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use quic_hqrt::{CongestionControl, Policy};

use super::argument::{self, Limit};
use super::failure::Failure;
use super::ordered::Ordered;
use super::values::{ConnectTo, Referer, Resolve, connect_to, header, range, referer, resolve};
use crate::flag_values::seconds;

const MAX_FORM: Limit =
    Limit { bytes: 1 << 30, text: "1 GiB for all data; -X POST -T FILE sends any size" };
const MAX_FORMAT: Limit = Limit { bytes: 1 << 20, text: "1 MiB" };

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(super) ordered: Ordered,
    /// Write every response's head to FILE, or to standard output for -
    #[arg(short = 'D', long, value_name = "FILE")]
    pub(super) dump_header: Option<PathBuf>,
    /// Put the response's head before its body
    #[arg(short, long, alias = "show-headers")]
    pub(super) include: bool,
    /// Send HEAD, and show the response's head
    #[arg(short = 'I', long)]
    pub(super) head: bool,
    /// Print no errors and no progress
    #[arg(short, long)]
    pub(super) silent: bool,
    /// Print errors even with -s
    #[arg(short = 'S', long)]
    pub(super) show_error: bool,
    /// Show no progress
    #[arg(long)]
    pub(super) no_progress_meter: bool,
    /// Show progress as a plain bar, and from the start
    #[arg(short = '#', long)]
    pub(super) progress_bar: bool,
    /// Show the handshake and both heads on standard error
    #[arg(short, long)]
    pub(super) verbose: bool,
    /// Exit with 22, and write no body, on a status of 400 or more
    #[arg(short, long)]
    pub(super) fail: bool,
    /// Like -f, but write the body
    #[arg(long, conflicts_with = "fail")]
    pub(super) fail_with_body: bool,
    /// Exit with 120 unless each connection's first request is answered from post-quantum early data
    #[arg(long = "require-pq-0rtt", conflicts_with = "no_tls_earlydata")]
    pub(super) require_pq_0rtt: bool,
    /// Print FORMAT after each URL, such as '%{json}' or '%{early_data}\n', or @FILE
    #[arg(short, long, value_name = "FORMAT", allow_hyphen_values = true)]
    write_out: Option<String>,
    /// The method
    #[arg(short = 'X', long, value_name = "METHOD")]
    pub(super) request: Option<Method>,
    /// Add 'Name: value' to the request, or remove a header with 'Name:'
    #[arg(short = 'H', long, value_name = "HEADER", value_parser = header)]
    pub(super) header: Vec<(HeaderName, Option<HeaderValue>)>,
    /// PUT this file, or standard input for -; give it once for each URL
    #[arg(short = 'T', long, value_name = "FILE", conflicts_with_all = ["head", "data", "data_binary"])]
    pub(super) upload_file: Vec<PathBuf>,
    /// Follow redirects
    #[arg(short = 'L', long)]
    location: bool,
    /// Follow redirects, and send credentials and the certificate to other origins too
    #[arg(long)]
    pub(super) location_trusted: bool,
    /// Exit with 47 rather than follow more redirects than this; -1 is no limit
    #[arg(long, value_name = "N", default_value_t = 50, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    pub(super) max_redirs: i64,
    /// Send Basic authentication
    #[arg(short, long, value_name = "USER:PASSWORD")]
    pub(super) user: Option<String>,
    /// The Referer header; end it with ';auto' to update it at each redirect
    #[arg(short = 'e', long, value_name = "URL", value_parser = referer)]
    pub(super) referer: Option<Referer>,
    /// Ask for these bytes only, such as 0-499, 500- or -100
    #[arg(short, long, allow_hyphen_values = true, value_parser = range, conflicts_with_all = ["upload_file", "data", "data_binary"])]
    pub(super) range: Option<HeaderValue>,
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
    /// Show this certificate chain to a server that asks for one
    #[arg(short = 'E', long, value_name = "FILE")]
    pub(super) cert: Option<PathBuf>,
    /// Its private key [default: in the --cert file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub(super) key: Option<PathBuf>,
    /// Use IPv4 only
    #[arg(short = '4', long, overrides_with = "ipv6")]
    pub(super) ipv4: bool,
    /// Use IPv6 only
    #[arg(short = '6', long)]
    pub(super) ipv6: bool,
    /// Use these addresses for a host and port
    #[arg(long, value_name = "HOST:PORT:ADDR[,ADDR]", value_parser = resolve)]
    pub(super) resolve: Vec<Resolve>,
    /// Connect to HOST2:PORT2 for URLs with HOST1:PORT1; an empty field means any, or the same
    #[arg(long, value_name = "HOST1:PORT1:HOST2:PORT2", value_parser = connect_to)]
    pub(super) connect_to: Vec<ConnectTo>,
    /// Keep tickets in FILE, and send safe requests as early data on the next run
    #[arg(long, value_name = "FILE")]
    pub(super) ssl_sessions: Option<PathBuf>,
    /// Send early data when there is a ticket for it (the default)
    #[arg(long, overrides_with = "no_tls_earlydata")]
    tls_earlydata: bool,
    /// Resume without early data
    #[arg(long, alias = "no-early-data")]
    pub(super) no_tls_earlydata: bool,
    /// Send early data on classical tickets too, which a quantum computer could read later
    #[arg(long)]
    pub(super) classical_early_data: bool,
    /// Send the first datagram twice, for a link that is known to be lossy
    #[arg(long)]
    pub(super) spare_datagram: bool,
    /// Pad a first connection's hello, so that a large certificate chain costs no round trip
    /// [default: if --cacert has an ML-DSA root, or another over 3 kB]
    #[arg(long)]
    pub(super) pad_first_flight: bool,
    /// The congestion controller for uploads: cubic or bbr
    #[arg(long, value_name = "NAME", default_value_t)]
    pub(super) congestion_control: CongestionControl,
    /// Which servers are acceptable: off, prefer, require-pq or require
    #[arg(long, default_value_t)]
    pub(super) policy: Policy,
    /// Key exchange groups [default: X25519MLKEM768:X25519:P-256:P-384]
    #[arg(long, value_name = "LIST", alias = "groups")]
    pub(super) curves: Option<String>,
    /// Accepted for scripts written for curl: HTTP/3 is all there is
    #[arg(long, alias = "http3-only", hide = true)]
    http3: bool,
    #[arg(required = true, value_name = "URL")]
    pub(super) urls: Vec<String>,
}

impl Options {
    pub(super) fn follows_redirects(&self) -> bool {
        self.location || self.location_trusted
    }

    pub(super) fn time_limit(&self) -> Duration {
        self.max_time.filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX)
    }

    pub(super) fn form(&self) -> Result<Option<Bytes>, Failure> {
        let mut form = Vec::new();
        for (index, data) in self.ordered.data.iter().enumerate() {
            form.extend((index > 0).then_some(b'&'));
            let start = form.len();
            argument::append(&data.argument, &mut form, MAX_FORM)?;
            if !data.is_binary && data.argument.starts_with('@') {
                form.extract_if(start.., |byte| b"\r\n".contains(byte)).for_each(drop);
            }
        }
        Ok((!self.ordered.data.is_empty()).then(|| form.into()))
    }

    pub(super) fn write_out(&self) -> Result<Option<String>, Failure> {
        let (Some(given), mut format) = (&self.write_out, Vec::new()) else { return Ok(None) };
        argument::append(given, &mut format, MAX_FORMAT)?;
        Ok(Some(encoding_rs::UTF_8.decode(&format).0.into_owned()))
    }
}
