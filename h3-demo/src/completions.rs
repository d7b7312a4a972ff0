//! `hqrt completions`.

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The shell that will read the script
    shell: Shell,
}

pub(crate) fn run<Program: CommandFactory>(options: &Options) -> anyhow::Result<()> {
    // clap_complete panics if it cannot write, as after `| head`.
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Program::command(), "hqrt", &mut script);
    crate::terminal::print(|out| out.write_all(&script)).context("cannot write standard output")
}
