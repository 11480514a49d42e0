//! What runs beside each recorder that has `Await` or `Tasks`: it has futures tracked, finds those that
//! were waiting already, and records the time so far before each profile.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::TASK_WATCHERS;

use super::blocking::Watcher;
use super::{record, relay, task};
use crate::expert::Draft;
use crate::{Error, Source, Subscription};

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

fn flush() {
    relay::flush_all();
    task::flush_all();
}

/// The source behind [`Await`](crate::Await)'s subscriptions.
#[derive(Default)]
pub(super) struct AwaitWatch {
    polls: Option<Arc<Watcher>>,
}

impl Source for AwaitWatch {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_start(&mut self) {
        flush();
        record::note_start();
    }

    fn start(&mut self) -> Result<(), Error> {
        self.polls = Watcher::shared()?;
        begin();
        Ok(())
    }

    fn before_flush(&mut self) {
        flush();
    }

    fn before_profile(&mut self, _: &mut Draft<'_>) {
        flush();
    }

    fn stop(&mut self) {
        self.polls = None;
        end();
    }
}
