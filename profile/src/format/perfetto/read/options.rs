//! Which parts of a trace are read, and how its samples are labelled.

use std::io::{self, ErrorKind};
use std::time::Duration;

/// The settings of a [`Reader`](crate::format::Reader) that apply to traces.
#[derive(Clone, Copy, Debug)]
pub(in crate::format) struct Options {
    pub from: Duration,
    pub to: Option<Duration>,
    pub main_thread_only: bool,
    pub thread_labels: bool,
    /// If this is set, samples are labelled with their process even if the trace has only one. The
    /// number is how many arguments go into the process's name.
    pub process_labels: Option<usize>,
    pub raw_samples: bool,
    /// Whether to keep raw samples for a page's time strip: without payloads, and only if they are few.
    pub time_strip: bool,
}

impl Options {
    pub const DEFAULT: Self = Self {
        from: Duration::ZERO,
        to: None,
        main_thread_only: false,
        thread_labels: false,
        process_labels: None,
        raw_samples: false,
        time_strip: false,
    };

    /// Gives up the time strip if `kept` raw samples fill it, and then returns the warning for that. The
    /// caller must drop those samples.
    pub fn end_full_time_strip(&mut self, kept: usize) -> Option<&'static str> {
        /// At the peak, each takes about 200 bytes.
        const MAX_SAMPLES: usize = 2_000_000;

        let is_full = self.time_strip && !self.raw_samples && kept == MAX_SAMPLES;
        self.time_strip &= !is_full;
        is_full.then_some(
            "there are too many samples for a time strip; choose a time range to get one",
        )
    }

    pub fn has_range(&self) -> bool {
        !self.from.is_zero() || self.to.is_some()
    }

    /// For input that is not a trace. Fails if a part was asked for, since giving the whole would
    /// mislead.
    pub fn check_without_trace(&self) -> io::Result<()> {
        let lacks = match self {
            _ if self.has_range() => "times",
            Self { main_thread_only: true, .. } => "main thread",
            _ => return Ok(()),
        };
        Err(io::Error::new(
            ErrorKind::InvalidInput,
            format!("it is not a trace, so it has no {lacks} to choose by; record a .pftrace file"),
        ))
    }
}
