//! Works out the link register of a blocked thread on AArch64, which the kernel does not tell. This
//! allocates, so it must not run in a signal handler.
//!
//! A function that calls no other keeps its return address in that register. libc's `syscall`, in
//! which Rust's locks wait, is such a function. But its caller has saved its own return address on
//! the stack, and the `bl` instruction before that address names the caller. So a word on the stack
//! is accepted if it returns from a function that calls the leaf, and if that function's frame
//! would put its return address in this very slot.

use super::WORD;
use super::arch::code::{self, Branch};
use super::arch::strip;
use super::exits::{read_code, through_stub};
use super::inspect::{call_returning_to, unwind_info};
use super::instruction::Call;
use super::rule::Base;
use super::step::StackMemory;

/// The largest frame that is looked for. Functions that make system calls have small ones.
const REACH: usize = 1024;

/// How many functions in a row may have ended in a jump to the next.
const TAIL_CALLS: usize = 2;

/// How many bytes of a function are searched.
const LONGEST: usize = 32 << 10;

/// Where the leaf at `pc` and `sp` returns to, if exactly one function fits as its caller. If that
/// function calls the leaf in several places, there is no telling which call was made. The second
/// result is then the function's first instruction, to be shown in place of the call.
pub fn find_link(
    pc: usize,
    sp: usize,
    stack: &mut impl StackMemory,
) -> Option<(usize, Option<usize>)> {
    let leaf = unwind_info(pc).filter(|leaf| leaf.rule.base() == Some(Base::Sp))?;
    let sp = sp.checked_add(leaf.rule.offset())?;
    let mut fitting: Vec<(usize, usize)> = Vec::new();
    for height in (0..REACH).step_by(WORD) {
        let Some(word) = stack.word(sp.wrapping_add(height)) else { break };
        let Some(Call::To(called)) = call_returning_to(strip(word)) else { continue };
        each_call_of(leaf.function.start, called, TAIL_CALLS, &mut |function, link| {
            if return_slot_height(link - 1) == Some(height) {
                fitting.push((function, link));
            }
        });
    }
    let &(function, link) = fitting.first()?;
    let instead = fitting.iter().any(|other| other.1 != link).then_some(function);
    fitting.iter().all(|other| other.0 == function).then_some((link, instead))
}

/// How far above its stack pointer the function at `address` has its return address.
fn return_slot_height(address: usize) -> Option<usize> {
    let info = unwind_info(address).filter(|it| !it.rule.returns_by_link())?;
    info.least_size(address)?.checked_sub(WORD + info.rule.return_distance())
}

/// Gives `found` each call of `leaf` in the function that is entered at `entry`, and in those that it
/// jumps to: the function's first instruction, and where the call returns to.
fn each_call_of(leaf: usize, entry: usize, jumps: usize, found: &mut dyn FnMut(usize, usize)) {
    let Some(function) = unwind_info(through_stub(entry)).map(|it| it.function) else { return };
    let mut bytes = vec![0; function.len().min(LONGEST)];
    if read_code(function.start, &mut bytes).is_none() {
        return;
    }
    for (next, branch) in code::branches(&bytes, function.start) {
        match branch {
            Branch::Call(to) if through_stub(to) == leaf => found(function.start, next),
            Branch::Jump(to) if jumps > 0 && !function.contains(&to) => {
                each_call_of(leaf, to, jumps - 1, found);
            }
            _ => {}
        }
    }
}
