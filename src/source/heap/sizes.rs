//! Chooses the value of the label `bytes`: the block's exact size for the first few sizes of each
//! stack, and its size class for the rest. Any context.
//!
//! Each value of a label makes a separate sample, so a stack that allocates strings of every length
//! would otherwise fill every recorder. The tables belong to the process and are never emptied. If
//! they were, a recorder that runs for days would collect new sizes each time.
//!
//! A sampled block is *held*: its values stay in the profile, under its address, until it is freed.
//! The label depends on the stack, but the stack's hash is known only once the block has been held,
//! which needs the label. To look the stack up beforehand would add a fifth to the cost of a
//! record. So the label is guessed, and the block is held again if the guess was wrong.
//!
//! The tables hold only fingerprints, and no word depends on another, so all accesses are relaxed.
//! At worst, a race or a collision changes whether one label is rounded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::buffer::holds::peak;
use crate::hash::mix;

/// How many exact sizes each stack may have. With the stack's fingerprint, they fill half a cache
/// line.
const EXACT_SIZES: usize = 7;

/// A size class has this many significant bits, which gives four classes for each doubling, as in
/// jemalloc.
const CLASS_BITS: u32 = 3;

/// The lengths of the parts of `STACKS`. A stack tries `PROBES` entries in each part in turn, so a
/// program with few stacks touches few pages. A stack that finds no free entry gets only size
/// classes.
const PARTS: [usize; 3] = [256, 4096, 32_768];
const PROBES: usize = 4;

/// The fingerprints of one stack and of its exact sizes. Zero marks a free word.
#[repr(align(32))]
struct StackSizes {
    stack: AtomicU32,
    sizes: [AtomicU32; EXACT_SIZES],
}

static STACKS: [StackSizes; PARTS[0] + PARTS[1] + PARTS[2]] =
    [const { StackSizes::new() }; PARTS[0] + PARTS[1] + PARTS[2]];

/// Hints from earlier wrong guesses. They are keyed by a size and the stack pointer, which is a
/// cheap stand-in for the stack. A hint for the size zero says that sizes are rounded at that stack
/// pointer. A hint for any other size says that this size is an exception.
static HINTS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// Calls `hold` with the block's label, and returns that label. `hold` returns the hash of the
/// stack. After a wrong guess it is called again, and must then replace the first hold.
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
        // The first hold may have made a peak, which would keep the wrong label.
        peak::prefer_present();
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

/// Whether `size` is one of the stack's exact sizes. It is added to them if there is room.
fn is_exact(stack: u64, size: usize) -> bool {
    let size = fingerprint(mix(stack, size as u64));
    StackSizes::of(stack).is_some_and(|own| own.sizes.iter().any(|word| claim(word, size)))
}

impl StackSizes {
    const fn new() -> Self {
        Self { stack: AtomicU32::new(0), sizes: [const { AtomicU32::new(0) }; EXACT_SIZES] }
    }

    /// Finds the stack's entry, or claims a free one.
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

/// Stores `value` in the word if the word is free. Returns whether the word then holds `value`.
#[inline(always)]
fn claim(word: &AtomicU32, value: u32) -> bool {
    match word.load(Relaxed) {
        0 => word.compare_exchange(0, value, Relaxed, Relaxed).err().is_none_or(|won| won == value),
        held => held == value,
    }
}

/// The high half of a hash, and never zero. It is independent of the low bits, which choose the
/// index.
#[inline(always)]
fn fingerprint(hash: u64) -> u32 {
    (hash >> 32) as u32 | 1
}
