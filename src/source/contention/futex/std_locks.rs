//! Finds the standard library's lock that a futex word belongs to. Any context.
//!
//! A `Mutex` and a `Once` are one word. A `RwLock` is two: readers sleep on its state, and writers on
//! a counter that follows the state.

use super::Call;
use crate::source::contention::table::{Family, LockId, Slot};
use crate::symbols::sleeps::Role;
use crate::unwind::read_memory;

/// From a `RwLock`'s state to its writers' counter.
const WORD: usize = size_of::<u32>();

// The parts of a `RwLock`'s state. The count of readers is all ones while a writer holds it.
const READERS: u32 = (1 << 30) - 1;
const READERS_WAITING: u32 = 1 << 30;
const WRITERS_WAITING: u32 = 1 << 31;

/// What a contended `Mutex` holds, and what a `Once` with waiters has held in one release or another.
const CONTENDED: [u32; 4] = [2, 3, 5, 6];

/// The lock on which a function with this role sleeps.
pub(super) fn lock_of(call: &Call, role: Role) -> Option<LockId> {
    match role {
        Role::StdMutex => Some(LockId::new(call.word, Family::Plain)),
        Role::StdReader => Some(LockId::new(call.word, Family::StdRwLock)),
        Role::StdWriter => Some(LockId::new(call.word.wrapping_sub(WORD), Family::StdRwLock)),
        _ => None,
    }
}

/// The lock on which a function without a name sleeps, unless the words show that there is none.
pub(super) fn guess(call: &Call) -> Option<LockId> {
    let is_held = |state: u32| matches!(state & READERS, 1..=0xffff | READERS);
    let is_writer = || {
        let mut state = [0; WORD];
        read_memory(call.word.wrapping_sub(WORD), &mut state);
        let state = u32::from_ne_bytes(state);
        state & WRITERS_WAITING != 0 && is_held(state)
    };
    match call.value as u32 {
        // This is nearly always `park`. A `RwLock` has that value only if a writer has waited for it.
        u32::MAX => lock_of(call, Role::StdReader).filter(|lock| lock.is_listed()),
        state
            if state & READERS_WAITING != 0 && (is_held(state) || state & WRITERS_WAITING != 0) =>
        {
            lock_of(call, Role::StdReader)
        }
        _ if is_writer() => lock_of(call, Role::StdWriter),
        value => lock_of(call, Role::StdMutex).filter(|_| CONTENDED.contains(&value)),
    }
}

/// The slot of the lock whose waiters this call of `WAKE` wakes.
#[inline(always)]
pub(super) fn woken(call: &Call) -> Option<&'static Slot> {
    // Writers are woken one at a time, and readers all at once.
    let state = if call.value as u32 == 1 { call.word.wrapping_sub(WORD) } else { call.word };
    let rwlock = || LockId::new(state, Family::StdRwLock).busy_slot();
    LockId::new(call.word, Family::Plain).busy_slot().or_else(rwlock)
}
