//! `stackrec`: looks at, compares and converts profiles.
//!
//! Each subcommand has a file. They get their profiles from `input`, narrow them with `selection`,
//! hand their results to `output`, and speak to the person through `terminal`.
#![forbid(unsafe_code)]

mod completions;
mod convert;
mod failure;
mod input;
mod output;
mod selection;
mod terminal;
mod top;
mod view;

use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  stackrec top app.pb.gz
  stackrec top after.pb.gz --base before.pb.gz -t cpu
  stackrec view app.pb.gz
  stackrec convert hour-*.pb.gz -o day.pb.gz";

/// Look at, compare and convert pprof profiles and folded stacks.
#[derive(Parser)]
#[command(name = "stackrec", version, after_help = EXAMPLES)]
enum Command {
    /// Print flat and cumulative values by function, line or label
    Top(top::Top),
    /// Open a flame graph in the browser
    View(view::View),
    /// Merge profiles, and write pprof, folded stacks or a flame graph
    Convert(convert::Convert),
    /// Print a script that completes stackrec's arguments in a shell
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Top(command) => command.run(),
        Command::View(command) => command.run(),
        Command::Convert(command) => command.run(),
        Command::Completions(command) => command.run(),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
