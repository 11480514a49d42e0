//! Recognizes a stack that its thread has had before, without unwinding it. Any context.
//!
//! A [`LastStack`] unwinds the frames that have changed since the last record. That suits a thread
//! with many stacks, since it needs no memory for each. [`Shortcuts`] are faster for a thread with few
//! stacks, and much faster for one that jumps between stacks which have little in common. They are
//! made and used only in those two cases.
//!
//! A walk's result depends only on the starting registers and on the words that it read. So a shortcut
//! keeps a list of those words and where they were, its *probes*, and a later record from the same
//! instruction and stack pointer just compares them. The comparisons do not depend on each other, so
//! the processor runs several at once. A match leads straight to the row.
//!
//! Stacks that begin alike form a tree. Where a comparison fails, the slot and the word found there
//! are the key of the next shortcut to try, which holds only the rest of its probes. So a record reads
//! each slot about once however many stacks there are, and makes one hash lookup for each branch of
//! the tree that it takes.

use std::cell::Cell;

use super::arena::{Arena, InArena};
use super::index::Index;
use crate::hash::mix;
use crate::unwind::{LastStack, LibraryList, Registers};

/// With up to this many rows, most records find a shortcut that is in the processor's caches.
const FEW_ROWS: usize = 1024;
/// A record that has to unwind this many frames takes over twice as long as one by a shortcut.
const LONG_WALK: usize = 12;
/// Shortcuts are used once they would have suited this many records in a row. A program with many
/// stacks seldom does that by chance, and so seldom pays for a search that fails.
const RUN: u8 = 4;
/// More would not stay in the processor's caches, and then they are no faster than unwinding.
const MAX_SHORTCUTS: usize = 8192;

/// A stack slot that a walk read, and the value that was there. The low 16 bits are the slot's
/// distance from the stack pointer, in words. The other 48 are the low bits of the value.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Probe(u64);

impl Probe {
    #[inline(always)]
    fn new(slot: u16, word: usize) -> Self {
        Self((word as u64) << 16 | u64::from(slot))
    }

    /// Reads the same slot again. The result equals `self` if the slot has not changed.
    ///
    /// # Safety
    /// The slot is readable above this stack pointer.
    #[inline(always)]
    unsafe fn reread(self, sp: usize) -> Self {
        let slot = self.0 as u16;
        // SAFETY: the caller guarantees that the slot is readable.
        Self::new(slot, unsafe { (sp as *const usize).wrapping_add(slot.into()).read_volatile() })
    }
}

/// For a root of the tree, the program counter and the stack pointer. For any other node, its
/// parent's address and the probe that was found where the parent's did not match, or the frame
/// pointer if only that differed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct NodeKey(u64, u64);

/// The loop compares this many probes in each iteration. The last group is padded by repeating its
/// last probe.
const GROUP: usize = 4;

impl NodeKey {
    #[inline(always)]
    fn hash(self) -> u64 {
        mix(self.0, self.1)
    }
}

/// One node of the tree. Its probes follow it in the arena, not behind a pointer, so that the
/// processor can wait for both at once.
#[repr(align(8))]
pub(super) struct Shortcut<T> {
    key: NodeKey,
    /// How many of the stack's probes come before this node's own. They were compared in its
    /// ancestors. Once one of the node's libraries is gone, this is more than any stack has.
    inherited: Cell<u16>,
    /// How many groups of probes follow.
    groups: u16,
    /// What the frame pointer register must hold, if the walk used it.
    fp: Option<usize>,
    libraries: LibraryList,
    /// What the user of the shortcuts keeps for this stack.
    pub target: T,
}

impl<T> InArena<Shortcut<T>> {
    #[inline(always)]
    fn probes(&self) -> &[[Probe; GROUP]] {
        // SAFETY: `add`, which makes every node, put that many groups after it.
        unsafe { std::slice::from_raw_parts(self.as_ptr().add(1).cast(), self.groups.into()) }
    }
}

pub(super) struct Shortcuts<T> {
    nodes: Index<Shortcut<T>>,
    /// How many records in a row shortcuts have suited.
    run: u8,
}

impl<T> Shortcuts<T> {
    pub fn new(arena: &Arena) -> Option<Self> {
        Some(Self { nodes: Index::new(arena)?, run: 0 })
    }

    /// # Safety
    /// The registers are those of a live frame of the thread that added the shortcuts.
    #[inline(always)]
    pub unsafe fn find(&self, registers: &Registers) -> Option<InArena<Shortcut<T>>> {
        // SAFETY: the caller's promise is the same.
        (self.run >= RUN).then(|| unsafe { self.descend(registers, |_, _| {}) }.ok())?
    }

    /// Notes a record that had no shortcut and unwound this many frames, in a table of this many rows.
    /// Says whether its stack should get a shortcut if it is not new.
    #[inline(always)]
    pub fn note_walk(&mut self, frames: usize, rows: usize) -> bool {
        self.run =
            if frames >= LONG_WALK || rows <= FEW_ROWS { self.run.saturating_add(1) } else { 0 };
        self.run >= RUN
    }

    /// Gives the stack's node, or else the key under which it belongs. `passed` is called with each
    /// run of probes that matched, and the run's position among all the stack's probes.
    ///
    /// # Safety
    /// The registers are those of a live frame of the thread that added the shortcuts.
    #[inline(always)]
    unsafe fn descend(
        &self,
        registers: &Registers,
        mut passed: impl FnMut(usize, &[Probe]),
    ) -> Result<InArena<Shortcut<T>>, NodeKey> {
        let (mut key, mut matched) = (NodeKey(registers.pc as u64, registers.sp as u64), 0);
        // A node is of use only if all the probes that it leaves to its ancestors have matched.
        while let Some(node) = self.nodes.find(key.hash(), |other| other.key == key)
            && usize::from(node.inherited.get()) <= matched
        {
            let probes = node.probes();
            // SAFETY: when these slots were probed, they lay between this same stack pointer and
            // the top of this same thread's stack. The frame is live, so they are readable.
            let (same, found) = match unsafe { first_change(probes, registers.sp) } {
                Some((at, probe)) => (at, probe.0),
                None if node.fp.is_some_and(|fp| fp != registers.fp) => {
                    (probes.len() * GROUP, registers.fp as u64)
                }
                // SAFETY: every probe matched, so the frames in those libraries are live.
                None if unsafe { node.libraries.are_loaded() } => return Ok(node),
                None => {
                    node.inherited.set(u16::MAX);
                    break;
                }
            };
            passed(node.inherited.get().into(), probes.as_flattened().get(..same).unwrap_or(&[]));
            matched = usize::from(node.inherited.get()) + same;
            key = NodeKey(node.address(), found);
        }
        Err(key)
    }

    /// Adds a shortcut for the stack that `last` has just given from `registers`.
    ///
    /// # Safety
    /// The registers are those of a live frame of the thread that added the other shortcuts.
    #[inline(never)]
    pub unsafe fn add(
        &mut self,
        arena: &Arena,
        registers: &Registers,
        last: &LastStack<'_>,
        target: T,
    ) -> Option<()> {
        if self.nodes.len() == MAX_SHORTCUTS || arena.budget().is_tight() {
            return None;
        }
        let (inputs, words) = last.inputs()?;
        let slot = |address: usize| {
            u16::try_from(address.checked_sub(registers.sp)? / size_of::<usize>()).ok()
        };
        let len =
            words.clone().try_fold(0, |len, (address, _)| slot(address).and(Some(len + 1)))?;
        let probes = words.filter_map(|(address, word)| Some(Probe::new(slot(address)?, word)));
        // Count the leading probes that the new stack shares with its ancestors. That is nearly
        // always every probe that matched on the way down. But another frame pointer, or another
        // library at the same address, can lead a walk from the same words to other slots, so they
        // are compared.
        let mut inherited = 0;
        let note_shared = |position, run: &[Probe]| {
            if position <= inherited {
                let ours = probes.clone().skip(position);
                inherited = position + ours.zip(run).take_while(|(a, b)| a == *b).count();
            }
        };
        // SAFETY: the caller's promise is the same.
        let key = unsafe { self.descend(registers, note_shared) }.err()?;
        let groups = (len - inherited).div_ceil(GROUP);
        let node = Shortcut {
            key,
            inherited: Cell::new(inherited.try_into().ok()?),
            groups: groups.try_into().ok()?,
            fp: inputs.uses_fp.then_some(registers.fp),
            libraries: inputs.libraries,
            target,
        };
        self.nodes.reserve(arena)?;
        let node = arena.put_with_room(node, groups * size_of::<[Probe; GROUP]>())?;
        let (mut own, mut probe) = (probes.skip(inherited), Probe(0));
        for at in 0..groups * GROUP {
            probe = own.next().unwrap_or(probe);
            // SAFETY: the room after the node is fresh, aligned to 8, and long enough.
            unsafe { node.as_ptr().add(1).cast::<Probe>().add(at).write(probe) };
        }
        match self.nodes.find(key.hash(), |other| other.key == key) {
            Some(stale) => self.nodes.replace(key.hash(), stale, node),
            None => self.nodes.insert(key.hash(), node),
        }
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
