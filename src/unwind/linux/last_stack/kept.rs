//! The frames of a thread's last walk, and the words that the walk read to find them. Any context.
//!
//! Frames are numbered from the root here, so that each keeps its number while it is live. Frame 1 is
//! the outermost.

use super::array;
use super::changes::Step;
use super::side_reads::SideReads;
use crate::unwind::platform::PAGE;
use crate::unwind::platform::rule::HAS_LINK;
use crate::unwind::{Frame, StackHash};

/// The word by which a walk found a frame, and where that frame is.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ReturnAddress {
    pub address: usize,
    pub word: usize,
    /// Without a link register, the slot is `address`.
    slot: [usize; HAS_LINK as usize],
}

impl ReturnAddress {
    #[inline(always)]
    pub fn new(slot: usize, address: usize, word: usize) -> Self {
        Self { address, word, slot: [slot; HAS_LINK as usize] }
    }

    /// One word below the frame's stack pointer.
    #[inline(always)]
    pub fn slot(&self) -> usize {
        self.slot.first().copied().unwrap_or(self.address)
    }

    /// One whose word is never in place.
    #[inline(always)]
    fn changed() -> Self {
        static ZERO: usize = 0;
        Self::new(0, &raw const ZERO as usize, 1)
    }
}

#[derive(Clone, Copy)]
struct Level {
    /// Lower in each frame than in its caller. The leaf has [`ReturnAddress::changed`], since it was
    /// found from the registers.
    place: ReturnAddress,
    /// Of this frame and those outside it.
    hash: StackHash,
}

pub(super) struct KeptStack<'a> {
    /// The last `len` are the frames, leaf first.
    frames: &'a mut [Frame],
    /// By the frame's number. Level 0 stands for no frame, and its slot is above all others.
    levels: &'a mut [Level],
    /// At least 1. After `clear`, that frame means nothing, but no walk can join a leaf.
    len: usize,
    side_reads: SideReads<'a>,
    has_root: bool,
}

impl<'a> KeptStack<'a> {
    pub fn bytes(capacity: usize) -> usize {
        capacity * size_of::<Frame>()
            + (capacity + 1) * size_of::<Level>()
            + SideReads::bytes(capacity)
    }

    pub fn new(capacity: usize, room: &mut &'a mut [u64]) -> Option<Self> {
        // SAFETY: both types are made of words, of any value.
        let (frames, levels) = unsafe { (array(capacity, room)?, array(capacity + 1, room)?) };
        let place = ReturnAddress::new(usize::MAX, usize::MAX, 0);
        *levels.first_mut()? = Level { place, hash: StackHash::EMPTY };
        let side_reads = SideReads::new(capacity, room)?;
        let mut kept = Self { frames, levels, len: 1, side_reads, has_root: false };
        kept.clear();
        Some(kept)
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.frames.len()
    }

    /// False if the outermost frame has a caller, which the walk stopped short of.
    #[inline(always)]
    pub fn has_root(&self) -> bool {
        self.has_root
    }

    /// Leaf first.
    #[inline(always)]
    pub fn frames(&self) -> &[Frame] {
        &self.frames[self.frames.len() - self.len..]
    }

    #[inline(always)]
    pub fn hash(&self) -> StackHash {
        self.levels[self.len].hash
    }

    #[inline(always)]
    pub fn slot(&self, number: usize) -> usize {
        self.levels[number].place.slot()
    }

    #[inline(always)]
    pub fn word(&self, number: usize) -> usize {
        self.levels[number].place.word
    }

    /// The frame pointer that this intact frame must have, if the walk from there on used it.
    #[inline(always)]
    pub fn needed_fp(&self, number: usize) -> Option<usize> {
        self.side_reads.needed_fp(number)
    }

    pub fn clear(&mut self) {
        self.set_leaf(1);
        self.side_reads.clear();
    }

    #[inline(always)]
    fn set_leaf(&mut self, number: usize) {
        (self.len, self.levels[number].place) = (number, ReturnAddress::changed());
    }

    /// How many of the outer frames are *intact*: the last walk would still find each, and its way
    /// from there to the root. The leaf never is.
    ///
    /// # Safety
    ///
    /// The frames were kept on this thread, which has a live frame at `sp` in its own stack.
    #[inline(always)]
    pub unsafe fn count_intact(&mut self, sp: usize) -> usize {
        // The host may have protected the pages below the live one.
        let lowest = sp & !(PAGE - 1);
        if self.levels[self.len - 1].place.address < lowest {
            self.drop_below(lowest);
        }
        let (levels, mut intact) = (self.levels.as_ptr(), 0);
        // Unrolled, this takes one branch in eight, and the others fall through.
        'compare: loop {
            for _ in 0..8 {
                // SAFETY: the loop ends at the leaf at the latest, whose address is a static's. The
                // others are aligned, and between the page that `sp` is in and the stack's top.
                unsafe {
                    let place = &(*levels.add(intact + 1)).place;
                    if (place.address as *const usize).read_volatile() != place.word {
                        break 'compare;
                    }
                }
                intact += 1;
            }
        }
        // SAFETY: what is kept by an intact frame is above that frame's return address, which has
        // just been read.
        unsafe { self.side_reads.count_intact(intact) }
    }

    #[inline(never)]
    fn drop_below(&mut self, lowest: usize) {
        let mut leaf = self.len;
        while self.levels[leaf - 1].place.address < lowest {
            leaf -= 1;
        }
        self.set_leaf(leaf);
    }

    /// Keeps the frames of a whole walk, which are leaf first. After `false`, which says that they
    /// cannot be kept, the stack must be cleared.
    ///
    /// # Safety
    ///
    /// The steps are those of a walk that did not stray, from a frame that is still live. They are
    /// no more than the capacity.
    pub unsafe fn replace(&mut self, steps: &[Step], has_root: bool) -> bool {
        let Some((outermost, inner)) = steps.split_last() else { return false };
        let hash = StackHash::EMPTY.with_callee(outermost.frame.to_bits());
        self.levels[1].hash = hash;
        self.frames[self.frames.len() - 1] = outermost.frame;
        self.has_root = has_root;
        self.side_reads.clear();
        // SAFETY: the walk came to the outermost frame, which needs no frame pointer.
        unsafe { self.extend((1, outermost.place), inner, true) }
    }

    /// Puts the frames of `steps` inside frame number `outer`, which the walk found at `place`. After
    /// `false`, which says that they cannot be kept, the stack must be cleared.
    ///
    /// # Safety
    ///
    /// The steps are those of a walk from a frame that is still live, which joined that frame. Some
    /// rule of theirs is not plain only if `has_varying_frames`.
    #[inline(always)]
    pub unsafe fn extend(
        &mut self,
        (outer, place): (usize, ReturnAddress),
        steps: &[Step],
        has_varying_frames: bool,
    ) -> bool {
        let level = &mut self.levels[outer];
        level.place = place;
        let mut hash = level.hash;
        // SAFETY: a walk joins only where the frames fit the capacity.
        unsafe {
            let mut level = self.levels.as_mut_ptr().add(outer);
            let mut frame = self.frames.as_mut_ptr().add(self.frames.len() - outer);
            for step in steps.iter().rev() {
                hash = hash.with_callee(step.frame.to_bits());
                (level, frame) = (level.add(1), frame.sub(1));
                level.write(Level { place: step.place, hash });
                frame.write(step.frame);
            }
        }
        self.set_leaf(outer + steps.len());
        // SAFETY: the caller's promises are the same.
        unsafe { self.side_reads.extend((outer, place.slot()), steps, has_varying_frames) }
    }
}
