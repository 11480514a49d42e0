//! Finds a function that has left the stack by a tail call, from the instruction that called it.
//! Any context.
//!
//! This needs no preparation, unlike a [`Mark`](super::Mark). But it learns nothing from a call
//! through a register or a PLT, and of a chain of tail calls it finds only the first function.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::inspect;
use super::instruction::Call;
use crate::hash;
use crate::unwind::Frame;

/// Reading the unwind tables takes microseconds, so answers are cached. An entry's high half is
/// that of the hash of (callee, caller). Its low half is the distance from the caller to the
/// skipped function, or zero if none was skipped.
static ANSWERS: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; 2048];

/// The start of the function that `caller` called, if `callee` is in a different function. The
/// first has then jumped to the second.
#[inline]
pub(crate) fn skipped_between(callee: Frame, caller: Frame) -> Option<Frame> {
    let module = caller.module()?;
    let pair = hash::mix(callee.to_bits(), caller.to_bits());
    let entry = &ANSWERS[pair as usize % ANSWERS.len()];
    let mut known = entry.load(Relaxed);
    if known >> 32 != pair >> 32 {
        known =
            pair >> 32 << 32 | u64::from(distance_to_skipped(callee, caller).unwrap_or(0) as u32);
        entry.store(known, Relaxed);
    }
    let distance = known as u32 as i32;
    let start = (caller.address() as usize).wrapping_add_signed(distance as isize);
    (distance != 0).then(|| Frame::new(start, Some(module)))
}

#[cold]
fn distance_to_skipped(callee: Frame, caller: Frame) -> Option<i32> {
    let address = caller.address() as usize;
    let Call::To(target) = inspect::call_returning_to(address + 1)? else { return None };
    let function = inspect::unwind_info(target)?.function;
    // A PLT stub, or bytes that only look like a call, do not lead to a function's first
    // instruction.
    let is_skipped = function.start == target
        && !function.is_empty()
        && !function.contains(&(callee.address() as usize))
        && Some(super::modules::last_at(target)?.id) == caller.module();
    i32::try_from(target.wrapping_sub(address) as isize).ok().filter(|_| is_skipped)
}
