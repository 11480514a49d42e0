//! What goes into the buffers, and what comes out.

use crate::PayloadWriter;
use crate::buffer::Site;
use crate::kind::DynKind;
use crate::labels::OwnLabels;
use crate::os::Thread;
use crate::sampling::Chance;
use crate::unwind::Registers;

/// Whose stack a record is charged to.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    /// A live frame of the calling thread.
    Here(&'a Registers),
    /// The code that a signal interrupted on the calling thread. The registers may be garbage.
    Interrupted(&'a Registers),
    /// One captured earlier, on any thread.
    Site(&'a Site),
    /// One that could not be captured.
    Lost,
}

/// One record on its way in.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub kind: &'static DynKind,
    /// Already scaled, and as many as the kind has.
    pub values: &'a [i64],
    /// What they were scaled by.
    pub chance: Chance,
    pub place: Place<'a>,
    pub labels: OwnLabels<'a>,
    /// When it ended and how long it lasted, unless it is an instant that is now.
    pub span: Option<(u64, u64)>,
    pub payload: Option<&'a dyn Fn(&mut PayloadWriter<'_>)>,
}

impl<'a> Record<'a> {
    /// Any context.
    #[inline(always)]
    pub fn new(kind: &'static DynKind, values: &'a [i64], place: Place<'a>) -> Self {
        Self {
            kind,
            values,
            chance: Chance::CERTAIN,
            place,
            labels: OwnLabels::NONE,
            span: None,
            payload: None,
        }
    }
}

/// A sum, a held level or one record, on its way to the recorders.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub kind: &'static DynKind,
    /// As [`crate::unwind::encoding`] writes them. Empty if the stack was lost.
    pub frames: &'a [u64],
    pub thread: Thread,
    /// As [`crate::labels::encoding`] writes them.
    pub labels: &'a [u64],
    pub values: &'a [i64],
    pub individual: Option<Individual<'a>>,
}

impl<'a> Sample<'a> {
    /// Values at a site, or without one, values that have lost their stack.
    pub fn at(site: Option<&'a Site>, kind: &'static DynKind, values: &'a [i64]) -> Self {
        let (frames, thread, labels) = match site {
            Some(site) => (site.words(), site.thread(), site.labels()),
            None => (&[][..], Thread::UNKNOWN, &[][..]),
        };
        Self { kind, frames, thread, labels, values, individual: None }
    }
}

/// What only a single record has.
#[derive(Clone, Copy)]
pub(crate) struct Individual<'a> {
    /// There if some recorder keeps raw samples of the kind.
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
    /// It is the time so far of a scope that is still open.
    pub goes_on: bool,
}
