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
//! have ended. A walk that leaves the thread's own stack, crosses a signal frame or a frame that has
//! no unwind table, or fails is never kept.

mod changes;
mod kept;
mod libraries;
mod side_reads;
#[cfg(test)]
mod tests;

use changes::{Changes, End, Step};
use kept::KeptStack;
use libraries::Libraries;
pub(crate) use libraries::LibraryList;
use side_reads::SideReads;

use super::bounds::StackBounds;
use super::{Registers, WORD, local, memory};
use crate::unwind::{Frame, Origin, StackHash, Unwound, WalkInputs};

/// How many frames are kept beyond the depth limit. A deeper stack is cut at the limit, so when its
/// inner calls return, frames that were cut off come into view. With these, that seldom takes a
/// whole walk.
const SPARE_FRAMES: usize = 64;

/// The outcome of [`LastStack::update`].
#[derive(Clone, Copy)]
enum Update {
    /// The kept frames are the stack. This many at the root end were there before.
    Kept { unchanged: usize },
    /// The first `len` steps are the stack, which ends in a frame whose caller cannot be found.
    Broken { len: usize },
    /// The stack needs a whole walk.
    Failed,
}

/// One thread's last stack. It must never be used on another thread.
pub(crate) struct LastStack<'a> {
    kept: KeptStack<'a>,
    side_reads: SideReads<'a>,
    libraries: Libraries<'a>,
    /// Room for the frames that a walk finds. It is as long as the depth limit.
    steps: &'a mut [Step],
    /// Whether the last result was all of the kept frames.
    was_whole: bool,
}

impl<'a> LastStack<'a> {
    /// How many words [`new`](Self::new) needs. `None` under Valgrind's Memcheck, which would report
    /// the comparing of words whose calls have ended as errors in the program.
    pub fn words(depth: usize) -> Option<usize> {
        let frames = depth + SPARE_FRAMES;
        let bytes = KeptStack::bytes(frames) + SideReads::bytes(frames) + Libraries::bytes(frames);
        (!memory::is_under_memcheck()).then(|| (bytes + depth * size_of::<Step>()) / WORD)
    }

    /// For stacks of at most `depth` frames. `None` if the room is too small.
    pub fn new(depth: usize, mut room: &'a mut [u64]) -> Option<Self> {
        let room = &mut room;
        Some(Self {
            kept: KeptStack::new(depth + SPARE_FRAMES, room)?,
            side_reads: SideReads::new(depth + SPARE_FRAMES, room)?,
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
        let top = bounds.top_above(regs.sp).filter(|_| regs.sp.is_multiple_of(WORD));
        // SAFETY: the caller passes a live frame, and its stack is readable from there to the top.
        let outcome = top.map_or(Update::Failed, |top| unsafe { self.update(regs, top) });
        let is_whole = matches!(outcome, Update::Kept { .. })
            && self.kept.has_root()
            && self.kept.frames().len() < room.len();
        let was_whole = std::mem::replace(&mut self.was_whole, is_whole);
        let (frames, hash, unchanged) = match outcome {
            Update::Kept { unchanged } if is_whole => {
                (self.kept.frames(), self.kept.hash(), if was_whole { unchanged } else { 0 })
            }
            _ => {
                // SAFETY: the caller passes live registers, and this thread's bounds.
                let len = unsafe { self.write_frames(outcome, regs, bounds, room) };
                (&room[..len], StackHash::of(Frame::as_bits(&room[..len])), 0)
            }
        };
        Unwound { frames, hash, unchanged }
    }

    /// Brings the kept frames up to date. Unless that succeeds, they must be cleared.
    ///
    /// # Safety
    ///
    /// `regs` are those of a live frame, and aligned. The thread's own stack is readable from there to
    /// `top`.
    #[inline(never)]
    unsafe fn update(&mut self, regs: &Registers, top: usize) -> Update {
        let Self { kept, side_reads, libraries, steps: room, .. } = self;
        // SAFETY: the frames were kept on this thread, and the caller vouches for `regs` and `top`.
        let mut intact = unsafe { kept.count_intact(regs.sp, top) };
        // SAFETY: `intact` is a frame's number or zero, and stops there, since no address is above
        // the top. That frame's return address has just been read, and its slot is not below it.
        unsafe {
            if let Some(address) = side_reads.first_change(kept.slot(intact)) {
                while kept.slot(intact) < address {
                    intact -= 1;
                }
            }
        }
        // SAFETY: the caller vouches for the stack, and `intact` has only been lowered.
        let Changes { end, steps, is_unloadable } =
            unsafe { changes::walk(regs, (kept, intact), side_reads, room) };
        let (outer, place, inner, unchanged) = match (end, steps) {
            (End::Joined(number, place), _) => (number, place, steps, number),
            (End::Root | End::DepthLimit, [inner @ .., outermost]) => {
                kept.restart(outermost.frame, matches!(end, End::Root));
                side_reads.drop_outer(outermost.place.slot());
                (1, outermost.place, inner, 0)
            }
            // All of a thread's stacks may end at one frame whose rule is of no use, so those are not
            // walked twice. A whole walk is still needed to verify a library, to go on without a table,
            // or to reject the address zero, which an empty entry of the rule cache matches.
            (End::Broken, [.., last])
                if !is_unloadable && !last.rule.lacks_table() && last.frame.address() != 0 =>
            {
                return Update::Broken { len: steps.len() };
            }
            _ => return Update::Failed,
        };
        // SAFETY: the walk did not give up. It joins only where there is room for its steps, and
        // otherwise has no more of them than the depth.
        unsafe { kept.extend(outer, place, inner) };
        let has_libraries = is_unloadable || !libraries.is_empty();
        let is_kept = side_reads.keep_new()
            // SAFETY: the walk began at a live frame, and did not fail.
            && (!has_libraries || unsafe { libraries.update(unchanged, steps) });
        if is_kept { Update::Kept { unchanged } } else { Update::Failed }
    }

    /// Writes a stack that is not just the kept frames into `room`, and gives its length.
    ///
    /// # Safety
    ///
    /// As for [`walk`](Self::walk).
    #[cold]
    unsafe fn write_frames(
        &mut self,
        outcome: Update,
        regs: &Registers,
        bounds: &mut StackBounds,
        room: &mut [Frame],
    ) -> usize {
        let len = match outcome {
            Update::Kept { .. } => return cut(self.kept.frames().iter().copied(), room),
            Update::Broken { len } => cut(self.steps[..len].iter().map(|step| step.frame), room),
            // SAFETY: the caller passes live registers, and this thread's bounds.
            Update::Failed => unsafe { local::walk(regs, Origin::Here, bounds, room) },
        };
        self.clear();
        len
    }

    /// All that the last result depended on besides the program counter and the stack pointer. The
    /// iterator gives the address and the value of each word of the stack, return addresses first and
    /// from the leaf on. `None` if that stack was not kept, or has too many libraries that could be
    /// unloaded.
    pub fn inputs(&self) -> Option<(WalkInputs, impl Iterator<Item = (usize, usize)> + Clone)> {
        let inputs = WalkInputs {
            uses_fp: self.side_reads.uses_register(),
            libraries: self.libraries.list()?,
        };
        let words = self.kept.return_addresses().chain(self.side_reads.words());
        (self.kept.frames().len() > 1).then_some((inputs, words))
    }

    fn clear(&mut self) {
        self.kept.clear();
        self.side_reads.clear();
        self.libraries.clear();
    }
}

/// Writes as many frames as the depth limit allows, and then [`Frame::TRUNCATED`]. Gives their number.
fn cut(frames: impl ExactSizeIterator<Item = Frame>, room: &mut [Frame]) -> usize {
    let len = frames.len().min(room.len() - 1);
    room.iter_mut().zip(frames).for_each(|(to, from)| *to = from);
    room[len] = Frame::TRUNCATED;
    len + 1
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
