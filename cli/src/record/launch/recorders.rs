//! Chooses what records a command: a sampler outside it, the preload library inside it, or both.
//!
//! | Where | `wall` and `cpu` come from |
//! |---|---|
//! | Perf events are allowed | Those, for every process |
//! | The command cannot be preloaded | ptrace, for every process |
//! | Otherwise | The library, and ptrace for the descendants that it does not record |
//!
//! The other kinds always come from the library.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::preloaded::PreloadedProcesses;
use super::session::{self, Session};
use super::{library, program};
use crate::failure::{Failure, Result};
use crate::outside::{COMMAND_VARIABLE, IsRecordedInside, Method, Request, Sampler, Target};
use crate::record::options::{Options, SamplerChoice, describe, is_time};
use crate::record::results::Results;

pub struct Recorders {
    sampler: Option<Sampler>,
    /// The path of the library, and its session.
    preload: Option<(PathBuf, Session)>,
    /// Whether the library samples time.
    has_time_inside: bool,
    warnings: Vec<String>,
}

/// What there is to say about a recording that has ended.
#[derive(Default)]
pub struct Report {
    /// How time was sampled.
    pub how: Option<String>,
    pub warnings: Vec<String>,
    /// How many processes that have the library are still running.
    pub still_running: usize,
    pub has_traces: bool,
}

impl Recorders {
    /// For the program at `path`. `kinds` have been checked.
    pub fn start(
        path: &Path,
        mut kinds: Vec<&str>,
        (options, itimer): (&Options, bool),
        timeline: bool,
    ) -> Result<Self> {
        let problem = program::preload_problem(path);
        let start = |methods, is_recorded_inside| {
            let settings = options.outside_settings(timeline);
            Sampler::start(Request {
                target: Target::Command,
                methods,
                settings,
                is_recorded_inside,
            })
        };
        let must_be_outside = problem.is_some() || options.needs_outside().is_some();
        let sampler = match options.methods() {
            [] => None,
            methods if must_be_outside => Some(start(methods, None).map_err(Failure::Failed)?),
            _ if itimer => None,
            _ => start(&[Method::Perf], None).ok(),
        };
        kinds.retain(|kind| sampler.is_none() || !is_time(kind));
        let has_time_inside = kinds.iter().any(|kind| is_time(kind));
        let mut recorders = Self { sampler, preload: None, has_time_inside, warnings: Vec::new() };
        match problem {
            _ if kinds.is_empty() => return Ok(recorders),
            Some(why) if recorders.sampler.is_none() => return Err(Failure::Failed(why)),
            Some(why) => {
                recorders.warnings.push(format!("{} not recorded: {why}", kinds.join(" and ")));
                return Ok(recorders);
            }
            None => {}
        }

        let heap_rate = options.heap_rate.map(|bytes| format!("heap-rate={bytes}"));
        let mut words = kinds;
        words.extend(itimer.then_some("itimer"));
        words.extend(options.include_args.then_some("include-args"));
        words.extend(heap_rate.as_deref());
        words.extend((!timeline).then_some("sums"));
        let (folder, library) = library::extract()?;
        let session = Session::new(&folder, &words, options.interval)?;
        if has_time_inside && options.sampler == SamplerChoice::Auto {
            let mut preloaded = PreloadedProcesses::default();
            let is_preloaded: IsRecordedInside = Box::new(move |id| preloaded.contains(id));
            recorders.sampler = start(&[Method::Ptrace], Some(is_preloaded)).ok();
        }
        recorders.preload = Some((library, session));
        Ok(recorders)
    }

    /// Sets up the environment of `command`, which would otherwise preload `others`.
    pub fn prepare(&self, command: &mut Command, others: Option<OsString>) {
        if self.sampler.as_ref().is_some_and(|sampler| sampler.method() == Method::Ptrace) {
            command.env(COMMAND_VARIABLE, std::process::id().to_string());
        }
        let Some((library, session)) = &self.preload else { return };
        // Our library goes first, so that its `malloc` wraps that of an allocator which is
        // preloaded too.
        let mut preload = OsString::from(library);
        if let Some(others) = others.filter(|others| !others.is_empty()) {
            preload.extend([OsStr::new(":"), &others]);
        }
        command.env("LD_PRELOAD", preload).env(session::VARIABLE, session.request());
    }

    /// Call this as soon as the command has started.
    pub fn follow(&self, process: u32) {
        self.sampler.iter().for_each(|sampler| sampler.follow(process));
    }

    /// Ends the recording, and adds it to `results`.
    pub fn finish(self, results: &mut Results<'_>) -> Result<Report> {
        let mut report = Report { warnings: self.warnings, ..Report::default() };
        let method = self.sampler.as_ref().map(Sampler::method);
        let has_outside = self.sampler.is_some_and(|sampler| results.add_sampled(sampler.finish()));
        if let Some((_, session)) = self.preload {
            let collected = session.end()?;
            if collected.traces > 0 {
                results.add_trace("the recording", collected.all);
            }
            report.warnings.extend(collected.errors);
            (report.still_running, report.has_traces) =
                (collected.still_running, collected.traces > 0);
        }
        report.has_traces |= has_outside;
        report.how = match (method.filter(|_| has_outside).map(describe), self.has_time_inside) {
            (Some(how), true) => {
                Some(format!("by a preloaded library, and in the other processes {how}"))
            }
            (None, true) => Some("by a preloaded library".into()),
            (how, false) => how.map(String::from),
        };
        Ok(report)
    }
}
