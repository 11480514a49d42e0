//! The memory of the process whose stack is unwound, which may be this one or another. Everything
//! here runs in any context, if the [`ProcessMemory`] does.

use super::arch::code;
use super::instruction::Call;

/// Where the code at an address comes from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Code {
    /// A program, a library or the vDSO.
    File,
    /// Any other executable memory.
    Generated,
}

/// What a step from one frame to its caller may ask about a process. Any address may be junk.
pub trait ProcessMemory {
    /// The word of the stack at `address`.
    fn stack_word(&mut self, address: usize) -> Option<usize>;

    /// Fills as much of `buffer` as can be read from `address` on, and gives how many bytes that was.
    fn read_code(&mut self, address: usize, buffer: &mut [u8]) -> usize;

    /// What kind of code is at `address`, or `None` if there is none.
    fn code_at(&mut self, address: usize) -> Option<Code>;

    /// Whether an unwind table covers `address`, which is in a file's code.
    fn has_table(&mut self, address: usize) -> bool;

    /// The pointer at `address` in a file's data, such as an entry of its global offset table. Without
    /// it, a call through that pointer counts as [`Call::Computed`].
    fn pointer_at(&mut self, _address: usize) -> Option<usize> {
        None
    }
}

/// The call instruction just before `address`. `None` if there is none, or the code cannot be read.
pub fn call_returning_to(address: usize, memory: &mut impl ProcessMemory) -> Option<Call> {
    let mut before = [0; code::BEFORE];
    if memory.read_code(address.checked_sub(code::BEFORE)?, &mut before) < code::BEFORE {
        return None;
    }
    code::call_before(before, address, |slot| memory.pointer_at(slot))
}

/// A function that reads the 32-bit instruction at an address, and asks `memory` for many at a time.
pub(super) fn instruction_reader(
    memory: &mut impl ProcessMemory,
) -> impl FnMut(usize) -> Option<u32> {
    const BLOCK: usize = 128;

    let (mut block, mut start, mut length) = ([0; BLOCK], usize::MAX, 0);
    move |address| {
        if address / BLOCK * BLOCK != start {
            start = address / BLOCK * BLOCK;
            length = memory.read_code(start, &mut block);
        }
        block.get(address - start..length)?.first_chunk().copied().map(u32::from_le_bytes)
    }
}
