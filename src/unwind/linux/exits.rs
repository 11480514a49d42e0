//! Reads from a function's machine code how it can end: by a return, or by a tail call.
//! Any context.
//!
//! The code is searched for byte patterns rather than decoded, so each match is checked against the
//! unwind tables. That takes microseconds, and callers should cache the answers.

use std::ops::Range;

use super::arch::code;
use super::inspect::unwind_info;
use super::instruction::Exit;
use super::{WORD, memory, modules};

/// How many functions are searched for a chain of tail calls.
const MAX_FUNCTIONS: usize = 16;

/// A longer function is not searched.
const MAX_FUNCTION_BYTES: usize = 64 << 10;

/// How much code is read at once. It is little, because the thread's stack may be small.
const CHUNK: usize = 128;

/// Whether a call of `from` can arrive at `to` by nothing but jumps to fixed addresses.
pub fn leads_to(from: usize, to: usize) -> bool {
    let mut starts = [through_stub(from); MAX_FUNCTIONS];
    let (mut searched, mut count) = (0, 1);
    while searched < count && !starts[..count].contains(&to) {
        let function = function_starting_at(starts[searched]).unwrap_or(0..0);
        searched += 1;
        for_each_exit(function.clone(), &mut |_, exit| {
            let Exit::Jump(target) = exit else { return };
            if function.contains(&target) || count == MAX_FUNCTIONS {
                return;
            }
            let target = if target == to { to } else { through_stub(target) };
            if !starts[..count].contains(&target) && function_starting_at(target).is_some() {
                starts[count] = target;
                count += 1;
            }
        });
    }
    starts[..count].contains(&to)
}

/// Whether the function has no return instruction, so that it can only end in a tail call.
pub fn never_returns(function: Range<usize>) -> bool {
    let mut returns = false;
    let searched = for_each_exit(function, &mut |address, exit| {
        returns = returns || (exit == Exit::Return && !has_frame_at(address));
    });
    searched.is_some() && !returns
}

/// Whether the function has more than its return address on the stack at this instruction. That is
/// false at the function's entry and at a real return instruction.
pub fn has_frame_at(address: usize) -> bool {
    unwind_info(address).and_then(|it| it.least_size(address)).is_some_and(|size| size > WORD)
}

/// The function that a call of `address` reaches. That is `address` itself, unless it is a PLT
/// entry. That may lead to a second, such as an interposer's export.
pub fn through_stub(address: usize) -> usize {
    let follow = |address| {
        let mut bytes = [0; code::STUB];
        let slot = read_code(address, &mut bytes).and_then(|()| code::stub_slot(&bytes, address));
        slot.and_then(memory::word)
    };
    follow(address).map_or(address, |target| follow(target).unwrap_or(target))
}

pub fn read_code(address: usize, bytes: &mut [u8]) -> Option<()> {
    modules::last_at(address)?.image.read(address, bytes)
}

/// The addresses of the function, if one starts at `address`.
pub fn function_starting_at(address: usize) -> Option<Range<usize>> {
    modules::last_at(address)?;
    Some(unwind_info(address)?.function).filter(|it| it.start == address && !it.is_empty())
}

/// Visits everything that looks like a jump or a return, with its address. `None` if some of the
/// code could not be searched.
fn for_each_exit(function: Range<usize>, visit: &mut dyn FnMut(usize, Exit)) -> Option<()> {
    search_code(function, &mut |code, address| {
        code::exit_at(code, address).inspect(|&exit| visit(address, exit));
    })
}

/// Visits each address at which one of the function's instructions could start, with the code from
/// there on. `None` if some of the code could not be searched.
pub fn search_code(function: Range<usize>, visit: &mut dyn FnMut(&[u8], usize)) -> Option<()> {
    if function.len() > MAX_FUNCTION_BYTES {
        return None;
    }
    let mut buffer = [0; CHUNK + code::LONGEST_MATCH];
    for start in function.clone().step_by(CHUNK) {
        let bytes = &mut buffer[..(function.end - start).min(CHUNK + code::LONGEST_MATCH)];
        read_code(start, bytes)?;
        for offset in (0..bytes.len().min(CHUNK)).step_by(code::ALIGNMENT) {
            visit(&bytes[offset..], start + offset);
        }
    }
    Some(())
}
