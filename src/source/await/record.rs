//! The kinds that `Await` and `Tasks` record, and the two ways to record a task's time: at once, or later when
//! its stack is known.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::collect::Undecided;
use crate::expert::{ProfilerScope, labeled_stack};
use crate::kind::{DynKind, KindInternals, RecordDetail};
use crate::record::stack::named_stack;
use crate::{Kind, LabelValue, Stack, Unit};

/// `await` is last, since viewers show a kind's last sample type by default.
pub(super) static AWAIT: Kind<2> =
    Kind::new("await", [("await_branches", Unit::Nanoseconds), ("await", Unit::Nanoseconds)]);

pub(super) static DELAYS: Kind<1> = Kind::new("await_delay", [("await_delay", Unit::Nanoseconds)]);

pub(super) static BLOCKING: Kind<2> =
    Kind::new("blocking", [("blocking_polls", Unit::Count), ("blocking", Unit::Nanoseconds)]);

pub(super) static TASKS: Kind<2> =
    Kind::new("tasks", [("task_branches", Unit::Count), ("tasks", Unit::Count)]);

static ENABLED_AT: AtomicU64 = AtomicU64::new(0);

/// When `Await` was last turned on. Earlier time is in no profile.
#[inline(always)]
pub(super) fn enabled_at() -> u64 {
    ENABLED_AT.load(Relaxed)
}

/// Call it before a recorder with `Await` starts.
pub(super) fn note_start() {
    if !AWAIT.is_enabled() {
        ENABLED_AT.store(crate::expert::now(), Relaxed);
    }
}

/// The leaves of a future that has no stack.
pub(super) const NO_WAKER: &str = "[no waker]";
const NOT_POLLED: &str = "[not polled]";

/// The stack for a future of which only the type is known.
pub(super) fn type_stack(type_name: &str, has_no_waker: bool) -> Stack {
    let _profiler = ProfilerScope::enter();
    let leaf = if has_no_waker { NO_WAKER } else { NOT_POLLED };
    named_stack(&[leaf, type_name.trim_end_matches("::{{closure}}")])
}

/// Whether waits need their stacks.
#[inline(always)]
pub(super) fn is_tracking() -> bool {
    AWAIT.is_enabled() || TASKS.is_enabled()
}

static TASK_STATES: [(&str, LabelValue<'_>); 2] =
    [("state", LabelValue::Text("waiting")), ("state", LabelValue::Text("scheduled"))];

/// A value of the label `state`. The discriminant is its index in [`TASK_STATES`].
#[derive(Clone, Copy)]
pub(super) enum StateLabel {
    Waiting,
    Scheduled,
}

impl StateLabel {
    fn label(self) -> &'static [(&'static str, LabelValue<'static>)] {
        std::slice::from_ref(&TASK_STATES[self as usize])
    }
}

/// Which of the two sample types a record adds to.
#[derive(Clone, Copy)]
pub(super) enum SampleTypes {
    /// `await_branches`: the task waited for this, among other things.
    Branch,
    /// `await`: this is the one stack that the wait is attributed to.
    Task,
    Both,
}

impl SampleTypes {
    fn values(self, time: u64) -> [i64; 2] {
        match self {
            Self::Branch => [time as i64, 0],
            Self::Task => [0, time as i64],
            Self::Both => [time as i64; 2],
        }
    }
}

/// Whether some recorder wants each wait by itself, for a trace or as a raw sample.
#[inline(always)]
pub(super) fn wants_spans() -> bool {
    <&DynKind>::from(&AWAIT).wants(RecordDetail::Record)
}

/// Records the time from `start` to `end`.
#[inline(never)]
pub(super) fn record(
    stack: &Stack,
    state: StateLabel,
    sample_types: SampleTypes,
    (start, end): (u64, u64),
) {
    let time = end.saturating_sub(start);
    if let Some(event) = AWAIT.sample(sample_types.values(time)) {
        let event = event.at(stack).static_labels(state.label());
        event.lasting(Duration::from_nanos(time)).ended(end).record();
    }
}

/// Records the time of many waits, which is no one span.
pub(super) fn record_sum(stack: &Stack, state: StateLabel, sample_types: SampleTypes, time: u64) {
    if let Some(event) = AWAIT.sample(sample_types.values(time)) {
        event.at(stack).static_labels(state.label()).record();
    }
}

/// Waiting time that has not been recorded in the sample type `await`, because it is not known yet
/// which *branch* (one of the things that the task waits for) will end the wait.
pub(super) struct PendingTime {
    start: u64,
    end: u64,
    /// `Some` once a profile or a trace has needed this time. From then on the engine records it,
    /// since only the engine knows how much of it each recorder has had.
    published: Option<Arc<Undecided>>,
}

impl PendingTime {
    /// An empty span that begins at `start`.
    pub fn since(start: u64) -> Self {
        Self { start, end: start, published: None }
    }

    pub fn extend(&mut self, end: u64) {
        self.end = end;
        self.published.iter().for_each(|span| span.extend(end));
    }

    /// Lets profiles and traces show the time at the stack that `interim` returns, until
    /// [`record_at`](Self::record_at) gives the real one.
    pub fn publish(&mut self, interim: impl FnOnce() -> Stack) {
        let open = || Undecided::open((&AWAIT).into(), waiting_at(&interim()), self.start);
        self.published.get_or_insert_with(open).extend(self.end);
    }

    /// Records all of the time at its final stack.
    pub fn record_at(self, stack: &Stack) {
        match self.published {
            Some(span) => span.decide(waiting_at(stack)),
            None => record(stack, StateLabel::Waiting, SampleTypes::Task, (self.start, self.end)),
        }
    }
}

fn waiting_at(stack: &Stack) -> Stack {
    let _profiler = ProfilerScope::enter();
    labeled_stack(stack, StateLabel::Waiting.label())
}
