//! Streams a recorder's samples to a Perfetto trace as it runs.
//!
//! Whoever gives the recorder a sample, the collector as a rule, also encodes it into a queue in
//! memory. A thread of the trace's own takes the queue's bytes and writes them, holding no lock
//! meanwhile, and at each flush has the engine report what is not logged: open scopes, holds and
//! sums. That thread alone touches the output. So nothing else can be held up by a disk, except
//! that `flush` and `stop` wait for it, for a limited time.
//!
//! Locks are taken in this order: the engine, an interpreter's queue, the store, the stream.
#![forbid(unsafe_code)]

mod encoder;
mod interned;
mod queue;
mod tracks;
mod writer;

use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use encoder::Header;
use queue::Queue;
pub(crate) use queue::WrittenHolds;

use crate::buffer::Sample;
use crate::collect::own::OwnThread;
use crate::collect::{LevelSet, Settings, Shortfall, Tap};
use crate::kind::DynKind;
use crate::os::lock;
use crate::{Error, Profile};

/// How long `flush` and `stop` wait for an output that takes nothing, and for one that is only slow.
const STUCK: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    /// `None` before the recorder has begun, and once the trace has ended or failed.
    queue: Option<Queue>,
    /// Bytes since the start: those that the writer has taken, has written, and has flushed too.
    taken: u64,
    written: u64,
    flushed: u64,
    /// Somebody is waiting for `flushed` to reach this.
    awaited: u64,
    /// Why the trace ended early.
    failure: Option<String>,
    /// The recorder is stopping or the process is exiting. The writer does no more flushes of its own,
    /// and takes bytes only when they are awaited, so that an exit never finds it in mid-packet.
    is_ending: bool,
    /// The writer is to drop the output, and whether it has.
    is_closing: bool,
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
    settings: Settings,
    state: Mutex<State>,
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

    /// Whether the writer got that far before patience ran out.
    fn wait(&self, is_done: impl Fn(&State) -> bool) -> bool {
        let deadline = Instant::now() + SLOW;
        let mut state = lock(&self.state);
        while !is_done(&state) {
            let patience = deadline.saturating_duration_since(Instant::now()).min(STUCK);
            let before = state.written;
            let is_still = |state: &mut State| state.written == before && !is_done(state);
            let waited = self.changed.wait_timeout_while(state, patience, is_still);
            let timeout;
            (state, timeout) = waited.unwrap_or_else(PoisonError::into_inner);
            if timeout.timed_out() {
                return false;
            }
        }
        true
    }
}

impl Tap for Shared {
    fn begin(&self, start: (u64, SystemTime)) {
        lock(&self.state).queue = Some(Queue::new(&self.header, self.settings, start));
    }

    fn add(&self, sample: &Sample<'_>) {
        let fills_batch = self.with_queue(|queue| {
            let before = queue.encoder.out.len();
            queue.add(sample);
            (before + 1..=queue.encoder.out.len()).contains(&queue.batch_bytes())
        });
        if fills_batch == Some(true) {
            self.changed.notify_all();
        }
    }

    fn count(&self, kind: &DynKind, shortfall: Shortfall, count: u64) {
        self.with_queue(|queue| queue.count(kind, shortfall, count));
    }

    fn add_level(&self, set: LevelSet, sample: &Sample<'_>) {
        self.with_queue(|queue| queue.add_level(set, sample));
    }

    fn count_held(&self, kind: &DynKind, shortfall: Shortfall, count: u64) {
        self.with_queue(|queue| queue.count_held(kind, shortfall, count));
    }

    fn end_levels(&self, set: LevelSet, time: u64) {
        self.with_queue(|queue| queue.end_levels(set, time));
    }
}

/// A recorder's end of its trace.
pub(crate) struct Stream {
    shared: Arc<Shared>,
    /// What messages call the trace.
    name: String,
    /// What they call it instead, if another recorder was writing the file that was asked for.
    actual_name: OnceLock<String>,
    thread: Mutex<Option<OwnThread>>,
}

impl Stream {
    /// Samples are queued until it is opened.
    pub fn new(name: String, header: Header, settings: Settings) -> Self {
        let shared = Shared { header, settings, state: Mutex::default(), changed: Condvar::new() };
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

    pub fn tap(&self) -> Arc<dyn Tap> {
        self.shared.clone()
    }

    /// Starts writing. At each `interval`, `collect` is to report all that has been recorded, and
    /// give the time up to which it has, unless the recorder has stopped.
    pub fn open(
        &self,
        output: Box<dyn Write + Send>,
        interval: Duration,
        collect: impl FnMut() -> Option<u64> + Send + 'static,
    ) -> Result<(), Error> {
        let shared = self.shared.clone();
        let body = move || writer::run(&shared, output, interval, collect);
        *lock(&self.thread) = Some(OwnThread::spawn("stackrec-trace", body)?);
        Ok(())
    }

    /// Puts sources' warnings in the trace.
    pub fn note(&self, warnings: &[String]) {
        self.shared.with_queue(|queue| queue.note(warnings));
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

    /// Writes all that was reported up to `time`, and waits for that.
    pub fn flush(&self, time: u64) -> Result<(), Error> {
        self.hurry();
        // What was put off goes only into a queue with room, or calls could pile it up.
        let has_room = |state: &State| state.queue.as_ref().is_none_or(Queue::has_room);
        let is_flushed = self.shared.wait(has_room) && {
            self.shared.with_queue(|queue| queue.flush(time, false));
            self.wait_for_queue()
        };
        match &lock(&self.shared.state).failure {
            Some(why) => Err(Error::new(self.explain(why))),
            None if is_flushed => Ok(()),
            None => Err(Error::new(self.explain("its output is stuck or slow; flush again later"))),
        }
    }

    /// Has the writer take what is queued, and gives how far it will then have come.
    fn hurry(&self) -> u64 {
        let mut goal = 0;
        self.shared.change(|state| {
            goal = state.taken + state.queue.as_ref().map_or(0, |of| of.encoder.out.len() as u64);
            state.awaited = state.awaited.max(goal);
        });
        goal
    }

    fn wait_for_queue(&self) -> bool {
        let goal = self.hurry();
        self.shared.wait(|state| state.flushed >= goal || state.failure.is_some())
    }

    /// Queues the last samples, the names and the last checkpoint. Gives the queue's warnings.
    fn queue_ending(&self, time: u64, symbolize: bool) -> Option<Vec<String>> {
        lock(&self.shared.state).is_ending = true;
        let addresses = self.shared.with_queue(|queue| {
            queue.flush(time, true);
            queue.encoder.take_addresses()
        });
        // Symbols take a while, and the samples should be safe by then.
        self.hurry();
        let mut symbols = Vec::new();
        if let Some(addresses) = addresses.filter(|_| symbolize) {
            self.note(&addresses.write_symbols(Profile::symbolize, &mut symbols));
        }
        self.shared.with_queue(|queue| {
            queue.encoder.out.append(&mut symbols);
            queue.checkpoint(time, true);
            queue.own_warnings().collect()
        })
    }

    /// Makes the trace whole up to `time`, and waits for that. Only `flush` and `finish` add to it
    /// afterwards.
    pub fn end_for_exit(&self, time: u64, symbolize: bool) {
        self.queue_ending(time, symbolize);
        self.wait_for_queue();
    }

    /// Ends the trace at `time`, after the recorder's last sample, and gives its warnings. A writer
    /// that is stuck is left behind, and ends when its output returns.
    pub fn finish(&self, time: u64, symbolize: bool) -> Vec<String> {
        let Some(thread) = lock(&self.thread).take() else { return Vec::new() };
        let slow = self.queue_ending(time, symbolize);
        self.shared.change(|state| state.is_closing = true);
        if self.shared.wait(|state| state.is_closed) {
            let _ = thread.join();
        } else {
            let why = "its output was stuck or slow, so the rest was dropped; use a faster one";
            self.abandon(why.into());
        }
        slow.into_iter().flatten().chain(self.warnings()).collect()
    }
}
