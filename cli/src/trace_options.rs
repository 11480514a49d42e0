//! The input options that apply only to traces.

use std::ops::Bound;
use std::time::Duration;

use clap::Args;
use stack_recorder::Profile;
use stack_recorder::format::Reader;

use crate::terminal;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Traces")]
pub struct TraceOptions {
    /// Keep this stretch, from the recording's start: 2s..5s, 1.5s.. or ..300ms. Waits are clipped
    #[arg(long, value_name = "FROM..TO", value_parser = time_range)]
    time_range: Option<TimeRange>,

    /// Keep only each process's main thread
    #[arg(long)]
    main_thread_only: bool,

    /// Keep the labels thread_name and thread_id in pprof output
    #[arg(long)]
    pub thread_labels: bool,

    /// Put this many command line arguments in each process's name; alone, all of them
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true)]
    include_args: Option<Option<usize>>,

    /// Set when the output is a timeline, which needs each sample by itself.
    #[arg(skip)]
    pub raw_samples: bool,

    /// Set when the output is a page, which has a time strip.
    #[arg(skip)]
    pub time_strip: bool,
}

type TimeRange = (Bound<Duration>, Bound<Duration>);

impl TraceOptions {
    /// Applies the options to `reader`. With `several` inputs, samples get process labels that tell
    /// the inputs apart. `for_display` always adds thread labels, so that `--thread` works: they
    /// cost nothing there, since tables and graphs add the samples up again.
    pub fn configure(&self, reader: Reader, several: bool, for_display: bool) -> Reader {
        let reader = reader
            .time_range(self.time_range.unwrap_or((Bound::Unbounded, Bound::Unbounded)))
            .main_thread_only(self.main_thread_only)
            .raw_samples(self.raw_samples)
            .time_strip(self.time_strip)
            .thread_labels(self.thread_labels || for_display);
        match self.include_args {
            Some(count) => reader.process_labels(count.unwrap_or(usize::MAX)),
            None if several || self.raw_samples => reader.process_labels(0),
            None => reader,
        }
    }

    /// The options that keep only a part, as a user would type them.
    pub fn description(&self) -> Vec<String> {
        let edge = |edge: Bound<Duration>| match edge {
            Bound::Included(time) | Bound::Excluded(time) if !time.is_zero() => {
                format!("{time:?}").replace('µ', "u")
            }
            _ => String::new(),
        };
        let range =
            self.time_range.map(|(from, to)| format!("--time-range {}..{}", edge(from), edge(to)));
        range
            .into_iter()
            .chain(self.main_thread_only.then(|| "--main-thread-only".into()))
            .collect()
    }

    /// Warns if the profile has a peak that may be from before the time range.
    pub fn warn_of_earlier_peak(&self, profile: &Profile) {
        let starts_late =
            matches!(self.time_range, Some((Bound::Included(from), _)) if !from.is_zero());
        if starts_late && profile.total("peak_space").is_some() {
            terminal::warning(
                "peak_space is the highest from the recording's start to the end of the time range",
            );
        }
    }
}

/// Whether the profile was read from a trace. Such a profile is always symbolized, because the
/// trace of a process that was killed has no names, and whoever converts it expects them.
pub fn is_from_trace(profile: &Profile) -> bool {
    profile.comments().iter().any(|comment| comment == "read from a trace")
}

fn time_range(text: &str) -> Result<TimeRange, String> {
    let time = |text: &str| match text {
        "" => Ok(None),
        _ => humantime::parse_duration(text)
            .map(Some)
            .map_err(|_| format!("{text:?} is not a time: write it as 2s, 1.5s, 300ms or 1m30s")),
    };
    let (from, to) = text.split_once("..").ok_or("write it as FROM..TO, such as 2s..5s")?;
    let (from, to) = (time(from)?.unwrap_or_default(), time(to)?);
    if to.is_some_and(|to| to <= from) {
        return Err("it must end after it starts".into());
    }
    Ok((Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded)))
}
