//! The ring buffer into which the kernel writes the records of perf events.
//!
//! The kernel writes whole records, and then advances `data_head`. It never writes between `data_tail`
//! and `data_head`, and drops a record that does not fit elsewhere. We read that part, and then advance
//! `data_tail`. Both count bytes without wrapping, and each record is a whole number of words.
#![expect(unsafe_code, reason = "the buffer is memory that the kernel writes too")]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};
use nix::unistd::{SysconfVar, sysconf};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::record::{self, Header};

pub struct Ring {
    event: OwnedFd,
    /// A page with the two counters, and then the records.
    map: MmapRaw,
    /// The room for records, in words. It is a power of two.
    capacity: usize,
    /// The unread records as of the last [`refresh`](Self::refresh), counted in words.
    tail: u64,
    head: u64,
    /// What the kernel knows as `data_tail`.
    released: u64,
    /// Where the ring was last found full, so that records may be missing from there on.
    gap: u64,
}

/// A record, and what follows it.
pub struct Taken<'a> {
    pub words: &'a [u64],
    pub precedes_gap: bool,
    pub next_time: Option<u64>,
}

impl Ring {
    /// Gives `event` a buffer of `bytes`, which is a power of two and at least a page.
    pub fn new(event: OwnedFd, bytes: usize) -> io::Result<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.ok_or(io::ErrorKind::Unsupported)? as usize;
        let map = MmapOptions::new().len(page + bytes).map_raw(&event)?;
        Ok(Self { event, map, capacity: bytes / 8, tail: 0, head: 0, released: 0, gap: 0 })
    }

    pub fn event(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the callers pass the offset of an aligned word in the first page, which is mapped for
        // as long as `self` lives. The kernel reads and writes that word atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// Sees the records that have been written so far, and notes a gap after them if fewer bytes than
    /// `largest_record` are free.
    pub fn refresh(&mut self, largest_record: usize) {
        self.head = self.counter(offset_of!(perf_event_mmap_page, data_head)).load(Acquire) / 8;
        if self.capacity.saturating_sub((self.head - self.released) as usize) * 8 < largest_record {
            self.gap = self.head;
        }
    }

    /// Lets the kernel overwrite the records that have been read.
    pub fn release(&mut self) {
        self.released = self.tail;
        self.counter(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail * 8, Release);
    }

    /// The words from `start` to `end`, in two parts if they wrap around. The callers pass only
    /// positions between the last release and `head`.
    fn words(&self, start: u64, end: u64) -> (&[u64], &[u64]) {
        let length = ((end - start) as usize).min(self.capacity);
        let start = start as usize & (self.capacity - 1);
        let first = length.min(self.capacity - start);
        // SAFETY: the last `capacity` words of the map are the records', and both parts lie inside them.
        // `refresh` has acquired what the kernel wrote there. It does not write there again before
        // `release`, which cannot be called while `self` is borrowed.
        unsafe {
            let data = self.map.as_ptr().add(self.map.len()).cast::<u64>().sub(self.capacity);
            let part = |start, length| std::slice::from_raw_parts(data.add(start), length);
            (part(start, first), part(0, length - first))
        }
    }

    /// The time of the next record.
    pub fn next_time(&self) -> Option<u64> {
        let (first, second) = self.words(self.tail, self.head);
        let at = record::time_position(Header::of(*first.first()?))?;
        first.get(at).or_else(|| second.get(at - first.len())).copied()
    }

    /// Takes the next record. One that wraps around the end is put together in `scratch`.
    pub fn read<'a>(&'a mut self, scratch: &'a mut Vec<u64>) -> Option<Taken<'a>> {
        let length = Header::of(*self.words(self.tail, self.head).0.first()?).words.max(1);
        let (tail, head) = (self.tail, self.head);
        self.tail = head.min(tail + length as u64);
        let (first, second) = self.words(tail, self.tail);
        let words = if second.is_empty() {
            first
        } else {
            scratch.clear();
            scratch.extend(first.iter().chain(second));
            scratch
        };
        Some(Taken { words, precedes_gap: self.tail == self.gap, next_time: self.next_time() })
    }
}
