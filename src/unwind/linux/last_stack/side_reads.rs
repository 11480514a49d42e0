//! The words besides return addresses that a thread's last walk read. Any context.
//!
//! A frame of a fixed size needs none. A frame that is found from its frame pointer needs that
//! register's value, which a frame nearer the leaf may have saved. Most code uses the register for
//! other things, so a saved value counts only if a rule reads it. Frames are numbered from the root.

use super::array;
use super::changes::Step;
use crate::unwind::platform::WORD;
use crate::unwind::platform::rule::Base;

/// Stands for a frame that is further in than any.
const NO_FRAME: usize = usize::MAX;

/// There is room for a read for each frame, and this many more. Very few frames have two.
const SPARE: usize = 8;

#[derive(Clone, Copy)]
struct SideRead {
    /// Above the slot of `keeper`.
    address: usize,
    word: usize,
    /// The frame whose caller was found by this word.
    user: usize,
    /// The frame that the word is in. [`NO_FRAME`] for a frame pointer that no frame has saved.
    keeper: usize,
}

impl SideRead {
    const END: Self = Self { address: 0, word: 0, user: NO_FRAME, keeper: NO_FRAME };
}

pub(super) struct SideReads<'a> {
    /// Ordered by `keeper`, from the root. Of those after some frame's, only the first can have
    /// that frame or one outside it as its `user`. The last one has [`NO_FRAME`] as its keeper.
    all: &'a mut [SideRead],
    /// This many were unchanged at the last `count_intact`, and the intact frames keep no others.
    intact: usize,
}

impl<'a> SideReads<'a> {
    pub fn bytes(frames: usize) -> usize {
        (frames + SPARE) * size_of::<SideRead>()
    }

    pub fn new(frames: usize, room: &mut &'a mut [u64]) -> Option<Self> {
        // SAFETY: a read is four words, of any value.
        Some(Self { all: unsafe { array(frames + SPARE, room) }?, intact: 0 })
    }

    pub fn clear(&mut self) {
        (self.all[0], self.intact) = (SideRead::END, 0);
    }

    /// How many of the outer `frames` are outside every word that has changed.
    ///
    /// # Safety
    ///
    /// The stack is readable above the slots of those frames.
    #[inline(always)]
    pub unsafe fn count_intact(&mut self, frames: usize) -> usize {
        self.intact = 0;
        for read in self.all.iter().take_while(|read| read.keeper <= frames) {
            // SAFETY: the last walk read this word directly, so it is aligned and below the top.
            if unsafe { (read.address as *const usize).read_volatile() } != read.word {
                return read.keeper - 1;
            }
            self.intact += 1;
        }
        frames
    }

    /// How many reads are in this intact frame or outside it.
    #[inline(always)]
    fn count_up_to(&self, frame: usize) -> usize {
        self.all[..self.intact].iter().rposition(|read| read.keeper <= frame).map_or(0, |at| at + 1)
    }

    /// The frame pointer that this intact frame must have, if the walk from there on used it.
    #[inline(always)]
    pub fn needed_fp(&self, frame: usize) -> Option<usize> {
        let next = &self.all[self.count_up_to(frame)];
        (next.user <= frame).then_some(next.word)
    }

    /// Replaces the reads inside frame `outer`, at `slot`, with those of `steps`. False if they
    /// cannot be kept.
    ///
    /// # Safety
    ///
    /// As for `KeptStack::extend`.
    #[inline(always)]
    pub unsafe fn extend(
        &mut self,
        (outer, slot): (usize, usize),
        steps: &[Step],
        has_varying_frames: bool,
    ) -> bool {
        let len = self.count_up_to(outer);
        let next = &mut self.all[len];
        if next.user > outer {
            *next = SideRead::END;
            if !has_varying_frames {
                return true;
            }
        }
        // SAFETY: the caller's promises are the same.
        unsafe { self.add(len, (outer, slot), steps) }.is_some()
    }

    /// Adds the reads of `steps` after the first `len`. The one at `len` is the frame pointer that
    /// `frame` needs, or else [`SideRead::END`].
    ///
    /// # Safety
    ///
    /// As for `KeptStack::extend`.
    #[inline(never)]
    unsafe fn add(
        &mut self,
        mut len: usize,
        (mut frame, mut caller_slot): (usize, usize),
        steps: &[Step],
    ) -> Option<()> {
        // The frame pointer that an outer frame has used, while no frame has saved it.
        let SideRead { mut user, mut word, .. } = self.all[len];
        for step in steps.iter().rev() {
            let (rule, slot) = (step.rule, step.place.slot());
            frame += 1;
            if user != NO_FRAME
                && let Some(address) = step.saved_fp_at(caller_slot)
            {
                let read = SideRead { address, word, user, keeper: frame };
                *self.all.get_mut(len).filter(|_| address > slot)? = read;
                (len, user) = (len + 1, NO_FRAME);
            }
            let uses_fp = rule.base() == Some(Base::Fp);
            if rule.is_indirect() {
                let address =
                    if uses_fp { step.fp } else { slot + WORD }.wrapping_add(rule.offset());
                // SAFETY: the walk read this word directly, and its frame is still live.
                let word = unsafe { (address as *const usize).read_volatile() };
                let read = SideRead { address, word, user: frame, keeper: frame };
                *self.all.get_mut(len).filter(|_| address > slot && user == NO_FRAME)? = read;
                len += 1;
            }
            if uses_fp {
                (user, word) = (user.min(frame), step.fp);
            }
            caller_slot = slot;
        }
        *self.all.get_mut(len)? = SideRead { user, word, ..SideRead::END };
        Some(())
    }
}
