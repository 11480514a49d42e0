//! Finds the standard library's lock that a futex word belongs to. Any context.
//!
//! A `Mutex` and a `Once` are one word. A `RwLock` is two: readers sleep on its state, and writers on
//! a counter that follows the state.

use std::ffi::c_int;

use super::{Call, Evidence, WAIT_BITSET};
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

/// Whether the call sleeps as `park` does. So does a reader, if the lock has every kind of waiter.
pub(super) fn is_like_park(call: &Call) -> bool {
    call.operation as c_int == WAIT_BITSET && call.value as u32 == u32::MAX
}

/// The lock on which an unknown function sleeps, unless the words show that there is none.
pub(super) fn guess(call: &Call) -> Option<(LockId, Evidence)> {
    let possibly = |role| Some((lock_of(call, role)?, Evidence::Possible));
    let was_waited_for = |(lock, _): &(LockId, Evidence)| lock.is_listed();
    if is_like_park(call) {
        return possibly(Role::StdReader).filter(was_waited_for);
    }
    let is_held = |state: u32| matches!(state & READERS, 1..=0xffff | READERS);
    let value = call.value as u32;
    if value & READERS_WAITING != 0 && (is_held(value) || value & WRITERS_WAITING != 0) {
        return possibly(Role::StdReader);
    }
    let mut before = [0; WORD];
    read_memory(call.word.wrapping_sub(WORD), &mut before);
    let mutex = possibly(Role::StdMutex).filter(|_| CONTENDED.contains(&value));
    match u32::from_ne_bytes(before) {
        // Of the states that a writer waits behind, only this one is also a common number.
        u32::MAX => {
            let writer = possibly(Role::StdWriter);
            writer.filter(was_waited_for).or(mutex).or(writer)
        }
        state if state & WRITERS_WAITING != 0 && is_held(state) => {
            Some((lock_of(call, Role::StdWriter)?, Evidence::Certain))
        }
        _ => mutex,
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
