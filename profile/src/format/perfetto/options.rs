//! What a [`Reader`] can be told about traces, and copying one.

use std::io::{self, BufRead, Read, Write};
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use super::read::Reading;
use crate::format::Reader;
use crate::format::input::{explain, open_trace};
use crate::format::limits::Input;
use crate::{Error, Profile};

#[derive(Clone, Copy, Debug)]
pub(in crate::format) struct Options {
    pub(super) from: Duration,
    pub(super) to: Option<Duration>,
    pub(super) main_thread_only: bool,
    pub(super) thread_labels: bool,
    /// How many arguments a process's name has, if every trace is to be labelled.
    pub(super) process_labels: Option<usize>,
    pub(super) raw_samples: bool,
}

impl Options {
    pub const DEFAULT: Self = Self {
        from: Duration::ZERO,
        to: None,
        main_thread_only: false,
        thread_labels: false,
        process_labels: None,
        raw_samples: false,
    };

    pub(super) fn has_range(&self) -> bool {
        !self.from.is_zero() || self.to.is_some()
    }

    /// Refuses to pass off the whole of another format as the part that was asked for.
    pub fn check_without_trace(&self) -> io::Result<()> {
        let lacks = match self {
            _ if self.has_range() => "times",
            Self { main_thread_only: true, .. } => "main thread",
            _ => return Ok(()),
        };
        Err(io::Error::other(format!(
            "it is not a trace, so it has no {lacks} to choose by; record a .pftrace file"
        )))
    }
}

/// # Traces
///
/// A trace is summed as it is read, so its length costs no memory, and
/// the size limit applies only to what is kept of it. One that is cut short or damaged is read up to
/// there, with a warning. One that was killed has no names yet: [symbolize](Profile::symbolize) it.
/// The profile has the [comment](Profile::comments) `read from a trace`.
///
/// ```no_run
/// use stack_recorder_profile::format::Reader;
/// use std::time::Duration;
///
/// let stall = Duration::from_secs(2)..Duration::from_secs(5);
/// let mut profile = Reader::new().time_range(stall).read("app.pftrace")?;
/// profile.symbolize();
/// println!("{profile}");
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
impl Reader {
    /// Keeps only this stretch, counted from the start of the trace's first recording. A span that
    /// crosses an edge keeps the share of its time that is inside, and its other values count where
    /// it began. Held values are as they were at the end of the stretch.
    ///
    /// Input that is not a trace is then refused.
    #[must_use]
    pub fn time_range(mut self, range: impl RangeBounds<Duration>) -> Self {
        let after = |time: &Duration| time.saturating_add(Duration::from_nanos(1));
        self.trace.from = match range.start_bound() {
            Bound::Included(from) => *from,
            Bound::Excluded(from) => after(from),
            Bound::Unbounded => Duration::ZERO,
        };
        self.trace.to = match range.end_bound() {
            Bound::Included(to) => Some(after(to)),
            Bound::Excluded(to) => Some(*to),
            Bound::Unbounded => None,
        };
        self
    }

    /// Whether to keep only each process's main thread. Input that is not a trace is then refused.
    #[must_use]
    pub const fn main_thread_only(mut self, only: bool) -> Self {
        self.trace.main_thread_only = only;
        self
    }

    /// Whether a trace's samples get the labels `thread_name` and `thread_id` even if its recorder
    /// did not add them to its own profiles.
    #[must_use]
    pub const fn thread_labels(mut self, add: bool) -> Self {
        self.trace.thread_labels = add;
        self
    }

    /// Gives a trace's samples the labels `process_id` and `process_name`, which is the program's
    /// name and up to this many of its arguments. A trace of several processes gets them anyway,
    /// with no arguments.
    #[must_use]
    pub const fn process_labels(mut self, arguments: usize) -> Self {
        self.trace.process_labels = Some(arguments);
        self
    }

    /// Whether to keep each of a trace's samples by itself too, for [`Profile::raw_samples`]. That
    /// takes memory in proportion to the trace.
    #[must_use]
    pub const fn raw_samples(mut self, keep: bool) -> Self {
        self.trace.raw_samples = keep;
        self
    }

    /// Copies a trace up to its last whole packet, and adds the names that it lacks, so that
    /// Perfetto can show a process that was killed. Copies written one after another are one trace
    /// of all their processes. Nothing is left out, whatever this reader is set to keep.
    ///
    /// `symbolize` gets a profile of the addresses that have no names. Errors call the input by
    /// `name`. The result is the warnings.
    ///
    /// ```no_run
    /// use stack_recorder_profile::Profile;
    /// use stack_recorder_profile::format::Reader;
    /// use std::fs::File;
    ///
    /// let mut all = File::create("all.pftrace")?;
    /// for name in ["parent.pftrace", "child.pftrace"] {
    ///     Reader::new().copy_trace(name, File::open(name)?, &mut all, Profile::symbolize)?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the input is not a trace that can be read, or the output cannot be written.
    pub fn copy_trace(
        &self,
        name: &str,
        input: impl Read,
        output: impl Write,
        symbolize: impl FnOnce(&mut Profile),
    ) -> Result<Vec<String>, Error> {
        let mut output = Output { inner: io::BufWriter::new(output), has_failed: false };
        let (source, input) = Input::of_stream(input, self.size_limit);
        let copied =
            open_trace(input).and_then(|input| Self::copy(input, &source, &mut output, symbolize));
        copied.map_err(|cause| match output.has_failed {
            true => Error::new(format!("cannot write the trace: {cause}")).caused_by(cause),
            false => explain(name, cause),
        })
    }

    fn copy(
        input: impl BufRead,
        source: &Input,
        output: &mut Output<impl Write>,
        symbolize: impl FnOnce(&mut Profile),
    ) -> io::Result<Vec<String>> {
        let mut reading = Reading::new(Options::DEFAULT, source);
        reading.read_all(input, |packet| output.attempt(|out| out.write_all(packet)))?;
        let (addresses, mut warnings) = reading.into_unnamed();
        let mut symbols = Vec::new();
        for warning in addresses.write_symbols(symbolize, &mut symbols) {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        output.attempt(|out| out.write_all(&symbols).and_then(|()| out.flush()))?;
        Ok(warnings)
    }
}

/// Remembers whether an error was the output's.
struct Output<W> {
    inner: W,
    has_failed: bool,
}

impl<W> Output<W> {
    fn attempt(&mut self, write: impl FnOnce(&mut W) -> io::Result<()>) -> io::Result<()> {
        write(&mut self.inner).inspect_err(|_| self.has_failed = true)
    }
}
