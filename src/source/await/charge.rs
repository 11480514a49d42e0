//! Records a task's time, or holds it back until its stack is known.

use std::sync::Arc;
use std::time::Duration;

use super::AWAIT;
use crate::collect::Undecided;
use crate::expert::{ProfilerScope, labeled_stack};
use crate::{LabelValue, Stack};

static TASK_STATES: [(&str, LabelValue<'_>); 2] =
    [("state", LabelValue::Text("waiting")), ("state", LabelValue::Text("scheduled"))];

/// A value of the label `state`, as its place in [`TASK_STATES`].
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Waiting,
    Scheduled,
}

impl Phase {
    fn label(self) -> &'static [(&'static str, LabelValue<'static>)] {
        std::slice::from_ref(&TASK_STATES[self as usize])
    }
}

/// Which of the two sample types a record adds to.
#[derive(Clone, Copy)]
pub(super) enum Columns {
    /// `await_branches`: the task waited for this, among other things.
    Branch,
    /// `await`: this is what the task's own time goes to.
    Task,
    Both,
}

/// Records the time from `start` to `end`.
#[inline]
pub(super) fn record(stack: &Stack, phase: Phase, columns: Columns, (start, end): (u64, u64)) {
    let time = end.saturating_sub(start);
    let values = match columns {
        Columns::Branch => [time as i64, 0],
        Columns::Task => [0, time as i64],
        Columns::Both => [time as i64; 2],
    };
    if let Some(event) = AWAIT.sample(values) {
        let event = event.at(stack).static_labels(phase.label());
        event.lasting(Duration::from_nanos(time)).ended(end).record();
    }
}

/// Waiting time that is still owed to the sample type `await`.
pub(super) struct Owed {
    start: u64,
    end: u64,
    /// There once a profile or a trace has needed the time. The engine then records it.
    shown: Option<Arc<Undecided>>,
}

impl Owed {
    /// Nothing yet.
    pub fn since(start: u64) -> Self {
        Self { start, end: start, shown: None }
    }

    pub fn extend(&mut self, end: u64) {
        self.end = end;
        self.shown.iter().for_each(|span| span.extend(end));
    }

    /// Lets profiles and traces show the time at this stack until it is paid.
    pub fn show(&mut self, interim: impl FnOnce() -> Stack) {
        let open = || Undecided::open((&AWAIT).into(), waiting_at(&interim()), self.start);
        self.shown.get_or_insert_with(open).extend(self.end);
    }

    pub fn pay(self, stack: &Stack) {
        match self.shown {
            Some(span) => span.decide(waiting_at(stack)),
            None => record(stack, Phase::Waiting, Columns::Task, (self.start, self.end)),
        }
    }
}

fn waiting_at(stack: &Stack) -> Stack {
    let _profiler = ProfilerScope::enter();
    labeled_stack(stack, Phase::Waiting.label())
}
