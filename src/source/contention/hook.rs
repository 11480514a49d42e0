//! What a lock calls around a wait and around a release. Any context.
//!
//! A waiter starts a timer at its own stack, which records the sample type `wait`, and adds itself
//! to the lock's [`DelayCounter`]. A holder that finds the counter in use takes the accumulated
//! *delay*, the sum of all waiters' time, just before it unlocks, and records that as `delay` just
//! after, outside the critical section.
//!
//! Time also passes between an unlock and the moment at which the next thread has woken. If it stayed
//! in the counter, that thread would be charged for its own wait when it unlocks. So a holder stores
//! its stack in [`LastHolder`], and a waiter that gets the lock records the delay at that stack.
//!
//! These stacks end inside the lock's own code. `Contention` declares its kinds `in_hook`, so
//! symbolization trims those frames.

use std::hint::black_box;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::blocked::{self, Seat};
use super::delay_counter::{Delay, DelayCounter, Registration};
use super::kinds::{BLOCKED, DELAYS, WAITS};
use super::last_holder::LastHolder;
use crate::expert::{ProfilerScope, now};
use crate::os;
use crate::record::tail_calls::with_tail_callers;
use crate::{Event, LabelValue, Stack, Timer};

/// A holder that has caused less delay than this does not store its stack. Its waiters are still
/// spinning and will take the lock quickly, so a capture would only lengthen the critical section.
const MIN_DELAY_FOR_STACK_NANOS: u64 = 1_000;

/// What a lock of your own keeps so that [`Contention`](crate::Contention) sees it. To wrap a
/// `lock_api` lock, [`Profiled`](crate::sync::Profiled) does this for you.
///
/// ```
/// use stack_recorder::sync::LockHook;
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// struct SpinLock {
///     locked: AtomicBool,
///     hook: LockHook,
/// }
///
/// impl SpinLock {
///     fn lock(&self) {
///         if self.locked.swap(true, Ordering::Acquire) {
///             let wait = self.hook.wait(Some("spin"));
///             while self.locked.swap(true, Ordering::Acquire) {
///                 std::hint::spin_loop();
///             }
///             wait.acquired();
///         }
///     }
///
///     fn unlock(&self) {
///         let release = self.hook.release(Some("spin"));
///         self.locked.store(false, Ordering::Release);
///         release.record();
///     }
/// }
/// ```
///
/// A hook takes at most 32 bytes, aligned to 8, and all zeros are a new one, so C can embed it. Its
/// first 8 bytes are zero exactly when [`is_idle`](Self::is_idle). An idle hook owns nothing, so it
/// need not be dropped, and one in a table beside the locks may pass to another lock.
#[derive(Debug)]
#[repr(C)]
pub struct LockHook {
    pub(super) counter: DelayCounter,
    pub(super) last_holder: LastHolder,
}

const _: () = assert!(size_of::<LockHook>() <= 32 && align_of::<LockHook>() == 8);

impl LockHook {
    /// The hook of a lock that nobody has waited for. Any context.
    pub const fn new() -> Self {
        Self { counter: DelayCounter::new(), last_holder: LastHolder::new() }
    }

    /// Whether nobody waits and all earlier waiting has been recorded, so that a release has
    /// nothing to record. Any context.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.counter.is_clear()
    }

    /// Whether any thread is registered as waiting. Any context.
    pub(in crate::source) fn has_waiters(&self) -> bool {
        self.counter.has_waiters()
    }

    /// Begins a wait at the caller's stack. Call it once a first try for the lock has failed. The
    /// name becomes the label `lock`. Any context.
    #[inline(always)]
    pub fn wait<'a>(&'a self, name: Option<&'a str>) -> LockWait<'a> {
        LockWait::resume(self, name, 0, None)
    }

    /// As [`wait`](Self::wait), at a stack that the caller has captured. Any context.
    #[cfg(tuned)]
    pub(super) fn wait_at<'a>(&'a self, name: Option<&'a str>, stack: &Stack) -> LockWait<'a> {
        let mut wait = LockWait { hook: self, name, open: None };
        wait.begin(0, None, Some(stack));
        wait
    }

    /// Takes the waiting time that the caller has caused. Call it just before every kind of unlock
    /// or downgrade, and [`record`](LockRelease::record) the result just after. While the hook is
    /// idle, the two cost one load. Any context.
    #[inline(always)]
    pub fn release<'a>(&self, name: Option<&'a str>) -> LockRelease<'a> {
        LockRelease {
            name,
            delay: if self.is_idle() { None } else { Some(self.take_delay_here(name)) },
        }
    }

    /// Does [`release`](Self::release), `unlock` and [`record`](LockRelease::record), but records
    /// at the stack that `holder` returns. `holder` is called only if a stack is needed. The hook
    /// must outlive the call. Any context, if the closures may run there too.
    #[inline(never)]
    pub fn release_at<R>(
        &self,
        name: Option<&str>,
        holder: impl Fn() -> Stack,
        unlock: impl FnOnce() -> R,
    ) -> R {
        // The stack is kept, so that `holder` is called at most once.
        let mut known = None;
        let delay = self.take_delay(name, || known.insert(holder()).clone());
        let result = unlock();
        if let Some(event) = sample(delay) {
            // `unwrap_or_else` would add its own frame to the stack.
            let stack = if let Some(stack) = known { stack } else { holder() };
            event.labels(label(name).as_slice()).at(&stack).record();
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn take_delay_here(&self, name: Option<&str>) -> Delay {
        self.take_delay(name, || {
            let stack = Stack::capture();
            with_tail_callers(&stack).unwrap_or(stack)
        })
    }

    /// Takes the accumulated delay. If threads still wait and one may be slow to wake, also stores
    /// the stack that `holder` returns.
    #[inline(always)]
    fn take_delay(&self, name: Option<&str>, holder: impl FnOnce() -> Stack) -> Delay {
        let now = now();
        let delay = self.counter.take(now);
        let is_wanted =
            self.last_holder.take_request() || delay.nanoseconds >= MIN_DELAY_FOR_STACK_NANOS;
        if is_wanted && self.counter.has_waiters() {
            let stack = Some(holder()).filter(|stack| stack.thread().is_some());
            if let Some(stack) = stack.as_ref().filter(|_| BLOCKED.is_enabled()) {
                blocked::charge(self, name, stack, (delay.nanoseconds, now));
            }
            self.last_holder.with(|last_holder| mem::replace(last_holder, stack));
        }
        self.clear_last_holder_if_idle();
        delay
    }

    /// Records the accumulated delay at the last holder's stack, if one is stored. A waiter calls
    /// this once it has the lock and has removed itself from the counter.
    pub(super) fn charge_last_holder(&self, name: Option<&str>, now: u64) {
        if !self.last_holder.is_empty()
            && let Some(Some(stack)) = self.last_holder.with(|last_holder| last_holder.clone())
        {
            record_delay(self.counter.take(now), name, Some(&stack));
        }
        self.clear_last_holder_if_idle();
    }

    /// Drops the stored stack if nobody waits, so that an idle hook owns nothing. Every thread
    /// calls this after it has used `last_holder` or left the counter, so the last of them clears
    /// it.
    fn clear_last_holder_if_idle(&self) {
        if !self.counter.has_waiters() && !self.last_holder.is_empty() {
            self.last_holder.with(Option::take);
        }
    }
}

impl Default for LockHook {
    fn default() -> Self {
        Self::new()
    }
}

/// A wait in progress, from [`LockHook::wait`]. If the waiter gives up, drop this: such a wait
/// counts like any other. Any context.
#[derive(Debug)]
#[must_use = "the wait ends as soon as this is dropped"]
pub struct LockWait<'a> {
    hook: &'a LockHook,
    name: Option<&'a str>,
    /// `Some` while the wait is being recorded. There is no registration if the counter was full.
    open: Option<(Timer, Option<Registration>, Option<Seat>)>,
}

impl<'a> LockWait<'a> {
    /// Begins to record a wait that has already lasted `so_far` nanoseconds. `spin_registration` is
    /// the waiter's registration in the counter, if its spinning was sampled (see the `spinning`
    /// module).
    #[inline(always)]
    pub(super) fn resume(
        hook: &'a LockHook,
        name: Option<&'a str>,
        so_far: u64,
        spin_registration: Option<Registration>,
    ) -> Self {
        let mut wait = Self { hook, name, open: None };
        if WAITS.is_enabled() || spin_registration.is_some() {
            wait.begin(so_far, spin_registration, None);
        }
        wait
    }

    /// Ends a wait that got the lock. Any context.
    #[inline(always)]
    pub fn acquired(mut self) {
        if self.open.is_some() {
            self.end(true);
        }
    }

    #[inline(never)]
    fn begin(
        &mut self,
        so_far: u64,
        spin_registration: Option<Registration>,
        stack: Option<&Stack>,
    ) {
        let counter = &self.hook.counter;
        if !ProfilerScope::is_active()
            && let Some(event) = WAITS.sample_timed([1, so_far as i64])
        {
            let label = label(self.name);
            let event = event.labels(label.as_slice());
            let timer = if let Some(stack) = stack { event.at(stack) } else { event }.time();
            os::local().in_lock_wait.store(true, Relaxed);
            let since = now().saturating_sub(so_far);
            let (seat, registration) = (Seat::take(self.hook, since), counter.add_waiter(since));
            counter.count_waits(registration.is_some().into());
            self.open = Some((timer, registration, seat));
        }
        // Cancel the registration from the spinning, by ending it at its own start. It would
        // include the time that the timer took to capture its stack, which the waiter's side leaves
        // out.
        if let Some(spin_registration @ Registration { since, .. }) = spin_registration {
            counter.remove_waiter(spin_registration, since);
            self.hook.clear_last_holder_if_idle();
        }
    }

    #[inline(never)]
    fn end(&mut self, acquired: bool) {
        os::local().in_lock_wait.store(false, Relaxed);
        let Some((timer, Some(registration), _)) = self.open.take() else { return };
        let now = now();
        // Use the timer's duration, so that holders are charged exactly what the waiter recorded.
        // `end` may be later than `now`, if the waiter was delayed between starting the timer and
        // registering.
        let end = registration.since + timer.stop().as_nanos() as u64;
        self.hook.counter.remove_waiter(registration, end);
        // If the waiter gave up, the delay stays in the counter for the thread that still holds the
        // lock.
        if acquired {
            self.hook.charge_last_holder(self.name, now);
        } else {
            self.hook.clear_last_holder_if_idle();
        }
    }
}

impl Drop for LockWait<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.open.is_some() {
            self.end(false);
        }
    }
}

/// The waiting that a holder has caused, from [`LockHook::release`]. It does not refer to the hook,
/// which another thread may free as soon as the lock is released.
#[derive(Debug)]
#[must_use = "call `record` once the lock is released"]
pub struct LockRelease<'a> {
    name: Option<&'a str>,
    delay: Option<Delay>,
}

impl LockRelease<'_> {
    /// Records the waiting at the caller's stack. Any context.
    #[inline(always)]
    pub fn record(self) {
        if let Some(delay) = self.delay {
            record_delay(delay, self.name, None);
            // A tail call would take the caller's frame off the stack.
            black_box(());
        }
    }
}

/// Whether a wait that the calling thread begins for a lock without a hook should be recorded. It is
/// not if that lock is the profiler's own, or is inside one whose hook is recording the wait already.
#[cfg(tuned)]
#[inline(always)]
pub(super) fn wants_wait() -> bool {
    WAITS.is_enabled()
        && !ProfilerScope::is_active()
        && !os::local().in_lock_wait.load(Relaxed)
        && has_stack_room()
}

/// False where recording a lock without a hook could overflow the stack. Unoptimized, that takes more
/// than an alternate signal stack has to spare, and the program has not asked for the record.
#[cfg(tuned)]
#[inline(always)]
pub(super) fn has_stack_room() -> bool {
    !cfg!(unoptimized) || !crate::unwind::is_on_alternate_stack()
}

/// The label `lock`, if the lock has a name.
#[inline(always)]
pub(super) fn label(name: Option<&str>) -> Option<(&str, LabelValue<'_>)> {
    name.map(|name| ("lock", name.into()))
}

#[inline(always)]
fn sample<'a>(delay: Delay) -> Option<Event<'a>> {
    if delay == Delay::default() {
        return None;
    }
    DELAYS.sample([delay.waits.into(), delay.nanoseconds as i64])
}

/// Records the holder's side of `delay`, at `stack` or else at the caller's stack.
#[cold]
#[inline(never)]
fn record_delay(delay: Delay, name: Option<&str>, stack: Option<&Stack>) {
    if let Some(event) = sample(delay) {
        let label = label(name);
        let event = event.labels(label.as_slice());
        // The holder may have made a tail call to the function that unlocks, so restore its frame.
        let restored = if stack.is_none() { with_tail_callers(&Stack::capture()) } else { None };
        match stack.or(restored.as_ref()) {
            Some(stack) => event.at(stack).record(),
            None => event.record(),
        }
    }
}
