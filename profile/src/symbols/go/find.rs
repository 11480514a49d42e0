//! Finds Go's function table in an ELF file.
//!
//! The table's header does not say where the code or the trees of inlined calls are. The runtime's
//! `moduledata` does. A stripped file has no symbol for that, so it is found by its first word, which
//! points to the header.

use object::{Endian, Object, ObjectSection, ObjectSegment, RelocationTarget};

use super::{GoTable, LAYOUTS};

/// The sections that can hold the table. Before Go 1.26, a position-independent program has it among the
/// data that is relocated, and an external linker merges all of that into one section.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];

/// The sections that can hold `moduledata`: the first from Go 1.26 on.
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];

/// Which words of `moduledata` are `minpc`, `maxpc` and `text`.
const FIRST_PC_WORD: usize = 20;
const END_PC_WORD: usize = 21;
const TEXT_WORD: usize = 22;

/// How many of the words of `moduledata` are read.
const MODULE_WORDS: usize = 48;

/// How many places that look like a header, or like a pointer to it, are tried. This bounds the work on a
/// damaged file.
const MOST_TRIES: usize = 8;

/// The most bytes that follow Go's last function if no other code does.
const LONGEST_PADDING: u64 = 64;

type Module = [u64; MODULE_WORDS];

impl GoTable {
    /// The table in the bytes of an ELF file, if Go 1.18 or later has built it. This builds no index,
    /// but it may search a section or two, so keep the result.
    pub fn find(elf: &[u8]) -> Option<Self> {
        let file = object::File::parse(elf).ok()?;
        let module_section = MODULE_SECTIONS.iter().find_map(|name| file.section_by_name(name))?;
        let section = TABLE_SECTIONS.iter().find_map(|name| file.section_by_name(name))?;
        let search = Search { elf, file: &file, module_section };
        let (data, in_file) = (section.data().ok()?, section.file_range()?.0);
        let offsets = (0..data.len()).step_by(search.word_size());
        let headers = offsets.filter_map(|offset| {
            let table = search.header(&data[offset..], in_file as usize + offset)?;
            Some((table, section.address().checked_add(offset as u64)?))
        });
        let end = section.address().saturating_add(section.size());
        headers.take(MOST_TRIES).find_map(|(table, address)| {
            search.modules(address).find_map(|module| search.complete(table, &module, end))
        })
    }
}

struct Search<'a> {
    elf: &'a [u8],
    file: &'a object::File<'a>,
    module_section: object::Section<'a, 'a>,
}

impl Search<'_> {
    /// What the header says, if `bytes` start with one. They are at `offset` in the file.
    fn header(&self, bytes: &[u8], offset: usize) -> Option<GoTable> {
        let (&magic, rest) = bytes.split_first_chunk()?;
        let endian = self.file.endianness();
        let layout = LAYOUTS.iter().find(|layout| layout.magic == endian.read_u32(magic))?;
        let (&[0, 0, quantum @ 1..=4, word_size], words) = rest.split_first_chunk()? else {
            return None;
        };
        let number = |index| {
            let number = usize::try_from(self.word(words, index)?).ok()?;
            (number < bytes.len() && usize::from(word_size) == self.word_size()).then_some(number)
        };
        Some(GoTable {
            layout,
            endian,
            quantum,
            function_count: number(0).filter(|&count| count <= bytes.len() / 8)?,
            names: offset + number(3)?,
            units: offset + number(4)?,
            files: offset + number(5)?,
            values: offset + number(6)?,
            functions: offset + number(7)?,
            text: 0,
            has_all_code: false,
            function_data: None,
        })
    }

    /// The words at each place that starts with a pointer to `header`.
    fn modules(&self, header: u64) -> impl Iterator<Item = Module> {
        let (data, size) = (self.module_section.data().unwrap_or_default(), self.word_size());
        let starts = (0..data.len() / size).filter(move |&at| self.word(data, at) == Some(header));
        let in_place = starts
            .map(move |start| std::array::from_fn(|at| self.word(data, start + at).unwrap_or(0)));

        // lld leaves pointers zero in the file, and has their values only in the relocations.
        let starts = self.relocated().filter(move |&(_, value)| value == header);
        let relocated = starts.map(move |(start, _)| {
            let mut module = [0; MODULE_WORDS];
            for (place, value) in self.relocated() {
                let index = usize::try_from(place.wrapping_sub(start) / size as u64).ok();
                if let Some(word) = index.and_then(|index| module.get_mut(index)) {
                    *word = value;
                }
            }
            module
        });
        in_place.take(MOST_TRIES).chain(relocated.take(MOST_TRIES))
    }

    /// The address and the value of each pointer that the dynamic loader fills in.
    fn relocated(&self) -> impl Iterator<Item = (u64, u64)> {
        let relocations = self.file.dynamic_relocations().into_iter().flatten();
        relocations
            .filter(|(_, relocation)| relocation.target() == RelocationTarget::Absolute)
            .map(|(place, relocation)| (place, relocation.addend() as u64))
    }

    /// Adds to `table` what `module` says, if the two agree on where the code starts and ends. The
    /// table's section ends at the address `section_end`.
    fn complete(&self, table: GoTable, module: &Module, section_end: u64) -> Option<GoTable> {
        let text = module[TEXT_WORD];
        let start_of = |position| text.checked_add(table.start_of(self.elf, position)?.into());
        let code = start_of(0)?..start_of(table.function_count)?;
        if code != (module[FIRST_PC_WORD]..module[END_PC_WORD]) {
            return None;
        }
        // From Go 1.26 on, the word after `gofunc` is the table's end, which finds it in any layout.
        let later_words = &module[table.layout.function_data_word..];
        let before_end = later_words.windows(2).find(|pair| pair[1] == section_end);
        let before_end =
            before_end.filter(|_| self.module_section.name() == Ok(MODULE_SECTIONS[0]));
        let function_data = self.offset_of(before_end.unwrap_or(later_words)[0]);
        // An external linker puts C's start-up code first.
        let has_all_code = self.file.section_by_name(".text").is_some_and(|section| {
            section.address() == text
                && section.size().saturating_sub(code.end - text) <= LONGEST_PADDING
        });
        Some(GoTable { text, has_all_code, function_data, ..table })
    }

    fn offset_of(&self, address: u64) -> Option<usize> {
        self.file.segments().find_map(|segment| {
            let (offset, size) = segment.file_range();
            let inside = address.checked_sub(segment.address()).filter(|&inside| inside < size)?;
            offset.checked_add(inside)?.try_into().ok()
        })
    }

    fn word(&self, words: &[u8], index: usize) -> Option<u64> {
        let (bytes, endian) = (words.get(index * self.word_size()..)?, self.file.endianness());
        Some(match self.file.is_64() {
            true => endian.read_u64(*bytes.first_chunk()?),
            false => endian.read_u32(*bytes.first_chunk()?).into(),
        })
    }

    fn word_size(&self) -> usize {
        if self.file.is_64() { 8 } else { 4 }
    }
}
