//! Finds a function that has left the stack by a tail call, from the instruction that called it.
//! Any context.
//!
//! This needs no preparation, unlike a [`Mark`](super::Mark). But it learns nothing from a call
//! through a function pointer, and of a chain of tail calls it finds only the first function.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::arch::code;
use super::instruction::Call;
use super::{exits, inspect, modules};
use crate::hash;
use crate::unwind::Frame;

/// Reading the unwind tables takes microseconds, so answers are cached. An entry is the skipped frame,
/// or zero if none was skipped, and then that XOR the hash of (callee, caller). So the halves of two
/// racing stores match no question.
static ANSWERS: [[AtomicU64; 2]; 2048] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 2048];

/// The start of the function that `caller` called, if `callee` is in a different function. The
/// first has then jumped to the second.
#[inline]
pub(crate) fn skipped_between(callee: Frame, caller: Frame) -> Option<Frame> {
    caller.module()?;
    let pair = hash::mix(callee.to_bits(), caller.to_bits());
    let [answer, check] = &ANSWERS[pair as usize % ANSWERS.len()];
    let mut skipped = answer.load(Relaxed);
    if check.load(Relaxed) != skipped ^ pair {
        skipped = find_skipped(callee, caller).map_or(0, Frame::to_bits);
        answer.store(skipped, Relaxed);
        check.store(skipped ^ pair, Relaxed);
    }
    (skipped != 0).then_some(Frame::from_bits(skipped))
}

#[cold]
fn find_skipped(callee: Frame, caller: Frame) -> Option<Frame> {
    let (callee, return_address) = (callee.address() as usize, caller.address() as usize + 1);
    let target = match inspect::call_returning_to(return_address)? {
        Call::To(target) => exits::through_stub(target),
        Call::Computed => loaded_target(return_address, callee)?,
    };
    // Bytes that only look like a call do not lead to a function's first instruction.
    let function = exits::function_starting_at(target)?;
    let module = modules::last_at(target)?.id;
    (!function.contains(&callee)).then(|| Frame::new(target, Some(module)))
}

/// The target of a call through a register that holds a fixed address. A compiler makes such a call
/// when a loop calls another crate's function. Of the addresses that the caller loads into that register,
/// exactly one must be able to reach `callee` by jumps.
fn loaded_target(return_address: usize, callee: usize) -> Option<usize> {
    let mut before = [0; code::BEFORE];
    exits::read_code(return_address.wrapping_sub(code::BEFORE), &mut before)?;
    let register = code::called_register(before)?;
    let callee = inspect::unwind_info(callee)?.function.start;
    let (mut found, mut is_unique) = (None, true);
    let caller = inspect::unwind_info(return_address - 1)?.function;
    exits::search_code(caller, &mut |code, address| {
        if let Some(target) = code::address_loaded_at(code, address, register)
            && found != Some(target)
            && exits::leads_to(target, callee)
        {
            is_unique &= found.replace(target).is_none();
        }
    })?;
    found.filter(|_| is_unique).map(exits::through_stub)
}
