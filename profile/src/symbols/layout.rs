//! Relates addresses in a process to the addresses that a file's symbols use.
//!
//! A mapping knows its offset in the file, which is not its address in the file's own numbering:
//! the two differ in programs that are not position-independent and in all that lld links.

use object::{Object, ObjectKind, ObjectSegment};

use super::module::Module;

/// A `PT_LOAD` program header.
#[derive(Clone, Copy)]
struct Segment {
    address: u64,
    size: u64,
    offset: u64,
    size_in_file: u64,
    align: u64,
    executable: bool,
}

/// Where a file's code is in a mapping, wherever a process has that mapping.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    /// The process has the file's own addresses.
    Fixed,
    /// The mapping starts at this address of the file.
    StartsAt(u64),
}

impl Placement {
    /// `None` if the file has no code that could have been placed so.
    pub fn of(elf: &object::File<'_>, module: &Module<'_>) -> Option<Self> {
        if elf.kind() == ObjectKind::Executable {
            return Some(Self::Fixed);
        }
        address_of_start(&segments_of(elf), module.file_offset, module.size()).map(Self::StartsAt)
    }

    /// What to subtract from an address in the process to get the file's address.
    pub fn bias(self, module: &Module<'_>) -> u64 {
        match self {
            Self::Fixed => 0,
            Self::StartsAt(address) => module.start.wrapping_sub(address),
        }
    }
}

fn segments_of(elf: &object::File<'_>) -> Vec<Segment> {
    elf.segments()
        .map(|segment| Segment {
            address: segment.address(),
            size: segment.size(),
            offset: segment.file_range().0,
            size_in_file: segment.file_range().1,
            align: segment.align(),
            executable: segment.permissions().executable(),
        })
        .collect()
}

/// The file's address for the first byte of the mapping.
fn address_of_start(segments: &[Segment], file_offset: u64, size: u64) -> Option<u64> {
    let code = || segments.iter().filter(|segment| segment.executable);
    let covers = |start: u64, segment: &Segment| {
        start.saturating_add(size) >= segment.address.saturating_add(segment.size)
    };

    // Some profilers give one mapping for the whole image.
    let base = segments.first().map(|first| first.address.wrapping_sub(first.offset))?;
    if file_offset == 0 && code().next().is_some() && code().all(|segment| covers(base, segment)) {
        return Some(base);
    }

    // Neighbouring segments can share a page of the file, so the largest overlap decides.
    if code().all(|segment| segment.size_in_file == segment.size) {
        let overlap = |segment: &Segment| {
            let end = segment.offset.saturating_add(segment.size);
            end.min(file_offset.saturating_add(size))
                .saturating_sub(segment.offset.max(file_offset))
        };
        let segment = code().filter(|segment| overlap(segment) > 0).max_by_key(|s| overlap(s))?;
        return Some(segment.address.wrapping_sub(segment.offset).wrapping_add(file_offset));
    }

    // A debug file keeps its segments' addresses and sizes but not their offsets. An offset and an
    // address are congruent modulo the alignment, which tells how far before the segment the
    // mapping began.
    let mut fitting = code().filter_map(|segment| {
        let lead = segment.address.wrapping_sub(file_offset).checked_rem(segment.align)?;
        let start = segment.address.checked_sub(lead)?;
        let spare = size.checked_sub(lead.checked_add(segment.size)?)?;
        (spare < segment.align).then_some(start)
    });
    fitting.next().filter(|_| fitting.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn segment(address: u64, offset: u64, size: u64, executable: bool) -> Segment {
        Segment { address, size, offset, size_in_file: size, align: 0x1000, executable }
    }

    #[test]
    fn a_binary_and_its_debug_file_place_each_kind_of_mapping_alike() {
        // As lld lays out a small library: the code shares the file's first page with the headers.
        let binary = [segment(0, 0, 0x5f0, false), segment(0x15f0, 0x5f0, 0x1200, true)];
        let debug = binary.map(|segment| Segment { offset: 0, size_in_file: 0, ..segment });
        for segments in [binary, debug] {
            assert_eq!(address_of_start(&segments, 0, 0x2000), Some(0x1000), "whole pages");
            assert_eq!(
                address_of_start(&segments, 0x5f0, 0x1200),
                Some(0x15f0),
                "the exact segment"
            );
            assert_eq!(address_of_start(&segments, 0, 0x5000), Some(0), "the whole image");
            assert_eq!(address_of_start(&segments, 0x9000, 0x8000), None, "another file's");
        }
        assert_eq!(address_of_start(&binary, 0x1000, 0x1000), Some(0x2000), "a part of the code");
        assert_eq!(
            address_of_start(&debug, 0x1000, 0x1000),
            None,
            "a part, with no offsets to go by"
        );
    }
}
