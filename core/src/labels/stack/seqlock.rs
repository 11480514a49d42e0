//! A stack of encoded labels, with one writer and a sequence lock. The writer may be in a signal
//! handler.
//!
//! Entering a set copies it on top and leaving it pops it, so nothing here points at memory that
//! could be freed. Each set is followed by a hash of all the sets up to it, which lets a record tell
//! label sets apart with one load.
//!
//! ```text
//! words:  [ set 1 | SKIP_ONE_WORD | hash(1) ][ set 2 | SKIP_ONE_WORD | hash(1, 2) ]  free ...
//!                                                                   state & LEN ───┘
//! ```
//!
//! The *owner*, the thread whose labels these are, is the only writer. Its signal handlers see a
//! whole stack at every instruction, because one store of `state` publishes each change. Another
//! thread copies the words, and keeps the copy if neither `state` nor the topmost hash has changed
//! meanwhile.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::shared::{AtomicU64, READ_ATTEMPTS, WORDS, fence};
use crate::hash;
use crate::labels::encoding::SKIP_ONE_WORD;

/// In `state`: the number of words in use.
const LEN: u64 = 0x1ff;
/// In `state`: the owner is writing a set above the words in use.
const PUSHING: u64 = 0x200;
/// The rest of `state` counts the changes, in units of this.
const CHANGE: u64 = 0x400;

const _: () = assert!(WORDS as u64 <= LEN);

/// The sets of labels that one thread, its owner, is inside. Zeros are an empty stack.
#[derive(Debug)]
#[repr(C)]
pub struct LabelStack {
    state: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// Where a set lies on its stack.
#[derive(Debug)]
pub(in crate::labels) struct Pushed {
    start: usize,
    end: usize,
    hash: u64,
}

impl LabelStack {
    #[cfg(test)]
    #[allow(dead_code, reason = "only the model makes one, the real ones are mapped")]
    pub(super) fn new() -> Self {
        Self { state: AtomicU64::default(), words: std::array::from_fn(|_| AtomicU64::default()) }
    }

    /// Empties the stack for a new owner. Any context.
    pub(super) fn clear(&self) {
        self.state.store((self.state.load(Relaxed) & !(LEN | PUSHING)) + CHANGE, Release);
    }

    /// Fills an empty stack with what [`words`](Self::words) gave, perhaps for this same stack.
    /// Only for a process that has one thread. Any context.
    pub(super) fn fill(&self, words: &[AtomicU64]) {
        words.iter().zip(&self.words).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
        self.state.store(self.state.load(Relaxed) | words.len() as u64, Release);
    }

    /// The hash that ends the first `len` words, or zero if `len` is. Any context.
    #[inline(always)]
    fn hash_at(&self, len: usize) -> u64 {
        match self.words.get(len.wrapping_sub(1)) {
            Some(word) => word.load(Relaxed),
            None => 0,
        }
    }

    /// The hash of all the owner's present labels; zero for none. Any context.
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.hash_at((self.state.load(Acquire) & LEN) as usize)
    }

    /// The owner's present labels. Any context.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        &self.words[..(self.state.load(Acquire) & LEN) as usize]
    }

    /// Puts a set on top. `None` if it does not fit, or if the caller is a signal handler that has
    /// interrupted another push, whose words it would overwrite. For the owner. Any context.
    #[inline]
    pub(in crate::labels) fn push(&self, set: &[u64], set_hash: u64) -> Option<Pushed> {
        let state = self.state.load(Relaxed);
        let start = (state & LEN) as usize;
        let end = start + set.len() + 2;
        let [body @ .., skip, trailer] = self.words.get(start..end)? else { return None };
        if state & PUSHING != 0 {
            return None;
        }
        self.state.store(state | PUSHING, Relaxed);
        // A reader that sees any of the stores that follow also sees that `state` has moved since
        // the last pop.
        fence(Release);
        // The hash is never zero, which stands for no labels.
        let hash = hash::mix(self.hash_at(start), set_hash) | 1;
        body.iter().zip(set).for_each(|(to, &word)| to.store(word, Relaxed));
        skip.store(SKIP_ONE_WORD, Relaxed);
        // A reader that sees this hash also sees the words that it stands for.
        trailer.store(hash, Release);
        self.state.store((state & !LEN).wrapping_add(CHANGE) | end as u64, Release);
        Some(Pushed { start, end, hash })
    }

    /// Whether the set is on top. For the owner.
    pub(in crate::labels) fn ends_with(&self, set: &Pushed) -> bool {
        self.hash() == set.hash
    }

    /// Pops a set and any above it. Does nothing if the set is gone already, because one below it was
    /// popped first. For the owner. Any context.
    #[inline]
    pub(in crate::labels) fn pop(&self, set: &Pushed) {
        let state = self.state.load(Relaxed);
        if (state & LEN) as usize >= set.end && self.hash_at(set.end) == set.hash {
            self.state.store((state & !LEN).wrapping_add(CHANGE) | set.start as u64, Release);
        }
    }

    /// Copies the words from another thread. `None` if the owner kept changing them.
    pub(super) fn read(&self) -> Option<Vec<u64>> {
        let attempt = |_| {
            let state = self.state.load(Acquire) & !PUSHING;
            let used = &self.words[..(state & LEN) as usize];
            // Comparing `state` is not enough. If a signal handler pushes and pops just after the
            // owner has loaded `state`, the owner's store rewinds the count of changes, and the same
            // `state` can then stand for other words. The top hash tells those apart.
            let top = || used.last().map(|hash| hash.load(Acquire));
            let hash = top();
            let words = used.iter().map(|word| word.load(Relaxed)).collect();
            fence(Acquire);
            (self.state.load(Acquire) & !PUSHING == state && top() == hash).then_some(words)
        };
        (0..READ_ATTEMPTS).find_map(attempt)
    }
}
