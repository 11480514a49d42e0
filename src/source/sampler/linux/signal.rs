//! Borrows a signal that the program does not use, and gives it back as it was.

use std::ffi::c_void;
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};

use super::kernel::RESERVED_SIGNAL;
use crate::Error;

pub(super) type Handler = unsafe extern "C" fn(i32, *mut siginfo_t, *mut c_void);

/// Valgrind, QEMU and Java each keep some of the last few real-time signals, and programs count
/// their own up from the first.
const SPARED_AT_THE_TOP: i32 = 4;

/// A signal that has our handler. Whatever sends it must have ended before this drops.
pub(super) struct Signal {
    number: i32,
    handler: sighandler_t,
}

impl Signal {
    /// The signal that the user has named.
    pub fn named(number: i32, handler: Handler) -> Result<Self, Error> {
        use libc::{SIGPROF, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM};

        let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
        if !(first..=last).contains(&number)
            && ![SIGPROF, SIGVTALRM, SIGURG, SIGUSR1, SIGUSR2].contains(&number)
        {
            return Err(Error::new(format!(
                "signal {number} cannot be used for sampling: name a real-time signal ({first} to \
                 {last}), SIGPROF, SIGVTALRM, SIGURG, SIGUSR1 or SIGUSR2"
            )));
        }
        Self::claim(number, handler).ok_or_else(|| {
            Error::new(format!(
                "the program already handles or ignores signal {number}: name another, or name none \
                 to have a free one chosen"
            ))
        })
    }

    /// Any free real-time signal.
    pub fn any(handler: Handler) -> Result<Self, Error> {
        let all = (libc::SIGRTMIN()..=libc::SIGRTMAX() - SPARED_AT_THE_TOP).rev();
        // One that is blocked here may be in use without a handler, through `signalfd` or `sigwait`.
        let (blocked, open): (Vec<_>, Vec<_>) = all.partition(|&number| is_blocked_here(number));
        open.into_iter().chain(blocked).find_map(|number| Self::claim(number, handler)).ok_or_else(
            || {
                Error::new(
                    "the program handles or ignores every real-time signal: name a free signal, \
                     such as SIGPROF",
                )
            },
        )
    }

    /// This signal, unless the program handles or ignores it.
    pub fn claim(number: i32, handler: Handler) -> Option<Self> {
        let handler = handler as sighandler_t;
        // A forked child inherits our handler, with nothing behind it.
        let is_free = |action: &libc::sigaction| [SIG_DFL, handler].contains(&action.sa_sigaction);
        swap_action(number, None).filter(is_free)?;
        let mut ours = action(handler);
        // Go's threads have small stacks, and require every handler to use the alternate one.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // SAFETY: the set is writable. With all signals blocked, no handler can pile up on ours.
        unsafe { libc::sigfillset(&mut ours.sa_mask) };
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS] {
            // SAFETY: as above. A fault while its signal is blocked would skip the crash handler.
            unsafe { libc::sigdelset(&mut ours.sa_mask, fault) };
        }
        // SAFETY: the set begins with the kernel's word. `sigaddset` refuses this signal, by which
        // the sampler tells our mask from one of the program's.
        unsafe { *(&raw mut ours.sa_mask).cast::<u64>() |= 1 << (RESERVED_SIGNAL - 1) };
        let previous = swap_action(number, Some(&ours))?;
        if !is_free(&previous) {
            // Somebody, such as another copy of this library, took it since we looked.
            swap_action(number, Some(&previous));
            return None;
        }
        Some(Self { number, handler })
    }

    pub fn number(&self) -> i32 {
        self.number
    }

    /// Whether the handler is still ours.
    pub fn is_intact(&self) -> bool {
        swap_action(self.number, None).is_some_and(|now| now.sa_sigaction == self.handler)
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if self.is_intact() {
            // Ignoring a signal discards it wherever it is pending, even on a thread that blocks it.
            swap_action(self.number, Some(&action(SIG_IGN)));
            restore_default(self.number);
        }
    }
}

/// Any context.
pub(super) fn restore_default(number: i32) {
    swap_action(number, Some(&action(SIG_DFL)));
}

/// Any context.
fn action(handler: sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are an action with no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler;
    action
}

/// Gives the signal's action, and sets a new one if there is one. Any context.
fn swap_action(number: i32, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    let mut old = action(SIG_DFL);
    // SAFETY: `old` is writable, and a new action has our handler, none, or the one that was there.
    (unsafe { libc::sigaction(number, new.map_or(ptr::null(), ptr::from_ref), &mut old) } == 0)
        .then_some(old)
}

fn is_blocked_here(number: i32) -> bool {
    let mut mask = action(SIG_DFL).sa_mask;
    // SAFETY: the set is writable, and without a new one nothing changes.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
        libc::sigismember(&mask, number) == 1
    }
}
