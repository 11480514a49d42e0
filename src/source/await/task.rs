//! Who may use the state of a tracked future, and the list through which a recorder finds all of them.
//!
//! A poll has the state from its start to its end, and takes it with one atomic operation. A flush
//! cannot wait for a poll, which may be the very code that asked for the profile. It need not, since a
//! task that is being polled is not waiting. The time that such a task has yet to record is in
//! [`Shared`], under a mutex that a busy task hardly ever takes.
//!
//! A service makes a future for each request. So when a future ends, its task is kept as a *spare*
//! for the next future that starts on the same thread. A spare stays in the list, with its totals.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{RawWaker, Waker};
use std::time::Duration;
use std::{fmt, ptr};

use super::point::PointRef;
use super::record::is_tracking;
use super::stale_wake::SuspectWake;
use super::state::{Position, TaskState};
use super::status::{Held, Status};
use super::totals::{Totals, TotalsList};
use crate::Stack;
use crate::expert::{PerProcess, ProfilerScope};
use crate::hash;
use crate::os::{self, ForkHook, lock};

/// The list of tasks is split into this many shards, so that threads which start tasks at the same
/// time seldom contend.
const LISTS: usize = 32;

/// The most spares in one shard.
const MAX_SPARES: usize = 64;

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    tasks: Mutex<Vec<Weak<Task>>>,
    /// The latest is last. The program's threads never wait for this lock.
    spares: Mutex<Vec<Arc<Task>>>,
    /// How many recorders have `Await` or `Tasks`. The kind stays on a little longer, and a spare that was kept
    /// then would never be freed.
    recorders: AtomicUsize,
}

type Lists = [Shard; LISTS];

static TASKS: PerProcess<Lists> = PerProcess::new();

/// The value of [`TASKS`], without the system call by which that notices a fork.
fn lists() -> &'static Lists {
    static KNOWN: AtomicPtr<Lists> = AtomicPtr::new(ptr::null_mut());
    static FORK_HOOK: ForkHook = ForkHook::new(forget);
    extern "C" fn forget() {
        KNOWN.store(ptr::null_mut(), Relaxed);
    }
    // SAFETY: the pointer is null, or is from a static reference.
    unsafe { KNOWN.load(Acquire).as_ref() }.unwrap_or_else(|| {
        FORK_HOOK.install();
        let lists = TASKS.get();
        KNOWN.store(ptr::from_ref(lists).cast_mut(), Release);
        lists
    })
}

/// Records the time so far of every task.
pub(super) fn flush_all() {
    let _profiler = ProfilerScope::enter();
    free_spares();
    for shard in lists() {
        let mut list = lock(&shard.tasks);
        list.retain(|task| task.upgrade().inspect(|task| task.flush()).is_some());
        list.shrink_to_fit();
    }
}

/// Where each task is.
pub(super) fn positions() -> impl Iterator<Item = Position> {
    lists().iter().flat_map(|shard| {
        let _profiler = ProfilerScope::enter();
        Vec::from_iter(lock(&shard.tasks).iter().filter_map(|task| task.upgrade()?.position()))
    })
}

pub(super) fn recorder_started() {
    lists().iter().for_each(|shard| _ = shard.recorders.fetch_add(1, Relaxed));
}

pub(super) fn recorder_stopped() {
    // The lock on the spares orders this: a task is either freed below, or finds the lower count.
    lists().iter().for_each(|shard| _ = shard.recorders.fetch_sub(1, Relaxed));
    flush_all();
}

/// Records the totals of the spares, and frees them.
fn free_spares() {
    for shard in lists() {
        let spares = std::mem::take(&mut *lock(&shard.spares));
        spares.iter().for_each(|task| task.record_totals());
    }
}

/// The part of a task that other threads can use during its poll.
#[derive(Default)]
struct Shared {
    totals: TotalsList,
    /// The state's suspect wake, during the poll that will resolve it.
    suspect_wake: Option<Box<SuspectWake>>,
    /// The clones of this poll's waker that other threads have made.
    foreign_clones: Vec<PointRef>,
}

pub(super) struct Task {
    pub status: Arc<Status>,
    /// Belongs to whoever has locked `status`.
    state: UnsafeCell<TaskState>,
    /// A flush holds this for as long as it has `state`, so a poll waits for a flush by locking it.
    shared: Mutex<Shared>,
    /// Whether the end of this poll must take something from `shared`.
    has_shared_work: AtomicBool,
    /// The lists of the process that made this task. A forked child has different ones.
    lists: &'static Lists,
    /// The shard of the thread that made it, to which it returns as a spare.
    home: &'static Shard,
}

// SAFETY: `status` gives `state`, which is `Send`, to one thread at a time.
unsafe impl Sync for Task {}

// No panic leaves the state half changed: the program's code runs only between the changes.
impl std::panic::RefUnwindSafe for Task {}

impl Task {
    /// A task for a new future: one of this thread's spares, or else a new one.
    pub fn acquire() -> Arc<Self> {
        let thread = ptr::from_ref(os::local()).addr();
        let home = &lists()[hash::of(thread) as usize % LISTS];
        let spare = home.spares.try_lock().ok().and_then(|mut spares| spares.pop());
        spare.unwrap_or_else(|| Self::register(home))
    }

    /// Records the remaining time of the task's future, and keeps the task as a spare if nothing of
    /// that future can still reach it.
    pub fn release(self: Arc<Self>) {
        let Some(mut locked) = self.lock() else { return };
        locked.finish();
        if self.is_inherited() {
            return;
        }
        // A stable waker holds the task itself. The fence puts its last wake before `restart`.
        let is_only_owner = Arc::strong_count(&self) == 1;
        fence(Acquire);
        let is_reusable = is_only_owner && is_tracking() && locked.state().restart();
        let has_totals = locked.state().has_totals();
        drop(locked);
        if is_reusable
            && let Ok(mut spares) = self.home.spares.try_lock()
            && spares.len() < MAX_SPARES
            && self.home.recorders.load(Relaxed) > 0
        {
            let _profiler = (spares.len() == spares.capacity()).then(ProfilerScope::enter);
            spares.push(self);
        } else if has_totals {
            self.record_totals();
        }
    }

    fn record_totals(&self) {
        lock(&self.shared).totals.record();
    }

    /// Makes a task, and adds it to the list that [`flush_all`] visits.
    #[inline(never)]
    fn register(home: &'static Shard) -> Arc<Self> {
        let _profiler = ProfilerScope::enter();
        let status = Arc::<Status>::default();
        let task = Arc::new(Self {
            state: UnsafeCell::new(TaskState::new(status.clone())),
            status,
            shared: Mutex::default(),
            has_shared_work: AtomicBool::new(false),
            lists: lists(),
            home,
        });
        let mut list =
            lock(&task.lists[Arc::as_ptr(&task).addr() / size_of::<Task>() % LISTS].tasks);
        if list.len() == list.capacity() {
            list.retain(|task| task.strong_count() > 0);
            // Leave as much free room as there are live tasks, so that the cost of removing dead
            // ones is constant for each new task.
            let live = list.len();
            list.reserve(live);
        }
        list.push(Arc::downgrade(&task));
        drop(list);
        task
    }

    /// Whether the task is from before a `fork`. Then no flush visits it, and one of the parent's
    /// threads may have held its locks, which would never be released.
    fn is_inherited(&self) -> bool {
        !ptr::eq(self.lists, lists())
    }

    /// `None` if the task is inherited and locked.
    fn shared(&self) -> Option<MutexGuard<'_, Shared>> {
        self.shared.try_lock().ok().or_else(|| (!self.is_inherited()).then(|| lock(&self.shared)))
    }

    /// Takes the state, for the owner of the future. `None` if the task is inherited and locked.
    #[inline(always)]
    pub fn lock(&self) -> Option<Locked<'_>> {
        (self.status.try_lock().is_ok() || self.wait_for_flush()).then(|| Locked(self))
    }

    #[cold]
    fn wait_for_flush(&self) -> bool {
        !self.is_inherited() && {
            let _no_flush = lock(&self.shared);
            self.status.try_lock().is_ok()
        }
    }

    /// The state, if the calling thread is inside a poll of this task.
    ///
    /// # Safety
    /// The caller runs none of the program's futures or wakers while it uses the result.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the poll has locked the state")]
    pub unsafe fn state_in_poll(&self) -> Option<&mut TaskState> {
        // SAFETY: this thread has the state, and neither `Locked` nor an outer call of this function
        // has a reference to it while the future runs.
        self.status.is_polled_by_this_thread().then(|| unsafe { &mut *self.state.get() })
    }

    /// Totals for a new known point. An inherited task gets none, since no flush would record them.
    pub fn new_totals(&self, stack: &Stack) -> Option<Arc<Totals>> {
        (!self.is_inherited()).then(|| lock(&self.shared).totals.add(stack))
    }

    /// Makes a clone of the poll's waker for a thread that is not the polling one.
    #[cold]
    pub fn foreign_clone(&self, stack: Stack, executor: Waker) -> RawWaker {
        let _profiler = ProfilerScope::enter();
        let point = PointRef::new(stack, &self.status, None);
        // SAFETY: the point is new.
        let waker = unsafe { point.lend(executor) };
        if let Some(mut shared) = self.shared() {
            let clones = &mut shared.foreign_clones;
            if clones.len() == clones.capacity() {
                // One poll may make and drop any number of clones: see `Branches`.
                clones.retain(PointRef::is_lent);
                clones.reserve(clones.len());
            }
            clones.push(point);
            self.has_shared_work.store(true, Relaxed);
        }
        waker
    }

    fn flush(&self) {
        self.visit(|state, shared| {
            match state {
                Some(state) => state.flush(),
                None => shared.suspect_wake.iter_mut().for_each(|it| it.publish()),
            }
            shared.totals.record();
        });
    }

    fn position(&self) -> Option<Position> {
        self.visit(|state, _| state.map_or(Some(Position::Polled), TaskState::position))
    }

    /// For a recorder's thread. `visit` gets the state, unless the task is being polled.
    fn visit<R>(&self, visit: impl FnOnce(Option<&mut TaskState>, &mut Shared) -> R) -> R {
        loop {
            let mut shared = lock(&self.shared);
            match self.status.try_lock() {
                Ok(()) => return visit(Some(Locked(self).state()), &mut shared),
                Err(Held::ByPoll) => return visit(None, &mut shared),
                Err(Held::Briefly) => {
                    // The holder may be about to record a long wait, and may need `shared`. A sleep
                    // lets it run even if this thread has a higher priority.
                    drop(shared);
                    std::thread::sleep(Duration::from_micros(10));
                }
            }
        }
    }
}

/// Has a task's state until it drops, which it also does if the future panics.
pub(super) struct Locked<'a>(&'a Task);

impl Locked<'_> {
    #[inline(always)]
    pub fn state(&mut self) -> &mut TaskState {
        // SAFETY: this guard has the state. `state_in_poll` is used only inside the future's poll,
        // during which the result is not.
        unsafe { &mut *self.0.state.get() }
    }

    /// Records the time since the last poll, and lets this thread's wakers use the state. Returns
    /// whether the poll needs the stable waker.
    #[inline(always)]
    pub fn begin_poll(&mut self) -> bool {
        let is_stable = self.state().begin_poll();
        if self.state().suspect_wake.is_some() {
            self.share_suspect_wake();
        }
        self.0.status.enter_poll();
        is_stable
    }

    #[cold]
    fn share_suspect_wake(&mut self) {
        if let Some(mut shared) = self.0.shared() {
            shared.suspect_wake = self.state().suspect_wake.take();
            self.0.has_shared_work.store(true, Relaxed);
        }
    }

    /// Call it when the future's poll has returned.
    #[inline(always)]
    pub fn end_poll(&mut self) {
        self.0.status.leave_poll();
        if self.0.has_shared_work.load(Relaxed) {
            self.take_shared_work();
        }
    }

    #[cold]
    fn take_shared_work(&mut self) {
        let Some(mut shared) = self.0.shared() else { return };
        self.0.has_shared_work.store(false, Relaxed);
        let state = self.state();
        state.suspect_wake = state.suspect_wake.take().or(shared.suspect_wake.take());
        shared.foreign_clones.drain(..).for_each(|point| state.waker_cloned(point));
    }

    /// Records the remaining time of a future that has finished or is being dropped. Some of it may
    /// be left in the totals.
    #[inline(never)]
    pub fn finish(&mut self) {
        self.end_poll();
        self.state().finish();
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.status.unlock();
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_keeps_only_the_live_clones_that_other_threads_have_made() {
        let task = Task::acquire();
        let clone = || task.foreign_clone(Stack::default(), Waker::noop().clone());
        // SAFETY: `foreign_clone` makes a valid waker.
        let mut wakers = std::iter::repeat_with(|| unsafe { Waker::from_raw(clone()) });
        let _first = wakers.next();
        wakers.take(10_000).for_each(drop);
        let clones = &lock(&task.shared).foreign_clones;
        assert!(clones.capacity() <= 8, "room for {}", clones.capacity());
        assert!(clones[0].is_lent());
    }
}
