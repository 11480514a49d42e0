//! Chooses the label `bytes`: a block's size for the first few sizes of each stack, and its size
//! class for the rest. Any context.
//!
//! Each value of a label is a sample of its own, so a stack that allocates strings of any length
//! would otherwise fill every recorder. The tables are the process's and are never emptied, since a
//! recorder that runs for days would collect new sizes each time that they were.
//!
//! They hold only fingerprints, and each word stands by itself, so all accesses are relaxed. A race
//! or a collision changes at most whether one label is rounded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::expert::stack_hash;
use crate::hash::mix;

/// With the stack's fingerprint, this many fill half a cache line.
const EXACT_SIZES: usize = 7;

/// A class has this many leading binary digits: four classes for each doubling, as in jemalloc.
const CLASS_BITS: u32 = 3;

/// A stack tries `PROBES` entries in each of these parts of `STACKS` in turn, so a program with few
/// stacks touches few pages. A stack that finds no room has only classes.
const PARTS: [usize; 3] = [256, 4096, 32_768];
const PROBES: usize = 4;

/// Zero is a free word.
#[repr(align(32))]
struct StackSizes {
    stack: AtomicU32,
    sizes: [AtomicU32; EXACT_SIZES],
}

static STACKS: [StackSizes; PARTS[0] + PARTS[1] + PARTS[2]] =
    [const { StackSizes::new() }; PARTS[0] + PARTS[1] + PARTS[2]];

/// Sizes that were found to be exact, each with the stack pointer at which that was. Finding out
/// which stack is running costs a fifth of a record, and this saves it. Two stacks of one depth
/// share an entry, so each may get the exact sizes of the other as well.
static RECENT: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// The label for a block that the calling stack has allocated.
#[inline(always)]
pub(super) fn label(size: usize) -> usize {
    let class = class_of(size);
    if class == size {
        return size;
    }
    let stack_pointer = (&raw const class).addr();
    let hash = mix(stack_pointer as u64, size as u64);
    let recent = &RECENT[hash as usize % RECENT.len()];
    if recent.load(Relaxed) != fingerprint(hash) {
        if !stack_hash().is_some_and(|stack| is_exact(stack, size)) {
            return class;
        }
        recent.store(fingerprint(hash), Relaxed);
    }
    size
}

/// The size rounded up, by less than a quarter.
#[inline(always)]
fn class_of(size: usize) -> usize {
    let low_bits = (usize::BITS - size.leading_zeros()).saturating_sub(CLASS_BITS);
    let mask = (1 << low_bits) - 1;
    size.saturating_add(mask) & !mask
}

/// Whether this is one of the stack's first sizes. It becomes one if there is room.
fn is_exact(stack: u64, size: usize) -> bool {
    let size = fingerprint(mix(stack, size as u64));
    StackSizes::of(stack).is_some_and(|own| own.sizes.iter().any(|word| claim(word, size)))
}

impl StackSizes {
    const fn new() -> Self {
        Self { stack: AtomicU32::new(0), sizes: [const { AtomicU32::new(0) }; EXACT_SIZES] }
    }

    fn of(stack: u64) -> Option<&'static Self> {
        let mut first = 0;
        for length in PARTS {
            for probe in 0..PROBES {
                let entry = STACKS.get(first + (stack as usize).wrapping_add(probe) % length)?;
                if claim(&entry.stack, fingerprint(stack)) {
                    return Some(entry);
                }
            }
            first += length;
        }
        None
    }
}

/// Whether the word holds `value`, after it is put there if the word was free.
#[inline(always)]
fn claim(word: &AtomicU32, value: u32) -> bool {
    match word.load(Relaxed) {
        0 => word.compare_exchange(0, value, Relaxed, Relaxed).err().is_none_or(|won| won == value),
        held => held == value,
    }
}

/// Never zero, and independent of the low bits, which choose a place.
#[inline(always)]
fn fingerprint(hash: u64) -> u32 {
    (hash >> 32) as u32 | 1
}
