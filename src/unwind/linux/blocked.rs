//! Walks the stack of a blocked thread of this process, from its program counter and stack pointer
//! alone. This allocates, so it must not run in a signal handler.
//!
//! The thread may wake, or exit, at any moment, so everything is read through calls that can fail.
//! The caller discards the result if the thread ran meanwhile.

use super::frame_size::FrameLayout;
use super::inspect::unwind_info;
use super::own_memory::OwnMemory;
use super::step::{StackMemory, follow_rules};
use super::unloadable;
use super::{PAGE, executable, memory};
use crate::unwind::Frame;

/// How many pages one read copies. Most blocked threads' stacks fit.
const PAGES: usize = 4;

/// Writes the stack of a thread that is blocked at `pc` and `sp` into `frames`, as
/// [`walk`](super::walk) does, and gives their number.
pub(crate) fn walk_blocked(pc: usize, sp: usize, frames: &mut [Frame]) -> usize {
    walk(&mut BlockedStack::new((pc, sp)), frames)
}

pub(super) fn walk(stack: &mut BlockedStack, frames: &mut [Frame]) -> usize {
    let (pc, sp) = stack.leaf;
    let mut attempts = 0;
    loop {
        let mut outcome = follow_rules(pc, sp, stack, frames);
        attempts += 1;
        if attempts == 1 && !outcome.whole && executable::refresh_if_asked() {
            stack.reads.clear();
            continue;
        }
        // SAFETY: `live` is false, for which `verify` requires nothing.
        let is_loaded = unsafe { unloadable::verify(&mut outcome, frames, false) };
        if is_loaded || attempts == unloadable::ATTEMPTS {
            if let (Some(address), [_, caller, _, ..]) =
                (stack.caller_instead, &mut frames[..outcome.frames])
            {
                *caller = Frame::new(address, caller.module());
            }
            return outcome.frames;
        }
    }
}

/// Another thread's stack, which is copied a few pages at a time.
pub(super) struct BlockedStack {
    /// A copy of `length` bytes from `start`.
    start: usize,
    length: usize,
    bytes: [u8; PAGES * PAGE],
    /// The program counter and the stack pointer.
    leaf: (usize, usize),
    /// The address to show for the leaf's caller, if the calling function is known but not which of
    /// its calls was made.
    caller_instead: Option<usize>,
    /// The address and value of each word that was read, in that order.
    pub reads: Vec<(usize, usize)>,
}

impl BlockedStack {
    pub fn new(leaf: (usize, usize)) -> Self {
        let bytes = [0; PAGES * PAGE];
        Self { start: 0, length: 0, bytes, leaf, caller_instead: None, reads: Vec::new() }
    }

    fn copied(&self, address: usize) -> Option<usize> {
        let bytes = self.bytes[..self.length].get(address.wrapping_sub(self.start)..)?;
        bytes.first_chunk().copied().map(usize::from_ne_bytes)
    }
}

impl StackMemory for BlockedStack {
    fn word(&mut self, address: usize) -> Option<usize> {
        let word = self.copied(address).or_else(|| {
            // A range for each page, so that the copy ends where the stack does.
            self.start = address & !(PAGE - 1);
            let page = |n| memory::range(self.start.wrapping_add(n * PAGE), PAGE);
            self.length =
                memory::gather(&std::array::from_fn::<_, PAGES, _>(page), &mut self.bytes);
            self.copied(address)
        })?;
        self.reads.push((address, word));
        Some(word)
    }

    fn unsaved_fp(&mut self, frame: Frame, sp: usize) -> Option<usize> {
        let address = frame.address() as usize;
        let memory = &mut OwnMemory::new(self);
        let layout = FrameLayout::new(&unwind_info(address)?, address, memory)?;
        // The search would pass over a caller in generated code that is not listed yet, and take a
        // function further out for the caller.
        memory.ask_about_returns(layout.near_return_slots(sp));
        executable::refresh_if_asked();
        layout.find_frame_pointer(sp, memory)
    }

    fn allow_step_without_table(&mut self) -> bool {
        true
    }

    #[cfg(target_arch = "aarch64")]
    fn link(&mut self) -> Option<usize> {
        let (link, instead) = super::link::find_link(self.leaf.0, self.leaf.1, self)?;
        self.caller_instead = instead;
        Some(link)
    }
}
