//! Runs a command, and records it and its descendants.
//!
//! `program` finds the command, `recorders` chooses what records it, and `child` runs it. The other
//! modules serve the preload library: `library` writes it into the directory that `folder` chooses,
//! `preloaded` tells which processes have it, and `session` collects their traces.

mod child;
mod folder;
mod late_names;
mod library;
mod preloaded;
mod program;
mod recorders;
mod session;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Instant;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueHint, value_parser};
use stack_recorder::Profile;
use stack_recorder::expert::BuiltIn;

use super::options::Options;
use super::peak::LargestPeak;
use super::results::Results;
use crate::failure::{Failure, Result};
use crate::terminal::{self, Progress};
use child::{BlockedSignals, Child};
use recorders::Recorders;

const KINDS: [&str; 4] =
    [BuiltIn::Wall.name(), BuiltIn::Cpu.name(), BuiltIn::Heap.name(), BuiltIn::Contention.name()];

/// The sample types in the summary: one or two for each kind, so that it fits on a screen. The
/// heap's peak follows them.
const SUMMARY_SAMPLE_TYPES: [&str; 5] = ["wall", "cpu", "alloc_space", "inuse_space", "delay"];

/// The arguments that choose running processes, in place of a command.
const RUNNING_TARGETS: [&str; 4] = ["pid", "all", "system", "cgroup"];

#[derive(Args)]
pub struct Launch {
    /// Give the command this environment variable; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", conflicts_with_all = RUNNING_TARGETS)]
    #[arg(value_parser = OsStringValueParser::new().try_map(parse_variable))]
    env: Vec<(OsString, OsString)>,

    /// Run the command this many times, or until it fails, and add up the runs
    #[arg(short = 'n', long, value_name = "N", conflicts_with_all = RUNNING_TARGETS)]
    #[arg(default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    iterations: u32,

    /// Sample wall with SIGALRM where /proc does not tell where threads are blocked, as under gVisor;
    /// some blocking calls then fail with EINTR
    #[arg(long, conflicts_with_all = RUNNING_TARGETS)]
    itimer: bool,

    /// Run and record this program, with its descendants
    #[arg(conflicts_with_all = RUNNING_TARGETS)]
    #[arg(group = "target", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn parse_variable(text: OsString) -> std::result::Result<(OsString, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("give NAME=VALUE"),
    }
}

impl Launch {
    /// Returns only if the command could not be run. Otherwise this process ends as the command did.
    pub(super) fn run(&self, options: &Options) -> Result {
        if options.output == Path::new("-") {
            return Err(Failure::Usage("standard output is the command's: give -o a file".into()));
        }
        if let Some(option) = options.needs_outside().filter(|_| self.itimer) {
            return Err(Failure::Usage(format!(
                "--itimer samples from inside: leave out {option}"
            )));
        }
        let kinds = kinds(&options.kinds)?;
        let results = Results::new(&options.output)?;
        let path = program::find(&self.command[0], self.variable("PATH"))?;

        let signals = BlockedSignals::block();
        let recorders =
            Recorders::start(&path, kinds, (options, self.itimer), results.needs_traces())?;
        let spawn = || {
            let mut command = Command::new(&path);
            command.arg0(&self.command[0]).args(&self.command[1..]).envs(self.env.iter().cloned());
            recorders.prepare(&mut command, self.variable("LD_PRELOAD"));
            Child::spawn(command, &signals).inspect(|child| recorders.follow(child.id()))
        };
        let deadline = options.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let mut child = spawn()?;
        let mut status = child.wait(deadline);
        for _ in 1..self.iterations {
            if !status.is_some_and(|status| status.success()) || child.was_signalled() {
                break;
            }
            child = spawn()?;
            status = child.wait(deadline);
        }

        match status {
            Some(_) => signals.unblock(),
            None => terminal::note("the time is up: the command goes on, unrecorded"),
        }
        let is_saved = save(recorders, results, status).map_err(Failure::report).is_ok();
        match status.or_else(|| child.wait(None)) {
            Some(status) if is_saved || !status.success() => child::exit_like(status),
            _ => std::process::exit(1),
        }
    }

    /// An environment variable as the command will see it, after `--env`.
    fn variable(&self, name: &str) -> Option<OsString> {
        let given = self.env.iter().rfind(|(given, _)| given == name);
        given.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }
}

/// Checks `--kinds`, expands `all` and removes repeats.
fn kinds(wanted: &[String]) -> Result<Vec<&'static str>> {
    let mut kinds = Vec::new();
    for wanted in wanted {
        let mut named = KINDS.iter().filter(|&kind| kind == wanted || wanted == "all").peekable();
        if named.peek().is_none() {
            let all = KINDS.join(",");
            return Err(Failure::Usage(format!(
                "a command has no kind {wanted:?}: give --kinds from {all}"
            )));
        }
        let new: Vec<_> = named.filter(|kind| !kinds.contains(*kind)).collect();
        kinds.extend(new);
    }
    Ok(kinds)
}

/// Collects the traces, prints a summary and saves the output. `status` is `None` if the command is
/// still running.
fn save(recorders: Recorders, mut results: Results<'_>, status: Option<ExitStatus>) -> Result {
    let progress = Progress::new("looking up names");
    let report = recorders.finish(&mut results)?;
    let summary = match results.profile() {
        Some(profile) => {
            *profile = hide_preload_frames(profile);
            summary(profile)
        }
        None => {
            results.trace_as_profile().and_then(|profile| summary(&hide_preload_frames(&profile)))
        }
    };
    drop(progress);
    if let Some(summary) = summary {
        // Standard output belongs to the command.
        let _ = writeln!(std::io::stderr(), "\n{summary}\n");
    }
    report.how.iter().for_each(|how| terminal::note(&format!("time was sampled {how}")));
    report.warnings.iter().for_each(|warning| terminal::warning(warning));
    if status.is_some() && report.still_running > 0 {
        terminal::note(&format!(
            "the command left {} of its processes running: `stackrec ps` lists them",
            report.still_running
        ));
    }
    if !report.has_traces && report.warnings.is_empty() {
        return Err(Failure::Failed(
            "the command was never sampled, so nothing is saved: it must gain no privileges as it \
             starts, and without perf events it must be dynamically linked or run for longer"
                .into(),
        ));
    }
    results.save()
}

/// Hides the preload library's frames.
pub(super) fn hide_preload_frames(profile: &Profile) -> Profile {
    profile.hide_frames(|frame| {
        frame.location().mapping().is_some_and(|file| library::has_library_name(file.file_name()))
    })
}

/// The top functions, as text. The warnings are left out, because saving prints them.
fn summary(profile: &Profile) -> Option<String> {
    let recorded = SUMMARY_SAMPLE_TYPES.iter().filter(|name| profile.total(name).is_some());
    let tables = |profile: &Profile| {
        let text = profile.to_string();
        text.split("\n\nwarning: ").next().map(str::to_owned)
    };
    let mut text = tables(&profile.keep_sample_types(&recorded.collect::<Vec<_>>()).ok()?)?;
    if let Some(LargestPeak { profile, whose }) = LargestPeak::of(profile) {
        let peak = tables(&profile)?;
        let (total, rows) = peak.split_once("\n\n")?.1.split_once('\n')?;
        text += &format!("\n\n{total}{whose}\n{rows}");
    }
    Some(text)
}
