//! The signal handlers. Any context.
//!
//! A sample is worth the time that has really passed since the thread's last one, by the kernel's
//! clock. So expiries that were merged, late or lost cost detail and never time.

use std::ffi::c_void;

use libc::{siginfo_t, ucontext_t};

use super::account::{IDLE_AFTER, Ledger};
use super::{arch, kernel, signal, state};
use crate::expert::{interrupted_stack, now};

/// The stack that a sample needs, with some to spare. Unoptimized code needs more.
const STACK_NEEDED: usize = if cfg!(unoptimized) { 3072 } else { 2048 };

/// A thread's CPU timer has fired.
///
/// # Safety
/// For both handlers, each pointer is null or what the kernel gave to a handler on this thread.
pub(super) unsafe extern "C" fn on_cpu_timer(_: i32, _: *mut siginfo_t, context: *mut c_void) {
    if !arch::has_thread_locals() {
        return;
    }
    count_signal();
    let _errno = KeptErrno::new();
    // SAFETY: the caller's promise.
    if unsafe { usable(context) }.is_some()
        && let Some(ledger) = Ledger::current()
        && let Some(clock) = kernel::read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
        && let Some(mut account) = ledger.try_account(kernel::thread_id())
    {
        // SAFETY: the caller's promise.
        let stack = unsafe { interrupted_stack(context) };
        account.charge_running(&stack, clock, now());
        (account.last_run, account.last_run_clock) = (Some(stack), clock);
    }
}

/// The interval timer has fired, or the thread that it reached has passed it on.
pub(super) unsafe extern "C" fn on_alarm(number: i32, info: *mut siginfo_t, context: *mut c_void) {
    if !arch::has_thread_locals() {
        return;
    }
    count_signal();
    let _errno = KeptErrno::new();
    let Some(ledger) = Ledger::current() else {
        // A forked child has our handler but not our timer, so this alarm is its own.
        signal::restore_default(number);
        // SAFETY: the signal gets the action that it would have had without us.
        unsafe { libc::raise(number) };
        return;
    };
    let me = kernel::thread_id();
    // SAFETY: the caller's promise.
    let is_first = unsafe { info.as_ref() }.is_some_and(|info| info.si_code == libc::SI_KERNEL);
    if is_first {
        ledger.alarm_others(me);
    }
    // SAFETY: the caller's promise.
    if let Some(registers) = unsafe { usable(context) }
        && let Some(mut account) = ledger.try_account(me)
        && let Some(alarms) = &mut account.alarms
    {
        // SAFETY: the caller's promise.
        let seen = unsafe { (interrupted_stack(context), arch::interrupted_state(registers)) };
        let (time, delays) = (now(), ledger.delays());
        let last = alarms.last.take();
        // The kernel's own signal, however late, comes before its thread can move on.
        if !is_first && let Some((stack, state)) = &last {
            let moved_on = alarms.last_time + delays.saturating_sub(alarms.delays);
            alarms.charge(stack, state, moved_on.min(time));
        }
        if seen.1 == state::RUNNING || last.as_ref().is_some_and(|last| *last != seen) {
            alarms.idle_from = time + IDLE_AFTER;
        }
        alarms.charge(&seen.0, seen.1, time);
        (alarms.last, alarms.last_time, alarms.delays) = (Some(seen), time, delays);
    }
}

/// The context, unless a handler that chains to ours gave none, or we have interrupted another
/// handler and too little of the alternate stack is left.
///
/// # Safety
/// As for the handlers, and the result does not outlive the call of one.
unsafe fn usable<'a>(context: *mut c_void) -> Option<&'a ucontext_t> {
    // SAFETY: the caller's promise.
    let context = unsafe { context.cast::<ucontext_t>().as_ref() }?;
    let left = (&raw const context).addr().wrapping_sub(context.uc_stack.ss_sp.addr());
    (left >= STACK_NEEDED).then_some(context)
}

/// Puts `errno` back as it drops.
struct KeptErrno(i32);

impl KeptErrno {
    fn new() -> Self {
        // SAFETY: `errno` is this thread's own.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// For [`sampling_signals`](crate::expert::sampling_signals).
#[inline(always)]
fn count_signal() {
    crate::os::local().sampling_signals.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
}
