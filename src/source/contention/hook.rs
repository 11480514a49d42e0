//! What a lock calls around a wait and around a release. Any context.
//!
//! A waiter opens a timed scope at its own stack, and enters the lock's ledger. A holder that finds
//! the ledger in use takes over its debt just before it unlocks, and records that just after.
//!
//! Time also passes between an unlock and the moment when the next thread has woken up. Left in the
//! ledger it would go to that thread, the victim. So a holder leaves its stack in the lock, and a
//! waiter that gets the lock charges the debt to that.
//!
//! Symbolization knows a lock's stacks by this module's name, and then trims the lock's own frames.

use std::hint::black_box;
use std::mem;

use super::culprit::Culprit;
use super::ledger::{Debt, Entry, Ledger};
use super::{DELAYS, WAITS};
use crate::expert::{ProfilerScope, now};
use crate::record::tail_calls::with_tail_callers;
use crate::{Event, LabelValue, Stack, Timer};

/// A holder that owes less than this has waiters that are still spinning, and that will be quick to
/// take over. Leaving its stack would lengthen its critical section for nothing.
const WORTH_A_STACK_NANOS: u64 = 1_000;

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
/// It takes at most 32 bytes, aligned to 8, and zeros are a new one, so C code can embed it. Its
/// first 8 bytes are zero exactly when [`is_idle`](Self::is_idle). An idle hook owns nothing, so it
/// need not be dropped, and one in a table beside the locks may pass to another lock.
#[derive(Debug)]
#[repr(C)]
pub struct LockHook {
    pub(super) ledger: Ledger,
    pub(super) culprit: Culprit,
}

const _: () = assert!(size_of::<LockHook>() <= 32 && align_of::<LockHook>() == 8);

impl LockHook {
    /// The hook of a lock that nobody has waited for. Any context.
    pub const fn new() -> Self {
        Self { ledger: Ledger::new(), culprit: Culprit::new() }
    }

    /// Whether nobody waits and no holder owes anything, so that a release has nothing to record.
    /// Any context.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.ledger.is_clear()
    }

    /// Any context.
    pub(in crate::source) fn has_waiters(&self) -> bool {
        self.ledger.has_waiters()
    }

    /// Begins a wait at the caller's stack. Call it once a first try for the lock has failed. The
    /// name becomes the label `lock`. Any context.
    #[inline(always)]
    pub fn wait<'a>(&'a self, name: Option<&'a str>) -> LockWait<'a> {
        LockWait::resume(self, name, 0, None)
    }

    /// Takes over the waiting that the caller has caused. Call it just before every kind of unlock
    /// or downgrade, and [`record`](LockRelease::record) the result just after. While the hook is
    /// idle, the two cost one load. Any context.
    #[inline(always)]
    pub fn release<'a>(&self, name: Option<&'a str>) -> LockRelease<'a> {
        LockRelease { name, debt: if self.is_idle() { None } else { Some(self.settle_here()) } }
    }

    /// Does [`release`](Self::release), `unlock` and [`record`](LockRelease::record), but charges the
    /// stack that `holder` gives, which is asked only if it is needed. The hook must outlive the call.
    /// Any context, if the closures are fit for it.
    #[inline(never)]
    pub fn release_at<R>(
        &self,
        name: Option<&str>,
        holder: impl Fn() -> Stack,
        unlock: impl FnOnce() -> R,
    ) -> R {
        let mut known = None;
        let debt = self.settle(|| known.insert(holder()).clone());
        let result = unlock();
        if let Some(event) = sample(debt) {
            // Not `unwrap_or_else`, whose frame would be in the stack.
            let stack = if let Some(stack) = known { stack } else { holder() };
            event.labels(label(name).as_slice()).at(&stack).record();
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn settle_here(&self) -> Debt {
        self.settle(|| {
            let stack = Stack::capture();
            with_tail_callers(&stack).unwrap_or(stack)
        })
    }

    #[inline(always)]
    fn settle(&self, holder: impl FnOnce() -> Stack) -> Debt {
        let debt = self.ledger.settle(now());
        let is_wanted = self.culprit.was_asked() || debt.nanoseconds >= WORTH_A_STACK_NANOS;
        if is_wanted && self.ledger.has_waiters() {
            let stack = Some(holder()).filter(|stack| stack.thread().is_some());
            self.culprit.with(|culprit| mem::replace(culprit, stack));
        }
        self.forget_culprit_if_alone();
        debt
    }

    /// For a waiter that has got the lock and left the ledger.
    pub(super) fn charge_culprit(&self, name: Option<&str>, now: u64) {
        if !self.culprit.is_empty()
            && let Some(Some(stack)) = self.culprit.with(|culprit| culprit.clone())
        {
            charge(self.ledger.settle(now), name, Some(&stack));
        }
        self.forget_culprit_if_alone();
    }

    /// Whoever has touched the culprit or left the ledger calls this, so the last of them clears it.
    fn forget_culprit_if_alone(&self) {
        if !self.ledger.has_waiters() && !self.culprit.is_empty() {
            self.culprit.with(Option::take);
        }
    }
}

impl Default for LockHook {
    fn default() -> Self {
        Self::new()
    }
}

/// A wait that is going on, from [`LockHook::wait`]. Dropping it ends a wait that gave up, which
/// counts like any other. Any context.
#[derive(Debug)]
#[must_use = "the wait ends as soon as this is dropped"]
pub struct LockWait<'a> {
    hook: &'a LockHook,
    name: Option<&'a str>,
    open: Option<(Timer, Option<Entry>)>,
}

impl<'a> LockWait<'a> {
    /// A wait that has lasted `so_far` nanoseconds, and has an entry if its spinning was `drawn`.
    #[inline(always)]
    pub(super) fn resume(
        hook: &'a LockHook,
        name: Option<&'a str>,
        so_far: u64,
        drawn: Option<Entry>,
    ) -> Self {
        let mut wait = Self { hook, name, open: None };
        if WAITS.is_enabled() || drawn.is_some() {
            wait.begin(so_far, drawn);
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
    fn begin(&mut self, so_far: u64, drawn: Option<Entry>) {
        let ledger = &self.hook.ledger;
        if !ProfilerScope::is_active()
            && let Some(event) = WAITS.sample_timed([1, so_far as i64])
        {
            let timer = event.labels(label(self.name).as_slice()).time();
            let entry = ledger.enter(now().saturating_sub(so_far));
            ledger.count(entry.is_some().into());
            self.open = Some((timer, entry));
        }
        // The timer left out the time that its stack took, so the earlier entry would owe too much.
        if let Some(drawn @ Entry { since, .. }) = drawn {
            ledger.leave(drawn, since);
            self.hook.forget_culprit_if_alone();
        }
    }

    #[inline(never)]
    fn end(&mut self, acquired: bool) {
        let Some((timer, Some(entry))) = self.open.take() else { return };
        let now = now();
        // By the timer's reckoning, so that holders owe just what the waiter was given. That may be
        // later than now, if the waiter was held up between starting it and entering the ledger.
        let end = entry.since + timer.stop().as_nanos() as u64;
        self.hook.ledger.leave(entry, end);
        // After a wait that gave up, the debt is that of a holder who is still there.
        if acquired {
            self.hook.charge_culprit(self.name, now);
        } else {
            self.hook.forget_culprit_if_alone();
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
    debt: Option<Debt>,
}

impl LockRelease<'_> {
    /// Charges the caller's stack. Any context.
    #[inline(always)]
    pub fn record(self) {
        if let Some(debt) = self.debt {
            charge(debt, self.name, None);
            // A tail call would take the caller's frame off the stack.
            black_box(());
        }
    }
}

#[inline(always)]
pub(super) fn label(name: Option<&str>) -> Option<(&str, LabelValue<'_>)> {
    name.map(|name| ("lock", name.into()))
}

#[inline(always)]
fn sample<'a>(debt: Debt) -> Option<Event<'a>> {
    if debt == Debt::default() {
        return None;
    }
    DELAYS.sample([debt.waits.into(), debt.nanoseconds as i64])
}

#[cold]
#[inline(never)]
fn charge(debt: Debt, name: Option<&str>, stack: Option<&Stack>) {
    if let Some(event) = sample(debt) {
        let label = label(name);
        let event = event.labels(label.as_slice());
        // The holder may have ended in a jump to the function that unlocks.
        let restored = if stack.is_none() { with_tail_callers(&Stack::capture()) } else { None };
        match stack.or(restored.as_ref()) {
            Some(stack) => event.at(stack).record(),
            None => event.record(),
        }
    }
}
