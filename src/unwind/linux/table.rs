//! The process-wide cache from an address to its module and rule. Any context.
//!
//! An address has a home entry, chosen by its low bits: that costs one instruction on the walk's
//! critical path, and keeps neighbouring code in neighbouring cache lines. If the home is taken, the
//! address goes to a bucket chosen by a hash, where it may evict another.
//!
//! A writer claims an entry by swapping its frame for `BUSY`, stores the rule, then the new frame. A
//! reader loads the frame, the rule, and the frame again, and takes a change for a miss. Nobody
//! waits, so a writer that is interrupted, or lost in a fork, costs one entry.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::rule::Rule;
use crate::unwind::{Frame, ModuleId};

/// 512 KiB, resident only as it fills. Large programs record from some thousands of call sites.
const ENTRIES: usize = 1 << 15;
/// Two cache lines.
const BUCKET: usize = 8;

/// With the rule of a new entry, this says truly that address zero has no module and no caller.
const EMPTY: u64 = 0;
/// An address that no code has, in no module.
const BUSY: u64 = Frame::ADDRESS_MASK;

struct Entry {
    frame: AtomicU64,
    rule: AtomicU64,
}

#[repr(align(128))]
struct Table([Entry; ENTRIES]);

static TABLE: Table =
    Table([const { Entry { frame: AtomicU64::new(EMPTY), rule: AtomicU64::new(0) } }; ENTRIES]);

impl Entry {
    #[inline]
    fn get(&self, address: usize) -> Option<(Frame, Rule)> {
        let frame = self.frame.load(Acquire);
        // Acquire: if this is a later writer's rule, the next load sees that writer's claim.
        let rule = self.rule.load(Acquire);
        if frame & Frame::ADDRESS_MASK == address as u64 && self.frame.load(Relaxed) == frame {
            Some((Frame::from_bits(frame), Rule(rule)))
        } else {
            None
        }
    }

    fn replace(&self, old: u64, new: u64, rule: Rule) {
        if old != BUSY && self.frame.compare_exchange(old, BUSY, Acquire, Relaxed).is_ok() {
            self.rule.store(rule.0, Release);
            self.frame.store(new, Release);
        }
    }
}

/// The home of the address before `next`. Calls are rarely less than four bytes apart, so each four
/// bytes of code have one entry.
#[inline]
fn home(next: usize) -> &'static Entry {
    const { assert!(size_of::<Entry>() == size_of::<[u32; 4]>()) };
    // SAFETY: this is `TABLE.0[next / 4 % ENTRIES]`, spelled so that the load does the scaling.
    unsafe { &*(&raw const TABLE).cast::<u32>().add(next & ((ENTRIES - 1) * 4)).cast() }
}

#[inline]
fn bucket(address: usize) -> &'static [Entry] {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % (ENTRIES / BUCKET) * BUCKET;
    &TABLE.0[first..first + BUCKET]
}

/// Looks for the address before `next` in its home, where most are.
#[inline]
pub fn get_at_home(next: usize) -> Option<(Frame, Rule)> {
    home(next).get(next.wrapping_sub(1))
}

/// Looks in the only other place where the address can be.
#[inline]
pub fn get_displaced(address: usize) -> Option<(Frame, Rule)> {
    for entry in bucket(address) {
        if let Some(found) = entry.get(address) {
            return Some(found);
        }
    }
    None
}

pub fn insert(frame: Frame, rule: Rule) {
    /// Victims are taken in turn, so that no two addresses evict each other for ever.
    static EVICTIONS: AtomicUsize = AtomicUsize::new(0);

    let address = frame.address() as usize;
    let entry = std::iter::once(home(address + 1))
        .chain(bucket(address))
        .find(|entry| entry.frame.load(Relaxed) == EMPTY || entry.get(address).is_some())
        .unwrap_or_else(|| &bucket(address)[EVICTIONS.fetch_add(1, Relaxed) % BUCKET]);
    entry.replace(entry.frame.load(Relaxed), frame.to_bits(), rule);
}

/// Drops a module's rules.
#[cold]
pub fn forget(module: ModuleId) {
    for entry in &TABLE.0 {
        let frame = entry.frame.load(Relaxed);
        if frame >> 48 == u64::from(module.0.get()) {
            entry.replace(frame, EMPTY, Rule::NONE);
        }
    }
}
