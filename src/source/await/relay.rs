//! Keeps tracked futures findable while nothing records them, for an operator who comes after they have
//! got stuck.
//!
//! A wait gets its stack only in a poll, and capturing one at every poll costs too much to be always on.
//! So meanwhile a future is polled with a *relay*: a waker that only passes wakes on to the executor's.
//! When a recorder starts, it wakes every relay. Each future is then polled once more, which futures must
//! allow at any time, and clones a waker that captures the stack.
//!
//! A relay owns a clone of the executor's waker only while a waker of its own is alive. So a task lives
//! exactly as long as it would if it were not tracked, and one that has kept no waker cannot be woken.
//!
//! | `state` | Changed by |
//! |---|---|
//! | `OWNED` | Set while the future has the relay |
//! | The number of wakers, from zero to one | The future's poll alone, which first fills `executor` |
//! | From one or more, upwards | A clone, a poll or a recorder |
//! | Downwards | Each waker, which reads `executor` first, and owns that copy if it was the last |
//!
//! Whoever takes `state` to zero gives the relay back to its pool, which never unmaps it.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::task::{RawWaker, RawWakerVTable, Waker};
use std::{fmt, ptr};

use stack_recorder_core::engine::{TASK_WATCHERS, TypeName};

use super::record::{AWAIT, SampleTypes, StateLabel, enabled_at, record, type_stack};
use super::state::{Position, TaskState};
use crate::Stack;
use crate::buffer::budget::Budget;
use crate::buffer::shards::{Place, Pooled, ShardedPool};
use crate::clock::now;
use crate::expert::{OwnThread, PerProcess, ProfilerScope};
use crate::os::{self, ForkHook, Process, lock};
use crate::panic::catch_panic;

static RELAYS: ShardedPool<Relay> = ShardedPool::new();

/// How many [`Findable`]s there are.
static WANTED: AtomicUsize = AtomicUsize::new(0);

/// Advances in a forked child, which must not wake the tasks of its parent's executors.
static FORKS: AtomicU32 = AtomicU32::new(0);

const OWNED: usize = 1;
const WAKER: usize = 2;

/// In `Relay::since`: the future is being polled with the relay, or for the first time with a task.
const IN_POLL: u64 = 0;
const HANDED_OVER: u64 = 1;

#[repr(align(64))]
struct Relay {
    state: AtomicUsize,
    executor: UnsafeCell<MaybeUninit<Waker>>,
    /// When the wait began, up to a kernel tick too early.
    since: AtomicU64,
    /// The time up to which `Await` has had it.
    recorded_until: AtomicU64,
    /// Whether the program has woken the task since its last poll began.
    is_woken: AtomicBool,
    /// Null, or a [`TypeName`].
    type_name: AtomicPtr<()>,
    forks: AtomicU32,
    place: AtomicU32,
}

// SAFETY: `executor`, which is `Send` and `Sync`, is written only while there is no waker to read it.
unsafe impl Sync for Relay {}

// No panic leaves a relay half changed.
impl std::panic::RefUnwindSafe for Relay {}

// SAFETY: every field may be zero or stale, and the size is 64.
unsafe impl Pooled for Relay {
    /// There may be no recorder, and so no limit. The program has a larger future for each relay.
    #[inline(always)]
    fn budget() -> Option<&'static Budget> {
        None
    }
}

impl Relay {
    /// A waker that takes over one of those that `state` counts.
    #[inline(always)]
    unsafe fn counted_waker(&'static self) -> Waker {
        // SAFETY: the caller has counted it, as `VTABLE` requires, and the relay is `Sync`.
        unsafe { Waker::new(ptr::from_ref(self).cast(), &VTABLE) }
    }

    /// Another waker, if there is one already.
    #[inline(always)]
    fn another_waker(&'static self) -> Option<Waker> {
        let add = |state| (state >= WAKER).then_some(state + WAKER);
        // SAFETY: the update has counted it.
        self.state.fetch_update(Acquire, Acquire, add).ok().map(|_| unsafe { self.counted_waker() })
    }

    /// # Safety
    /// The caller has a waker for as long as it uses the result.
    #[inline(always)]
    unsafe fn executor(&self) -> &Waker {
        // SAFETY: it is filled and unchanged while there is a waker.
        unsafe { (*self.executor.get()).assume_init_ref() }
    }

    /// A recorder's wake of one task may reach another that polls it, and ends neither's wait.
    #[inline(always)]
    fn note_wake(&self) {
        if !ProfilerScope::is_active() {
            self.is_woken.store(true, Relaxed);
        }
    }

    /// The stack for the future while it has none.
    fn stack(&self) -> Stack {
        // SAFETY: the word is null or a `TypeName`.
        let name = unsafe {
            std::mem::transmute::<*mut (), Option<TypeName>>(self.type_name.load(Relaxed))
        };
        type_stack(name.map_or("", |name| name()), self.has_no_waker())
    }

    fn has_no_waker(&self) -> bool {
        self.state.load(Relaxed) < WAKER && !self.is_woken.load(Relaxed)
    }

    /// Claims the part of the wait that began at `since` which has not been recorded.
    fn take_span(&self, since: u64) -> (u64, u64) {
        let end = now();
        (self.recorded_until.fetch_max(end, Relaxed).max(since).max(enabled_at()), end)
    }

    fn record(&self, span: (u64, u64)) {
        if span.0 < span.1 && AWAIT.is_enabled() {
            record(&self.stack(), StateLabel::Waiting, SampleTypes::Both, span);
        }
    }

    /// Records the time so far, if the future is waiting.
    #[cold]
    fn flush(&self) {
        let since = self.since.load(Relaxed);
        if since > HANDED_OVER {
            self.record(self.take_span(since));
        }
    }

    /// Frees the relay if `state`, to which the caller has just changed it, is zero.
    #[inline(always)]
    unsafe fn free_if_unused(&self, state: usize) {
        if state == 0 {
            // SAFETY: it has no owner and no waker, and a state of zero cannot be added to.
            unsafe { RELAYS.give_back(Place(self.place.load(Relaxed))) };
        }
    }
}

/// Each of these functions requires that its pointer is to a relay whose `state` counts this waker.
static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

#[inline(always)]
pub(super) fn is_ours(waker: &Waker) -> bool {
    ptr::eq(waker.vtable(), &VTABLE)
}

unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: the caller's waker keeps the relay.
    if unsafe { &*data.cast::<Relay>() }.state.fetch_add(WAKER, Relaxed) > isize::MAX as usize {
        // Wakers are being leaked, and the count would wrap.
        std::process::abort();
    }
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: the caller's waker keeps the relay, and is given up. If it is the last, the copy of the
    // executor's waker is the only one left.
    unsafe {
        let relay = &*data.cast::<Relay>();
        relay.note_wake();
        let executor = ManuallyDrop::new(ptr::read(relay.executor()));
        match relay.state.compare_exchange(OWNED + WAKER, OWNED, AcqRel, Relaxed) {
            Ok(_) => ManuallyDrop::into_inner(executor).wake(),
            Err(_) => relay.counted_waker().wake_by_ref(),
        }
    }
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: the caller's waker keeps the relay and the executor's waker.
    unsafe {
        let relay = &*data.cast::<Relay>();
        relay.note_wake();
        relay.executor().wake_by_ref();
    }
}

unsafe fn release(data: *const ()) {
    // SAFETY: as in `wake`.
    unsafe {
        let relay = &*data.cast::<Relay>();
        let executor = ManuallyDrop::new(ptr::read(relay.executor()));
        let left = relay.state.fetch_sub(WAKER, AcqRel) - WAKER;
        if left < WAKER {
            relay.free_if_unused(left);
            drop(ManuallyDrop::into_inner(executor));
        }
    }
}

/// A future's hold on its relay.
pub(super) struct RelayOwner(&'static Relay);

impl RelayOwner {
    #[inline]
    fn new(type_name: TypeName) -> Option<Self> {
        let (Place(place), relay) = RELAYS.take()?;
        relay.place.store(place, Relaxed);
        relay.since.store(IN_POLL, Relaxed);
        relay.type_name.store(type_name as *mut (), Relaxed);
        relay.state.store(OWNED, Release);
        Some(Self(relay))
    }

    /// The waker for a poll. `None` if the relay's wakers lead to another waker than `executor`.
    #[inline(always)]
    fn lend(&mut self, executor: &Waker) -> Option<Waker> {
        let relay = self.0;
        relay.since.store(IN_POLL, Relaxed);
        relay.is_woken.store(false, Relaxed);
        relay.forks.store(FORKS.load(Relaxed), Relaxed);
        // SAFETY: `executor` is read only while `waker` lives. Without a waker, only this owner can add
        // one, and the failed update has ordered the last waker's read before this write.
        unsafe {
            if let Some(waker) = relay.another_waker() {
                return relay.executor().will_wake(executor).then_some(waker);
            }
            relay.executor.get().write(MaybeUninit::new(executor.clone()));
            relay.state.store(OWNED + WAKER, Release);
            Some(relay.counted_waker())
        }
    }

    /// Call it when a poll has returned `Pending`.
    #[inline(always)]
    pub fn begin_wait(&self) {
        self.0.since.store(os::coarse_now(), Relaxed);
    }

    /// Call it before the first poll with a task, and give the result to [`finish`](Self::finish).
    #[cold]
    pub fn hand_over(&self) -> Option<EarlierWait> {
        let since = self.0.since.swap(HANDED_OVER, Relaxed);
        let is_woken = self.0.is_woken.load(Relaxed);
        (since > HANDED_OVER).then(|| EarlierWait {
            since,
            unrecorded: self.0.take_span(since),
            is_woken,
        })
    }

    /// Call it after that poll, with the task's state if the future is still pending. If only a recorder
    /// had woken it, that is the same wait, which now has its stack.
    #[cold]
    pub fn finish(&self, wait: EarlierWait, state: Option<&mut TaskState>) {
        match state.filter(|_| !wait.is_woken) {
            Some(state) => state.continue_wait(wait.since, wait.unrecorded.0),
            None => self.0.record(wait.unrecorded),
        }
    }
}

/// The wait that a future was in when it got a task.
pub(super) struct EarlierWait {
    since: u64,
    unrecorded: (u64, u64),
    is_woken: bool,
}

impl Drop for RelayOwner {
    #[inline]
    fn drop(&mut self) {
        if AWAIT.is_enabled() {
            self.0.flush();
        }
        // SAFETY: this is the state that the subtraction leaves.
        unsafe { self.0.free_if_unused(self.0.state.fetch_sub(OWNED, AcqRel) - OWNED) };
    }
}

impl fmt::Debug for RelayOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelayOwner").finish_non_exhaustive()
    }
}

/// The waker for a poll of a future that keeps its relay in `owner`. `None` if no memory can be mapped.
#[inline(always)]
pub(super) fn lend(
    owner: &mut Option<RelayOwner>,
    name: TypeName,
    executor: &Waker,
) -> Option<Waker> {
    match owner.as_mut().and_then(|owner| owner.lend(executor)) {
        None => lend_new(owner, name, executor),
        waker => waker,
    }
}

#[inline(never)]
fn lend_new(owner: &mut Option<RelayOwner>, name: TypeName, executor: &Waker) -> Option<Waker> {
    *owner = RelayOwner::new(name);
    owner.as_mut()?.lend(executor)
}

#[inline(always)]
pub(super) fn is_wanted() -> bool {
    WANTED.load(Relaxed) > 0
}

/// Makes tracked futures use relays until it drops.
pub(crate) struct Findable(Process);

#[cfg_attr(
    not(any(feature = "control", feature = "http")),
    expect(dead_code, reason = "for servers")
)]
impl Findable {
    pub fn new() -> Result<Self, crate::Error> {
        static FORK_HOOK: ForkHook = ForkHook::new(after_fork);
        extern "C" fn after_fork() {
            FORKS.fetch_add(1, Relaxed);
            TASK_WATCHERS.fetch_sub(WANTED.swap(0, Relaxed), Relaxed);
        }
        crate::record::install()?;
        FORK_HOOK.install();
        TASK_WATCHERS.fetch_add(1, Relaxed);
        WANTED.fetch_add(1, Relaxed);
        Ok(Self(Process::current()))
    }
}

impl Drop for Findable {
    fn drop(&mut self) {
        if self.0 == Process::current() {
            WANTED.fetch_sub(1, Relaxed);
            TASK_WATCHERS.fetch_sub(1, Relaxed);
        }
    }
}

fn owned() -> impl Iterator<Item = &'static Relay> {
    let is_owned = |relay: &&Relay| relay.state.load(Acquire) & OWNED != 0;
    RELAYS.taken().filter(is_owned).filter(|relay| relay.forks.load(Relaxed) == FORKS.load(Relaxed))
}

/// How many futures may yet give up their relays for tasks.
pub(super) fn polls_to_come() -> usize {
    owned()
        .filter(|relay| !relay.has_no_waker() || relay.since.load(Relaxed) == HANDED_OVER)
        .count()
}

/// Where each future is that has no task.
pub(super) fn positions() -> impl Iterator<Item = Position> {
    owned().filter_map(|relay| match relay.since.load(Relaxed) {
        HANDED_OVER => None,
        IN_POLL => Some(Position::Polled),
        since if relay.is_woken.load(Relaxed) => Some(Position::Scheduled(relay.stack(), since)),
        since => Some(Position::Waiting(vec![relay.stack()], since)),
    })
}

/// Records the time so far of those futures.
pub(super) fn flush_all() {
    if AWAIT.is_enabled() {
        owned().for_each(Relay::flush);
    }
}

/// Has every future that has a relay polled again, and gives back the memory of unused relays.
pub(super) fn wake_all() {
    static TRIMMING: PerProcess<Mutex<()>> = PerProcess::new();
    // A waker may write to one of the program's descriptors.
    if OwnThread::has_own_descriptors() {
        return;
    }
    let _profiler = ProfilerScope::enter();
    for relay in owned() {
        if let Some(waker) = relay.another_waker() {
            // SAFETY: `waker` lives during the call.
            let _ = catch_panic(move || (unsafe { relay.executor() }.wake_by_ref(), drop(waker)));
        }
    }
    let _only_thread = lock(TRIMMING.get());
    RELAYS.trim();
}
