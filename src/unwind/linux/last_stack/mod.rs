//! Unwinds only the frames that have changed since the thread's last record. Any context.
//!
//! Unwinding is a chain of dependent loads: each return address leads to a rule, which leads to the
//! next return address. But a program changes only the few frames nearest the leaf from one record
//! to the next. So a [`LastStack`] keeps the frames of the last walk, and the words that it read to
//! find them. The next walk has three steps.
//!
//! ```text
//!            last stack        this stack
//!   root     main              main         1. Read those words again from the root, as far as they
//!            serve             serve           are unchanged. These loads are independent, so the
//!            parse      <--->  parse           processor overlaps them.
//!            read_header       read_body    2. Unwind from the leaf, until the walk *joins* one of
//!   leaf     alloc             grow            those frames: here, `parse`.
//!                              alloc        3. Keep the new frames in place of the old ones.
//! ```
//!
//! The result is exactly that of a whole walk. From any frame on, a walk depends only on these:
//!
//! | What | How it is checked |
//! |---|---|
//! | That frame's address and stack pointer | The walk joins only where both are equal |
//! | Its frame pointer, if a rule further out uses that | Likewise |
//! | The words that it reads from there on | Step 1 |
//! | The rules, which go with a library when it is unloaded | Afterwards, by [`Libraries`] |
//!
//! Step 1 alone would prove nothing, since return addresses may stay in place after their calls
//! have ended. A walk that leaves the thread's own stack, crosses a signal frame or fails is never
//! kept.

mod changes;
mod kept;
mod libraries;
mod side_reads;
#[cfg(test)]
mod tests;

use changes::{End, Step, Walk};
use kept::KeptStack;
use libraries::Libraries;

use super::bounds::StackBounds;
use super::{Registers, WORD, local};
use crate::unwind::{Frame, Origin, Unwound};

/// How many frames are kept beyond the depth limit. A deeper stack is cut at the limit, so when its
/// inner calls return, frames that were cut off come into view. With these, that seldom takes a
/// whole walk.
const SPARE_FRAMES: usize = 64;

/// One thread's last stack. It must never be used on another thread.
pub(crate) struct LastStack<'a> {
    kept: KeptStack<'a>,
    libraries: Libraries<'a>,
    /// Room for the frames that a walk finds. It is as long as the depth limit.
    steps: &'a mut [Step],
    /// Whether the last result was all of the kept frames.
    was_whole: bool,
}

impl<'a> LastStack<'a> {
    /// How many words [`new`](Self::new) needs.
    pub fn words(depth: usize) -> usize {
        let frames = depth + SPARE_FRAMES;
        (KeptStack::bytes(frames) + Libraries::bytes(frames) + depth * size_of::<Step>()) / WORD
    }

    /// For stacks of at most `depth` frames. `None` if the room is too small.
    pub fn new(depth: usize, mut room: &'a mut [u64]) -> Option<Self> {
        let room = &mut room;
        Some(Self {
            kept: KeptStack::new(depth + SPARE_FRAMES, room)?,
            libraries: Libraries::new(depth + SPARE_FRAMES, room)?,
            // SAFETY: a step is made of words, of any value.
            steps: unsafe { array(depth, room) }?,
            was_whole: false,
        })
    }

    /// Gives the same frames as [`local::walk`] would write into `room`.
    ///
    /// # Safety
    ///
    /// `regs` come from [`Registers::here`] in a frame of this thread that is still live. Neither
    /// `self` nor `bounds` has been used on another thread. `room` is one longer than the depth.
    #[inline(always)]
    pub unsafe fn walk<'b>(
        &'b mut self,
        regs: &Registers,
        bounds: &mut StackBounds,
        room: &'b mut [Frame],
    ) -> Unwound<'b> {
        // SAFETY: the caller's promises are those of each function here. The stack is readable from
        // a live frame up to the top that its bounds give. The steps are kept only if their walk
        // neither strayed nor failed, and a whole walk has no more of them than the depth.
        unsafe {
            let Some(top) = bounds.top_above(regs.sp).filter(|_| regs.sp.is_multiple_of(WORD))
            else {
                return self.walk_without_keeping(regs, bounds, room);
            };
            let intact = self.kept.count_intact(regs.sp);
            let mut walk = Walk::new(regs, top, self.steps);
            let end = walk.run(&self.kept, intact);
            let (steps, unchanged) =
                (walk.steps(), if end == End::Joined { walk.joined } else { 0 });
            let is_kept = match end {
                End::Joined => {
                    self.kept.extend((unchanged, walk.place), steps, walk.has_varying_frames)
                }
                End::Root | End::DepthLimit => self.kept.replace(steps, end == End::Root),
                // Stacks that end in generated code may be all that a thread has, so they are not
                // walked twice.
                End::Broken if !walk.is_unloadable() => {
                    let unwound = cut(steps.iter().map(|step| step.frame), room);
                    self.clear();
                    return unwound;
                }
                End::Broken | End::Strayed => false,
            };
            let has_libraries = walk.is_unloadable() || !self.libraries.is_empty();
            if !is_kept || (has_libraries && !self.libraries.update(unchanged, steps)) {
                return self.walk_without_keeping(regs, bounds, room);
            }
            self.result(unchanged, room)
        }
    }

    /// Gives the kept frames, cut to the depth limit.
    #[inline(always)]
    fn result<'b>(&'b mut self, unchanged: usize, room: &'b mut [Frame]) -> Unwound<'b> {
        let frames = self.kept.frames();
        let is_whole = self.kept.has_root() && frames.len() < room.len();
        let was_whole = std::mem::replace(&mut self.was_whole, is_whole);
        if !is_whole {
            return cut(frames.iter().copied(), room);
        }
        Unwound { frames, hash: self.kept.hash(), unchanged: if was_whole { unchanged } else { 0 } }
    }

    fn clear(&mut self) {
        self.kept.clear();
        self.libraries.clear();
        self.was_whole = false;
    }

    /// Forgets the last stack, and walks the whole of this one.
    ///
    /// # Safety
    ///
    /// As for [`walk`](Self::walk).
    #[cold]
    unsafe fn walk_without_keeping<'b>(
        &mut self,
        regs: &Registers,
        bounds: &mut StackBounds,
        room: &'b mut [Frame],
    ) -> Unwound<'b> {
        self.clear();
        // SAFETY: the caller passes live registers, and this thread's bounds.
        let len = unsafe { local::walk(regs, Origin::Here, bounds, room) };
        Unwound::new(&room[..len])
    }
}

/// Writes as many frames as the depth limit allows, and then [`Frame::TRUNCATED`].
#[inline(never)]
fn cut(frames: impl ExactSizeIterator<Item = Frame>, room: &mut [Frame]) -> Unwound<'_> {
    let len = frames.len().min(room.len() - 1);
    room.iter_mut().zip(frames).for_each(|(to, from)| *to = from);
    room[len] = Frame::TRUNCATED;
    Unwound::new(&room[..=len])
}

/// Takes `len` values from the start of `room`.
///
/// # Safety
///
/// A `T` is made of words, and any value of them is valid.
unsafe fn array<'a, T>(len: usize, room: &mut &'a mut [u64]) -> Option<&'a mut [T]> {
    let words = room.split_off_mut(..len * size_of::<T>() / WORD)?;
    // SAFETY: the caller guarantees that the words are valid as `T`s.
    unsafe { words.align_to_mut().1 }.get_mut(..len)
}
