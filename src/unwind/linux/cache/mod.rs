//! The process-wide cache from an address to its module and rule. Any context.
//!
//! An address has a primary entry, chosen by its low bits. That costs one instruction on the walk's
//! critical path, and keeps neighbouring code in neighbouring cache lines. If the primary entry is
//! taken, the address goes to a bucket chosen by a hash, where it may evict another.

mod entry;
#[cfg(test)]
mod model;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use entry::{EMPTY, Entry, Version};

use super::rule::Rule;
use crate::unwind::{Frame, ModuleId};

/// 512 KiB, resident only as it fills. Large programs record from some thousands of call sites.
const ENTRIES: usize = 1 << 15;
/// Two cache lines.
const BUCKET: usize = 8;

#[repr(align(128))]
struct RuleCache([Entry; ENTRIES]);

static CACHE: RuleCache =
    RuleCache([const { Entry { frame: AtomicU64::new(EMPTY), rule: AtomicU64::new(0) } }; ENTRIES]);

static VERSION: Version = Version(AtomicU64::new(0));

#[inline(always)]
fn get(entry: &Entry, address: usize) -> Option<(Frame, Rule)> {
    let (frame, rule) = entry.get(address, &VERSION)?;
    Some((Frame::from_bits(frame), Rule(rule)))
}

/// The primary entry of the address before `next`, a return address. Calls are rarely less than
/// four bytes apart, so each four bytes of code have one entry.
#[inline]
fn primary(next: usize) -> &'static Entry {
    const { assert!(size_of::<Entry>() == size_of::<[u32; 4]>()) };
    // SAFETY: this is `CACHE.0[next / 4 % ENTRIES]`, spelled so that the load does the scaling.
    unsafe { &*(&raw const CACHE).cast::<u32>().add(next & ((ENTRIES - 1) * 4)).cast() }
}

#[inline]
fn bucket(address: usize) -> &'static [Entry] {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % (ENTRIES / BUCKET) * BUCKET;
    &CACHE.0[first..first + BUCKET]
}

/// Looks for the address before `next` in its primary entry, where most addresses are.
#[inline]
pub fn get_primary(next: usize) -> Option<(Frame, Rule)> {
    get(primary(next), next.wrapping_sub(1))
}

/// Several lookups with one check that no entry was written meanwhile. Until `is_valid` has said so, a
/// rule may be any address's.
pub struct Batch(u64);

impl Batch {
    #[inline(always)]
    pub fn begin() -> Self {
        Self(VERSION.begin())
    }

    #[inline(always)]
    pub fn get_primary(&self, next: usize) -> Option<(Frame, Rule)> {
        let (frame, rule) = primary(next).get_unconfirmed(next.wrapping_sub(1))?;
        Some((Frame::from_bits(frame), Rule(rule)))
    }

    #[inline(always)]
    pub fn is_valid(&self) -> bool {
        VERSION.is_still(self.0)
    }
}

/// Looks in the address's bucket. Then tries its primary entry again, since a write to any entry
/// may have made the first try miss.
#[inline]
pub fn get_displaced(address: usize) -> Option<(Frame, Rule)> {
    for entry in bucket(address) {
        if let Some(found) = get(entry, address) {
            return Some(found);
        }
    }
    get_primary(address.wrapping_add(1))
}

pub fn insert(frame: Frame, rule: Rule) {
    /// Victims are taken in turn, so that no two addresses evict each other for ever.
    static EVICTIONS: AtomicUsize = AtomicUsize::new(0);

    let address = frame.address() as usize;
    let entry = std::iter::once(primary(address + 1))
        .chain(bucket(address))
        .find(|entry| entry.frame.load(Relaxed) == EMPTY || get(entry, address).is_some())
        .unwrap_or_else(|| &bucket(address)[EVICTIONS.fetch_add(1, Relaxed) % BUCKET]);
    entry.replace(entry.frame.load(Relaxed), (frame.to_bits(), rule.0), &VERSION);
}

/// Drops a module's rules.
#[cold]
pub fn forget(module: ModuleId) {
    for entry in &CACHE.0 {
        let frame = entry.frame.load(Relaxed);
        if frame >> 48 == u64::from(module.0.get()) {
            entry.replace(frame, (EMPTY, Rule::NONE.0), &VERSION);
        }
    }
}
