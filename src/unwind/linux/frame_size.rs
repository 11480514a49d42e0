//! Finds the frame pointer of a blocked thread, which the kernel does not tell. Everything here runs in
//! any context, if the [`ProcessMemory`] does.
//!
//! The frame's size is read from its function's prologue, and confirmed by finding a return address at
//! the frame's end.

use super::WORD;
use super::arch::{self, code};
use super::cfi::UnwindInfo;
use super::instruction::Call;
use super::process_memory::{ProcessMemory, call_returning_to};
use super::rule::Base;

/// How many bytes after the frame pointer is set up belong to the prologue, at most.
const PROLOGUE: usize = 128;

/// How many bytes pushed arguments and alignment may add to the frame that a prologue reserves.
const NEAR: usize = 128;

/// How many bytes `alloca` may add to that frame before the search for its end gives up.
const FAR: usize = 64 << 10;

impl UnwindInfo {
    /// The size of the frame at `address`, not counting what `alloca` has added. `self` must be the
    /// information for that address. `read` fills a buffer with the code at an address.
    pub(super) fn least_size_by(
        &self,
        address: usize,
        read: impl FnOnce(usize, &mut [u8]) -> Option<()>,
    ) -> Option<usize> {
        match self.rule.base().filter(|_| !self.rule.is_indirect())? {
            Base::Sp => Some(self.rule.offset()),
            Base::Fp => {
                let prologue = &mut [0; PROLOGUE][..(address - self.framed_from).min(PROLOGUE)];
                read(self.framed_from, prologue)?;
                self.saved_bytes.checked_add(code::reserved_by(prologue))
            }
        }
    }
}

/// What [`find_frame_pointer`](Self::find_frame_pointer) needs to know about one address in a function.
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    /// The function's first instruction.
    entry: usize,
    least_size: usize,
    /// How far below the frame's end the frame pointer points.
    fp_depth: usize,
    /// How far below the frame's end the return address is.
    return_depth: usize,
}

impl FrameLayout {
    /// `None` unless the caller at `address`, which `info` is about, is found from the frame pointer.
    pub(super) fn new(
        info: &UnwindInfo,
        address: usize,
        memory: &mut impl ProcessMemory,
    ) -> Option<Self> {
        if info.rule.base() != Some(Base::Fp) {
            return None;
        }
        let read = |at, code: &mut [u8]| (memory.read_code(at, code) == code.len()).then_some(());
        Some(Self {
            entry: info.function.start,
            least_size: info.least_size_by(address, read)?,
            fp_depth: info.rule.offset(),
            return_depth: WORD + info.rule.return_distance(),
        })
    }

    /// Where the return address of the frame at `sp` may be, unless `alloca` has enlarged that frame.
    pub(super) fn near_return_slots(&self, sp: usize) -> impl Iterator<Item = usize> + use<> {
        let first = sp.wrapping_add(self.least_size).wrapping_sub(self.return_depth);
        (0..=NEAR).step_by(WORD).map(move |extra| first.wrapping_add(extra))
    }

    /// The frame pointer of the frame whose stack pointer is `sp`.
    ///
    /// More than `NEAR` bytes beyond the least size, stale return addresses are common, so there only
    /// a return from a call of this very function is accepted.
    pub fn find_frame_pointer(&self, sp: usize, memory: &mut impl ProcessMemory) -> Option<usize> {
        let least_end = sp.checked_add(self.least_size)?;
        for extra in (0..FAR).step_by(WORD) {
            let end = least_end.checked_add(extra)?;
            let word = arch::strip(memory.stack_word(end.wrapping_sub(self.return_depth))?);
            if memory.code_at(word).is_some()
                && let Some(call) = call_returning_to(word, memory)
                && (extra <= NEAR || call == Call::To(self.entry))
            {
                return Some(end.wrapping_sub(self.fp_depth));
            }
        }
        None
    }
}
