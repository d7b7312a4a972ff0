//! `hqrt dgram`.

mod link;
mod send;
mod serve;
mod wire;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Echo messages, or forward them to a UDP service
    Serve(serve::Options),
    /// Send one message, and print the reply
    Send(send::Options),
}

pub(crate) fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(options) => serve::run(options),
        Command::Send(options) => send::run(options),
    }
}
