//! This process as a [`ProcessMemory`]. Any context, if the stack's reads are.

use super::inspect::has_unwind_table;
use super::process_memory::{Code, ProcessMemory};
use super::step::StackMemory;
use super::{memory, modules};

/// This process's code, and one of its stacks.
pub struct OwnMemory<'a, S> {
    stack: &'a mut S,
}

impl<'a, S> OwnMemory<'a, S> {
    pub fn new(stack: &'a mut S) -> Self {
        Self { stack }
    }
}

impl<S: StackMemory> ProcessMemory for OwnMemory<'_, S> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        self.stack.word(address)
    }

    fn read_code(&mut self, address: usize, buffer: &mut [u8]) -> usize {
        match modules::last_at(address).and_then(|module| module.image.read(address, buffer)) {
            Some(()) => buffer.len(),
            None => memory::read_some(address, buffer),
        }
    }

    fn code_at(&mut self, address: usize) -> Option<Code> {
        modules::last_at(address).map(|_| Code::File)
    }

    fn has_table(&mut self, address: usize) -> bool {
        has_unwind_table(address)
    }

    fn pointer_at(&mut self, address: usize) -> Option<usize> {
        memory::word(address)
    }
}
