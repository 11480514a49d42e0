//! How a table stores stacks so that they share their outer frames. Any context.
//!
//! A stack is divided into *blocks* of [`WORDS`] words, counted from its root. Each block points at
//! the one outside it, and a table stores equal blocks with equal outer blocks only once. So the
//! blocks form a tree, and one pointer stands for all the frames from a block to the root. The few
//! words that are left over at the leaf stay in the stack's row.
//!
//! ```text
//!   root block <--+-- block <--+-- row: 3 words
//!                 |            +-- row: 6 words
//!                 +-- block <----- block <----- row: 1 word
//! ```
//!
//! A hash only leads to a candidate. A stack is then compared word for word, up to the first block
//! that it is known to share with the thread's last stack.

use super::arena::{Arena, InArena};
use super::index::Index;
use crate::hash::mix;
use crate::unwind::StackHash;

/// A smaller block is shared more often, and a larger one leaves fewer pointers to follow.
const WORDS: usize = 8;

/// The blocks outside some frame, by the innermost of them.
pub(super) type Outer = Option<InArena<Block>>;

/// Never changes once it is stored, so the collector may read it.
pub(super) struct Block {
    outer: Outer,
    /// Of this block and all those outside it.
    hash: StackHash,
    /// Leaf first.
    words: [u64; WORDS],
}

impl Block {
    /// The words of each block from `inner` to the root.
    pub fn chain(inner: &Outer) -> impl Iterator<Item = &[u64]> + Clone {
        let blocks = std::iter::successors(inner.as_deref(), |block| block.outer.as_deref());
        blocks.map(|block| &block.words[..])
    }
}

#[inline(always)]
fn address_of(outer: Outer) -> u64 {
    outer.map_or(0, InArena::address)
}

/// Compares without a call or an early exit, since the words are few and nearly always equal.
#[inline(always)]
fn are_equal(ours: &[u64], theirs: &[u64]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).fold(0, |bits, (a, b)| bits | a ^ b) == 0
}

/// A stack to look up or store: some words, inside blocks that the table has already.
#[derive(Clone, Copy)]
pub(super) struct StackKey<'a> {
    /// Leaf first.
    inner: &'a [u64],
    outer: Outer,
    /// Of the whole stack.
    pub hash: StackHash,
}

impl<'a> StackKey<'a> {
    /// The stack that is all of `words`, whose hash is known.
    #[inline(always)]
    pub fn hashed(words: &'a [u64], hash: StackHash) -> Self {
        Self { inner: words, outer: None, hash }
    }

    #[inline]
    pub fn whole(words: &'a [u64]) -> Self {
        Self::hashed(words, StackHash::of(words))
    }

    /// The stored stack that has `leaf` inside `outer`.
    pub fn stored(leaf: &'a [u64], outer: Outer) -> Self {
        let outer_hash = outer.map_or(StackHash::EMPTY, |block| block.hash);
        Self { inner: leaf, outer, hash: outer_hash.with_callees(leaf) }
    }

    /// Whether this is the stored stack that has `leaf` inside `outer`.
    #[inline(always)]
    pub fn is(&self, leaf: &[u64], mut outer: Outer) -> bool {
        let (own_leaf, blocks) = self.inner.as_rchunks::<WORDS>();
        if !are_equal(own_leaf, leaf) {
            return false;
        }
        for words in blocks {
            match outer {
                Some(block) if are_equal(&block.words, words) => outer = block.outer,
                _ => return false,
            }
        }
        address_of(outer) == address_of(self.outer)
    }
}

/// The blocks of one stored stack, and how many they are.
#[derive(Clone, Copy)]
pub(super) struct BlockPath(Outer, usize);

impl BlockPath {
    pub const ROOT: Self = Self(None, 0);

    /// The path of a stack of `len` words, which is stored inside `outer`.
    #[inline(always)]
    pub fn of(len: usize, outer: Outer) -> Self {
        Self(outer, len / WORDS)
    }

    /// The key of `words`, whose last `unchanged` are the same as in this path's stack.
    #[inline(always)]
    pub fn key(self, words: &[u64], hash: StackHash, unchanged: usize) -> StackKey<'_> {
        let Self(mut outer, mut len) = self;
        while len > unchanged / WORDS {
            (outer, len) = (outer.and_then(|block| block.outer), len - 1);
        }
        StackKey { inner: &words[..words.len() - len * WORDS], outer, hash }
    }
}

/// All the blocks of one table.
pub(super) struct Blocks(Index<Block>);

impl Blocks {
    pub fn new(arena: &Arena) -> Option<Self> {
        Index::new(arena).map(Self)
    }

    /// Stores those of the stack's blocks that are new. Gives the words that are left over at the
    /// leaf, and the blocks outside them. `None` at the memory limit.
    pub fn store<'a>(&mut self, arena: &Arena, stack: &StackKey<'a>) -> Option<(&'a [u64], Outer)> {
        let ((leaf, blocks), mut outer) = (stack.inner.as_rchunks::<WORDS>(), stack.outer);
        for &words in blocks.iter().rev() {
            let hash = StackKey::stored(&words, outer).hash;
            let is_match = |block: InArena<Block>| {
                address_of(block.outer) == address_of(outer) && are_equal(&block.words, &words)
            };
            outer = Some(match self.0.find(mix(hash.0, 0), is_match) {
                Some(block) => block,
                None => {
                    self.0.reserve(arena)?;
                    let block = arena.put(Block { outer, hash, words })?;
                    self.0.insert(mix(hash.0, 0), block);
                    block
                }
            });
        }
        Some((leaf, outer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::budget::Budget;

    /// `is` never looks at a hash, so this is what tells stacks apart when their hashes collide.
    #[test]
    fn a_stored_stack_equals_no_other_and_shares_its_outer_blocks() {
        static BUDGET: Budget = Budget::new();
        BUDGET.set_limit(1 << 20);
        let arena = Arena::new(&BUDGET);
        let mut blocks = Blocks::new(&arena).unwrap();
        for len in 0..4 * WORDS {
            let words = Vec::from_iter((0..len as u64).rev());
            let (leaf, outer) = blocks.store(&arena, &StackKey::whole(&words)).unwrap();
            assert_eq!(StackKey::stored(leaf, outer).hash, StackHash::of(&words));
            let is_stored = |other: &[u64], unchanged| {
                BlockPath::of(len, outer).key(other, StackHash::EMPTY, unchanged).is(leaf, outer)
            };
            assert!(is_stored(&words, 0) && is_stored(&words, len));
            assert!(!is_stored(&[&[0], &words[..]].concat(), len));
            for at in 0..len {
                let mut other = words.clone();
                other[at] += 100;
                assert!(!is_stored(&other, 0) && !is_stored(&other, len - 1 - at), "{at} of {len}");
                assert!(!is_stored(&words[..at], 0), "{at} of {len}");
            }
        }
        assert_eq!(blocks.0.len(), 3);
    }
}
