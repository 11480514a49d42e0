//! The [`LockHook`]s of locks that have no room for one, by each lock's address. Any context.
//!
//! A lock's first waiter claims a slot in the bucket that the address hashes to, and later waiters
//! join it. The slot keeps the address until another lock needs it and finds it idle. A holder only
//! looks the slot up. If the slot changes hands just then, the holder takes the first nanoseconds of
//! the other lock's delay.
//!
//! Unlike a hook inside a lock, the table can miss an unlock: the holder may be in another process, or
//! may not call the function that we hook. So each slot counts its unlocks. A waiter that gets the lock
//! although the count has not changed charges the delay to a name in brackets. Otherwise the delay
//! would stay in the hook, and go to the next holder, who only waited.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::hook::{LockHook, has_stack_room};
use super::static_lock::{LabelBuffer, StaticLock};
use super::unconfirmed::{SharedFrames, SleeperFrames};
use crate::buffer::Site;
use crate::record::StackInternals;
use crate::unwind::encoding::short_name;
use crate::{Stack, Thread};

/// The leaf for a holder whose unlock reached no hook.
pub(super) const HOLDER_NOT_SEEN: &str = "[holder not seen]";
/// The same, for a lock that other processes can hold.
pub(super) const HOLDER_ELSEWHERE: &str = "[holder in another process]";

/// A bucket's words fill one cache line. With a thousand locks waited for at once, about one in a
/// thousand finds its bucket full.
const BUCKET_BITS: u32 = 9;
const WAYS: usize = 8;

/// A slot's word is a [`LockId`], and in these bits the number of its waiters.
const WAITERS: u64 = (1 << 14) - 1;

#[repr(align(64))]
struct Bucket([AtomicU64; WAYS]);

/// Kept apart from `SLOTS`, so that the words which every unlock reads take little of the cache.
static BUCKETS: [Bucket; 1 << BUCKET_BITS] =
    [const { Bucket([const { AtomicU64::new(0) }; WAYS]) }; 1 << BUCKET_BITS];
static SLOTS: [[Slot; WAYS]; 1 << BUCKET_BITS] =
    [const { [const { Slot::new() }; WAYS] }; 1 << BUCKET_BITS];

/// Frees the slots of a parent's threads, which never leave in a forked child. Not for signal handlers.
pub(super) fn forget_waiters() {
    let words = BUCKETS.iter().flat_map(|bucket| &bucket.0);
    for (word, slot) in words.zip(SLOTS.as_flattened()).filter(|(it, _)| it.load(Relaxed) != 0) {
        slot.hook.release_at(None, Stack::default, || word.fetch_and(!WAITERS, Release));
    }
}

/// Tells apart the locks that an unlock may mean, where it gives only an address near the lock's.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Family {
    /// The unlock gives the lock's own address.
    Plain,
    StdRwLock,
    ParkingLot,
}

/// A lock's address in the high 48 bits, and then its [`Family`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct LockId(u64);

impl LockId {
    #[inline(always)]
    pub fn new(address: usize, family: Family) -> Self {
        Self((address as u64) << 16 | (family as u64) << 14)
    }

    fn address(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline(always)]
    fn bucket(self) -> (&'static [AtomicU64; WAYS], &'static [Slot; WAYS]) {
        // Without the family, so that an unlock which tries each reads one bucket.
        let hash = (self.address() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (64 - BUCKET_BITS)) as usize;
        (&BUCKETS[index].0, &SLOTS[index])
    }

    /// The lock's slot, if there may be waiting time to charge to the holder.
    #[inline(always)]
    pub fn busy_slot(self) -> Option<&'static Slot> {
        let (words, slots) = self.bucket();
        // Slots are claimed in order and never emptied, so the first zero ends the search.
        let mut way = 0;
        while way < WAYS {
            match words[way].load(Relaxed) & !WAITERS {
                0 => break,
                id if id == self.0 && !slots[way].hook.is_idle() => {
                    return has_stack_room().then_some(&slots[way]);
                }
                _ => way += 1,
            }
        }
        None
    }

    /// Whether a thread has waited for the lock, and no other lock has taken its slot since.
    pub fn is_listed(self) -> bool {
        self.bucket().0.iter().any(|word| word.load(Relaxed) & !WAITERS == self.0)
    }

    /// Adds a waiter to the lock's slot, or claims one. `None` if every slot of the bucket is busy.
    fn join(self) -> Option<Membership> {
        let (words, slots) = self.bucket();
        loop {
            let seen = words.each_ref().map(|word| word.load(Acquire));
            let is_own = |way: &usize| seen[*way] & !WAITERS == self.0;
            let has_room = |way: &usize| seen[*way] & WAITERS != WAITERS;
            let is_free = |way: &usize| seen[*way] & WAITERS == 0 && slots[*way].hook.is_idle();
            // Waiters that race here choose the same slot, so the loser joins the winner. If a slot
            // becomes free just then, the lock has two for a moment, and no holder finds the second.
            let (way, new) = match (0..WAYS).filter(is_own).find(has_room) {
                Some(way) => (way, seen[way] + 1),
                None => ((0..WAYS).find(is_free)?, self.0 + 1),
            };
            if words[way].compare_exchange(seen[way], new, AcqRel, Acquire).is_ok() {
                let is_first = new & WAITERS == 1;
                return Some(Membership { word: &words[way], slot: &slots[way], is_first });
            }
        }
    }

    /// Records a wait for this lock at `stack`, for as long as `block` runs. With `sleeper`, both
    /// sides' samples are [unconfirmed](super::unconfirmed).
    #[inline(always)]
    pub fn wait<R>(
        self,
        stack: Stack,
        sleeper: Option<&SleeperFrames>,
        block: impl FnOnce() -> (R, Outcome),
    ) -> R {
        // A slot that no holder finds still gives the waiter's side, and an honest holder.
        let (membership, unlisted) = (self.join(), Slot::new());
        let slot = membership.as_ref().map_or(&unlisted, |membership| membership.slot);
        if membership.as_ref().is_none_or(|membership| membership.is_first) {
            slot.sleeper.set(sleeper);
            slot.has_second_queue.store(false, Relaxed);
        }
        slot.static_lock.set(self.address());
        let mut buffer = LabelBuffer::new();
        let name = slot.static_lock.label(&mut buffer);
        let unlocks = slot.unlocks.load(Acquire);
        let wait = slot.hook.wait_at(name, &SleeperFrames::put_on(sleeper, stack));
        let (result, outcome) = block();
        let was_unlocked = slot.unlocks.load(Acquire) != unlocks;
        let unseen_holder = match outcome {
            Outcome::Acquired(_) | Outcome::Changed if was_unlocked => {
                wait.acquired();
                None
            }
            _ => {
                drop(wait);
                match outcome {
                    // Without a slot, this process's unlocks are not seen either.
                    Outcome::Acquired(HOLDER_ELSEWHERE) if membership.is_none() => None,
                    Outcome::Acquired(name) => Some(name),
                    _ => None,
                }
            }
        };
        // Delay that no holder will come for would keep the slot busy for ever.
        let is_awaited = membership.is_some() && matches!(outcome, Outcome::Left);
        let is_orphaned = || !is_awaited && !slot.hook.has_waiters() && !slot.hook.is_idle();
        if let Some(leaf) = unseen_holder.or_else(|| is_orphaned().then_some(HOLDER_NOT_SEEN)) {
            slot.charge_name(name, leaf);
        }
        result
    }
}

/// How a wait ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    /// The holder has unlocked. If the table did not see that, the delay goes to this name.
    Acquired(&'static str),
    /// The lock's state changed before the waiter could sleep, which may or may not be an unlock.
    Changed,
    /// The waiter gave up, and the holder's unlock reaches the table only if others wait.
    Abandoned,
    /// The waiter has left, and the holder's unlock will still reach the table.
    Left,
}

/// One waiter's share of a slot, which keeps other locks from claiming it.
struct Membership {
    word: &'static AtomicU64,
    slot: &'static Slot,
    /// Whether the slot had no waiter before.
    is_first: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // The count is zero only after `forget_waiters`.
        _ = self
            .word
            .fetch_update(Release, Relaxed, |word| (word & WAITERS != 0).then(|| word - 1));
    }
}

/// What the table keeps for one lock. The first waiter sets `sleeper`.
pub(super) struct Slot {
    hook: LockHook,
    unlocks: AtomicU32,
    static_lock: StaticLock,
    sleeper: SharedFrames,
    /// Whether a waiter sleeps in parking_lot's queue for the address after the lock's.
    pub has_second_queue: AtomicBool,
}

impl Slot {
    const fn new() -> Self {
        Self {
            hook: LockHook::new(),
            unlocks: AtomicU32::new(0),
            static_lock: StaticLock::new(),
            sleeper: SharedFrames::new(),
            has_second_queue: AtomicBool::new(false),
        }
    }

    /// Runs `unlock`, and charges the delay so far to the stack that `holder` returns.
    #[inline(always)]
    pub fn release<R>(&self, holder: impl Fn() -> Stack, unlock: impl FnOnce() -> R) -> R {
        let mut buffer = LabelBuffer::new();
        let (name, sleeper) = (self.static_lock.label(&mut buffer), self.sleeper.get());
        // The waiters are asleep, so the time that they take to wake is always worth a stack.
        self.hook.last_holder.request();
        self.hook.release_at(
            name,
            #[inline(always)]
            || SleeperFrames::put_on(sleeper.as_ref(), holder()),
            || {
                self.unlocks.fetch_add(1, Release);
                unlock()
            },
        )
    }

    /// Charges the delay so far to a stack that is only this name.
    #[inline(never)]
    fn charge_name(&self, name: Option<&str>, leaf: &str) {
        let holder = || {
            let site = Site::new(Thread::current(), &[&short_name(leaf)], &[]);
            SleeperFrames::put_on(self.sleeper.get().as_ref(), Stack::from_site(site))
        };
        self.hook.release_at(name, holder, || ());
    }
}

#[cfg(test)]
mod tests {
    use super::super::delay_counter::EPOCH_IN_USE;
    use super::*;
    use crate::{Contention, StackRecorder};

    #[test]
    fn a_wait_leaves_its_slot_free_however_it_ends() {
        let _epoch = EPOCH_IN_USE.lock();
        let contention = Contention::exact().rebind(false);
        let _recorder = StackRecorder::builder().register(contention).start().unwrap();
        let outcomes = [Outcome::Acquired(HOLDER_NOT_SEEN), Outcome::Changed, Outcome::Abandoned];
        for address in 1..(4 * WAYS) << BUCKET_BITS {
            let lock = LockId::new(address, Family::Plain);
            lock.wait(Stack::capture(), None, || {
                let slot = lock.busy_slot().unwrap_or_else(|| panic!("no slot for lock {address}"));
                if address % 2 == 0 {
                    slot.release(Stack::default, || ());
                }
                ((), outcomes[address % 3])
            });
            assert!(lock.busy_slot().is_none(), "lock {address}");
        }
    }
}
