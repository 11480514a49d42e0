//! The one engine of a process: its subscribers, one for each running recorder, and the thread that
//! polls the buffers for them.
//!
//! Everything is done under one lock, by the engine's thread or by whichever thread asks for a
//! profile. Recording never takes that lock. Nothing here may run in a signal handler.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::peak::PeakWatch;
use super::undecided::UndecidedSpans;
use super::{LevelSet, Store, Subscriber, enabled, exit};
use crate::background::{FileThreads, OwnThread, with_own_descriptors};
use crate::buffer::holds::HoldReport;
use crate::buffer::{BufferReader, CAPTURES, CollectedSample, Sleeper, wake_collector};
use crate::kind::{DynKind, KindInternals, RecordDetail};
use crate::os::{self, PerProcess, lock};
use crate::sampling::Rate;
use crate::symbols::{OpenFiles, generated};
use crate::unwind::modules;
use crate::{Error, ErrorKind};

/// The time between two polls. It bounds how soon a new library's file is opened, and how soon an
/// exited thread's memory comes back.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The time between two polls while some kind's records are kept one by one. At a million records a
/// second, those of one interval still fit in the processor's cache.
const LOGGING_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Engine {
    reader: BufferReader,
    subscribers: Vec<Arc<Subscriber>>,
    poll_thread: Option<PollThread>,
    /// Kinds that stay on without a subscriber, once for each call of `keep_on` that is not undone.
    kept_on: Vec<&'static DynKind>,
    /// Kinds whose records never come in floods. See `note_paced`.
    paced: Vec<&'static DynKind>,
    undecided: UndecidedSpans,
    peak: PeakWatch,
}

/// The thread that polls the buffers while any recorder runs.
struct PollThread {
    thread: OwnThread,
    stop: Arc<AtomicBool>,
    /// Keeps the threads that open files for us, so that they are not started for each file.
    _files: Arc<FileThreads>,
}

/// Which of a recorder's calls is reading the buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReadMode {
    /// Only reads.
    Snapshot,
    /// Also gives the buffers' memory back.
    Take,
    /// Also gives the memory back, and unsubscribes.
    Stop,
}

/// What a flush may leave for a later one. The default leaves nothing.
#[derive(Default)]
pub(crate) struct FlushPace {
    /// When the holds are next to be read, on the monotonic clock. They are the costliest part.
    levels_due: u64,
    /// Whether more flushes will follow, for which the samples of young operations can wait.
    is_regular: bool,
}

impl FlushPace {
    /// For a trace's own flushes.
    pub fn regular() -> Self {
        Self { is_regular: true, ..Self::default() }
    }
}

static ENGINE: PerProcess<Mutex<Engine>> = PerProcess::new();

impl Engine {
    /// Turns the subscriber's kinds on. It gets what is recorded from now on, and nothing earlier.
    pub fn subscribe(subscriber: &Arc<Subscriber>) -> Result<(), Error> {
        crate::record::install()?;
        enabled::reset_in_forked_children();
        let engine = &mut *lock(ENGINE.get());
        for feed in &subscriber.feeds {
            if engine.wanted(feed.kind).0.finest(feed.rate).is_none() {
                return Err(Error::new(format!(
                    "a running recorder samples kind {:?} by another measure: sample it the same \
                     way in both, or keep every event in one",
                    feed.kind.name()
                ))
                .with_kind(ErrorKind::InvalidInput));
            }
        }
        if engine.poll_thread.is_none() {
            engine.poll_thread = Some(PollThread::start()?);
        }
        refresh_modules();
        let deepens = engine.depth() < subscriber.settings.depth;
        let (depth, memory_limit) = (subscriber.settings.depth, subscriber.settings.memory_limit);
        engine.reader.configure(depth.max(engine.depth()), memory_limit.max(engine.memory_limit()));
        // What was recorded so far goes to the earlier subscribers alone. A table keeps the depth
        // that it was made with, so a greater depth needs new tables.
        engine.drain(deepens);
        lock(&subscriber.store).begin();
        engine.undecided().subscribe(subscriber, os::now());
        if subscriber.peak.is_some() {
            engine.peak.end_period(&engine.subscribers);
        }
        engine.subscribers.push(subscriber.clone());
        engine.update_kinds(subscriber);
        Ok(())
    }

    /// Brings the subscriber's store up to date, adds what is held now to `levels`, and gives the
    /// time of this read on the monotonic clock. `levels` is a store for this one profile.
    pub fn read(subscriber: &Arc<Subscriber>, mode: ReadMode, levels: &mut Store) -> u64 {
        let mut engine = lock(ENGINE.get());
        refresh_modules();
        generated::refresh(true);
        let now = os::now();
        engine.read_levels(subscriber, Some(levels), now);
        if mode != ReadMode::Snapshot {
            subscriber.peak.iter().for_each(|peak| peak.begin_interval());
        }
        engine.undecided().read(subscriber, mode, levels);
        subscriber.observe_operations(now, true);
        engine.drain(mode != ReadMode::Snapshot);
        subscriber.read_operations(mode, levels, now);
        if mode == ReadMode::Stop
            && let Some(poll_thread) = engine.unsubscribe(subscriber)
        {
            drop(engine);
            poll_thread.stop();
        }
        now
    }

    /// Brings the subscriber's trace up to date, and gives the time up to which the trace is
    /// complete. `None` once the subscriber has unsubscribed.
    pub fn flush(subscriber: &Arc<Subscriber>, pace: &mut FlushPace) -> Option<u64> {
        /// With holds at very many stacks, reading them is slow. It may take one part in this many
        /// of the time.
        const LEVELS_SHARE: u64 = 10;

        let mut engine = lock(ENGINE.get());
        if !engine.subscribers.iter().any(|other| Arc::ptr_eq(other, subscriber)) {
            return None;
        }
        generated::refresh(false);
        let now = os::now();
        if now >= pace.levels_due {
            engine.read_levels(subscriber, None, now);
            pace.levels_due = now + (os::now() - now) * LEVELS_SHARE;
        }
        engine.undecided().flush(subscriber);
        subscriber.observe_operations(now, !pace.is_regular);
        engine.drain(false);
        subscriber.flush_operations(now, !pace.is_regular);
        Some(now)
    }

    /// Delivers the [`Undecided`](super::Undecided) spans whose stacks have become known to every
    /// subscriber, and gives the others.
    fn undecided(&mut self) -> &mut UndecidedSpans {
        self.undecided.collect(&self.subscribers);
        &mut self.undecided
    }

    /// Gives the totals of the unreleased holds, and their peak, to the subscriber's trace and to
    /// `profile`.
    fn read_levels(&mut self, subscriber: &Subscriber, mut profile: Option<&mut Store>, now: u64) {
        let mut peak = subscriber.peak.as_ref().map(|peak| (peak, peak.empty_set()));
        self.reader.read_levels(enabled::kinds(), &mut |level: HoldReport<'_>| {
            if let Some((peak, present)) = &mut peak {
                peak.add(subscriber, present, &level);
            }
            subscriber.add_held(profile.as_deref_mut(), level);
        });
        if let Some((peak, present)) = peak {
            self.peak.end_period(&self.subscribers);
            peak.show(subscriber, present, profile);
        }
        subscriber.end_levels(LevelSet::Held, now);
    }

    /// Removes a subscriber. If it was the last, gives the engine's thread, which the caller must
    /// stop after it has released the lock.
    fn unsubscribe(&mut self, subscriber: &Arc<Subscriber>) -> Option<PollThread> {
        self.subscribers.retain(|other| !Arc::ptr_eq(other, subscriber));
        self.update_kinds(subscriber);
        self.reader.configure(self.depth(), self.memory_limit());
        if !self.subscribers.is_empty() {
            return None;
        }
        // Threads have gone on recording since the last read, into new tables, which must be freed
        // too.
        self.drain(true);
        modules::release();
        self.poll_thread.take()
    }

    fn depth(&self) -> usize {
        self.subscribers.iter().map(|subscriber| subscriber.settings.depth).max().unwrap_or(0)
    }

    fn memory_limit(&self) -> usize {
        let limits = self.subscribers.iter().map(|subscriber| subscriber.settings.memory_limit);
        limits.max().unwrap_or(0)
    }

    /// The finest rate and the most detail that anyone wants of a kind.
    fn wanted(&self, kind: &DynKind) -> (Rate, RecordDetail) {
        let requests = self.subscribers.iter().filter_map(|subscriber| subscriber.wants(kind));
        requests.fold((Rate::OFF, RecordDetail::None), |(rate, detail), request| {
            (rate.finest(request.0).unwrap_or(Rate::ALL), detail.max(request.1))
        })
    }

    /// Leaves the kind on when its last subscriber goes, so that its holds are not forgotten.
    pub fn keep_on(kind: &'static DynKind) {
        lock(ENGINE.get()).kept_on.push(kind);
    }

    /// Undoes one [`keep_on`](Self::keep_on).
    pub fn stop_keeping_on(kind: &'static DynKind) {
        let mut engine = lock(ENGINE.get());
        if let Some(at) = engine.kept_on.iter().position(|kept| kept.is(kind)) {
            engine.kept_on.swap_remove(at);
        }
        if kind.is_enabled() && !engine.is_kept_on(kind) {
            let (rate, detail) = engine.wanted(kind);
            enabled::set(kind, rate, detail);
        }
    }

    /// Notes that a timer paces the kind's records, so that keeping them one by one needs no more
    /// frequent polls.
    #[cfg_attr(not(tuned), expect(dead_code, reason = "only the Linux sampler has such kinds"))]
    pub fn note_paced(kind: &'static DynKind) {
        let mut engine = lock(ENGINE.get());
        if !engine.is_paced(kind) {
            engine.paced.push(kind);
        }
    }

    fn is_paced(&self, kind: &DynKind) -> bool {
        self.paced.iter().any(|paced| paced.is(kind))
    }

    fn is_kept_on(&self, kind: &DynKind) -> bool {
        self.kept_on.iter().any(|kept| kept.is(kind))
    }

    /// Sets each kind of this subscriber to what the present subscribers want of it.
    fn update_kinds(&mut self, of: &Subscriber) {
        for feed in &of.feeds {
            let (rate, detail) = self.wanted(feed.kind);
            let mut feeds = self.subscribers.iter().filter_map(|it| it.feed(feed.kind));
            feed.kind.labels_durations().store(feeds.any(|feed| feed.labels_durations), Relaxed);
            if rate != Rate::OFF || !self.is_kept_on(feed.kind) {
                enabled::set(feed.kind, rate, detail);
            }
        }
        self.peak.update(&self.subscribers);
    }

    /// Delivers all that has been recorded, lost values included. With `free`, also frees the
    /// tables.
    fn drain(&mut self, free: bool) {
        let deliver = &mut deliver(&self.subscribers);
        if free {
            self.reader.drain_and_free(deliver);
        } else {
            self.reader.drain(deliver);
        }
        for kind in enabled::kinds().chain([&CAPTURES]) {
            let (values, counts) = kind.losses().take();
            for subscriber in &self.subscribers {
                subscriber.add_losses(kind, &values[..kind.width()], counts);
            }
        }
    }

    /// Polls the buffers once, and gives the time until the next poll.
    fn poll(&mut self) -> Duration {
        refresh_modules();
        // A sum has no time, so it must be read before its addresses can hold other code.
        if generated::refresh(false) {
            self.reader.drain_lanes(&mut deliver(&self.subscribers));
        }
        self.peak.poll(&self.subscribers);
        self.reader.poll(&mut deliver(&self.subscribers));
        self.subscribers.iter().for_each(|subscriber| subscriber.poll_operations(os::now()));
        if enabled::kinds().any(|kind| kind.wants(RecordDetail::Record) && !self.is_paced(kind)) {
            LOGGING_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        }
    }
}

fn refresh_modules() {
    match modules::refresh_needs_descriptors() {
        true => with_own_descriptors(modules::refresh),
        false => modules::refresh(),
    }
}

fn deliver(subscribers: &[Arc<Subscriber>]) -> impl FnMut(&CollectedSample<'_>) {
    |sample| subscribers.iter().for_each(|subscriber| subscriber.add(sample))
}

impl PollThread {
    fn start() -> Result<Self, Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, mut sleeper) = (stop.clone(), Sleeper::new());
        let thread = OwnThread::spawn("stackrec", move || {
            let mut pause = LOGGING_POLL_INTERVAL;
            loop {
                sleeper.sleep(pause);
                exit::start_tasks_if_exiting();
                let mut engine = lock(ENGINE.get());
                if stopped.load(Relaxed) || engine.subscribers.is_empty() {
                    return;
                }
                pause = engine.poll();
                drop(engine);
                OpenFiles::update();
            }
        })?;
        Ok(Self { thread, stop, _files: FileThreads::get() })
    }

    fn stop(self) {
        self.stop.store(true, Relaxed);
        wake_collector();
        // If the thread panicked, that has been printed and cost only memory, since taking a
        // profile reads the buffers itself.
        let _ = self.thread.join();
    }
}
