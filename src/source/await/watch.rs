//! What runs beside each recorder that has `Await` or `Tasks`: it has futures tracked, finds those that
//! were waiting already, and gives `Await` the time of those that could not be polled again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::TASK_WATCHERS;

use super::blocking::Watcher;
use super::record::{AWAIT, DELAYS, waiting_at};
use super::relay::{self, Unpolled};
use super::{delay, task};
use crate::expert::{Draft, Outlet, now};
use crate::record::stack::named_stack;
use crate::{Error, Source, Stack, Subscription};

/// The leaves of a future that has no stack, under the name of its type.
pub(super) const NO_WAKER: &str = "[no waker]";
const NOT_POLLED: &str = "[not polled]";

/// Has tracked futures given tasks, from now until [`end`].
pub(super) fn begin() {
    TASK_WATCHERS.fetch_add(1, Relaxed);
    task::recorder_started();
    relay::wake_all();
}

pub(super) fn end() {
    task::recorder_stopped();
    TASK_WATCHERS.fetch_sub(1, Relaxed);
}

pub(super) fn stack_of(future: &Unpolled) -> Stack {
    let leaf = if future.has_no_waker { NO_WAKER } else { NOT_POLLED };
    named_stack(&[leaf, future.type_name.trim_end_matches("::{{closure}}")])
}

/// The source behind [`Await`](crate::Await)'s subscriptions.
#[derive(Default)]
pub(super) struct AwaitWatch {
    /// For the recorder, and the time up to which it has had the futures without stacks.
    unpolled: Option<(Outlet, u64)>,
    polls: Option<Arc<Watcher>>,
}

impl AwaitWatch {
    fn flush(&mut self) {
        task::flush_all();
        let Some((outlet, recorded_until)) = &mut self.unpolled else { return };
        let end = now();
        let start = std::mem::replace(recorded_until, end);
        for future in relay::unpolled() {
            if let Some(since) = future.since.filter(|&since| since < end) {
                let span = since.max(start)..end;
                let time = (span.end - span.start) as i64;
                outlet.record(&AWAIT, &waiting_at(&stack_of(&future)), [time; 2], span);
            }
        }
    }
}

impl Source for AwaitWatch {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_start(&mut self) {
        task::flush_all();
        if !DELAYS.is_enabled() {
            delay::ENABLED_AT.store(now(), Relaxed);
        }
    }

    fn start(&mut self) -> Result<(), Error> {
        self.polls = Watcher::shared()?;
        self.unpolled = Some((Outlet::of_starting_recorder(), now()));
        begin();
        Ok(())
    }

    fn before_flush(&mut self) {
        self.flush();
    }

    fn before_profile(&mut self, _: &mut Draft<'_>) {
        self.flush();
    }

    fn stop(&mut self) {
        self.polls = None;
        end();
    }
}
