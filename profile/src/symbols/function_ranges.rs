//! Tells where each function starts and ends, from the unwind table that even a stripped file has.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, ParsedEhFrameHdr,
    RunTimeEndian, UnwindSection,
};
use object::{Object, ObjectSection};

use super::buffer::Buffer;

type Bytes<'a> = EndianSlice<'a, RunTimeEndian>;

/// The functions that an ELF file's `.eh_frame` describes. Addresses are the file's own.
#[derive(Debug)]
pub struct FunctionRanges<'a> {
    entries: EhFrame<Bytes<'a>>,
    entries_address: u64,
    bases: BaseAddresses,
    index: Index<'a>,
}

#[derive(Debug)]
enum Index<'a> {
    /// The sorted table in `.eh_frame_hdr`.
    Linked(ParsedEhFrameHdr<Bytes<'a>>),
    /// Each function's start and end, in order. GCC links static programs without that table.
    Built(Buffer<(u64, u64)>),
}

impl<'a> FunctionRanges<'a> {
    /// The table in the bytes of an ELF file, if it has one. All of it is read only if the file has no
    /// `.eh_frame_hdr`.
    pub fn find(elf: &'a [u8]) -> Option<Self> {
        let file = object::File::parse(elf).ok()?;
        let endian =
            if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let word_size = if file.is_64() { 8 } else { 4 };
        let section = |name| {
            let section = file.section_by_name(name)?;
            Some((section.address(), section.data().ok().filter(|data| !data.is_empty())?))
        };
        let (entries_address, data) = section(".eh_frame")?;
        let mut entries = EhFrame::new(data, endian);
        entries.set_address_size(word_size);
        let (header_address, header) = section(".eh_frame_hdr").unwrap_or_default();
        let bases =
            BaseAddresses::default().set_eh_frame(entries_address).set_eh_frame_hdr(header_address);
        // gimli multiplies the number of rows unchecked.
        let is_sound = |parsed: &ParsedEhFrameHdr<_>| {
            let rows = parsed.table().and_then(|table| table.iter(&bases).size_hint().1);
            rows.is_some_and(|rows| rows <= header.len())
        };
        let parsed = EhFrameHdr::new(header, endian).parse(&bases, word_size).ok().filter(is_sound);
        let index = parsed.map_or_else(|| Index::Built(list(&entries, &bases)), Index::Linked);
        Some(Self { entries, entries_address, bases, index })
    }

    /// The function around `address`. A part that the compiler has moved away, such as the cold
    /// paths, counts as a function of its own.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let (start, end) = match &self.index {
            Index::Linked(header) => {
                let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                let offset =
                    EhFrameOffset(entry.checked_sub(self.entries_address)?.try_into().ok()?);
                let entry = self
                    .entries
                    .fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset)
                    .ok()?;
                (entry.initial_address(), entry.end_address())
            }
            Index::Built(all) => *all[..all.partition_point(|it| it.0 <= address)].last()?,
        };
        Some(start..end).filter(|range| range.contains(&address))
    }
}

fn list(entries: &EhFrame<Bytes<'_>>, bases: &BaseAddresses) -> Buffer<(u64, u64)> {
    let (mut all, mut entries) = (Buffer::default(), entries.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
        {
            all.push((entry.initial_address(), entry.end_address()));
        }
    }
    all.sort_unstable();
    all
}
