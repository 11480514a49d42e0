//! Claims a signal that the program does not use, and restores its action afterwards. Only
//! functions that say "Any context" run in a signal handler, which must save and restore `errno`
//! for them.
//!
//! A program may reset every signal to its default action at any moment. So the first choices are
//! signals that are ignored by default, which cannot then kill the process.

use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, sighandler_t, siginfo_t};

use super::signal_set::SignalSet;
use crate::{Error, ErrorKind};

pub(super) type Handler = unsafe extern "C" fn(i32, *mut siginfo_t, *mut c_void);

/// How many of the highest real-time signals are never chosen. Valgrind, QEMU and Java each reserve
/// some of them. The search goes down from there, because programs number their own signals up from
/// `SIGRTMIN`.
const SKIPPED_TOP_SIGNALS: i32 = 4;

/// A signal that has our handler. Every timer that sends it must be deleted before this is dropped.
pub(super) struct Signal {
    number: i32,
    handler: sighandler_t,
    /// The action to restore: `SIG_DFL` or `SIG_IGN`.
    before: sighandler_t,
}

impl Signal {
    /// Claims the signal that the user has named.
    pub fn named(number: i32, handler: Handler) -> Result<Self, Error> {
        use libc::{SIGPROF, SIGURG, SIGUSR1, SIGUSR2, SIGVTALRM};

        let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
        if !(first..=last).contains(&number)
            && ![SIGPROF, SIGVTALRM, SIGURG, SIGUSR1, SIGUSR2].contains(&number)
        {
            return Err(Error::new(format!(
                "signal {number} cannot be used for sampling: name a real-time signal ({first} to \
                 {last}), SIGPROF, SIGVTALRM, SIGURG, SIGUSR1 or SIGUSR2"
            ))
            .with_kind(ErrorKind::InvalidInput));
        }
        Self::claim(number, handler).ok_or_else(|| {
            Error::new(format!(
                "the program already handles or ignores signal {number}: name another, or name none \
                 to have a free one chosen"
            ))
            .with_kind(ErrorKind::InUse)
        })
    }

    /// Claims the most harmless signal that is free. Those in `usual_mask` come last: a signal that
    /// the program's threads block may be in use without a handler, through `signalfd` or
    /// `sigwait`.
    pub fn any(handler: Handler, usual_mask: SignalSet) -> Result<Self, Error> {
        let all = [libc::SIGURG, libc::SIGWINCH].into_iter();
        let all = all.chain((libc::SIGRTMIN()..=libc::SIGRTMAX() - SKIPPED_TOP_SIGNALS).rev());
        let (blocked, open): (Vec<_>, Vec<_>) = all.partition(|&number| usual_mask.has(number));
        let claim = |number| match number {
            // A terminal sends `SIGWINCH` when it is resized. With a handler, that would interrupt
            // system calls.
            libc::SIGWINCH if has_terminal() => None,
            // These two are ignored by default, so `SIG_IGN` does not mean that the program uses
            // them.
            libc::SIGURG | libc::SIGWINCH => Self::claim_from(&[SIG_DFL, SIG_IGN], number, handler),
            _ => Self::claim(number, handler),
        };
        open.into_iter().chain(blocked).find_map(claim).ok_or_else(|| {
            Error::new(
                "the program handles SIGURG, and handles or ignores every real-time signal: name a \
                 free signal, such as SIGPROF",
            )
            .with_kind(ErrorKind::InUse)
        })
    }

    /// Claims this signal, unless the program handles or ignores it.
    pub fn claim(number: i32, handler: Handler) -> Option<Self> {
        Self::claim_from(&[SIG_DFL], number, handler)
    }

    /// Installs `handler`, if the signal's current action is one of `free`.
    fn claim_from(free: &[sighandler_t], number: i32, handler: Handler) -> Option<Self> {
        let handler = handler as sighandler_t;
        // A forked child inherits our handler without a sampler, and may claim the signal again.
        let is_free =
            |it: &libc::sigaction| it.sa_sigaction == handler || free.contains(&it.sa_sigaction);
        swap_action(number, None).filter(is_free)?;
        let mut ours = action(handler);
        // Go's threads have small stacks, and require every handler to use the alternate one.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // Block all signals but faults, so that no other handler can run on top of ours. The mask
        // includes `RESERVED_SIGNAL`, which `sigaddset` refuses. That bit lets the sampler tell our
        // mask from the program's.
        let mask = SignalSet(u64::MAX) - SignalSet::FAULTS;
        // SAFETY: the C library's `sigset_t` begins with the kernel's 64 bits, and is aligned for
        // them.
        unsafe { *(&raw mut ours.sa_mask).cast::<SignalSet>() = mask };
        let previous = swap_action(number, Some(&ours))?;
        if !is_free(&previous) {
            // Somebody, such as another copy of this library, took it since we looked.
            swap_action(number, Some(&previous));
            return None;
        }
        let before = if previous.sa_sigaction == SIG_IGN { SIG_IGN } else { SIG_DFL };
        Some(Self { number, handler, before })
    }

    pub fn number(&self) -> i32 {
        self.number
    }

    /// Whether the handler is still ours.
    pub fn is_intact(&self) -> bool {
        swap_action(self.number, None).is_some_and(|now| now.sa_sigaction == self.handler)
    }

    /// Whether the signal has no handler at all.
    pub fn is_reset(&self) -> bool {
        swap_action(self.number, None)
            .is_some_and(|now| [SIG_DFL, SIG_IGN].contains(&now.sa_sigaction))
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if self.is_intact() {
            // Ignoring a signal discards it wherever it is pending, even on a thread that blocks it.
            swap_action(self.number, Some(&action(SIG_IGN)));
            swap_action(self.number, Some(&action(self.before)));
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

/// Returns the signal's action, and installs `new` if it is given. Any context.
fn swap_action(number: i32, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    let mut old = action(SIG_DFL);
    // SAFETY: `old` is writable, and a new action has our handler, none, or the one that was there.
    (unsafe { libc::sigaction(number, new.map_or(ptr::null(), ptr::from_ref), &mut old) } == 0)
        .then_some(old)
}

/// Whether the process has a controlling terminal.
fn has_terminal() -> bool {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").is_ok()
}
