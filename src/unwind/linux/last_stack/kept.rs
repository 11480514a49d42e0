//! The frames of a thread's last walk, and the return addresses by which it found them. Any context.
//!
//! Frames are numbered from the root here, so that each keeps its number while it is live. Frame 1 is
//! the outermost.

use super::array;
use super::changes::Step;
use crate::unwind::platform::rule::HAS_LINK;
use crate::unwind::platform::{PAGE, arch};
use crate::unwind::{Frame, StackHash};

/// The word by which a walk found a frame, and where that frame is.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ReturnAddress {
    pub address: usize,
    pub word: usize,
    /// One word below the frame's stack pointer. On x86-64 a call puts the return address there, so
    /// this array is empty. With a link register the callee saves it wherever it likes, further down.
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

    /// The same place, with the word that is there now.
    ///
    /// # Safety
    ///
    /// The address is aligned and readable.
    #[inline(always)]
    pub unsafe fn read(self) -> Self {
        // SAFETY: the caller guarantees that the word is aligned and readable.
        Self { word: unsafe { (self.address as *const usize).read_volatile() }, ..self }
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
    /// By the frame's number. Level 0 stands for no frame, and its slot is the stack's top.
    levels: &'a mut [Level],
    /// At least 1. After `clear`, that frame means nothing, but no walk can join a leaf.
    len: usize,
    has_root: bool,
}

impl<'a> KeptStack<'a> {
    pub fn bytes(capacity: usize) -> usize {
        capacity * size_of::<Frame>() + (capacity + 1) * size_of::<Level>()
    }

    pub fn new(capacity: usize, room: &mut &'a mut [u64]) -> Option<Self> {
        // SAFETY: both types are made of words, of any value.
        let (frames, levels) = unsafe { (array(capacity, room)?, array(capacity + 1, room)?) };
        let place = ReturnAddress::new(usize::MAX, usize::MAX, 0);
        *levels.first_mut()? = Level { place, hash: StackHash::EMPTY };
        let mut kept = Self { frames, levels, len: 1, has_root: false };
        kept.clear();
        Some(kept)
    }

    /// False if the outermost frame has a caller, which the walk stopped short of.
    #[inline(always)]
    pub fn has_root(&self) -> bool {
        self.has_root
    }

    /// Leaf first.
    #[inline(always)]
    pub fn frames(&self) -> &[Frame] {
        // SAFETY: `len` is at most the capacity.
        unsafe { self.frames.get_unchecked(self.frames.len() - self.len..) }
    }

    /// Where each is and what it is, from the leaf on.
    pub fn return_addresses(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.levels[1..self.len].iter().rev().map(|level| (level.place.address, level.place.word))
    }

    #[inline(always)]
    pub fn hash(&self) -> StackHash {
        // SAFETY: the leaf is one of the frames.
        unsafe { self.level(self.len) }.hash
    }

    #[inline(always)]
    pub fn top(&self) -> usize {
        // SAFETY: there is always a level 0.
        unsafe { self.slot(0) }
    }

    /// # Safety
    ///
    /// The number is zero or a frame's.
    #[inline(always)]
    pub unsafe fn slot(&self, number: usize) -> usize {
        // SAFETY: the caller's promise is the same.
        unsafe { self.level(number) }.place.slot()
    }

    /// # Safety
    ///
    /// The number is zero or a frame's.
    #[inline(always)]
    unsafe fn level(&self, number: usize) -> &Level {
        // SAFETY: `len` is at most the capacity, and there is one more level than that.
        unsafe { self.levels.get_unchecked(number) }
    }

    #[inline(always)]
    pub fn has_return_address(&self, number: usize, word: usize) -> bool {
        arch::strip(self.levels[number].place.word) == arch::strip(word)
    }

    /// Whether a join may leave this many frames. Without the root, they must reach the depth limit.
    #[inline(always)]
    pub fn has_room(&self, len: usize, depth: usize) -> bool {
        len <= self.frames.len() && (self.has_root || len >= depth)
    }

    pub fn clear(&mut self) {
        self.set_leaf(1);
    }

    fn set_leaf(&mut self, number: usize) {
        (self.len, self.levels[number].place) = (number, ReturnAddress::changed());
    }

    /// How many of the outer frames still have their return addresses in place. The leaf never has.
    ///
    /// # Safety
    ///
    /// The frames were kept on this thread, which has a live frame at `sp` in its own stack. `top` is
    /// the top of that stack.
    #[inline(always)]
    pub unsafe fn count_intact(&mut self, sp: usize, top: usize) -> usize {
        // SAFETY: there is always a level 0, and `len` is at least 1.
        let innermost = unsafe {
            self.levels.get_unchecked_mut(0).place = ReturnAddress::new(top, top, 0);
            self.level(self.len - 1).place.address
        };
        // The host may have protected the pages below the live one.
        let lowest = sp & !(PAGE - 1);
        if innermost < lowest {
            self.drop_below(lowest);
        }
        let (levels, mut intact) = (self.levels.as_ptr(), 0);
        // Unrolled, this takes one branch in eight, and the others fall through.
        loop {
            for _ in 0..8 {
                // SAFETY: the loop ends at the leaf at the latest, whose address is a static's. The
                // others are aligned, and between the page that `sp` is in and the stack's top.
                unsafe {
                    let place = &(*levels.add(intact + 1)).place;
                    if (place.address as *const usize).read_volatile() != place.word {
                        return intact;
                    }
                }
                intact += 1;
            }
        }
    }

    #[inline(never)]
    fn drop_below(&mut self, lowest: usize) {
        let mut leaf = self.len;
        while self.levels[leaf - 1].place.address < lowest {
            leaf -= 1;
        }
        self.set_leaf(leaf);
    }

    /// Makes this the only frame.
    pub fn restart(&mut self, outermost: Frame, has_root: bool) {
        self.levels[1].hash = StackHash::EMPTY.with_callee(outermost.to_bits());
        self.frames[self.frames.len() - 1] = outermost;
        self.has_root = has_root;
        self.set_leaf(1);
    }

    /// Puts the frames of `steps` inside frame number `outer`, which their walk found at `place`.
    ///
    /// # Safety
    ///
    /// The walk went up the thread's own stack and read it directly. `outer` is a frame's number, and
    /// with the steps that is no more than the capacity.
    #[inline(always)]
    pub unsafe fn extend(&mut self, outer: usize, place: ReturnAddress, steps: &[Step]) {
        // SAFETY: the caller guarantees that the frames fit.
        unsafe {
            let mut level = self.levels.as_mut_ptr().add(outer);
            let mut frame = self.frames.as_mut_ptr().add(self.frames.len() - outer);
            (*level).place = place;
            let mut hash = (*level).hash;
            for step in steps.iter().rev() {
                hash = hash.with_callee(step.frame.to_bits());
                (level, frame) = (level.add(1), frame.sub(1));
                level.write(Level { place: step.place, hash });
                frame.write(step.frame);
            }
            (self.len, (*level).place) = (outer + steps.len(), ReturnAddress::changed());
        }
    }
}
