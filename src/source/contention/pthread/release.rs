//! The hooks that release a pthread lock, and charge its holder for the waiting. Any context.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::mem::transmute;

use super::held::HeldLocks;
use super::lock::{Access, Lock, Mutex, Write};
use crate::Stack;
use crate::os;
use crate::rebind::{Import, hooks, jumping_hook};
use crate::record::tail_calls::with_tail_callers;
use crate::source::contention::table::{Family, LockId, Slot};
use crate::unwind::Registers;

type Unlock = unsafe extern "C" fn(Lock) -> c_int;

macro_rules! releasing {
    ($($access:ident, $import:ident: $name:ident;)*) => {$(
        pub static $import: Import = Import::new(stringify!($name), hooks!($name));

        unsafe extern "C" fn $name<const COPY: usize>(lock: Lock) -> c_int {
            // SAFETY: `next` is the function that the program has called with this lock.
            unsafe {
                let unlock = transmute::<*const (), Unlock>($import.next(COPY));
                if busy_slot(lock).is_none()
                    && let Some(local) = os::local_without_call()
                    && HeldLocks::of(local).is_none_or(|held| held.remove_latest(lock))
                {
                    return unlock(lock);
                }
                // This frame must stay on the stack, so the call must not become a jump.
                black_box(in_any_case::<$access>(lock, unlock, Registers::here().pc))
            }
        }
    )*};
}

releasing! {
    Mutex, MUTEX_UNLOCK: pthread_mutex_unlock;
    Write, RWLOCK_UNLOCK: pthread_rwlock_unlock;
}

#[inline(always)]
fn busy_slot(lock: Lock) -> Option<&'static Slot> {
    LockId::new(lock.address(), Family::Plain).busy_slot()
}

/// `hook` is an address in the hook that calls this.
///
/// # Safety
/// The program has called `unlock` with this lock.
#[cold]
#[inline(never)]
unsafe extern "C" fn in_any_case<A: Access>(lock: Lock, unlock: Unlock, hook: usize) -> c_int {
    // SAFETY: this is the program's call.
    let unlock = || unsafe { unlock(lock) };
    let mark = HeldLocks::of(os::local()).and_then(|held| held.remove(lock));
    let Some(slot) = busy_slot(lock).filter(|_| !A::stays_held(lock)) else { return unlock() };
    let holder = || {
        let stack = Stack::capture();
        let restored = mark.and_then(|mark| mark.with_lost_caller(&stack, Some(hook)));
        restored.or_else(|| with_tail_callers(&stack)).unwrap_or(stack)
    };
    slot.release(holder, unlock)
}

/// Defines the hooks of condition variables. These functions unlock the mutex inside the C library, so
/// the holder is charged beforehand. A thread can be cancelled in them, so the hooks leave no frame.
macro_rules! sleeping {
    ($($import:ident: $name:ident),*) => {$(
        pub static $import: Import = Import::new(stringify!($name), hooks!($name));

        jumping_hook!($name, $import, before_sleep);
    )*};
}

sleeping!(
    COND_WAIT: pthread_cond_wait,
    COND_TIMEDWAIT: pthread_cond_timedwait,
    COND_CLOCKWAIT: pthread_cond_clockwait
);

extern "C" fn before_sleep(_condition: *mut c_void, lock: Lock) {
    if let Some(slot) = busy_slot(lock).filter(|_| !Mutex::stays_held(lock)) {
        // No mark is needed: a caller goes on after a wait, so its frame is on the stack.
        slot.release(Stack::capture, || ());
    }
}
