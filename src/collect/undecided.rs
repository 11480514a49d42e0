//! Spans of time whose stack is known only when they end.
//!
//! A task that waits for several things at once is charged to the one that wakes it. Until then its
//! time cannot be recorded, since a record goes to every recorder and cannot be taken back. Yet a
//! profile or a trace that is made meanwhile must have that time. So the source opens an
//! [`Undecided`] span, and the engine keeps track of how much of it each recorder has had.
//!
//! | A recorder's | Gets the time so far at the `interim` stack | When the span is decided |
//! |---|---|---|
//! | `snapshot` | In that one profile | All of the time goes to the real stack |
//! | Trace | As a sample at each flush | One negative sample withdraws those, and all of the time goes to the real stack |
//! | `take` or `stop` | For good | The rest of the time goes to the real stack |
//!
//! So each recorder gets every nanosecond once, its trace adds up to its profiles, and nothing that
//! one recorder does changes what another one sees.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use super::{ReadMode, Store, Subscriber};
use crate::Stack;
use crate::buffer::operations::{Filing, Wanted};
use crate::buffer::{CollectedSample, Individual, Moment, Site};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::{self, PerProcess, lock};
use crate::record::StackInternals;
use crate::sampling::Chance;

/// The spans that the engine has not seen yet. They wait here so that opening one never has to wait
/// for the engine's lock.
static OPENED: PerProcess<Mutex<Vec<Arc<Undecided>>>> = PerProcess::new();

/// A span whose nanoseconds go to the last value of its kind. Times are on the monotonic clock.
pub(crate) struct Undecided {
    kind: &'static DynKind,
    /// The stack that is charged while the real one is not known.
    interim: Stack,
    /// The labels of its operation in a trace. They must not change, or a withdrawal would miss them.
    traced_filing: Filing,
    start: u64,
    /// Does not change once `stack` is set.
    end: AtomicU64,
    /// The real stack. The span is *decided* once this is set.
    stack: OnceLock<Stack>,
}

impl Undecided {
    /// Opens a span that began at `start`. It takes a lock and allocates. The engine forgets
    /// decided spans the next time that it reads, so call this only just before a profile or a
    /// flush, and spans cannot pile up.
    pub fn open(kind: &'static DynKind, interim: Stack, start: u64) -> Arc<Self> {
        let (end, stack) = (AtomicU64::new(start), OnceLock::new());
        let (mut traced_filing, cell) = (Filing::NONE, interim.site().and_then(Site::operation));
        traced_filing.advance(cell, Wanted::ALL, Some(os::now()));
        let span = Arc::new(Self { kind, interim, traced_filing, start, end, stack });
        lock(OPENED.get()).push(span.clone());
        span
    }

    /// Says that the span has lasted until `end`, at least.
    pub fn extend(&self, end: u64) {
        self.end.store(end, Relaxed);
    }

    /// Ends the span where it was last extended to.
    pub fn decide(&self, stack: Stack) {
        let _ = self.stack.set(stack);
    }

    /// Adds time at the interim stack to a recorder's trace, or withdraws it.
    fn trace(&self, subscriber: &Subscriber, span: (u64, u64), sign: i64) {
        let filing = Some(&self.traced_filing);
        self.piece(&self.interim, span, sign, |sample| {
            subscriber.add_to_trace(&CollectedSample { filing, cell: None, ..*sample });
        });
    }

    /// Calls `add` with the time from `start` to `end`, if there is any, multiplied by `sign`.
    fn piece(
        &self,
        stack: &Stack,
        (start, end): (u64, u64),
        sign: i64,
        add: impl FnOnce(&CollectedSample<'_>),
    ) {
        let Some(duration) = end.checked_sub(start).filter(|&duration| duration > 0) else {
            return;
        };
        let mut values = [0; MAX_VALUES];
        let values = &mut values[..self.kind.width()];
        values[values.len() - 1] = sign * duration as i64;
        let moment = Some(Moment { end, duration, cpu: None, is_open: false });
        let individual = Some(Individual { moment, chance: Chance::CERTAIN, payload: &[] });
        add(&CollectedSample {
            individual,
            ..CollectedSample::at(stack.site(), self.kind, values)
        });
    }
}

/// How much of a span one recorder has had.
struct Progress {
    /// The address of its [`Subscriber`].
    subscriber: usize,
    /// The time before this is in the recorder's profiles for good, or is from before the recorder
    /// started.
    settled: u64,
    /// The recorder's trace has the time from `settled` to this at the interim stack.
    traced: u64,
}

struct TrackedSpan {
    span: Arc<Undecided>,
    /// A recorder that is not listed has had none of the span.
    progress: Vec<Progress>,
}

impl TrackedSpan {
    fn seen_by(&mut self, subscriber: &Subscriber) -> (&Undecided, &mut Progress) {
        let subscriber = std::ptr::from_ref(subscriber).addr();
        let known = self.progress.iter().position(|of| of.subscriber == subscriber);
        let index = known.unwrap_or_else(|| {
            let start = self.span.start;
            self.progress.push(Progress { subscriber, settled: start, traced: start });
            self.progress.len() - 1
        });
        (&self.span, &mut self.progress[index])
    }

    /// Gives a recorder the time so far for good: at the real stack, if that is known.
    fn settle(&mut self, subscriber: &Subscriber) {
        let (span, progress) = self.seen_by(subscriber);
        // The stack is read first, since `end` is final once it is set.
        let stack = span.stack.get().unwrap_or(&span.interim);
        let end = span.end.load(Relaxed).max(progress.settled);
        let traced = (progress.settled, progress.traced);
        span.trace(subscriber, traced, -1);
        span.piece(stack, (progress.settled, end), 1, |sample| subscriber.add(sample));
        (progress.settled, progress.traced) = (end, end);
    }
}

/// The engine's list of undecided spans.
#[derive(Default)]
pub(super) struct UndecidedSpans(Vec<TrackedSpan>);

impl UndecidedSpans {
    /// Takes in the newly opened spans. Gives every recorder those that have been decided, and
    /// keeps the others.
    pub fn collect(&mut self, subscribers: &[Arc<Subscriber>]) {
        let opened = std::mem::take(&mut *lock(OPENED.get()));
        self.0.extend(opened.into_iter().map(|span| TrackedSpan { span, progress: Vec::new() }));
        self.0.retain_mut(|entry| {
            let is_decided = entry.span.stack.get().is_some();
            if is_decided {
                subscribers.iter().for_each(|subscriber| entry.settle(subscriber));
            }
            !is_decided
        });
        self.0.shrink_to_fit();
    }

    /// Makes sure that a new recorder gets none of the time before `now`.
    pub fn subscribe(&mut self, subscriber: &Subscriber, now: u64) {
        for entry in &mut self.0 {
            let (span, progress) = entry.seen_by(subscriber);
            let start = span.start.max(now);
            (progress.settled, progress.traced) = (start, start);
        }
    }

    /// Adds the time so far to the profile that a recorder is taking. `snapshot` holds what is in
    /// this profile alone.
    pub fn read(&mut self, subscriber: &Subscriber, mode: ReadMode, snapshot: &mut Store) {
        for entry in &mut self.0 {
            if mode == ReadMode::Snapshot {
                let (span, progress) = entry.seen_by(subscriber);
                let so_far = (progress.settled, span.end.load(Relaxed));
                span.piece(&span.interim, so_far, 1, |sample| subscriber.add_to(snapshot, sample));
            } else {
                entry.settle(subscriber);
            }
            if mode == ReadMode::Stop {
                let address = std::ptr::from_ref(subscriber).addr();
                entry.progress.retain(|of| of.subscriber != address);
            }
        }
    }

    /// Adds the time so far to a recorder's trace.
    pub fn flush(&mut self, subscriber: &Subscriber) {
        for entry in &mut self.0 {
            let (span, progress) = entry.seen_by(subscriber);
            let end = span.end.load(Relaxed).max(progress.traced);
            let new = (std::mem::replace(&mut progress.traced, end), end);
            span.trace(subscriber, new, 1);
        }
    }
}
