//! The signal handlers. `entry` calls them once they have enough stack. Any context: each saves and
//! restores `errno` for the functions that it calls.
//!
//! A sample gets the time that the thread's earlier samples have not covered, by the kernel's
//! clocks. The thread's *account* keeps track of that. So timer expiries that were merged, late or
//! lost cost detail, and never time.

use libc::{siginfo_t, ucontext_t};

use super::account::{Accounts, CpuSample, IDLE_AFTER};
use super::{alt_stack, arch, kernel, signal, state};
use crate::Stack;
use crate::expert::{interrupted_stack, now};
use crate::os::{self, KeptErrno};

/// Handles the signal of a thread's CPU timer.
///
/// # Safety
/// `info` and `context` are each null, or what the kernel gave to a handler on this thread. A
/// handler of the program's that chains to ours may pass null.
pub(super) unsafe extern "C" fn on_cpu_timer(
    _: i32,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    if !arch::has_thread_locals() {
        return;
    }
    count_signal();
    let _errno = KeptErrno::new();
    // SAFETY: each pointer is null or the kernel's, and so is valid until this handler returns.
    if let (Some(info), Some(context)) = unsafe { (info.as_ref(), context.as_mut()) }
        // Ignore the signal if no timer sent it, as the process would have done without our
        // handler.
        && info.si_code == libc::SI_TIMER
        && let Some(accounts) = Accounts::current()
        && let Some(clock) = kernel::read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
        && let thread = os::thread_id()
        && let when = now()
        && let Some((slot, account)) = accounts.find(thread)
    {
        let sample = CpuSample { thread, stack: stack_of(context), clock, when };
        let Some(mut account) = account else { return slot.defer(sample) };
        account.record_sample(sample);
        account.has_room = alt_stack::make_room_in_handler(context, &mut account.alt_stack);
    }
}

/// Handles `SIGALRM`. The kernel sends it to one thread when the interval timer fires, and that
/// thread forwards it to all the others.
///
/// # Safety
/// `info` and `context` are each null, or what the kernel gave to a handler on this thread.
pub(super) unsafe extern "C" fn on_alarm(
    number: i32,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
) {
    if !arch::has_thread_locals() {
        return;
    }
    count_signal();
    let _errno = KeptErrno::new();
    let Some(accounts) = Accounts::current() else {
        // A forked child has our handler but not our timer, so the child set this alarm itself.
        signal::restore_default(number);
        // SAFETY: the signal gets the action that it would have had without us.
        unsafe { libc::raise(number) };
        return;
    };
    let me = os::thread_id();
    // SAFETY: each pointer is null or the kernel's, and so is valid until this handler returns.
    let (info, context) = unsafe { (info.as_ref(), context.as_mut()) };
    let is_from_kernel = info.is_some_and(|info| info.si_code == libc::SI_KERNEL);
    if is_from_kernel {
        accounts.forward_alarm(me);
    }
    if let Some(context) = context
        && let Some((_, Some(mut account))) = accounts.find(me)
        && let Some(itimer) = &mut account.itimer
    {
        // SAFETY: the kernel gave `context` to a handler on this thread.
        let seen = (stack_of(context), unsafe { arch::interrupted_state(context) });
        let (time, total_delay) = (now(), accounts.total_delay());
        let last = itimer.last.take();
        // If the timer was delayed, the delay goes to the previous stack (see `excess_delay`). The
        // thread that got the kernel's signal is exempt: that signal arrives before the thread can
        // run on.
        if !is_from_kernel && let Some((stack, state)) = &last {
            let changed_at = itimer.last_time + total_delay.saturating_sub(itimer.total_delay);
            itimer.record(stack, state, changed_at.min(time));
        }
        // A thread that runs, or is somewhere new, has not been waiting since the last signal.
        if seen.1 == state::RUNNING || last.as_ref().is_some_and(|last| *last != seen) {
            itimer.idle_from = time + IDLE_AFTER;
        }
        if itimer.next.is_none() {
            itimer.next = Some((seen.0.clone(), itimer.time_kind(seen.1)));
        }
        itimer.record(&seen.0, seen.1, time);
        (itimer.last, itimer.last_time, itimer.total_delay) = (Some(seen), time, total_delay);
        account.has_room = alt_stack::make_room_in_handler(context, &mut account.alt_stack);
    }
}

fn stack_of(context: &ucontext_t) -> Stack {
    // SAFETY: `context` is a whole `ucontext_t`. The unwinder accepts any values in its registers.
    unsafe { interrupted_stack(std::ptr::from_ref(context).cast()) }
}

/// Counts the signal for [`sampling_signals`](crate::expert::sampling_signals).
#[inline(always)]
fn count_signal() {
    crate::os::local().sampling_signals.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
}
