//! Remembered stacks: telling that a stack is one seen before, without unwinding it. Any context.
//!
//! An unwind is a chain: each return address leads to a rule, which leads to the next slot. But its
//! result depends only on the starting registers and on the words that it read. So a *shortcut*
//! keeps the list of those slots and their contents, and a later record from the same instruction
//! and stack pointer just compares them. The comparisons do not depend on each other, so the
//! processor runs several at once, and a match names the row with no hashing of frames.
//!
//! Stacks that start alike form a tree. Where a comparison fails, the slot and the word found there
//! are the key of the next shortcut to try, and comparing goes on from that point. So a record
//! reads each slot about once however many stacks there are, and makes one lookup for each fork.

use super::arena::{Arena, InArena};
use super::index::{Hashed, Index};
use crate::hash::mix;
use crate::unwind::{Probe, Registers, Replay, Unloadable};

/// The instruction and the stack pointer; or a shortcut, and what was found where it failed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key(u64, u64);

pub(super) struct Shortcut<T> {
    key: Key,
    probes: InArena<[Probe]>,
    /// How many of the first probes are the same as in the shortcut before this one.
    shared: u32,
    uses_fp: bool,
    fp: usize,
    modules: Unloadable,
    pub target: T,
}

impl<T> Hashed for Shortcut<T> {
    fn hash(&self) -> u64 {
        mix(self.key.0, self.key.1)
    }
}

/// The place in the tree where a stack's shortcut is missing.
pub(super) struct Gap<T> {
    key: Key,
    parent: Option<InArena<Shortcut<T>>>,
}

pub(super) struct Shortcuts<T>(Index<Shortcut<T>>);

impl<T> Shortcuts<T> {
    pub fn new(arena: &Arena) -> Option<Self> {
        Index::new(arena).map(Self)
    }

    /// # Safety
    /// The registers are those of a live frame of the thread that added the shortcuts.
    #[inline(always)]
    pub unsafe fn find(&self, registers: &Registers) -> Result<InArena<Shortcut<T>>, Gap<T>> {
        let sp = registers.sp;
        let (mut key, mut parent, mut matched) = (Key(registers.pc as u64, sp as u64), None, 0);
        while let Some(shortcut) = self.0.find(mix(key.0, key.1), |other| other.key == key) {
            matched = matched.min(shortcut.shared as usize);
            // SAFETY: these slots lay between this same stack pointer and the top of this same
            // thread's stack when they were remembered, so they still do.
            let found = match unsafe { first_change(&shortcut.probes, &mut matched, sp) } {
                Some(probe) => probe.to_bits(),
                None if shortcut.uses_fp && shortcut.fp != registers.fp => registers.fp as u64,
                // SAFETY: every probe matched, so the frames in those modules are live.
                None if unsafe { shortcut.modules.still_loaded() } => return Ok(shortcut),
                None => break,
            };
            (key, parent) = (Key(shortcut.address(), found), Some(shortcut));
        }
        Err(Gap { key, parent })
    }

    /// Remembers the walk that was made from `registers` after `find` gave `gap`.
    pub fn add(
        &mut self,
        arena: &Arena,
        gap: &Gap<T>,
        registers: &Registers,
        (replay, probes): (&Replay, &[Probe]),
        target: T,
    ) -> Option<()> {
        self.0.reserve(arena)?;
        let probes = probes.get(..replay.probes)?;
        let mut shared = 0;
        if let Some(parent) = gap.parent {
            while shared < probes.len() && parent.probes.get(shared) == probes.get(shared) {
                shared += 1;
            }
        }
        let shortcut = arena.put(Shortcut {
            key: gap.key,
            probes: arena.copy(probes)?,
            shared: shared as u32,
            uses_fp: replay.uses_fp,
            fp: registers.fp,
            modules: replay.modules,
            target,
        })?;
        self.0.insert(shortcut, |other| other.key == gap.key);
        Some(())
    }
}

/// Moves `matched` on to the first probe that the stack no longer agrees with, and gives what is
/// there now.
///
/// # Safety
/// Every probe's slot above `sp` is readable.
#[inline(always)]
unsafe fn first_change(probes: &[Probe], matched: &mut usize, sp: usize) -> Option<Probe> {
    while let Some(&probe) = probes.get(*matched) {
        // SAFETY: the caller's promise.
        let now = unsafe { probe.reread(sp) };
        if now != probe {
            return Some(now);
        }
        *matched += 1;
    }
    None
}
