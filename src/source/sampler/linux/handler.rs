//! The signal handlers, which `arch` enters once they have enough stack. Any context.
//!
//! A sample is worth the time that has really passed since the thread's last one, by the kernel's
//! clock. So expiries that were merged, late or lost cost detail and never time.

use libc::{siginfo_t, ucontext_t};

use super::account::{Accounts, IDLE_AFTER, Sample};
use super::{alt_stack, arch, kernel, signal, state};
use crate::Stack;
use crate::expert::{interrupted_stack, now};

/// A thread's CPU timer has fired.
///
/// # Safety
/// For both handlers, each pointer is null or what the kernel gave to a handler on this thread. A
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
    // SAFETY: the caller's promise.
    if let (Some(info), Some(context)) = unsafe { (info.as_ref(), context.as_mut()) }
        // Anybody may send this signal. Without us it would have been ignored.
        && info.si_code == libc::SI_TIMER
        && let Some(accounts) = Accounts::current()
        && let Some(clock) = kernel::read_clock(libc::CLOCK_THREAD_CPUTIME_ID)
        && let thread = kernel::thread_id()
        && let when = now()
        && let Some((slot, account)) = accounts.find(thread)
    {
        let sample = Sample { thread, stack: stack_of(context), clock, when };
        let Some(mut account) = account else { return slot.leave_for_later(sample) };
        account.sample(sample);
        account.has_room = alt_stack::make_room_in_handler(context, &mut account.alt_stack);
    }
}

/// The interval timer has fired, or the thread that it reached has passed it on.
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
        // A forked child has our handler but not our timer, so this alarm is its own.
        signal::restore_default(number);
        // SAFETY: the signal gets the action that it would have had without us.
        unsafe { libc::raise(number) };
        return;
    };
    let me = kernel::thread_id();
    // SAFETY: the caller's promise.
    let (info, context) = unsafe { (info.as_ref(), context.as_mut()) };
    let is_first = info.is_some_and(|info| info.si_code == libc::SI_KERNEL);
    if is_first {
        accounts.alarm_others(me);
    }
    if let Some(context) = context
        && let Some((_, Some(mut account))) = accounts.find(me)
        && let Some(alarms) = &mut account.alarms
    {
        // SAFETY: the caller's promise.
        let seen = (stack_of(context), unsafe { arch::interrupted_state(context) });
        let (time, delays) = (now(), accounts.delays());
        let last = alarms.last.take();
        // The kernel's own signal, however late, comes before its thread can move on.
        if !is_first && let Some((stack, state)) = &last {
            let moved_on = alarms.last_time + delays.saturating_sub(alarms.delays);
            alarms.charge(stack, state, moved_on.min(time));
        }
        if seen.1 == state::RUNNING || last.as_ref().is_some_and(|last| *last != seen) {
            alarms.idle_from = time + IDLE_AFTER;
        }
        if alarms.next.is_none() {
            alarms.next = Some((seen.0.clone(), alarms.measure(seen.1)));
        }
        alarms.charge(&seen.0, seen.1, time);
        (alarms.last, alarms.last_time, alarms.delays) = (Some(seen), time, delays);
        account.has_room = alt_stack::make_room_in_handler(context, &mut account.alt_stack);
    }
}

fn stack_of(context: &ucontext_t) -> Stack {
    // SAFETY: it is a whole context, whose registers may hold anything.
    unsafe { interrupted_stack(std::ptr::from_ref(context).cast()) }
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
