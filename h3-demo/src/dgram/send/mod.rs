//! `hqrt dgram send`.

mod exchange;
mod options;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use quic_hqrt::Handshake;
use quic_hqrt::messages::{Channel, Dialing};
use serde::Serialize;
use tokio::time::timeout;

use self::exchange::{Exchange, MIN_RETRY_INTERVAL};
pub(super) use self::options::Options;
use super::link::Link;
use crate::flag_values::HostAndPort;
use crate::terminal::{printable, printable_json, report, show_logs};

/// How long closing may take, when the peer has fallen silent.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    handshake: Handshake,
    transport: &'static str,
    reply: Option<String>,
    /// Only if the reply is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_base64: Option<String>,
    sends: u32,
    time_total: f64,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    show_logs(false);
    let Options { link, server: HostAndPort { host, port }, .. } = &options;
    let message = read_message(options.message.clone(), link)?;
    let time_limit = Some(options.max_time).filter(|time| !time.is_zero()).unwrap_or(Duration::MAX);
    let mut limits = link.limits();
    // Just after our own limit, whose message says more.
    let longest =
        time_limit.clamp(limits.idle_timeout, Duration::from_secs(86_000)) + MIN_RETRY_INTERVAL;
    (limits.handshake_timeout, limits.idle_timeout) = (longest, longest);
    let config = options.client.settings()?.alpn(link.protocols()).limits(limits).build()?;

    let (mut exchange, mut opened) = (Exchange::new(&options, message)?, None);
    let attempt = async {
        // Whoever gives --ssl-sessions asks for early data.
        let early = Dialing::new(link.transport, &config, host, *port).early().await?;
        exchange.run(opened.insert(early.assume_replay_safe())).await
    };
    let result = timeout(time_limit, attempt).await;
    let time_total = exchange.start.elapsed().as_micros() as f64 / 1e6;
    let handshake = opened.as_ref().and_then(Channel::handshake);
    let is_answering = result.is_ok() || handshake.is_some();
    let result = result.unwrap_or_else(|_| match &handshake {
        Some(_) => {
            Err(anyhow!("no reply came within {time_limit:?}; {}", exchange.delivery_status()))
        }
        None => {
            Err(anyhow!("no handshake within {time_limit:?}; check the address and --transport"))
        }
    });
    let printed =
        result.with_context(|| options.server.to_string()).and_then(|(handshake, reply)| {
            let text = reply.as_deref().map(String::from_utf8_lossy);
            let is_binary = reply.as_deref().is_some_and(|reply| str::from_utf8(reply).is_err());
            let outcome = Outcome {
                handshake,
                transport: link.transport.as_str(),
                reply_base64: reply
                    .as_ref()
                    .filter(|_| is_binary)
                    .map(|reply| BASE64_STANDARD.encode(reply)),
                reply: text.map(Into::into),
                sends: exchange.sends,
                time_total,
            };
            print(&outcome, reply.as_deref(), &options).context("cannot write standard output")
        });

    if let Some(channel) = opened.filter(|_| is_answering) {
        if options.client.ssl_sessions.is_some() {
            let _ = timeout(CLOSE_TIMEOUT, channel.wait_for_tickets()).await;
        }
        let _ = timeout(CLOSE_TIMEOUT, channel.close()).await;
    }
    printed
}

fn read_message(argument: OsString, link: &Link) -> anyhow::Result<Bytes> {
    if argument != "-" {
        return Ok(argument.into_vec().into());
    }
    let (mut message, limit) = (Vec::new(), u64::from(link.max_payload));
    io::stdin().take(limit + 1).read_to_end(&mut message).context("cannot read standard input")?;
    ensure!(
        message.len() as u64 <= limit,
        "the message is larger than the limit of {limit} bytes for a whole UDP payload"
    );
    Ok(message.into())
}

fn print(outcome: &Outcome, reply: Option<&[u8]>, options: &Options) -> io::Result<()> {
    if options.verbose {
        report(format_args!("* {}", outcome.handshake));
    }
    let mut out = io::stdout();
    match (reply, &outcome.reply) {
        _ if options.json => writeln!(out, "{}", printable_json(outcome))?,
        (_, Some(text)) if out.is_terminal() => {
            text.lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        }
        (reply, _) => out.write_all(reply.unwrap_or_default())?,
    }
    out.flush()
}
