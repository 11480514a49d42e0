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

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Call, Evidence};
use crate::source::contention::table::{Family, LockId, Slot};
use crate::unwind::{read_memory, read_word};

const WORD: usize = size_of::<usize>();

/// No address is below this, and no token is as large.
const LOWEST_ADDRESS: usize = 4096;

/// How many recorded sleeps are going on. While there are none, a wake need not read the sleeper's key.
static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// The fields of a thread's `ThreadData`. That thread may have exited.
struct ThreadData {
    key: usize,
    /// Zero except in parking_lot's own `RwLock`.
    token: usize,
    /// The futex word, which an unlock clears before it wakes the thread.
    is_parked: bool,
}

impl ThreadData {
    fn around(word: usize) -> Option<Self> {
        if !word.is_multiple_of(WORD) {
            return None;
        }
        let mut fields = [[0; WORD]; 5];
        read_memory(word.wrapping_sub(4 * WORD), fields.as_flattened_mut())?;
        let is_parked = fields[4][..size_of::<u32>()] != [0; size_of::<u32>()];
        match fields.map(usize::from_ne_bytes) {
            [key @ (LOWEST_ADDRESS..), _, ..LOWEST_ADDRESS, token @ ..LOWEST_ADDRESS, _]
            | [_, ..LOWEST_ADDRESS, token @ ..LOWEST_ADDRESS, key @ (LOWEST_ADDRESS..), _] => {
                Some(Self { key, token, is_parked })
            }
            _ => None,
        }
    }
}

/// The calling thread's place in parking_lot's queues.
#[derive(Clone, Copy)]
pub(super) struct Parked {
    word: usize,
    key: usize,
    token: usize,
    is_in_second_queue: bool,
}

impl Parked {
    /// `None` if the word of this call of `WAIT` is not in a `ThreadData`.
    pub fn of(call: &Call) -> Option<Self> {
        let ThreadData { key, token, .. } = ThreadData::around(call.word)?;
        // A `Mutex` is one byte, and so may have any address. dashmap's readers have no token, but they
        // sleep only while the lock's word is nearly all ones.
        let is_in_second_queue = key % WORD == 1
            && (token != 0 || read_word(key - 1).is_some_and(|state| state | 3 == !0));
        Some(Self { word: call.word, key, token, is_in_second_queue })
    }

    pub fn lock(self) -> LockId {
        LockId::new(self.key - usize::from(self.is_in_second_queue), Family::ParkingLot)
    }

    /// What the state at the key says. `None` if it is a `Condvar`'s, which is a pointer to its mutex.
    pub fn evidence(self) -> Option<Evidence> {
        // The states of a `Mutex` and of a `Once` that have sleepers. Each is one byte.
        const MUTEX: u8 = 0b11;
        const ONCE: u8 = 0b1100;
        /// The tokens of a `RwLock`'s writers, readers and upgradable readers.
        const RWLOCK_TOKENS: [usize; 3] = [0b1000, 0b1_0000, 0b1_0100];

        let Some(state) = read_word(self.key - usize::from(self.is_in_second_queue)) else {
            return Some(Evidence::Possible);
        };
        let is_pointer = || state >= LOWEST_ADDRESS && read_memory(state, &mut [0]).is_some();
        let is_lock = match (self.token, state as u8) {
            (1.., _) => RWLOCK_TOKENS.contains(&self.token) && state & 0b11 != 0,
            // dashmap's lock with a writer, and with readers that a writer waits for.
            _ if state > !0b11
                || (state & 0b10 != 0 && (0b110..LOWEST_ADDRESS).contains(&state)) =>
            {
                true
            }
            (0, MUTEX) => !is_pointer(),
            (0, ONCE) => false,
            _ if is_pointer() => return None,
            _ => false,
        };
        Some(if is_lock { Evidence::Certain } else { Evidence::Possible })
    }
}

/// Lets [`woken`] find the lock of a waiter that has joined its slot, until this drops.
pub(super) struct Sleeper(Parked);

impl Sleeper {
    pub fn new(parked: Parked) -> Self {
        SLEEPERS.fetch_add(1, SeqCst);
        if parked.is_in_second_queue {
            parked.lock().busy_slot().inspect(|slot| slot.has_second_queue.store(true, Relaxed));
        }
        Self(parked)
    }

    /// Whether no unlock has chosen the thread yet.
    pub fn is_parked(&self) -> bool {
        // SAFETY: the word is aligned and was readable, and a futex word lasts while its thread sleeps
        // on it. Other threads change it only atomically.
        unsafe { AtomicU32::from_ptr(self.0.word as *mut u32) }.load(SeqCst) != 0
    }

    pub fn forget_all() {
        SLEEPERS.store(0, SeqCst);
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        _ = SLEEPERS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

/// The slot of the lock for which this call of `WAKE` wakes a thread. That thread's own sleep need not
/// have been recorded: a `Condvar` moves its sleepers to the queue of their mutex.
#[inline(always)]
pub(super) fn woken(call: &Call) -> Option<&'static Slot> {
    if SLEEPERS.load(SeqCst) == 0 || call.value as u32 != 1 { None } else { slot_of(call.word) }
}

#[inline(never)]
fn slot_of(word: usize) -> Option<&'static Slot> {
    // A thread that is parked again did not wait for the wake, and has the key of another lock.
    let key = ThreadData::around(word).filter(|thread| !thread.is_parked)?.key;
    let slot = |address| LockId::new(address, Family::ParkingLot).busy_slot();
    slot(key).or_else(|| slot(key - 1).filter(|slot| slot.has_second_queue.load(Relaxed)))
}
