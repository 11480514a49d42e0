//! The memory of a thread whose stack is unwound: a copy of its stack, or the process itself, and the
//! code in its files.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use stack_recorder::internal::unwind::{Code, ProcessMemory, is_signal_trampoline};

use super::image::Step;
use super::space::AddressSpace;

const PAGE: usize = 4096;

/// How much of a live stack one read takes. Most stacks fit.
const LIVE_BYTES: usize = 4 * PAGE;

/// Fills as much of `buffer` as the process of `thread` has from `address` on. Returns how much.
pub fn read_process(thread: u32, address: usize, buffer: &mut [u8]) -> usize {
    let remote = [RemoteIoVec { base: address, len: buffer.len() }];
    let local = &mut [IoSliceMut::new(buffer)];
    process_vm_readv(Pid::from_raw(thread as i32), local, &remote).unwrap_or(0)
}

/// Where the words of a stack come from.
#[derive(Clone, Copy)]
pub enum Stack<'a> {
    /// These bytes, which were at this address.
    Copy(usize, &'a [u8]),
    /// The process, as it is now.
    Live,
}

pub struct Memory<'a> {
    pub space: &'a AddressSpace,
    /// Set when a word of the stack could not be read.
    pub has_run_out: bool,
    /// `None` if the process is not there to be read.
    thread: Option<u32>,
    stack: Stack<'a>,
    /// The last read of a live stack, and its address.
    live: (usize, Vec<u8>),
}

fn word_at(address: usize, start: usize, bytes: &[u8]) -> Option<usize> {
    bytes.get(address.checked_sub(start)?..)?.first_chunk().copied().map(usize::from_ne_bytes)
}

impl<'a> Memory<'a> {
    pub fn new(thread: u32, space: &'a AddressSpace, stack: Stack<'a>) -> Self {
        Self { space, has_run_out: false, thread: Some(thread), stack, live: Default::default() }
    }

    /// For a copy of a stack from `sp` on, in a recording. Its thread's ID may be another's by now.
    pub fn recorded(space: &'a AddressSpace, sp: usize, copy: &'a [u8]) -> Self {
        Self { thread: None, ..Self::new(0, space, Stack::Copy(sp, copy)) }
    }

    /// How to get on from `address`, and what the process adds to its file's addresses there.
    pub fn step_at(&mut self, address: usize) -> Option<(Step, u64)> {
        let (_, region) = self.space.at(address as u64)?;
        let Some(file) = &region.file else { return Some((Step::NoTable, 0)) };
        let Some((image, open)) = file.image().zip(file.file.as_ref()) else {
            return Some((Step::NoTable, 0));
        };
        let (_, in_file) = image.address_of((address as u64).wrapping_sub(region.file_start))?;
        let step = image.step_at(in_file, open, || is_signal_trampoline(address, self));
        Some((step, (address as u64).wrapping_sub(in_file)))
    }
}

impl ProcessMemory for Memory<'_> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        let (start, bytes) = &mut self.live;
        let word = match self.stack {
            Stack::Copy(start, bytes) => word_at(address, start, bytes),
            Stack::Live => word_at(address, *start, bytes).or_else(|| {
                *start = address & !(PAGE - 1);
                bytes.resize(LIVE_BYTES, 0);
                let length = read_process(self.thread?, *start, bytes);
                bytes.truncate(length);
                word_at(address, *start, bytes)
            }),
        };
        self.has_run_out |= word.is_none();
        word
    }

    fn read_code(&mut self, address: usize, buffer: &mut [u8]) -> usize {
        let Some((_, region)) = self.space.at(address as u64) else { return 0 };
        let Some(image) = region.file.as_ref().and_then(|file| file.image()) else {
            return self.thread.map_or(0, |thread| read_process(thread, address, buffer));
        };
        let bytes = image.bytes_from((address as u64).wrapping_sub(region.file_start));
        let length = bytes.len().min(buffer.len());
        buffer[..length].copy_from_slice(&bytes[..length]);
        length
    }

    fn code_at(&mut self, address: usize) -> Option<Code> {
        let (_, region) = self.space.at(address as u64)?;
        Some(if region.file.is_some() { Code::File } else { Code::Generated })
    }

    fn has_table(&mut self, address: usize) -> bool {
        matches!(self.step_at(address), Some((Step::EhFrame(_) | Step::DebugFrame(_), _)))
    }
}
