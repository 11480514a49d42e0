//! Runs the application's interpreter on a thread of its own, where it can be slow or panic without
//! holding up the collector or other kinds. An *interpreter* is a callback that edits each
//! [`Record`] of one kind before the record is added to the recorder's store.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

use super::owned::OwnedSample;
use super::store::{DataLoss, Store};
use super::{Interpret, Settings};
use crate::background::OwnThread;
use crate::buffer::{CollectedSample, budget};
use crate::kind::{KindInternals, MAX_VALUES};
use crate::labels::encoding;
use crate::os::lock;
use crate::panic::catch_panic;
use crate::sampling::Chance;
use crate::unwind::encoding::{MAX_NAME, named_frame};
use crate::{Error, LabelValue, Payload};

/// One record in the hands of an [interpreter](crate::Subscription::interpreter), which may change
/// its values, label it, put frames below its stack, or discard it.
pub struct Record<'a> {
    recorded: &'a OwnedSample,
    values: [i64; MAX_VALUES],
    frames: Vec<u64>,
    labels: Vec<u64>,
    is_discarded: bool,
}

impl<'a> Record<'a> {
    /// Reads the payload. A record that was made without one has no bytes.
    pub fn payload<P: Payload<'a>>(&self) -> Option<P> {
        P::read(&self.recorded.payload)
    }

    /// The values. If the kind is sampled, they are scaled to stand for the skipped events too.
    pub fn values(&self) -> &[i64] {
        &self.values[..self.recorded.kind.width()]
    }

    /// Sets a value to what it is for this one event. If the kind is sampled, it is then scaled as
    /// the others were.
    ///
    /// # Panics
    /// If the kind has no such value. Like any panic in an interpreter, that leaves the record as
    /// it was and becomes a warning.
    pub fn set_value(&mut self, index: usize, value: i64) {
        let chance = self.recorded.individual.map_or(Chance::CERTAIN, |(_, chance)| chance);
        self.values[..self.recorded.kind.width()][index] = chance.scale(value);
    }

    /// Adds a label, on top of those that the record was made under.
    pub fn set_label<'v>(&mut self, key: &str, value: impl Into<LabelValue<'v>>) {
        let value = value.into();
        encoding::count_if_oversized(key, value);
        encoding::write_label(key, value, &mut |word| self.labels.push(word));
    }

    /// Makes a frame of this name the new leaf: a SQL statement, or a function of a script. The
    /// first 1,024 bytes are kept.
    pub fn push_frame(&mut self, name: &str) {
        if name.len() > MAX_NAME {
            encoding::count_oversized();
        }
        self.frames.splice(..0, named_frame(name));
    }

    /// Leaves the record out of the profile.
    pub fn discard(&mut self) {
        self.is_discarded = true;
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("values", &self.values()).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Queue {
    /// A record stays here while it is being interpreted, so that `stop` can still add it if the
    /// interpreter never returns.
    records: VecDeque<Arc<OwnedSample>>,
    bytes: usize,
    /// How many records have been interpreted.
    finished: u64,
    /// A profile is waiting for `finished` to reach this.
    awaited: u64,
    is_stopped: bool,
}

struct Shared {
    /// Lock this before `store`.
    queue: Mutex<Queue>,
    changed: Condvar,
    store: Arc<Mutex<Store>>,
}

pub(super) struct Interpreter {
    shared: Arc<Shared>,
    byte_limit: usize,
    thread: Mutex<Option<OwnThread>>,
}

impl Interpreter {
    pub fn start(
        interpret: Interpret,
        store: Arc<Mutex<Store>>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let shared = Arc::new(Shared { queue: Mutex::default(), changed: Condvar::new(), store });
        let worker = shared.clone();
        let thread = OwnThread::spawn("stackrec-interp", move || worker.work(&interpret))?;
        let byte_limit = budget::interpreter_share(settings.memory_limit);
        Ok(Self { shared, byte_limit, thread: Mutex::new(Some(thread)) })
    }

    /// Queues a record, or if the queue is full, adds it as it was recorded.
    pub fn push(&self, sample: &CollectedSample<'_>) {
        let mut queue = lock(&self.shared.queue);
        if queue.bytes >= self.byte_limit {
            return self.shared.add_uninterpreted(sample, DataLoss::Uninterpreted);
        }
        let record = OwnedSample::new(sample);
        queue.bytes += record.bytes();
        queue.records.push_back(Arc::new(record));
        if queue.records.len() == 1 {
            self.shared.changed.notify_all();
        }
    }

    /// Waits for the records that are queued now, and gives how many of them are still left.
    pub fn wait(&self, deadline: Instant) -> u64 {
        let mut queue = lock(&self.shared.queue);
        let goal = queue.finished + queue.records.len() as u64;
        queue.awaited = goal;
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited =
            self.shared.changed.wait_timeout_while(queue, timeout, |queue| queue.finished < goal);
        goal.saturating_sub(waited.unwrap_or_else(PoisonError::into_inner).0.finished)
    }

    /// Adds the records that are still queued, uninterpreted. If the thread is inside the
    /// interpreter, it is not waited for, and ends when the interpreter returns.
    pub fn stop(&self) {
        let mut queue = lock(&self.shared.queue);
        let is_idle = queue.records.is_empty();
        queue.is_stopped = true;
        for record in std::mem::take(&mut queue.records) {
            self.shared.add_uninterpreted(&record.sample(), DataLoss::Uninterpreted);
        }
        drop(queue);
        self.shared.changed.notify_all();
        if let Some(thread) = lock(&self.thread).take().filter(|_| is_idle) {
            let _ = thread.join();
        }
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn add_uninterpreted(&self, sample: &CollectedSample<'_>, why: DataLoss) {
        let mut store = lock(&self.store);
        store.add(sample);
        store.count(sample.kind, why, 1);
    }

    fn work(&self, interpret: &Interpret) {
        let mut queue = lock(&self.queue);
        loop {
            let is_idle = |queue: &mut Queue| queue.records.is_empty() && !queue.is_stopped;
            queue = self.changed.wait_while(queue, is_idle).unwrap_or_else(PoisonError::into_inner);
            let Some(recorded) = queue.records.front().cloned() else { return };
            drop(queue);

            let mut record = Record {
                recorded: &recorded,
                values: recorded.values,
                frames: recorded.frames.clone(),
                labels: recorded.labels.clone(),
                is_discarded: false,
            };
            let outcome = catch_panic(|| lock(interpret)(&mut record));

            queue = lock(&self.queue);
            // If the queue is empty, `stop` has added this record meanwhile, uninterpreted.
            if queue.records.pop_front().is_none() {
                return;
            }
            if outcome.is_err() {
                self.add_uninterpreted(&recorded.sample(), DataLoss::InterpreterPanicked);
            } else if !record.is_discarded {
                let (values, frames, labels) = (record.values(), &record.frames, &record.labels);
                lock(&self.store).add(&CollectedSample {
                    values,
                    frames,
                    labels,
                    ..recorded.sample()
                });
            }
            queue.bytes -= recorded.bytes();
            queue.finished += 1;
            if queue.finished == queue.awaited {
                self.changed.notify_all();
            }
        }
    }
}
