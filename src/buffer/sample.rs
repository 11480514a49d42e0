//! The plain data that goes into the buffers, and that comes out of them. Any context.

use std::sync::atomic::Ordering::Relaxed;

use crate::PayloadWriter;
use crate::buffer::Site;
use crate::buffer::operations::{Filed, Filing, OperationCell};
use crate::kind::DynKind;
use crate::labels::{LabelStack, OwnLabels, encoding};
use crate::os::{Local, Thread};
use crate::sampling::Chance;
use crate::unwind::Registers;

/// Where a record's stack comes from.
#[derive(Clone, Copy)]
pub(crate) enum StackSource<'a> {
    /// A live frame of the calling thread.
    Here(&'a Registers),
    /// The code that a signal interrupted on the calling thread. The registers may be garbage.
    Interrupted(&'a Registers),
    /// A stack that was captured earlier, on any thread.
    Site(&'a Site),
    /// The name of an operation that has ended. Its labels go on top of the calling thread's.
    Operation(&'a Filed),
    /// A stack that could not be captured. The values go to `[lost]`.
    Lost,
}

impl<'a> StackSource<'a> {
    /// The operation that the stack is in. Any context.
    ///
    /// # Safety
    /// As for [`OperationCell::current`].
    #[inline(always)]
    pub unsafe fn operation(self, local: &'a Local) -> Option<&'a OperationCell> {
        match self {
            // SAFETY: the caller's contract is the same.
            Self::Here(_) | Self::Interrupted(_) => unsafe { OperationCell::current(local) },
            Self::Site(site) => site.operation(),
            Self::Operation(_) | Self::Lost => None,
        }
    }
}

/// One record on its way into the buffers.
#[derive(Clone, Copy)]
pub(crate) struct NewRecord<'a> {
    pub kind: &'static DynKind,
    /// One for each of the kind's sample types, already scaled for sampling.
    pub values: &'a [i64],
    /// The probability with which sampling kept this record, by which `values` were scaled.
    pub chance: Chance,
    pub source: StackSource<'a>,
    pub labels: OwnLabels<'a>,
    /// Takes the place of the operation that the stack is in.
    pub cell: Option<&'a OperationCell>,
    /// When the event ended on the monotonic clock, and how long it lasted, in nanoseconds. `None`
    /// for an instant at the present time.
    pub span: Option<(u64, u64)>,
    pub payload: Option<&'a dyn Fn(&mut PayloadWriter<'_>)>,
}

impl<'a> NewRecord<'a> {
    /// Any context.
    #[inline(always)]
    pub fn new(kind: &'static DynKind, values: &'a [i64], source: StackSource<'a>) -> Self {
        Self {
            kind,
            values,
            chance: Chance::CERTAIN,
            source,
            labels: OwnLabels::NONE,
            cell: None,
            span: None,
            payload: None,
        }
    }
}

/// All of a record's labels: those of its site or else of the calling thread, and then its own.
#[derive(Clone, Copy)]
pub(super) struct RecordLabels<'a> {
    pub site: Option<&'a Site>,
    pub ended: Option<&'a Filed>,
    pub own: OwnLabels<'a>,
}

impl RecordLabels<'_> {
    /// Calls `out` with each word of the encoded labels. Any context.
    pub fn write(&self, out: &mut dyn FnMut(u64)) {
        if let Some(site) = self.site {
            site.labels().iter().for_each(|&word| out(word));
        } else if let Some(stack) = LabelStack::current() {
            stack.words().iter().for_each(|word| out(word.load(Relaxed)));
        }
        if let Some(operation) = self.ended {
            operation.write(out);
        }
        for &(key, value) in self.own.list {
            if self.own.is_static {
                // `hash_with` counts the others, but does not read these.
                encoding::count_if_oversized(key, value);
            }
            encoding::write_label(key, value, out);
        }
    }
}

/// What the collector has read from the buffers, on its way to the recorders: the change in a row's
/// sums, the total of some holds, or one record.
#[derive(Clone, Copy)]
pub(crate) struct CollectedSample<'a> {
    pub kind: &'static DynKind,
    /// As [`crate::unwind::encoding`] writes them. Empty if the stack was lost.
    pub frames: &'a [u64],
    pub thread: Thread,
    /// As [`crate::labels::encoding`] writes them.
    pub labels: &'a [u64],
    pub values: &'a [i64],
    pub individual: Option<Individual<'a>>,
    /// Further labels, and the first cell that has yet to add to them. A subscriber moves both to
    /// `labels` before anything else sees the sample.
    pub filing: Option<&'a Filing>,
    pub cell: Option<&'a OperationCell>,
}

impl<'a> CollectedSample<'a> {
    /// Values at a site, or without one, values that have lost their stack.
    pub fn at(site: Option<&'a Site>, kind: &'static DynKind, values: &'a [i64]) -> Self {
        let (frames, thread, labels) = match site {
            Some(site) => (site.words(), site.thread(), site.labels()),
            None => (&[][..], Thread::UNKNOWN, &[][..]),
        };
        let cell = site.and_then(Site::operation);
        Self { kind, frames, thread, labels, values, individual: None, filing: None, cell }
    }
}

/// What a single record has, and a sum does not.
#[derive(Clone, Copy)]
pub(crate) struct Individual<'a> {
    /// Present if some recorder keeps raw samples of the kind, or writes a trace.
    pub moment: Option<Moment>,
    pub chance: Chance,
    pub payload: &'a [u8],
}

/// When and where a record was made.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    /// Nanoseconds on the monotonic clock.
    pub end: u64,
    pub duration: u64,
    pub cpu: Option<u32>,
    /// This is the time so far of a scope that is still open.
    pub is_open: bool,
}
