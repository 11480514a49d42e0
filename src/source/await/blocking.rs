//! Finds the polls that keep their executor's thread for long, and where they are meanwhile.
//!
//! A poll times itself, so the time is exact. But by its end the code that blocked has returned. So each
//! thread publishes when its present poll began, and a *watcher* thread asks the sampler for the stack of
//! any that has lasted a while. The time up to each such sample goes to its stack, and the rest to the
//! last one. Nothing is recorded unless the poll reaches [`THRESHOLD`].

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::branches::with_leaf;
use super::record::{BLOCKING, enabled_at};
use super::status::Status;
use crate::expert::{OwnThread, PerProcess, ProfilerScope};
use crate::os::{self, Process, lock};
use crate::source::sampler::{SamplerHandle, SourceType};
use crate::{Error, Stack};

/// The nanoseconds from which a poll counts as blocking. A thread that has merely lost its processor for
/// a few time slices stays below.
const THRESHOLD: u64 = 50_000_000;

/// The watcher looks this often, and samples the polls that are `MIN_AGE` nanoseconds old. The two leave
/// 10 ms of the threshold for getting the stack.
const INTERVAL: Duration = Duration::from_millis(25);
const MIN_AGE: u64 = 15_000_000;

/// The watcher lets go of the sampler, and so of its signal, after this many looks that needed no stack.
const IDLE_LOOKS: u32 = 40;

/// The leaf of a poll that ended before it was sampled.
const NOT_SAMPLED: &str = "[not sampled]";

/// A thread that has polled a tracked future.
struct Poller {
    thread: u32,
    process: Process,
    /// When its present poll began, or zero.
    began: AtomicU64,
    progress: Mutex<Progress>,
}

/// What the watcher has found of one poll.
#[derive(Default)]
struct Progress {
    began: u64,
    recorded_until: u64,
    is_counted: bool,
    /// Each stack, and when it was found. Once they have been recorded, only the last is kept.
    samples: Vec<(Stack, u64)>,
}

impl Progress {
    fn of_poll(&mut self, began: u64) -> &mut Self {
        if self.began != began {
            *self = Self { began, recorded_until: began.max(enabled_at()), ..Self::default() };
        }
        self
    }

    fn record(&mut self) {
        for (stack, until) in &self.samples {
            let time = until.saturating_sub(self.recorded_until);
            let is_first = !std::mem::replace(&mut self.is_counted, true);
            if let Some(event) = BLOCKING.sample([is_first.into(), time as i64]) {
                event.at(stack).lasting(Duration::from_nanos(time)).ended(*until).record();
            }
            self.recorded_until += time;
        }
        self.samples.drain(..self.samples.len().saturating_sub(1));
    }
}

static POLLERS: PerProcess<Mutex<Vec<Weak<Poller>>>> = PerProcess::new();

thread_local! {
    /// The status of the task whose poll began last on this thread, or null once any has ended. Polls on
    /// fibers do not nest, so an outer one's is not put back. And how many polls are under way.
    static POLLED: Cell<(*const Status, u32)> = const { Cell::new((ptr::null(), 0)) };
    static POLLER: Arc<Poller> = Poller::register();
    /// Neither the poller nor the block in which the C library notes its destructor is the program's.
    static SET_UP: () = {
        let _profiler = ProfilerScope::enter();
        let _ = POLLER.try_with(|_| ());
    };
}

impl Poller {
    #[cold]
    fn register() -> Arc<Self> {
        let (began, progress) = Default::default();
        let poller = Arc::new(Self {
            thread: os::thread_id(),
            process: Process::current(),
            began,
            progress,
        });
        let mut pollers = lock(POLLERS.get());
        pollers.retain(|poller| poller.strong_count() > 0);
        pollers.push(Arc::downgrade(&poller));
        poller
    }
}

/// Calls `with` for the status of the task that the calling thread is polling, if there is one.
pub(super) fn with_polled_task<R>(with: impl FnOnce(&Status) -> R) -> Option<R> {
    // SAFETY: the `PollTimer` that has set the pointer borrows the status, and has not dropped.
    unsafe { POLLED.get().0.as_ref() }.map(with)
}

/// Marks the calling thread as polling a task, until it drops.
pub(super) struct PollTimer<'a> {
    /// Zero if the poll is not timed. One inside another is part of that one.
    began: u64,
    _status: &'a Status,
}

impl<'a> PollTimer<'a> {
    #[inline(always)]
    pub fn start(status: &'a Status, now: u64) -> Self {
        let (_, outer) = POLLED.get();
        POLLED.set((status, outer.wrapping_add(1)));
        let is_timed = outer == 0 && BLOCKING.is_enabled() && publish(now);
        Self { began: if is_timed { now } else { 0 }, _status: status }
    }

    #[inline(always)]
    pub fn stop(self, now: impl FnOnce() -> u64) {
        if self.began != 0 {
            let end = now();
            if end.saturating_sub(self.began) >= THRESHOLD {
                record_end(self.began, end);
            }
        }
    }
}

impl Drop for PollTimer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        POLLED.set((ptr::null(), POLLED.get().1.saturating_sub(1)));
        if self.began != 0 {
            publish(0);
        }
    }
}

/// False if the thread is ending.
#[inline]
fn publish(began: u64) -> bool {
    SET_UP.with(|()| POLLER.try_with(|poller| poller.began.store(began, Relaxed)).is_ok())
}

#[cold]
#[inline(never)]
fn record_end(began: u64, end: u64) {
    let (_profiler, here) = (ProfilerScope::enter(), Stack::capture());
    let _ = POLLER.try_with(|poller| {
        // After a fork, the parent's watcher may have left the lock held.
        let mut shared = (poller.process == Process::current()).then(|| lock(&poller.progress));
        poller.began.store(0, Relaxed);
        let mut progress = shared.as_deref_mut().map(std::mem::take).unwrap_or_default();
        let samples = &mut progress.of_poll(began).samples;
        samples.retain(|&(_, time)| time <= end);
        let last = samples.last().map_or_else(|| with_leaf(&here, NOT_SAMPLED), |it| it.0.clone());
        samples.push((last, end));
        progress.record();
    });
}

/// The watcher's thread, which runs until this drops.
pub(super) struct Watcher {
    thread: Option<OwnThread>,
    is_stopped: Arc<AtomicBool>,
}

impl Watcher {
    /// The process's one watcher. `None` on a system without a sampler.
    pub fn shared() -> Result<Option<Arc<Self>>, Error> {
        static WATCHER: PerProcess<Mutex<Weak<Watcher>>> = PerProcess::new();
        let mut known = lock(WATCHER.get());
        if !cfg!(tuned) || known.strong_count() > 0 {
            return Ok(known.upgrade());
        }
        let is_stopped = Arc::<AtomicBool>::default();
        let stopped = is_stopped.clone();
        let thread = Some(OwnThread::spawn("stackrec-polls", move || watch(&stopped))?);
        let watcher = Arc::new(Self { thread, is_stopped });
        *known = Arc::downgrade(&watcher);
        Ok(Some(watcher))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.unpark();
            let _ = thread.join();
        }
    }
}

fn watch(is_stopped: &AtomicBool) {
    let (pollers, mut sampler) = (POLLERS.get(), SamplerHandle::new(SourceType::Threads));
    let mut idle_looks = 0;
    while !is_stopped.load(Relaxed) {
        let oldest = os::now().saturating_sub(MIN_AGE);
        let alive = Vec::from_iter(lock(pollers).iter().filter_map(Weak::upgrade));
        let polls = alive.iter().map(|poller| (&**poller, poller.began.load(Relaxed)));
        let long = Vec::from_iter(polls.filter(|(_, began)| (1..oldest).contains(began)));
        idle_looks = if long.is_empty() { IDLE_LOOKS.min(idle_looks + 1) } else { 0 };
        if idle_looks == IDLE_LOOKS {
            sampler.stop();
        } else if !long.is_empty() && (sampler.is_started() || sampler.start().is_ok()) {
            sample(&sampler, &long);
        }
        std::thread::park_timeout(INTERVAL);
    }
    sampler.stop();
    for poller in lock(pollers).iter().filter_map(Weak::upgrade) {
        *lock(&poller.progress) = Progress::default();
    }
}

/// Samples these polls, each of which began at the time beside it.
fn sample(sampler: &SamplerHandle, polls: &[(&Poller, u64)]) {
    let stacks = sampler.stacks_of(polls.iter().map(|(poller, _)| poller.thread).collect());
    for stack in stacks {
        let thread = stack.thread().map(|thread| thread.id());
        let Some(&(poller, began)) = polls.iter().find(|(it, _)| Some(it.thread) == thread) else {
            continue;
        };
        let (mut progress, now) = (lock(&poller.progress), os::now());
        if poller.began.load(Relaxed) == began {
            progress.of_poll(began).samples.push((stack, now));
            if now - began >= THRESHOLD {
                progress.record();
            }
        }
    }
}
