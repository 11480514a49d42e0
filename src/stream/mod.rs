//! Streams a recorder's samples to a Perfetto trace as it runs. The format is the profile crate's.
//! This module only queues the bytes and writes them, and none of it may run in a signal handler.
//!
//! The thread that gives the recorder a sample, usually the collector, also encodes it into a queue
//! in memory. The trace has a thread of its own, which takes the queue's bytes and writes them
//! while holding no lock. At each flush that thread also has the engine report what is not logged
//! record by record: open scopes, holds and sums. No other thread touches the output, so a slow
//! disk holds up nothing but `flush` and `stop`, which wait for a limited time.
//!
//! Locks are taken in this order: the engine, an interpreter's queue, the store, the stream.
#![forbid(unsafe_code)]

pub(crate) mod feed;
mod queue;
mod replay;
mod thread;

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use feed::Header;
use queue::Queue;
pub(crate) use queue::WrittenHolds;
pub(crate) use replay::Replay;
pub(crate) use thread::Output;

use crate::background::OwnThread;
use crate::buffer::CollectedSample;
use crate::collect::{DataLoss, LevelSet, Settings, TraceSink};
use crate::kind::DynKind;
use crate::os::lock;
use crate::symbols::{add_names, may_add_names};
use crate::{Error, ErrorKind, Profile};

/// How long `flush` and `stop` wait for an output that accepts no bytes at all.
const STUCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long they wait in all, for an output that is only slow.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(10);

/// What the recorder and the trace's thread share, under `Shared::state`.
#[derive(Default)]
struct State {
    /// `None` before the recorder has begun, and once the trace has ended or failed.
    queue: Option<Queue>,
    /// Counts of bytes since the start: those that the trace's thread has taken from the queue,
    /// those that it has written, and those that it has also flushed.
    taken: u64,
    written: u64,
    flushed: u64,
    /// A caller is waiting for `flushed` to reach this count.
    awaited: u64,
    /// Why the trace ended early.
    failure: Option<String>,
    /// The recorder is stopping or the process is exiting. The trace's thread starts no more
    /// flushes, and takes bytes only when they are awaited, so that the process never ends in the
    /// middle of a packet.
    is_ending: bool,
    /// The trace's thread is to write what is queued, drop the output and end.
    is_closing: bool,
    /// The trace's thread has dropped the output.
    is_closed: bool,
}

impl State {
    fn fail(&mut self, why: String) {
        self.failure.get_or_insert(why);
        (self.queue, self.is_closing) = (None, true);
    }
}

struct Shared {
    header: Header,
    /// What an earlier trace has said is held, which this one does not say again.
    written_holds: WrittenHolds,
    settings: Settings,
    state: Mutex<State>,
    /// Notified when `state` changes in a way that the trace's thread or a caller may be waiting
    /// for.
    changed: Condvar,
}

impl Shared {
    fn with_queue<R>(&self, work: impl FnOnce(&mut Queue) -> R) -> Option<R> {
        lock(&self.state).queue.as_mut().map(work)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    /// Waits until `is_done`. Returns false if nothing was written for `STUCK_TIMEOUT`, or
    /// `TOTAL_TIMEOUT` passed first.
    fn wait(&self, is_done: impl Fn(&State) -> bool) -> bool {
        let deadline = Instant::now() + TOTAL_TIMEOUT;
        let mut state = lock(&self.state);
        while !is_done(&state) {
            let limit = deadline.saturating_duration_since(Instant::now()).min(STUCK_TIMEOUT);
            let before = state.written;
            let is_stuck = |state: &mut State| state.written == before && !is_done(state);
            let waited = self.changed.wait_timeout_while(state, limit, is_stuck);
            let timeout;
            (state, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
            if timeout.timed_out() {
                return false;
            }
        }
        true
    }
}

impl TraceSink for Shared {
    fn has_times(&self) -> bool {
        self.header.has_times
    }

    fn begin(&self, start: (u64, SystemTime)) {
        lock(&self.state).queue =
            Some(Queue::new(&self.header, &self.written_holds, self.settings, start));
    }

    fn add(&self, sample: &CollectedSample<'_>) {
        let fills_batch = self.with_queue(|queue| {
            let before = queue.len();
            queue.add(sample);
            (before + 1..=queue.len()).contains(&queue.batch_bytes())
        });
        if fills_batch == Some(true) {
            self.changed.notify_all();
        }
    }

    fn count(&self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        self.with_queue(|queue| queue.count(kind, loss, count));
    }

    fn add_level(&self, set: LevelSet, sample: &CollectedSample<'_>) {
        self.with_queue(|queue| queue.add_level(set, sample));
    }

    fn count_held(&self, kind: &DynKind, loss: DataLoss, count: u64) {
        self.with_queue(|queue| queue.count_held(kind, loss, count));
    }

    fn end_levels(&self, set: LevelSet, time: u64) {
        self.with_queue(|queue| queue.end_levels(set, time));
    }
}

/// A recorder's handle on its trace.
pub(crate) struct Stream {
    shared: Arc<Shared>,
    /// The trace's name in errors and warnings.
    name: String,
    /// Replaces `name` if another recorder was writing the file that was asked for, so that the
    /// trace went to a different one.
    actual_name: OnceLock<String>,
    thread: Mutex<Option<OwnThread>>,
}

impl Stream {
    /// A stream without an output. Samples are queued until [`open`](Self::open) gives it one.
    pub fn new(
        name: String,
        header: Header,
        written_holds: WrittenHolds,
        settings: Settings,
    ) -> Self {
        let shared = Shared {
            header,
            written_holds,
            settings,
            state: Mutex::default(),
            changed: Condvar::new(),
        };
        Self {
            shared: Arc::new(shared),
            name,
            actual_name: OnceLock::new(),
            thread: Mutex::default(),
        }
    }

    pub fn set_actual_name(&self, name: String) {
        let _ = self.actual_name.set(name);
    }

    /// Ends the trace, with this reason in the recorder's warnings.
    pub fn abandon(&self, why: String) {
        self.shared.change(|state| state.fail(why));
    }

    pub fn sink(&self) -> Arc<dyn TraceSink> {
        self.shared.clone()
    }

    /// Starts the trace's thread. It calls `collect` at each `interval`. `collect` must report all
    /// that has been recorded and return the time up to which it did, or `None` if the recorder has
    /// stopped.
    pub fn open(
        &self,
        output: Output,
        interval: Duration,
        collect: impl FnMut() -> Option<u64> + Send + 'static,
    ) -> Result<(), Error> {
        let shared = self.shared.clone();
        let body = move || thread::run(&shared, output, interval, collect);
        *lock(&self.thread) = Some(OwnThread::spawn("stackrec-trace", body)?);
        Ok(())
    }

    /// Adds warnings from the sources and from symbolizing to the trace's next checkpoint.
    pub fn add_warnings(&self, warnings: &[String]) {
        self.shared.with_queue(|queue| queue.add_warnings(warnings));
    }

    /// What has gone wrong with the trace, for the recorder's profiles.
    pub fn warnings(&self) -> Vec<String> {
        let state = lock(&self.shared.state);
        let failure = state.failure.as_ref().map(|why| self.explain(why));
        let moved = self.actual_name.get().map(|actual| {
            format!("another recorder was writing {}, so this one writes {actual}", self.name)
        });
        state.queue.iter().flat_map(Queue::own_warnings).chain(moved).chain(failure).collect()
    }

    fn explain(&self, why: &str) -> String {
        format!("{} is incomplete: {why}", self.actual_name.get().unwrap_or(&self.name))
    }

    fn error(&self, why: &str) -> Error {
        Error::new(self.explain(why)).with_kind(ErrorKind::Io)
    }

    /// Writes all that was reported up to `time`, and waits until the output has it.
    pub fn flush(&self, time: u64) -> Result<(), Error> {
        self.request_write();
        // `Queue::flush` adds the backlog whether or not there is room. Wait for room first, or
        // repeated calls on a stuck output would grow the queue without limit.
        let has_room = |state: &State| state.queue.as_ref().is_none_or(Queue::has_room);
        let is_flushed = self.shared.wait(has_room) && {
            self.shared.with_queue(|queue| queue.flush(time, false));
            self.wait_for_queue()
        };
        match &lock(&self.shared.state).failure {
            Some(why) => Err(self.error(why)),
            None if is_flushed => Ok(()),
            None => Err(self.error("its output is stuck or slow; flush again later")),
        }
    }

    /// Tells the trace's thread to take what is queued now. Returns the count that `State::flushed`
    /// will reach when that has been written.
    fn request_write(&self) -> u64 {
        let mut goal = 0;
        self.shared.change(|state| {
            goal = state.taken + state.queue.as_ref().map_or(0, |of| of.len() as u64);
            state.awaited = state.awaited.max(goal);
        });
        goal
    }

    fn wait_for_queue(&self) -> bool {
        let goal = self.request_write();
        self.shared.wait(|state| state.flushed >= goal || state.failure.is_some())
    }

    /// Queues the last samples, the symbols and the last checkpoint. Returns the queue's warnings,
    /// or `None` if the trace has already ended.
    fn queue_ending(&self, time: u64, symbolize: bool) -> Option<Vec<String>> {
        lock(&self.shared.state).is_ending = true;
        let addresses = self.shared.with_queue(|queue| {
            queue.flush(time, true);
            queue.feed.writer.take_addresses()
        });
        // Symbolizing is slow, so have the samples written first, in case the process dies
        // meanwhile.
        self.request_write();
        let mut symbols = Vec::new();
        if let Some(addresses) = addresses.filter(|_| may_add_names(symbolize)) {
            let name = |profile: &mut Profile| add_names(profile, symbolize);
            self.add_warnings(&addresses.write_symbols(name, &mut symbols));
        }
        self.shared.with_queue(|queue| {
            queue.feed.writer.output_mut().append(&mut symbols);
            queue.checkpoint(time, true);
            queue.own_warnings().collect()
        })
    }

    /// Completes the trace up to `time`, and waits until the output has it. Afterwards only `flush`
    /// and `finish` write any more.
    pub fn end_for_exit(&self, time: u64, symbolize: bool) {
        self.queue_ending(time, symbolize);
        self.wait_for_queue();
    }

    /// Ends the trace at `time`, after the recorder's last sample, and returns its warnings. If the
    /// output is stuck, the trace's thread is not joined, and ends when its write returns.
    pub fn finish(&self, time: u64, symbolize: bool) -> Vec<String> {
        let Some(thread) = lock(&self.thread).take() else { return Vec::new() };
        let queue_warnings = self.queue_ending(time, symbolize);
        self.shared.change(|state| state.is_closing = true);
        if self.shared.wait(|state| state.is_closed) {
            let _ = thread.join();
        } else {
            let why = "its output was stuck or slow, so the rest was dropped; use a faster one";
            self.abandon(why.into());
        }
        queue_warnings.into_iter().flatten().chain(self.warnings()).collect()
    }
}
