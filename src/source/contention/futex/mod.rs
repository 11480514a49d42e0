//! Sees the locks that sleep and wake through `syscall(SYS_futex, …)`: those of the standard library,
//! and those built on parking_lot_core. Any context, except for `functions::learn`.
//!
//! A thread that must sleep calls `FUTEX_WAIT`, and an unlock that finds a sleeper calls `FUTEX_WAKE`.
//! An uncontended lock calls neither, and so costs nothing. Each call is reported to the lock's slot
//! in the [`table`](super::table). It is the lock that counts, and not who woke whom: a thread that
//! has just arrived may take the lock and wake a waiter whose time is all due to an earlier holder.
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | What the `syscall` slots point to. It passes on any call that [`intercept`] does not make |
//! | `functions` | Knows which functions of each module sleep on a lock |
//! | `sleep` | Decides whether a sleep is for a lock |
//! | `std_locks`, `parking_lot` | Find the lock that a futex word belongs to |

#[cfg_attr(target_arch = "aarch64", path = "entry/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "entry/x86_64.rs")]
mod entry;
mod functions;
mod parking_lot;
mod sleep;
mod std_locks;

use std::ffi::{c_int, c_long};
use std::mem::transmute;

use libc::{FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE};

use self::parking_lot::Sleeper;
use super::hook::wants_wait;
use super::kinds::DELAYS;
use super::table::{HOLDER_NOT_SEEN, Outcome, Slot};
use crate::Stack;
use crate::rebind::{Import, hooks};
use crate::record::tail_calls::with_tail_callers;
use entry::entry;
use sleep::Sleep;

pub(super) static SYSCALL: Import =
    Import::new("syscall", hooks!(entry)).on_module(functions::learn);

/// How parking_lot sleeps.
const WAIT: c_int = FUTEX_WAIT | FUTEX_PRIVATE_FLAG;
/// How the standard library sleeps.
const WAIT_BITSET: c_int = FUTEX_WAIT_BITSET | FUTEX_PRIVATE_FLAG;
const WAKE: c_int = FUTEX_WAKE | FUTEX_PRIVATE_FLAG;

/// A call of `syscall(SYS_futex, …)`, as `entry` has saved it. An argument that the caller left out is
/// junk, as is the high half of an `int`.
#[repr(C)]
struct Call {
    word: usize,
    operation: usize,
    value: usize,
    timeout: usize,
    second_word: usize,
    bitset: usize,
    return_address: usize,
}

/// If a second engine has rebound the slot, the first is called by the second's hook and not by the lock.
/// So the lock's return address is passed on in `second_word`, which these operations ignore, with this
/// in its high bits.
const FORWARDED: usize = 0xf07e << 48;

impl Call {
    /// The lock's return address, if another engine seems to have passed the call on.
    #[inline(always)]
    fn forwarded_from(&self) -> Option<usize> {
        Some(self.second_word ^ FORWARDED).filter(|address| address >> 48 == 0)
    }
}

/// What the memory around a futex word says for a lock.
#[derive(Clone, Copy)]
enum Evidence {
    /// A condition variable or a parked thread may look the same.
    Possible,
    Certain,
}

/// What [`intercept`] tells `entry`, in two registers.
#[repr(C)]
struct Reply {
    /// Zero if `entry` must still make the call.
    is_done: usize,
    result: c_long,
}

/// What was in the `syscall` slot before `entry`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Next(*const ());

impl Next {
    #[inline(always)]
    fn call(self, call: &Call) -> c_long {
        type Syscall = unsafe extern "C-unwind" fn(c_long, ...) -> c_long;
        let &Call { word, operation, value, timeout, bitset, .. } = call;
        let second_word = FORWARDED | call.forwarded_from().unwrap_or(call.return_address);
        // SAFETY: only `entry` makes a `Next` and a `Call`. So this is the call that the program made,
        // but for an unused argument, of the function that it would have reached.
        unsafe {
            let syscall = transmute::<*const (), Syscall>(self.0);
            syscall(libc::SYS_futex, word, operation, value, timeout, second_word, bitset)
        }
    }
}

/// Makes and records the call, if it is a sleep on a lock or wakes such a sleeper.
extern "C-unwind" fn intercept(call: &Call, next: Next) -> Reply {
    match call.operation as c_int {
        WAKE if DELAYS.is_enabled() => {
            let slot = std_locks::woken(call).or_else(|| parking_lot::woken(call));
            slot.map_or(Reply::PASS_ON, |slot| wake(call, next, slot))
        }
        WAIT | WAIT_BITSET if sleep::may_be_for_lock(call) && wants_wait() => sleep(call, next),
        _ => Reply::PASS_ON,
    }
}

impl Reply {
    const PASS_ON: Self = Self { is_done: 0, result: 0 };

    fn done(result: c_long) -> Self {
        Self { is_done: 1, result }
    }
}

#[inline(never)]
fn wake(call: &Call, next: Next, slot: &Slot) -> Reply {
    Reply::done(slot.release(
        #[inline(always)]
        || {
            let stack = Stack::capture();
            with_tail_callers(&stack).unwrap_or(stack)
        },
        || next.call(call),
    ))
}

#[inline(never)]
fn sleep(call: &Call, next: Next) -> Reply {
    let stack = Stack::capture();
    let Some(Sleep { lock, parked, unconfirmed }) = Sleep::of(call, &stack) else {
        return Reply::PASS_ON;
    };
    // These locks sleep again at once if they have not been woken, which must not count as a second
    // wait. Other code may want to see the interruption.
    let is_known = call.operation as c_int == WAIT_BITSET || parked.is_some();
    let sleeps_again = is_known && unconfirmed.is_none() && call.timeout == 0;
    Reply::done(lock.wait(stack, unconfirmed.as_ref(), || {
        let sleeper = parked.map(Sleeper::new);
        loop {
            let result = next.call(call);
            let error = (result != 0).then(std::io::Error::last_os_error);
            let outcome = match error.and_then(|error| error.raw_os_error()) {
                // A wake that was meant for the thread's previous sleep.
                None if sleeps_again && sleeper.as_ref().is_some_and(Sleeper::is_parked) => {
                    continue;
                }
                None => Outcome::Acquired(HOLDER_NOT_SEEN),
                Some(libc::EAGAIN) => Outcome::Changed,
                Some(libc::EINTR) if sleeps_again => continue,
                Some(libc::EINTR) if call.timeout == 0 => Outcome::Left,
                Some(_) => Outcome::Abandoned,
            };
            return (result, outcome);
        }
    }))
}

/// Forgets the sleepers that a forked child has inherited. Not for signal handlers.
pub(super) fn forget_sleepers() {
    Sleeper::forget_all();
}
