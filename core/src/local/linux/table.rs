//! A lock-free hash table with a [`Local`] for each thread. It stands in for thread-local storage in a
//! plugin that glibc has given dynamic TLS, whose first access would call `malloc`. Any context.
//!
//! # Protocol
//!
//! A slot's [`Key`] is one word: the address of the thread's descriptor (its `pthread_t`), and its
//! thread ID. The address alone chooses the bucket. A full bucket overflows into the same bucket of
//! the `next` table, and tables are never unmapped, so memory follows the peak number of threads.
//!
//! | Key | Meaning | Who changes it |
//! |---|---|---|
//! | Zero | Free | Any thread, to take the slot |
//! | An address, and ID zero | That thread is clearing the entry | That thread, or its signal handler, which finishes the job |
//! | An address and an ID | In use, or left by a thread that has ended | Any thread, once that one has ended |
//!
//! Nothing runs when a thread ends, since it may record after its last destructor. glibc soon gives
//! the descriptor to a new thread, whose ID differs. So that thread's `find` fails, and its `add`
//! takes the slot over and clears the entry. A slot whose descriptor is not reused is taken by the
//! next thread of that bucket that hears from the kernel that its owner is gone.
//!
//! The kernel reuses IDs too, once it has gone through all of them. Whoever finds that a thread is
//! gone therefore removes its slot, before freeing anything that the entry points to. That leaves one
//! case: nobody has noticed a thread's end, and the very next thread to come here with its descriptor
//! has its ID as well. The newcomer then carries on with the entry, whose pointers are still valid.
//!
//! A `fork` changes the ID of the thread that calls it, but not its descriptor. While `is_forking` is
//! set, `add` therefore changes the key and keeps the entry, and no other thread takes the slot.

use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use super::Local;
use crate::os;

/// Slots in a bucket, so that its keys fill one cache line.
const WAYS: usize = 8;
/// A table has room for 2,048 threads, and only the pages that they touch become resident.
const BUCKETS: usize = 256;

/// Tells a thread from the others, and from those that have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    const FREE: Self = Self(0);
    /// Linux's thread IDs are below 2^22.
    const ID_BITS: u32 = 22;

    /// A descriptor is larger than 1 KiB, so the ten low bits of its address can go. That leaves
    /// room for addresses of 52 bits.
    #[inline]
    pub fn new(descriptor: usize, thread_id: u32) -> Self {
        Self((descriptor as u64 >> 10) << Self::ID_BITS | u64::from(thread_id))
    }

    pub fn thread_id(self) -> u32 {
        (self.0 % (1 << Self::ID_BITS)) as u32
    }

    #[inline]
    fn without_id(self) -> Self {
        Self(self.0 >> Self::ID_BITS << Self::ID_BITS)
    }

    #[inline]
    fn bucket(self) -> usize {
        let hash = (self.0 >> Self::ID_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (64 - BUCKETS.ilog2())) as usize
    }
}

/// Aligned so that no two threads write to one cache line.
#[repr(align(64))]
struct Entry {
    local: UnsafeCell<Local>,
    is_forking: AtomicBool,
}

/// Zeros are an empty table.
pub struct Table {
    keys: [[AtomicU64; WAYS]; BUCKETS],
    /// By way first, so that a few threads, which all get the first way, touch few pages.
    entries: [[Entry; BUCKETS]; WAYS],
    next: AtomicPtr<Table>,
}

// SAFETY: only the thread whose key a slot holds touches its entry.
unsafe impl Sync for Table {}

#[derive(Clone, Copy)]
struct Slot<'a> {
    key: &'a AtomicU64,
    entry: &'a Entry,
}

impl Table {
    pub const fn new() -> Self {
        // SAFETY: every field is an atomic or made of them, and so may be zero.
        unsafe { std::mem::zeroed() }
    }

    /// The state of the calling thread, whose key this must be, if it has a slot.
    #[inline]
    pub fn find(&self, key: Key) -> Option<&Local> {
        self.search(key, |_, found| found == key).map(|(slot, _)| slot.local())
    }

    /// Gives a slot to the calling thread, whose key this must be, unless it has one. `None` if the
    /// table is full and no memory can be mapped.
    pub fn add(&self, key: Key, has_ended: &dyn Fn(u32) -> bool) -> Option<&Local> {
        self.find_or_take(key, has_ended).map(Slot::local)
    }

    /// Says whether the calling thread, whose key this must be, is inside `fork`.
    pub fn set_forking(&self, key: Key, is_forking: bool, has_ended: &dyn Fn(u32) -> bool) {
        if let Some(slot) = self.find_or_take(key, has_ended) {
            slot.entry.is_forking.store(is_forking, Relaxed);
        }
    }

    /// Frees the slots with this thread ID, and says whether none is left. `has_ended` is asked after a
    /// key has been read, since until then a new thread could get the ID and take a slot.
    pub fn remove_ended(&self, id: u32, has_ended: &dyn Fn(u32) -> bool) -> bool {
        let mut all_ended = true;
        self.remove_if(|key| {
            key.thread_id() == id && {
                all_ended &= has_ended(id);
                all_ended
            }
        });
        all_ended
    }

    /// Frees the slots whose keys are chosen. Their threads must have ended.
    pub fn remove_if(&self, mut is_chosen: impl FnMut(Key) -> bool) {
        let mut next = Some(self);
        while let Some(table) = next {
            for word in table.keys.as_flattened() {
                let key = Key(word.load(Relaxed));
                if key != Key::FREE && is_chosen(key) {
                    // If this fails, a new thread has taken the slot meanwhile.
                    let _ = word.compare_exchange(key.0, Key::FREE.0, Release, Relaxed);
                }
            }
            next = table.next();
        }
    }

    /// A signal handler may interrupt this and take a slot for the same thread. So each round ends
    /// with another search, and both agree on the first slot that has the key.
    fn find_or_take(&self, key: Key, has_ended: &dyn Fn(u32) -> bool) -> Option<Slot<'_>> {
        let is_vacant = |entry: &Entry, found: Key| match found.thread_id() {
            0 => found == Key::FREE,
            id => !entry.is_forking.load(Relaxed) && has_ended(id),
        };
        loop {
            match self.search(key, |_, found| found.without_id() == key.without_id()) {
                Some((slot, found)) if found == key => return Some(slot),
                Some((slot, found))
                    if found.thread_id() != 0 && slot.entry.is_forking.load(Relaxed) =>
                {
                    let _ = slot.key.compare_exchange(found.0, key.0, AcqRel, Relaxed);
                }
                Some((slot, found)) => slot.take(found, key),
                None => match self.search(key, is_vacant) {
                    Some((slot, found)) => slot.take(found, key),
                    None => self.grow()?,
                },
            }
        }
    }

    /// The first slot in `key`'s bucket whose present key is wanted, with that key. These are plain
    /// loops because iterators, unoptimized, need more stack than a signal handler may have.
    #[inline]
    fn search(&self, key: Key, is_wanted: impl Fn(&Entry, Key) -> bool) -> Option<(Slot<'_>, Key)> {
        let (mut table, bucket) = (self, key.bucket());
        loop {
            for way in 0..WAYS {
                let (word, entry) = (&table.keys[bucket][way], &table.entries[way][bucket]);
                let found = Key(word.load(Acquire));
                if is_wanted(entry, found) {
                    return Some((Slot { key: word, entry }, found));
                }
            }
            table = table.next()?;
        }
    }

    #[inline]
    fn next(&self) -> Option<&Self> {
        // SAFETY: the pointer is null or a table, and a table that was linked is never unmapped.
        unsafe { self.next.load(Acquire).as_ref() }
    }

    /// Adds a table at the end, unless another thread does so first.
    fn grow(&self) -> Option<()> {
        let mut last = self;
        while let Some(next) = last.next() {
            last = next;
        }
        let fresh = os::map(size_of::<Self>())?;
        let linked =
            last.next.compare_exchange(ptr::null_mut(), fresh.as_ptr().cast(), Release, Relaxed);
        if linked.is_err() {
            // SAFETY: it was mapped above, and no other thread has seen it.
            unsafe { os::unmap(fresh, size_of::<Self>()) };
        }
        Some(())
    }
}

impl<'a> Slot<'a> {
    #[inline]
    fn local(self) -> &'a Local {
        // SAFETY: `take` is the only writer that is not atomic, and it runs on the owner's thread
        // before the owner has a reference. A signal handler that interrupts `take` can get one, but
        // has returned by the time that `take` goes on.
        unsafe { &*self.entry.local.get() }
    }

    /// Takes the slot and clears its entry, unless its key is no longer `old`.
    fn take(self, old: Key, key: Key) {
        if self.key.compare_exchange(old.0, key.without_id().0, AcqRel, Relaxed).is_err() {
            return;
        }
        self.entry.is_forking.store(false, Relaxed);
        // A signal handler may interrupt this loop, finish taking the slot, and store pointers to the
        // thread's new buffers and labels. The rest of the loop may clear those again. That is harmless:
        // the thread sets up others, and both are freed when it ends. But a half-cleared pointer would
        // be wild, so each store is of a whole word.
        const { assert!(align_of::<Local>() == size_of::<u64>()) };
        for word in 0..size_of::<Local>() / size_of::<u64>() {
            // SAFETY: the word is inside the entry, which is this thread's, and zeros are valid.
            unsafe { self.entry.local.get().cast::<u64>().add(word).write_volatile(0) };
        }
        self.key.store(key.0, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL_ALIVE: &dyn Fn(u32) -> bool = &|_| false;

    /// The key of a thread on the `stack`th stack of 2 MiB.
    fn key(stack: usize, id: u32) -> Key {
        Key::new(0x7f00_0000_06c0 + (stack << 21), id)
    }

    /// Stores a number in the thread's entry, and gives the one that was there.
    fn swap(table: &Table, key: Key, number: u64) -> u64 {
        table.add(key, ALL_ALIVE).unwrap().random.swap(number, Relaxed)
    }

    #[test]
    fn a_thread_inherits_nothing_from_one_with_its_descriptor_or_its_id() {
        static TABLE: Table = Table::new();
        assert_eq!([swap(&TABLE, key(0, 100), 1), swap(&TABLE, key(0, 100), 2)], [0, 1]);
        assert!(TABLE.find(key(0, 101)).is_none());
        assert_eq!(swap(&TABLE, key(0, 101), 3), 0, "the descriptor was reused");
        assert_eq!(swap(&TABLE, key(0, 100), 4), 0, "the first ID came round again");
        assert_eq!(swap(&TABLE, key(1, 100), 5), 0, "the ID was reused");
        TABLE.remove_if(|key| key.thread_id() == 100);
        assert_eq!(swap(&TABLE, key(1, 100), 6), 0, "both were reused, after the end was noticed");
    }

    #[test]
    fn a_forking_thread_keeps_its_entry_under_its_new_id() {
        static TABLE: Table = Table::new();
        swap(&TABLE, key(0, 100), 1);
        TABLE.set_forking(key(0, 100), true, ALL_ALIVE);
        assert_eq!(swap(&TABLE, key(0, 200), 2), 1);
        TABLE.set_forking(key(0, 200), false, ALL_ALIVE);
        assert_eq!(swap(&TABLE, key(0, 201), 3), 0);
    }

    #[test]
    fn a_thread_that_has_got_an_ended_ones_id_keeps_its_slot() {
        static TABLE: Table = Table::new();
        swap(&TABLE, key(0, 100), 1);
        assert!(!TABLE.remove_ended(100, ALL_ALIVE));
        assert_eq!(swap(&TABLE, key(0, 100), 2), 1);
        assert!(TABLE.remove_ended(100, &|_| true));
        assert_eq!(swap(&TABLE, key(0, 100), 3), 0);
    }

    #[test]
    fn a_new_thread_in_a_forked_child_leaves_the_forking_threads_slot_alone() {
        static TABLE: Table = Table::new();
        swap(&TABLE, key(0, 100), 1);
        TABLE.set_forking(key(0, 100), true, ALL_ALIVE);
        let mut newcomers = (1..).map(|stack| key(stack, 201));
        let neighbour = newcomers.find(|it| it.bucket() == key(0, 100).bucket()).unwrap();
        TABLE.add(neighbour, &|id| id == 100).unwrap();
        assert_eq!(swap(&TABLE, key(0, 200), 2), 1);
    }

    #[test]
    fn a_signal_handler_finishes_taking_the_slot_that_its_thread_was_clearing() {
        static TABLE: Table = Table::new();
        swap(&TABLE, key(0, 100), 1);
        let (slot, _) = TABLE.search(key(0, 100), |_, found| found == key(0, 100)).unwrap();
        slot.key.store(key(0, 0).0, Relaxed);
        assert_eq!(swap(&TABLE, key(0, 101), 2), 0);
        assert_eq!(Key(slot.key.load(Relaxed)), key(0, 101));
    }

    #[test]
    fn threads_that_have_ended_leave_their_slots_to_others() {
        static TABLE: Table = Table::new();
        for id in 1..20_000 {
            let local = TABLE.add(key(id as usize, id), &|other| other < id).unwrap();
            assert_eq!(local.random.swap(1, Relaxed), 0);
        }
        assert!(TABLE.next().is_none());
    }

    #[test]
    fn more_threads_than_a_table_holds_each_get_their_own_entry() {
        static TABLE: Table = Table::new();
        let ids = |part: u32| 1 + part * 2000..1 + (part + 1) * 2000;
        std::thread::scope(|scope| {
            for part in 0..4 {
                let add = |id| assert_eq!(swap(&TABLE, key(id as usize, id), id.into()), 0);
                scope.spawn(move || ids(part).for_each(add));
            }
        });
        for id in (0..4).flat_map(ids) {
            assert_eq!(TABLE.find(key(id as usize, id)).unwrap().random.load(Relaxed), id.into());
        }
    }
}
