//! Finds the call in which a woken thread waits for a processor, from its stack's memory alone.
//! This allocates, so it must not run in a signal handler.
//!
//! The kernel does not give the registers of such a thread. But each call leaves its return address
//! on the stack, and the next call from the same frame overwrites that address. So if all the
//! return addresses of an earlier wait are still in place, the thread has made no other call from
//! any of those frames. If the thread is known to be inside some call, it is then inside the same
//! call as before.

use super::blocked::{self, BlockedStack};
use super::inspect::{call_returning_to, unwind_info};
use super::instruction::Call;
use super::step::StackMemory;
use super::{WORD, arch, modules, scratch, unloadable};
use crate::unwind::Frame;

/// The largest frame, in bytes, that [`RememberedStack::outer_frames`] can step through.
const LARGEST_FRAME: usize = 8 << 10;

/// The largest frame that is looked for when the callee is not known. It is small because every
/// return address within it must be looked up.
const SMALL_FRAME: usize = 512;

/// The frames of a thread while it was blocked, and the stack slots that held their return
/// addresses.
pub(crate) struct RememberedStack {
    /// Leaf first.
    frames: Vec<Frame>,
    /// For each frame whose return address was read from the stack: its index, and the slot's address.
    slots: Vec<(usize, usize)>,
}

impl RememberedStack {
    /// Walks the stack of a thread that is blocked at `pc` and `sp`, to at most `depth` frames.
    pub fn of_blocked(pc: usize, sp: usize, depth: usize) -> Self {
        let mut frames = vec![Frame::TRUNCATED; depth + 1];
        let mut stack = BlockedStack::new((pc, sp));
        let len = blocked::walk(&mut stack, &mut frames);
        frames.truncate(len);
        frames.shrink_to_fit();

        let mut reads = &stack.reads[..];
        let mut slot_of = |frame: &Frame| {
            let at = reads.iter().position(|&(_, word)| returns_to(word, *frame))?;
            let slot = reads[at].0;
            reads = &reads[at + 1..];
            Some(slot)
        };
        let callers = frames.iter().enumerate().skip(1);
        let slots = callers.filter_map(|(at, frame)| Some((at, slot_of(frame)?))).collect();
        Self { frames, slots }
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Whether the libraries of all these frames are still loaded. Another library at the same address
    /// may have the same return addresses, so the stack's memory cannot tell.
    pub fn are_loaded(frames: &[Frame]) -> bool {
        // SAFETY: `live` is false, for which `find_unloaded` requires nothing.
        unsafe { unloadable::find_unloaded(frames.iter().map(|it| it.module()), false) }.is_none()
    }

    /// Whether `running`, a stack of the thread while it ran, has its leaf in one of the outer
    /// functions of this stack.
    pub fn passes_through(&self, running: &[Frame]) -> bool {
        running.len() < self.frames.len() && self.frames.ends_with(running.get(1..).unwrap_or(&[]))
    }

    /// Compares the thread's stack with the remembered one. Gives the position in `slots` of the
    /// outermost return address that has changed, if any has.
    fn first_change(&self, stack: &mut BlockedStack) -> Option<usize> {
        let has_changed = |&(at, slot): &(usize, usize)| {
            !stack.word(slot).is_some_and(|word| returns_to(word, self.frames[at]))
        };
        // Read from the leaf, because the stack is copied in that direction.
        let changes: Vec<bool> = self.slots.iter().map(has_changed).collect();
        changes.iter().rposition(|&has_changed| has_changed)
    }

    /// Whether the stack reaches the root. A truncated one proves nothing: the return addresses
    /// near its leaf may stay in place after those calls have ended.
    fn is_whole(&self) -> bool {
        self.frames.last() != Some(&Frame::TRUNCATED) && !self.slots.is_empty()
    }

    /// Those of the `known` stacks whose return addresses are all still in place.
    ///
    /// There can be more than one if a call through a pointer has gone to different functions, and
    /// the later function's frames happen to leave the earlier one's return addresses alone.
    pub fn intact<T>(known: &[(Self, T)]) -> Vec<&(Self, T)> {
        // This only reads words and makes no walk, so it needs no registers.
        let stack = &mut BlockedStack::new((0, 0));
        known.iter().filter(|(it, _)| it.is_whole() && it.first_change(stack).is_none()).collect()
    }

    /// The outer frames that all these stacks share, leaf first.
    pub fn shared<'a>(all: impl Iterator<Item = &'a Self>) -> &'a [Frame] {
        let share = |a: &'a [Frame], b: &'a [Frame]| {
            let pairs = a.iter().rev().zip(b.iter().rev());
            &a[a.len() - pairs.take_while(|(a, b)| a == b).count()..]
        };
        all.map(Self::frames).reduce(share).unwrap_or_default()
    }

    /// The outer frames, leaf first, of a thread that is in a call which matches none of the
    /// `known` stacks. They are the frames that it still shares with one of those, and then as many
    /// inner calls as the machine code proves.
    pub fn outer_frames<'a>(known: impl Iterator<Item = &'a Self>, depth: usize) -> Vec<Frame> {
        let stack = &mut BlockedStack::new((0, 0));
        let changes = known.filter(|it| it.is_whole());
        let changes = changes.filter_map(|it| Some((it, it.first_change(stack)?)));
        let divergence = changes.max_by_key(|(it, change)| it.slots.len() - change);
        let Some((shared, next)) = divergence.and_then(|(it, change)| it.divergence(change, stack))
        else {
            return Vec::new();
        };
        let calls = std::iter::successors(next, |&call| next_call(call, stack));
        let mut frames: Vec<_> =
            calls.take(depth.saturating_sub(shared.len())).map(frame_of).collect();
        frames.reverse();
        frames.extend(shared);
        frames
    }

    /// Finds where the thread's stack has diverged from this one, given its [first
    /// change](Self::first_change). Gives the frames outside that point, and the first new call.
    fn divergence(
        &self,
        change: usize,
        stack: &mut BlockedStack,
    ) -> Option<(&[Frame], Option<Return>)> {
        // With a link register, each callee chooses where to save its return address, so a new
        // call's slot cannot be predicted.
        let can_descend = arch::SIGNAL_LINK.is_none();
        let function_of =
            |at: usize| Some(unwind_info(self.frames[at].address() as usize)?.function);

        // If the new word returns to the same function, that function has made another call.
        let (at, slot) = self.slots[change];
        if let Some(address) = stack.word(slot).map(arch::strip)
            && function_of(at)?.contains(&address.wrapping_sub(1))
        {
            return Some((&self.frames[at + 1..], can_descend.then_some(Return { address, slot })));
        }
        // Otherwise a call through a pointer, further out, has gone to another function, and the
        // unchanged slots below that call are stale.
        let is_computed = |&&(at, _): &&(usize, usize)| {
            call_returning_to(self.frames[at].address() as usize + 1) == Some(Call::Computed)
        };
        let &(at, slot) = self.slots[change + 1..].iter().find(is_computed)?;
        let old = function_of(at - 1)?;
        let mut fitting =
            calls_below(slot, SMALL_FRAME, |address| can_descend && !old.contains(&address), stack);
        Some((&self.frames[at..], fitting.pop().filter(|_| fitting.is_empty())))
    }
}

/// A return address, and where it is on the stack.
#[derive(Clone, Copy)]
struct Return {
    address: usize,
    slot: usize,
}

fn frame_of(Return { address, .. }: Return) -> Frame {
    let mut module = None;
    scratch::run(&mut |buffer| module = modules::loaded_at(address - 1, buffer));
    module.inspect(|module| module.note_frame());
    Frame::new(address - 1, module.map(|module| module.id))
}

fn returns_to(word: usize, frame: Frame) -> bool {
    arch::strip(word).wrapping_sub(1) as u64 == frame.address()
}

/// The call that the callee of `call` has made in turn. `None` unless the call instruction names
/// its callee.
fn next_call(call: Return, stack: &mut BlockedStack) -> Option<Return> {
    let Call::To(callee) = call_returning_to(call.address)? else { return None };
    let function = unwind_info(callee)?.function;
    calls_below(call.slot, LARGEST_FRAME, |address| function.contains(&address), stack).pop()
}

/// The return addresses within `reach` bytes below `slot` that `is_wanted` accepts, and whose
/// frames would end exactly at `slot`.
fn calls_below(
    slot: usize,
    reach: usize,
    is_wanted: impl Fn(usize) -> bool,
    stack: &mut BlockedStack,
) -> Vec<Return> {
    let fitting = |inner: usize| {
        let address = stack.word(inner).filter(|word| is_wanted(word.wrapping_sub(1)))?;
        call_returning_to(address)?;
        let size = unwind_info(address - 1)?.least_size(address - 1)?;
        (inner + size == slot).then_some(Return { address, slot: inner })
    };
    (slot.saturating_sub(reach)..slot).step_by(WORD).filter_map(fitting).collect()
}

#[cfg(test)]
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[path = "tests/remembered.rs"]
mod tests;
