//! `stackrec`: records processes, and looks at, compares and converts profiles.
//!
//! Each subcommand has a module. They get their profiles from `input`, narrow them with
//! `selection`, write their results through `output`, and print messages through `terminal`.
//! Those that print tables share `report`. `remote` is the client of the control socket, and `outside`
//! samples processes that have none. None of this program's code runs in a signal handler.
#![deny(unsafe_code)]

mod annotate;
mod calls;
mod check;
mod completions;
mod convert;
mod download;
#[cfg(target_os = "linux")]
mod dump;
mod failure;
mod input;
mod interrupt;
mod label_filter;
mod output;
#[cfg(target_os = "linux")]
#[cfg_attr(
    any(stack_recorder_portable, not(any(target_arch = "aarch64", target_arch = "x86_64"))),
    path = "outside/unsupported.rs"
)]
mod outside;
#[cfg(target_os = "linux")]
mod ps;
mod quantity;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod remote;
mod report;
mod selection;
mod slow;
mod sources;
mod terminal;
mod top;
mod trace_options;
mod tree;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

const EXAMPLES: &str = "\
Examples:
  stackrec record --kinds wall,cpu,heap -- ./app --its-option
  stackrec record --pid 1234 --time-limit 30s -o app.pb.gz
  stackrec top app.pb.gz
  stackrec top after.pb.gz --base before.pb.gz -t cpu
  stackrec calls parse_header app.pb.gz
  stackrec source parse_header app.pb.gz -t cpu
  stackrec check after.pb.gz --base before.pb.gz -t alloc_space --max-growth 10%
  stackrec slow app.pb.gz
  stackrec view app.pb.gz --slower-than p99
  stackrec convert hour-*.pb.gz -o day.pb.gz
  stackrec convert app.pftrace --time-range 2s..5s -o stall.json.gz";

/// Look at, compare and convert pprof profiles, folded stacks and traces.
#[derive(Parser)]
#[command(name = "stackrec", version, after_help = EXAMPLES)]
enum Command {
    /// Print flat and cumulative values by function, line, library or label
    Top(top::Top),
    /// Print who calls a function, and what it calls
    Calls(calls::Calls),
    /// Print the call tree, or the inverted one
    Tree(tree::Tree),
    /// Print a function's source with the values of each line
    Source(annotate::Annotate),
    /// Fail if a total or a function is over a limit, or has grown since a base
    Check(check::Check),
    /// Print each operation's percentiles, and what the slow ones spent more on
    Slow(slow::Slow),
    /// Open a flame graph in the browser
    View(view::View),
    /// Merge profiles, and write pprof, folded stacks, a flame graph or a timeline
    Convert(convert::Convert),
    /// Record processes, and save a profile or a trace
    #[cfg(target_os = "linux")]
    Record(record::RecordCommand),
    /// List the running processes that have a control socket
    #[cfg(target_os = "linux")]
    Ps(ps::Ps),
    /// Print the stack of each thread of a running process
    #[cfg(target_os = "linux")]
    Threads(dump::Stacks),
    /// Print where each tracked task of a running process waits
    #[cfg(target_os = "linux")]
    Tasks(dump::Tasks),
    /// Save the last seconds that a running process's flight recorder has kept
    #[cfg(target_os = "linux")]
    Dump(dump::Flight),
    /// Print a script that completes stackrec's arguments in a shell
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Top(command) => command.run(),
        Command::Calls(command) => command.run(),
        Command::Tree(command) => command.run(),
        Command::Source(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Slow(command) => command.run(),
        Command::View(command) => command.run(),
        Command::Convert(command) => command.run(),
        #[cfg(target_os = "linux")]
        Command::Record(command) => command.run(),
        #[cfg(target_os = "linux")]
        Command::Ps(command) => command.run(),
        #[cfg(target_os = "linux")]
        Command::Threads(command) => command.run(),
        #[cfg(target_os = "linux")]
        Command::Tasks(command) => command.run(),
        #[cfg(target_os = "linux")]
        Command::Dump(command) => command.run(),
        Command::Completions(command) => command.run(Command::command()),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
