//! The locks that the calling thread holds, each with a mark of the stack that took it. Any context.
//!
//! An unlock is often a function's last act, and so a tail call. The mark lets the unlock name that
//! function all the same. Locks are mostly released in the reverse of the order in which they were
//! taken, so the list is a stack. A lock that is missing from it is charged to the unlock's own stack.

use std::arch::{asm, global_asm};
use std::cell::Cell;

use stack_recorder::expert::StackMark;

use super::Lock;

/// When a thread holds more, its latest lock replaces the one before.
const MAX_HELD: usize = 6;

/// Zeros are an empty list. The thread's signal handlers may use it too, which can lose a mark.
#[repr(C)]
struct Held {
    count: Cell<usize>,
    /// Null for a lock that was released before a later one.
    locks: [Cell<Lock>; MAX_HELD],
    marks: [StackMark; MAX_HELD],
}

// A `thread_local!` in a shared library goes through the loader, which may call `malloc`, which may
// be taking this very lock. The initial-exec model makes no call, and needs assembly in stable Rust.
// It also needs static TLS, which this library always gets, since it is loaded at startup.
global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    ".globl stackrec_held_locks",
    ".hidden stackrec_held_locks",
    ".type stackrec_held_locks,%object",
    ".balign 16",
    "stackrec_held_locks:",
    ".zero {size}",
    ".popsection",
    size = const size_of::<Held>(),
);

#[inline(always)]
fn of_this_thread() -> &'static Held {
    let address: *const Held;
    // SAFETY: this is the ABI's initial-exec sequence. The block is large enough, starts as zeros and
    // lasts as long as the thread, and a `Held` cannot be shared with another.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {address}, qword ptr fs:[0]",
            "add {address}, qword ptr [rip + stackrec_held_locks@GOTTPOFF]",
            address = out(reg) address,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {offset}, :gottprel:stackrec_held_locks",
            "ldr {offset}, [{offset}, :gottprel_lo12:stackrec_held_locks]",
            "mrs {address}, tpidr_el0",
            "add {address}, {address}, {offset}",
            address = out(reg) address,
            offset = out(reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
        &*address
    }
}

/// Adds a lock that the thread is about to take. It must be inlined into the hook itself.
#[inline(always)]
pub fn add(lock: Lock) {
    let held = of_this_thread();
    let index = held.count.get().min(MAX_HELD - 1);
    held.count.set(index + 1);
    held.locks[index].set(lock);
    held.marks[index].set();
}

/// Removes a lock, and returns its mark, which stays as it is until the thread takes another.
#[inline(always)]
pub fn remove(lock: Lock) -> Option<&'static StackMark> {
    let held = of_this_thread();
    let last = held.count.get().wrapping_sub(1);
    if held.locks.get(last)?.get() != lock {
        return remove_earlier(lock);
    }
    held.count.set(last);
    Some(&held.marks[last])
}

#[cold]
fn remove_earlier(lock: Lock) -> Option<&'static StackMark> {
    let held = of_this_thread();
    let index = held.locks.iter().take(held.count.get()).rposition(|other| other.get() == lock);
    index.inspect(|&index| held.locks[index].set(std::ptr::null_mut()));
    let last = held.locks.iter().take(held.count.get()).rposition(|it| !it.get().is_null());
    held.count.set(last.map_or(0, |last| last + 1));
    Some(&held.marks[index?])
}
