//! Keeps our signal from interrupting a handler of the program's on a small alternate stack.
//!
//! The kernel would put a second signal frame on that stack, and kills the process if it does not
//! fit. `alt_stack` gives a thread room for both, but only at its first sample, and only if the
//! stack is Rust's. So while any thread that can be signalled is not known to have room, the guard
//! is raised: our signal is added to the `sa_mask` of each handler that asks for the alternate stack.
//! A sample then waits until that handler returns.
//!
//! Handlers of faults are left alone. Every Rust program has them, so the guard would always be needed.

use std::ptr;

use super::signal_set::SignalSet;
use crate::expert::now;

/// How long a handler that began before the guard was raised is given to return. A thread may also
/// block the same signals as a handler for good, and must not go unsampled for good.
const LONGEST_HANDLER: u64 = 5_000_000_000;

/// The kernel's `struct sigaction`. The C library's would replace `restorer`, and may be wrapped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
struct Action {
    handler: libc::sighandler_t,
    flags: u64,
    restorer: usize,
    mask: SignalSet,
}

/// A handler that runs on the alternate stack, and that our signals can interrupt.
struct Exposed {
    signal: i32,
    /// As the program installed it.
    action: Action,
    /// When the guard was raised for it, if it is.
    guarded_since: Option<u64>,
}

pub(super) enum InHandler {
    /// The thread's mask has our signals only because of the guard.
    Guarded,
    /// The handler began before the guard was raised.
    Unguarded,
}

#[derive(Default)]
pub(super) struct NestingGuard {
    /// The signals that we send.
    ours: SignalSet,
    /// What the program's threads are taken to block outside handlers.
    pub usual_mask: SignalSet,
    exposed: Vec<Exposed>,
    /// The time of the round that last read the program's handlers.
    scanned: u64,
}

impl NestingGuard {
    /// Says which signals we send from now on.
    pub fn set_signals(&mut self, ours: SignalSet) {
        if self.ours != ours {
            self.lower();
            (self.ours, self.scanned) = (ours, 0);
        }
    }

    /// Reads the program's handlers, unless the round at this time has done so.
    pub fn scan(&mut self, round: u64) {
        if std::mem::replace(&mut self.scanned, round) == round {
            return;
        }
        let mut known = std::mem::take(&mut self.exposed);
        for signal in (1..=64).filter(|&signal| !SignalSet::FAULTS.has(signal)) {
            let action = swap_action(signal, None);
            let is_same = |it: &Exposed| it.signal == signal && self.installed(it) == action;
            if let Some(at) = known.iter().position(is_same) {
                self.exposed.push(known.swap_remove(at));
            } else if action.handler > libc::SIG_IGN
                && action.flags & libc::SA_ONSTACK as u64 != 0
                && !(self.ours - action.mask).is_empty()
            {
                self.exposed.push(Exposed { signal, action, guarded_since: None });
            }
        }
    }

    /// Whether the last scan found any handler that needs the guard.
    pub fn has_exposed_handlers(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn raise(&mut self) {
        for it in self.exposed.iter_mut().filter(|it| it.guarded_since.is_none()) {
            replace_action(it.signal, it.action, it.guarded_against(self.ours));
            it.guarded_since = Some(now());
        }
    }

    pub fn lower(&mut self) {
        for it in self.exposed.iter_mut().filter(|it| it.guarded_since.is_some()) {
            replace_action(it.signal, it.guarded_against(self.ours), it.action);
            it.guarded_since = None;
        }
    }

    /// Whether a thread with this mask is inside one of the handlers, as far as a mask tells.
    pub fn handler_behind(&self, mask: SignalSet) -> Option<InHandler> {
        let is_usual_plus = |more: SignalSet| mask == more || mask == more | self.usual_mask;
        self.exposed.iter().filter(|it| !self.usual_mask.has(it.signal)).find_map(|it| {
            let inside = it.action.mask | SignalSet::of(&[it.signal]);
            if is_usual_plus(inside | self.ours) {
                return Some(InHandler::Guarded);
            }
            let is_recent = it.guarded_since.is_some_and(|since| now() - since < LONGEST_HANDLER);
            (is_recent && is_usual_plus(inside)).then_some(InHandler::Unguarded)
        })
    }

    fn installed(&self, it: &Exposed) -> Action {
        if it.guarded_since.is_some() { it.guarded_against(self.ours) } else { it.action }
    }
}

impl Exposed {
    fn guarded_against(&self, signals: SignalSet) -> Action {
        Action { mask: self.action.mask | signals, ..self.action }
    }
}

impl Drop for NestingGuard {
    fn drop(&mut self) {
        self.lower();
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

/// Gives the signal's action, and sets a new one if there is one.
fn swap_action(signal: i32, new: Option<&Action>) -> Action {
    let (new, mut old) = (new.map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: `old` is writable, and a new action has a handler that the program installed.
    let status = unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, &mut old, 8) };
    if status == 0 { old } else { Action::default() }
}
