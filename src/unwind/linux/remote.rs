//! Walks the stack of a blocked thread of this process, from its program counter and stack pointer
//! alone. This allocates, so it must not run in a signal handler.
//!
//! The thread may wake, or exit, at any moment, so everything is read through calls that can fail.
//! The caller discards the result if the thread ran meanwhile.

use super::arch::{self, code};
use super::cfi::{self, Description};
use super::rule::Base;
use super::trace::{Stack, trace};
use super::unloadable::{self, Verdict};
use super::{PAGE, WORD, memory, modules, scratch};
use crate::unwind::Frame;

/// How many pages one read copies. Most blocked threads' stacks fit.
const PAGES: usize = 4;

/// How many bytes after the frame pointer is set up belong to the prologue, at most.
const PROLOGUE: usize = 128;

/// How many bytes pushed arguments and alignment may add to the frame that a prologue reserves.
const NEAR: usize = 128;

/// How many bytes `alloca` may add to that frame before the search for its end gives up.
const FAR: usize = 64 << 10;

/// Writes the stack of a thread that is blocked at `pc` and `sp` into `frames`, as
/// [`walk`](super::walk) does, and gives their number.
pub(crate) fn walk_remote(pc: usize, sp: usize, frames: &mut [Frame]) -> usize {
    walk(&mut OtherStack::new((pc, sp)), frames)
}

pub(super) fn walk(stack: &mut OtherStack, frames: &mut [Frame]) -> usize {
    let (pc, sp) = stack.leaf;
    let mut attempts = 0;
    loop {
        let mut trace = trace(pc, sp, stack, frames);
        attempts += 1;
        // SAFETY: `live` is false, for which `verify` requires nothing.
        let verdict = unsafe { unloadable::verify(&mut trace, frames, false) };
        if matches!(verdict, Verdict::Loaded(_)) || attempts == unloadable::ATTEMPTS {
            if let (Some(address), [_, caller, _, ..]) =
                (stack.caller_instead, &mut frames[..trace.frames])
            {
                *caller = Frame::new(address, caller.module());
            }
            return trace.frames;
        }
    }
}

/// Another thread's stack, which is copied a few pages at a time.
pub(super) struct OtherStack {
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

impl OtherStack {
    pub fn new(leaf: (usize, usize)) -> Self {
        let bytes = [0; PAGES * PAGE];
        Self { start: 0, length: 0, bytes, leaf, caller_instead: None, reads: Vec::new() }
    }

    fn copied(&self, address: usize) -> Option<usize> {
        let bytes = self.bytes[..self.length].get(address.wrapping_sub(self.start)..)?;
        bytes.first_chunk().copied().map(usize::from_ne_bytes)
    }
}

impl Stack for OtherStack {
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

    /// The kernel does not tell the frame pointer. So the frame's size is read from its prologue,
    /// and confirmed by finding a return address at its end. More than `NEAR` bytes further up,
    /// stale return addresses are common, so there only a return from a call of this very function
    /// is accepted.
    fn unsaved_fp(&mut self, frame: Frame, sp: usize) -> Option<usize> {
        let address = frame.address() as usize;
        let description = describe(address)?;
        let least_cfa = sp.checked_add(description.least_size(address)?)?;
        for extra in (0..FAR).step_by(WORD) {
            let cfa = least_cfa.checked_add(extra)?;
            let slot = cfa.wrapping_sub(WORD + description.rule.return_distance());
            if let Some(call) = call_returning_to(arch::strip(self.word(slot)?))
                && (extra <= NEAR || call == Call::To(description.function.start))
            {
                return Some(cfa.wrapping_sub(description.rule.offset()));
            }
        }
        None
    }

    fn link(&mut self) -> Option<usize> {
        let (link, instead) = arch::find_link(self.leaf.0, self.leaf.1, self)?;
        self.caller_instead = instead;
        Some(link)
    }
}

/// What the unwind tables say about an address, in whichever module is loaded there now.
pub fn describe(address: usize) -> Option<Description> {
    let mut description = None;
    scratch::run(&mut |buffer| {
        let module = modules::loaded_at(address, buffer);
        description = module.and_then(|module| cfi::describe(&module.image, address, buffer));
    });
    description
}

impl Description {
    /// The size of the frame at `address`, not counting what `alloca` has added. `self` must be the
    /// information for that address.
    pub fn least_size(&self, address: usize) -> Option<usize> {
        match self.rule.base().filter(|_| !self.rule.is_indirect())? {
            Base::Sp => Some(self.rule.offset()),
            Base::Fp => {
                let prologue = &mut [0; PROLOGUE][..(address - self.framed_from).min(PROLOGUE)];
                modules::last_at(address)?.image.read(self.framed_from, prologue)?;
                self.saved_bytes.checked_add(code::reserved_by(prologue))
            }
        }
    }
}

/// Where a call instruction goes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Call {
    To(usize),
    Computed,
}

/// The call instruction just before `address`. `None` if there is none, so that `address` is not a
/// return address.
pub fn call_returning_to(address: usize) -> Option<Call> {
    let image = &modules::last_at(address)?.image;
    let mut before = [0; code::BEFORE];
    image.read(address.wrapping_sub(code::BEFORE), &mut before)?;
    code::call_before(before, address)
}
