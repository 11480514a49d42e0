//! Turns kinds on and off, and all of them off in a forked child. Only the functions that say so
//! may run in a signal handler.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::buffer::{self, holds};
use crate::kind::{DynKind, KindInternals, RecordDetail};
use crate::os::{self, ForkHook};
use crate::sampling::Rate;
use crate::unwind;

/// Every kind that was ever on. The list only grows, so a forked child can read it without a lock.
static KINDS: AtomicPtr<KindNode> = AtomicPtr::new(ptr::null_mut());

struct KindNode {
    kind: &'static DynKind,
    next: Option<&'static KindNode>,
}

/// Any context.
fn first() -> Option<&'static KindNode> {
    // SAFETY: entries are leaked, and complete before they are published.
    unsafe { KINDS.load(Acquire).as_ref() }
}

/// The kinds that are on. Any context.
pub(super) fn kinds() -> impl Iterator<Item = &'static DynKind> {
    ever_enabled().filter(|kind| kind.is_enabled())
}

/// Any context.
fn ever_enabled() -> impl Iterator<Item = &'static DynKind> {
    std::iter::successors(first(), |entry| entry.next).map(|entry| entry.kind)
}

/// Sets what is recorded of a kind. Call it under the engine's lock.
pub(super) fn set(kind: &'static DynKind, rate: Rate, detail: RecordDetail) {
    if !ever_enabled().any(|known| known.is(kind)) {
        KINDS.store(Box::leak(Box::new(KindNode { kind, next: first() })), Release);
    }
    if !kind.is_enabled() {
        // Discard lost values that were left by records which raced with the last stop, or by a
        // parent process.
        kind.losses().take();
        holds::prepare(kind);
    }
    kind.set_detail(detail);
    kind.gate().set(rate);
    if rate == Rate::OFF {
        holds::forget(kind);
    }
}

/// Installs the hook that resets a forked child. Call it before anything is set up that a child
/// must not inherit.
pub(super) fn reset_in_forked_children() {
    static FORK_HOOK: ForkHook = ForkHook::new(after_fork);
    FORK_HOOK.install();
}

/// A child has no collector, so it records nothing until it starts a recorder of its own.
/// Any context.
extern "C" fn after_fork() {
    for kind in ever_enabled() {
        kind.gate().set(Rate::OFF);
    }
    // Zero makes the sampling generator take a new seed, so that the child does not repeat the
    // parent's draws.
    os::local().random.store(0, Relaxed);
    buffer::after_fork_in_child();
    unwind::after_fork_in_child();
}
