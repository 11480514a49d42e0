//! A cache that recognizes a stack which its thread has had before, without unwinding it.
//! Any context.
//!
//! Unwinding is a chain of dependent loads: each return address leads to a rule, which leads to the
//! next stack slot. But the result depends only on the starting registers and on the words that
//! were read. So a cached stack keeps a list of those slots and their contents, its *probes*, and a
//! later record from the same instruction and stack pointer just compares them. The comparisons do
//! not depend on each other, so the processor runs several at once. A match leads straight to the
//! row, with no hashing of frames.
//!
//! Stacks that begin alike form a tree. Where a comparison fails, the slot and the word found there
//! are the key of the next cached stack to try, which holds only the rest of its probes. So a
//! record reads each slot about once however many stacks there are, and makes one hash lookup for
//! each branch of the tree that it takes.

use super::arena::{Arena, InArena};
use super::index::{Hashed, Index};
use crate::hash::mix;
use crate::unwind::{Probe, Registers, UnloadableModules, WalkInputs};

/// For a root of the tree, the program counter and the stack pointer. For any other node, its
/// parent's address and the probe that was found where the parent's did not match, or the frame
/// pointer if only that differed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct NodeKey(u64, u64);

/// The loop compares this many probes in each iteration. The last group is padded by repeating its
/// last probe.
const GROUP: usize = 4;

/// One node of the tree. Its probes follow it in the arena, not behind a pointer: with many stacks
/// a record's time goes to cache misses, and the processor can then wait for both at once.
pub(super) struct CachedStack<T> {
    key: NodeKey,
    /// How many of the stack's probes come before this node's own. They were compared in its
    /// ancestors.
    inherited: u16,
    /// How many groups of probes follow.
    groups: u16,
    /// Whether the frame pointer register must equal `fp` too.
    uses_fp: bool,
    fp: usize,
    modules: UnloadableModules,
    /// What the cache's user keeps for this stack.
    pub target: T,
}

impl<T> InArena<CachedStack<T>> {
    #[inline(always)]
    fn probes(&self) -> &[[Probe; GROUP]] {
        // SAFETY: `add`, which makes every node, put that many groups after it.
        unsafe { self.tail(self.groups.into()) }
    }
}

impl<T> Hashed for CachedStack<T> {
    fn hash(&self) -> u64 {
        mix(self.key.0, self.key.1)
    }
}

pub(super) struct StackCache<T>(Index<CachedStack<T>>);

impl<T> StackCache<T> {
    pub fn new(arena: &Arena) -> Option<Self> {
        Index::new(arena).map(Self)
    }

    /// # Safety
    /// The registers are those of a live frame of the thread that filled the cache.
    #[inline(always)]
    pub unsafe fn find(&self, registers: &Registers) -> Option<InArena<CachedStack<T>>> {
        // SAFETY: the caller passes the registers of a live frame of the thread that filled the
        // cache.
        unsafe { self.descend(registers, |_, _| {}) }.ok()
    }

    /// Gives the stack's node, or else the key under which it belongs. `passed` is called with each
    /// run of probes that matched, and the run's position among all the stack's probes.
    ///
    /// # Safety
    /// The registers are those of a live frame of the thread that filled the cache.
    #[inline(always)]
    unsafe fn descend(
        &self,
        registers: &Registers,
        mut passed: impl FnMut(usize, &[Probe]),
    ) -> Result<InArena<CachedStack<T>>, NodeKey> {
        let (mut key, mut matched) = (NodeKey(registers.pc as u64, registers.sp as u64), 0);
        // A node is of use only if all the probes that it leaves to its ancestors have matched.
        while let Some(cached) = self.0.find(mix(key.0, key.1), |other| other.key == key)
            && usize::from(cached.inherited) <= matched
        {
            let probes = cached.probes();
            // SAFETY: when these slots were cached, they lay between this same stack pointer and
            // the top of this same thread's stack. The frame is live, so they are readable.
            let (same, found) = match unsafe { first_change(probes, registers.sp) } {
                Some((at, probe)) => (at, probe.to_bits()),
                None if cached.uses_fp && cached.fp != registers.fp => {
                    (probes.len() * GROUP, registers.fp as u64)
                }
                // SAFETY: every probe matched, so the frames in those modules are live.
                None if unsafe { cached.modules.still_loaded() } => return Ok(cached),
                None => break,
            };
            passed(cached.inherited.into(), probes.as_flattened().get(..same).unwrap_or(&[]));
            matched = usize::from(cached.inherited) + same;
            key = NodeKey(cached.address(), found);
        }
        Err(key)
    }

    /// Caches the walk that was just made from `registers`.
    ///
    /// # Safety
    /// The registers are those of a live frame of the thread that filled the cache.
    pub unsafe fn add(
        &mut self,
        arena: &Arena,
        registers: &Registers,
        (inputs, probes): (&WalkInputs, &[Probe]),
        target: T,
    ) -> Option<()> {
        self.0.reserve(arena)?;
        let probes = probes.get(..inputs.probes)?;
        // Count the leading probes that the new stack shares with its ancestors. That is nearly
        // always every probe that matched on the way down. But another frame pointer, or another
        // library at the same address, can lead a walk from the same words to other slots, so they
        // are compared.
        let mut inherited = 0;
        let note_shared = |position, run: &[Probe]| {
            if position <= inherited {
                let ours = probes.iter().skip(position);
                inherited = position + ours.zip(run).take_while(|(a, b)| a == b).count();
            }
        };
        // SAFETY: the caller passes the registers of a live frame of the thread that filled the
        // cache.
        let key = unsafe { self.descend(registers, note_shared) }.err()?;
        let own = probes.get(inherited..)?;
        let groups = own.len().div_ceil(GROUP);
        let cached = CachedStack {
            key,
            inherited: inherited.try_into().ok()?,
            groups: groups.try_into().ok()?,
            uses_fp: inputs.uses_fp,
            fp: registers.fp,
            modules: inputs.modules,
            target,
        };
        let probe = |at: usize| own[at.min(own.len() - 1)];
        let cached = arena.put_with_tail(cached, groups * GROUP, probe)?;
        self.0.insert(cached, |other| other.key == key);
        Some(())
    }
}

/// The position of the first probe that the stack no longer agrees with, and what is there now.
///
/// # Safety
/// Every probe's slot above `sp` is readable.
#[inline(always)]
unsafe fn first_change(groups: &[[Probe; GROUP]], sp: usize) -> Option<(usize, Probe)> {
    for (number, group) in groups.iter().enumerate() {
        for (at, &probe) in group.iter().enumerate() {
            // SAFETY: the caller guarantees that every probe's slot is readable.
            let now = unsafe { probe.reread(sp) };
            if now != probe {
                return Some((number * GROUP + at, now));
            }
        }
    }
    None
}
