//! Finds the lock for which a thread sleeps in parking_lot_core. Any context.
//!
//! There, each thread sleeps on a word of its own, in its `ThreadData`. That structure also has the
//! *key* of the thread's queue, which is the lock's address, or one more for a second queue of the same
//! lock. It is private, so it is read with calls that cannot fault, and used only if it looks right.
//! These are the four fields before the word, in its releases 0.6 to 0.10:
//!
//! | Layout | | | | |
//! |---|---|---|---|---|
//! | The usual one | Key | Next in the queue | Unpark token | Park token |
//! | 0.10 with `deadlock_detection` | Next in the queue | Unpark token | Park token | Key |

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use crate::source::contention::table::{Family, LockId, Slot};
use crate::unwind::{read_memory, read_word};

/// No address is below this, and no token is as large.
const LOWEST_ADDRESS: usize = 4096;

/// How many recorded sleeps are going on. While there are none, a wake need not read the sleeper's key.
static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// Counts in [`SLEEPERS`] until it drops.
pub(super) struct Sleeper(());

impl Sleeper {
    pub fn count() -> Self {
        SLEEPERS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        SLEEPERS.fetch_sub(1, SeqCst);
    }
}

/// What a thread gave to `park`.
#[derive(Clone, Copy)]
struct Parked {
    key: usize,
    /// Zero except in parking_lot's own `RwLock`.
    token: usize,
}

impl Parked {
    /// Reads the `ThreadData` that has this futex word. Its thread may have exited.
    fn around(word: usize) -> Option<Self> {
        let mut fields = [[0; size_of::<usize>()]; 4];
        if !word.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        read_memory(word.wrapping_sub(size_of_val(&fields)), fields.as_flattened_mut())?;
        match fields.map(usize::from_ne_bytes) {
            [key @ (LOWEST_ADDRESS..), _, ..LOWEST_ADDRESS, token @ ..LOWEST_ADDRESS]
            | [_, ..LOWEST_ADDRESS, token @ ..LOWEST_ADDRESS, key @ (LOWEST_ADDRESS..)] => {
                Some(Self { key, token })
            }
            _ => None,
        }
    }

    fn lock(self) -> LockId {
        // A `Mutex` is one byte, and so may have any address. dashmap's readers have no token, but they
        // sleep only while the lock's word is nearly all ones.
        let is_second_queue = self.key % size_of::<usize>() == 1
            && (self.token != 0 || read_word(self.key - 1).is_some_and(|state| state | 3 == !0));
        LockId::new(self.key - usize::from(is_second_queue), Family::ParkingLot)
    }

    /// A `Condvar` is a pointer to its mutex. A lock with a sleeper has a flag for that in its two
    /// lowest bits, except for a `Once`.
    fn is_condvar(self) -> bool {
        const RUNNING_ONCE: u8 = 0b1100;
        let is_pointer = |state: usize| {
            (LOWEST_ADDRESS..1 << 48).contains(&state)
                && state & 3 == 0
                && state as u8 != RUNNING_ONCE
        };
        self.token == 0 && read_word(self.key).is_some_and(is_pointer)
    }
}

/// The lock for which a lock's function sleeps. Without a `ThreadData`, the word is the lock's own.
pub(super) fn lock_of(call: &Call) -> LockId {
    Parked::around(call.word).map_or(LockId::new(call.word, Family::Plain), Parked::lock)
}

/// The lock for which a function without a name sleeps, unless the memory shows that there is none.
pub(super) fn guess(call: &Call) -> Option<LockId> {
    Parked::around(call.word).filter(|parked| !parked.is_condvar()).map(Parked::lock)
}

/// The slot of the lock for which this call of `WAKE` wakes a thread. That thread's own sleep need not
/// have been recorded: a `Condvar` moves its sleepers to the queue of their mutex.
#[inline(always)]
pub(super) fn woken(call: &Call) -> Option<&'static Slot> {
    if SLEEPERS.load(SeqCst) == 0 || call.value as u32 != 1 { None } else { slot_of(call.word) }
}

#[inline(never)]
fn slot_of(word: usize) -> Option<&'static Slot> {
    let key = Parked::around(word)?.key;
    let slot = |address| LockId::new(address, Family::ParkingLot).busy_slot();
    slot(key).or_else(|| slot(key - 1).filter(|_| key % size_of::<usize>() == 1))
}
