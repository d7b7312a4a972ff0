//! The `hqrt-bench` program. docs/lab.md is its manual.

mod cpu_clock;
mod lab;
mod load;
mod lockstep;
mod pages;
mod part;
mod plan;
mod process;
mod run;
mod scheme;
mod servers;
mod size;
mod statistics;
mod studies;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::part::Part;
use crate::size::Size;
use crate::studies::Study;

/// Measures quic-hqrt on this machine.
#[derive(Parser)]
#[command(name = "hqrt-bench", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a plan's grids and studies, and write a report and the raw samples
    Run(run::Options),
    /// Make full and resumed connections to any HTTP/3 server, as fast as it answers
    Load(Box<load::Options>),
    /// Run one study, and print its tables
    Study {
        study: Study,
        /// Make only a few trials, to check that it works
        #[arg(long)]
        quick: bool,
        /// Save the result for `run`
        #[arg(long, hide = true)]
        save: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("hqrt-bench: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let command = Arguments::parse().command;
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. For figures worth quoting, use `make bench`.");
    }
    process::raise_descriptor_limit();
    match command {
        Command::Run(options) => run::run(&options),
        Command::Load(options) => load::run(&options),
        Command::Study { study, quick, save } => {
            let size = Size::new(quick);
            let tables = study.run(size)?;
            tables.iter().for_each(|table| println!("\n{table}"));
            if let Some(path) = save {
                Part::of_tables(tables, size).save(&path)?;
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}
