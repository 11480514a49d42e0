//! Chooses the label `bytes`: a block's size for the first few sizes of each stack, and its size
//! class for the rest. Any context.
//!
//! Each value of a label is a sample of its own, so a stack that allocates strings of any length
//! would otherwise fill every recorder. The tables are the process's and are never emptied, since a
//! recorder that runs for days would collect new sizes each time that they were.
//!
//! The stack is known only once a block has been held, which takes the label. Looking the stack up
//! beforehand would cost a fifth of a record, so the label is guessed, and corrected if need be.
//!
//! The tables hold only fingerprints, and each word stands by itself, so all accesses are relaxed. A race
//! or a collision changes at most whether one label is rounded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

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

/// What wrong guesses have taught, by the stack pointer, which stands in for the stack: that sizes
/// are rounded there (under the size zero), and that a certain size is not.
static HINTS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// Calls `hold` with the block's label, and gives that label. `hold` gives the hash of the stack.
/// After a wrong guess it is called again, and must then replace what it did.
#[inline(always)]
pub(super) fn with_label(size: usize, hold: impl Fn(usize) -> Option<u64>) -> usize {
    let class = class_of(size);
    let stack_pointer = (&raw const class).addr() as u64;
    let hint = |size: usize| {
        let hash = mix(stack_pointer, size as u64);
        (&HINTS[hash as usize % HINTS.len()], fingerprint(hash))
    };
    let has = |(word, value): (&AtomicU32, u32)| word.load(Relaxed) == value;

    let guess = if class != size && has(hint(0)) && !has(hint(size)) { class } else { size };
    let stack = hold(guess);
    let is_exact = class == size || stack.is_some_and(|stack| is_exact(stack, size));
    let label = if is_exact { size } else { class };
    if label != guess {
        let (word, value) = hint(if is_exact { size } else { 0 });
        word.store(value, Relaxed);
        hold(label);
    }
    label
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
