//! Keeps our signal from interrupting one of the program's handlers on a small alternate stack.
//! Only the sampler's thread runs this.
//!
//! The kernel would push a second signal frame on that stack, and kills the process if the frame
//! does not fit. `alt_stack` gives a thread room for both frames, but only at its first sample, and
//! only if Rust's runtime made the stack. So the *nesting guard* is enabled while any thread that
//! can be signalled is not known to have room. It adds our signals to the `sa_mask` of each handler
//! that has `SA_ONSTACK`, so that a sample waits until that handler returns.
//!
//! Handlers of faults are left alone. Every Rust program has them, so the guard would always be
//! needed.

use std::ptr;

use super::signal_set::SignalSet;
use crate::expert::now;

/// How many nanoseconds a handler that began before the guard was enabled is given to return. There
/// is a limit because a thread may permanently block the same signals as a handler, and must still
/// be sampled.
const MAX_HANDLER_NANOS: u64 = 5_000_000_000;

/// The kernel's first real-time signal. The C library reserves those from here up to `SIGRTMIN`.
const FIRST_REAL_TIME: i32 = 32;

/// The kernel's `struct sigaction`. The system call is used directly, because the C library's
/// function would replace `restorer`, and may be interposed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
struct Action {
    handler: libc::sighandler_t,
    flags: u64,
    restorer: usize,
    mask: SignalSet,
}

/// A handler that runs on the alternate stack, and that our signals can interrupt.
struct AltStackHandler {
    signal: i32,
    /// The action as the program installed it.
    action: Action,
    /// When our signals were added to its mask, or `None` if they are not in it.
    guarded_since: Option<u64>,
}

/// Whether the guard protects a thread that is inside one of the program's handlers.
pub(super) enum InHandler {
    /// The thread's mask has our signals only because of the guard.
    Guarded,
    /// The handler began before the guard was enabled, so our signal could still interrupt it.
    Unguarded,
}

#[derive(Default)]
pub(super) struct NestingGuard {
    /// The signals that we send.
    ours: SignalSet,
    /// What the program's threads are taken to block outside handlers.
    pub usual_mask: SignalSet,
    handlers: Vec<AltStackHandler>,
    /// The time of the round that last read the program's handlers.
    scanned: u64,
}

impl NestingGuard {
    /// Says which signals we send from now on.
    pub fn set_signals(&mut self, ours: SignalSet) {
        if self.ours != ours {
            self.disable();
            (self.ours, self.scanned) = (ours, 0);
        }
    }

    /// Reads the program's handlers. `round` is the time of the current round, which reads them
    /// only once.
    pub fn scan(&mut self, round: u64) {
        if std::mem::replace(&mut self.scanned, round) == round {
            return;
        }
        let mut known = std::mem::take(&mut self.handlers);
        for signal in (1..=64).filter(|&signal| !SignalSet::FAULTS.has(signal)) {
            let action = swap_action(signal, None);
            let is_same =
                |it: &AltStackHandler| it.signal == signal && self.installed(it) == action;
            if let Some(at) = known.iter().position(is_same) {
                self.handlers.push(known.swap_remove(at));
            } else if action.handler > libc::SIG_IGN
                && action.flags & libc::SA_ONSTACK as u64 != 0
                && !(self.ours - action.mask).is_empty()
            {
                self.handlers.push(AltStackHandler { signal, action, guarded_since: None });
            }
        }
    }

    /// Whether the last scan found any handler that needs the guard.
    pub fn has_alt_stack_handlers(&self) -> bool {
        !self.handlers.is_empty()
    }

    /// Whether any of those handlers is the program's. The C library has one of its own, for
    /// `setuid`, on a signal that programs cannot use.
    pub fn guards_program(&self) -> bool {
        self.handlers.iter().any(|it| !(FIRST_REAL_TIME..libc::SIGRTMIN()).contains(&it.signal))
    }

    /// Adds our signals to the mask of each handler that the last scan found.
    pub fn enable(&mut self) {
        for it in self.handlers.iter_mut().filter(|it| it.guarded_since.is_none()) {
            replace_action(it.signal, it.action, it.guarded_against(self.ours));
            it.guarded_since = Some(now());
        }
    }

    /// Restores the masks of those handlers.
    pub fn disable(&mut self) {
        for it in self.handlers.iter_mut().filter(|it| it.guarded_since.is_some()) {
            replace_action(it.signal, it.guarded_against(self.ours), it.action);
            it.guarded_since = None;
        }
    }

    /// Infers from a thread's signal mask whether the thread is inside one of those handlers.
    pub fn handler_for_mask(&self, mask: SignalSet) -> Option<InHandler> {
        let is_usual_plus = |more: SignalSet| mask == more || mask == more | self.usual_mask;
        self.handlers.iter().filter(|it| !self.usual_mask.has(it.signal)).find_map(|it| {
            let inside = it.action.mask | SignalSet::of(&[it.signal]);
            if is_usual_plus(inside | self.ours) {
                return Some(InHandler::Guarded);
            }
            let is_recent = it.guarded_since.is_some_and(|since| now() - since < MAX_HANDLER_NANOS);
            (is_recent && is_usual_plus(inside)).then_some(InHandler::Unguarded)
        })
    }

    /// The action that the kernel has for this handler, unless the program has changed it.
    fn installed(&self, it: &AltStackHandler) -> Action {
        if it.guarded_since.is_some() { it.guarded_against(self.ours) } else { it.action }
    }
}

impl AltStackHandler {
    fn guarded_against(&self, signals: SignalSet) -> Action {
        Action { mask: self.action.mask | signals, ..self.action }
    }
}

impl Drop for NestingGuard {
    fn drop(&mut self) {
        self.disable();
    }
}

/// Installs `new`, unless the program has replaced `old`. The kernel cannot compare and swap, so an
/// action that the program installs between the two calls is put back.
fn replace_action(signal: i32, old: Action, new: Action) {
    if swap_action(signal, None) != old {
        return;
    }
    let (mut expected, mut wanted) = (old, new);
    loop {
        let found = swap_action(signal, Some(&wanted));
        if found == expected || found == wanted {
            return;
        }
        (expected, wanted) = (wanted, found);
    }
}

/// Returns the signal's action, and installs `new` if it is given.
fn swap_action(signal: i32, new: Option<&Action>) -> Action {
    let (new, mut old) = (new.map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: `old` is writable, and a new action has a handler that the program installed.
    let status = unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut old, 8) };
    if status == 0 { old } else { Action::default() }
}
