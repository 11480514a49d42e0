//! The hooks that a C program calls from its own locks and allocators. Any context.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder::Heap;
use stack_recorder::sync::{self, LockHook};

use crate::arguments::{Out, Text};
use crate::slot::Slot;
use crate::status::{Status, check};

type LockWait = Slot<sync::LockWait<'static>, 31>;
type LockRelease = Slot<sync::LockRelease<'static>, 7>;

#[unsafe(no_mangle)]
extern "C" fn stackrec_lock_wait_begin_slow(
    hook: Option<&'static LockHook>,
    name: Text,
    wait: Out<LockWait>,
) -> Status {
    let (Some(hook), Some(wait)) = (hook, wait.map(Slot::clear)) else { return Status::ErrorNull };
    wait.put(hook.wait(check!(name.optional())));
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_lock_wait_end(wait: Option<&mut LockWait>, acquired: bool) -> Status {
    let Some(wait) = wait else { return Status::ErrorNull };
    if let Some(wait) = wait.take()
        && acquired
    {
        wait.acquired();
    }
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_lock_release_begin_slow(
    hook: Option<&LockHook>,
    name: Text,
    release: Out<LockRelease>,
) -> Status {
    let (Some(hook), Some(release)) = (hook, release.map(Slot::clear)) else {
        return Status::ErrorNull;
    };
    release.put(hook.release(check!(name.optional())));
    Status::Ok
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_lock_release_end_slow(release: Option<&mut LockRelease>) -> Status {
    let Some(release) = release else { return Status::ErrorNull };
    if let Some(release) = release.take() {
        release.record();
    }
    Status::Ok
}

/// The number of live [`HeapGateGuard`]s. The header's allocator hooks do nothing while it is zero.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals, reason = "the header declares it by this name")]
static stackrec_heap_gate: AtomicU64 = AtomicU64::new(0);

/// Keeps `stackrec_heap_gate` above zero. A recorder of the heap has one from before it starts until
/// it has stopped.
pub struct HeapGateGuard(());

impl HeapGateGuard {
    pub fn new() -> Self {
        stackrec_heap_gate.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for HeapGateGuard {
    fn drop(&mut self) {
        stackrec_heap_gate.fetch_sub(1, Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_heap_allocated_slow(address: usize, size: usize, type_name: Text) {
    Heap::allocated_with(address, size, || type_name.valid_prefix());
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_heap_freed_slow(address: usize) {
    Heap::freed(address);
}

#[unsafe(no_mangle)]
extern "C" fn stackrec_heap_moved_slow(from: usize, to: usize) {
    Heap::moved(from, to);
}
