//! The methods of [`Reader`] that apply only to traces.

use std::io::{self, Read, Write};
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use super::error::cannot_read;
use super::input::open_trace;
use super::limits::Input;
use super::{Reader, perfetto};
use crate::{Error, ErrorKind, Profile};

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
    /// Keeps only this range of time, counted from the start of the trace's first recording. A span
    /// that crosses an edge keeps the share of its time that is inside, and its other values count
    /// where it began. Held values are as they were at the end of the range.
    ///
    /// It applies to the text of `perf script` too. Any other input is then refused.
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

    /// Whether to keep only each process's main thread, in a trace or in the text of `perf script`.
    /// Any other input is then refused.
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

    /// Whether to keep what a [`FlameGraph`](super::FlameGraph) needs for its time strip. Unlike
    /// [`raw_samples`](Self::raw_samples) this never makes a trace too large to read: one of over two
    /// million samples is only summed, with a warning.
    #[must_use]
    pub const fn time_strip(mut self, keep: bool) -> Self {
        self.trace.time_strip = keep;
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
        let copied = open_trace(input)
            .and_then(|input| perfetto::copy(input, &source, &mut output, symbolize));
        copied.map_err(|cause| match output.has_failed {
            true => Error::new(format!("cannot write the trace: {cause}"))
                .with_kind(ErrorKind::Io)
                .caused_by(cause),
            false => cannot_read(name, cause),
        })
    }
}

/// Wraps the output of a copy, to tell its errors from those of the input.
struct Output<W> {
    inner: W,
    has_failed: bool,
}

impl<W: Write> Write for Output<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.inner.write_all(bytes).inspect_err(|_| self.has_failed = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush().inspect_err(|_| self.has_failed = true)
    }
}
