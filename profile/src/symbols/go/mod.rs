//! Reads the function table that Go's linker leaves in every program, also in a stripped one.
//!
//! The runtime needs this table, `.gopclntab`, for its own tracebacks. For each function it has a record
//! with the name, and offsets of tables that give a value for each instruction: the file, the line, the
//! inlined call and the size of the frame. `find` locates it in an ELF file. The layouts are those of
//! `runtime/symtab.go` in Go 1.18 and later.

mod find;

use std::ffi::CStr;
use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Endian, Endianness};

use crate::Line;

/// Offsets in a function's record, Go's `_func`, that all versions share.
mod field {
    pub const NAME: usize = 4;
    pub const SP_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

/// `FuncFlagTopFrame` and `FuncFlagSPWrite`.
const TOP_FRAME: u8 = 1;
const SP_WRITE: u8 = 2;

/// `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`: positions in the two lists that follow a record.
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE: usize = 3;

/// Real code has far fewer calls inlined at one address. This bounds the work on a damaged table.
const MOST_INLINED: usize = 256;

/// The offsets and sizes that changed in Go 1.20.
#[derive(Debug)]
struct Layout {
    magic: u32,
    /// A record ends with its flags, a spare byte and the length of its second list.
    record_size: usize,
    start_line: Option<usize>,
    /// These four describe an `inlinedCall`.
    call_size: usize,
    call_name: usize,
    call_site: usize,
    call_start_line: Option<usize>,
    /// Which word of `moduledata` is `gofunc`.
    function_data_word: usize,
}

static LAYOUTS: [Layout; 2] = [
    Layout {
        magic: 0xffff_fff0,
        record_size: 40,
        start_line: None,
        call_size: 20,
        call_name: 12,
        call_site: 16,
        call_start_line: None,
        function_data_word: 38,
    },
    Layout {
        magic: 0xffff_fff1,
        record_size: 44,
        start_line: Some(36),
        call_size: 16,
        call_name: 4,
        call_site: 8,
        call_start_line: Some(12),
        function_data_word: 40,
    },
];

/// Where the parts of Go's function table are in one ELF file. It holds only offsets, so each query
/// takes the file's bytes again. Addresses are the file's own.
#[derive(Clone, Copy, Debug)]
pub struct GoTable {
    layout: &'static Layout,
    endian: Endianness,
    /// The size of the smallest instruction, which is the unit of steps in the tables of values.
    quantum: u8,
    function_count: usize,
    /// The address from which the functions' starts are counted.
    text: u64,
    /// Whether the file has no code but Go's.
    pub(super) has_all_code: bool,
    // The rest are offsets in the file.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    /// Pairs of a function's start and its record's offset from here, and then the last one's end.
    functions: usize,
    /// What the offsets of the trees of inlined calls are counted from.
    function_data: Option<usize>,
}

/// What an unwinder needs to know about one address in Go code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoFrame<'a> {
    /// Such as `runtime.mcall`. Inlined calls are not considered.
    pub name: &'a str,
    /// The function's code, with the padding after it.
    pub range: Range<u64>,
    /// How far the stack pointer is below where it was at the function's first instruction. `None` in
    /// padding, and in C code that Go's linker has placed.
    pub sp_offset: Option<u32>,
    /// The function has no caller, as `runtime.goexit` has none.
    pub is_top_frame: bool,
    /// The function sets the stack pointer to another stack somewhere, and from there on `sp_offset`
    /// does not lead to its caller.
    pub writes_sp: bool,
}

impl GoTable {
    /// The frame at `address`, if that is in Go code. `elf` is what the table was found in. For a
    /// caller, pass an address inside the call instruction.
    pub fn frame_at<'a>(&self, elf: &'a [u8], address: u64) -> Option<GoFrame<'a>> {
        let function = self.function_at(elf, address)?;
        let flags = function.byte(self.layout.record_size - 3)?;
        let sp_offset = function.value(field::SP_TABLE, address);
        Some(GoFrame {
            name: self.name(elf, function.field(field::NAME)?)?,
            range: function.range,
            sp_offset,
            is_top_frame: flags & TOP_FRAME != 0,
            writes_sp: flags & SP_WRITE != 0,
        })
    }

    /// The calls that are inlined at `address`, innermost first, and then the function that holds them.
    pub fn lines_at<'a>(&self, elf: &'a [u8], address: u64) -> Option<Vec<Line<'a>>> {
        let function = self.function_at(elf, address)?;
        let name = self.name(elf, function.field(field::NAME)?)?;
        let start_line = self.layout.start_line.and_then(|at| function.field(at));
        let outer = function_line(name, start_line);
        // If the inlined calls cannot be read, the address's line may be of any of them.
        Some(function.lines(outer, address).unwrap_or_else(|| vec![outer]))
    }

    fn function_at<'a>(&self, elf: &'a [u8], address: u64) -> Option<Function<'_, 'a>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            match self.start_of(elf, middle)? <= offset {
                true => low = middle,
                false => high = middle,
            }
        }
        let (start, end) = (self.start_of(elf, low)?, self.start_of(elf, low + 1)?);
        let record = self.u32_at(elf.get(self.functions..)?, low * 8 + 4)?;
        let record = elf.get(self.functions..)?.get(record as usize..)?;
        let range = self.text.checked_add(start.into())?..self.text.checked_add(end.into())?;
        // A record starts with its function's start.
        let is_sound = range.contains(&address) && self.u32_at(record, 0)? == start;
        is_sound.then_some(Function { table: self, elf, record, range })
    }

    /// Where the function at this position starts, counted from `text`.
    fn start_of(&self, elf: &[u8], position: usize) -> Option<u32> {
        self.u32_at(elf.get(self.functions..)?, position.checked_mul(8)?)
    }

    fn name<'a>(&self, elf: &'a [u8], offset: u32) -> Option<&'a str> {
        string_at(elf.get(self.names..)?, offset)
    }

    fn u32_at(&self, bytes: &[u8], offset: usize) -> Option<u32> {
        Some(self.endian.read_u32(*bytes.get(offset..)?.first_chunk()?))
    }
}

/// One function of the table.
struct Function<'t, 'a> {
    table: &'t GoTable,
    elf: &'a [u8],
    /// From the start of its record to the end of the file.
    record: &'a [u8],
    range: Range<u64>,
}

impl<'a> Function<'_, 'a> {
    /// The lines at `address`, where `outer` names this function.
    fn lines(&self, outer: Line<'a>, mut address: u64) -> Option<Vec<Line<'a>>> {
        let (table, layout) = (self.table, self.table.layout);
        let has_indexes = self.field(field::TABLE_COUNT)? as usize > INLINE_INDEX_TABLE;
        let indexes = has_indexes.then_some(layout.record_size + 4 * INLINE_INDEX_TABLE);
        let (mut lines, mut inner_index) = (Vec::new(), u32::MAX);
        while let Some(index) = indexes.and_then(|field| self.value(field, address)) {
            // The compiler lists a call before those that are inlined into it.
            if index >= inner_index || lines.len() == MOST_INLINED {
                return None;
            }
            let call =
                self.inline_tree()?.get((index as usize).checked_mul(layout.call_size)?..)?;
            let name = table.name(self.elf, table.u32_at(call, layout.call_name)?)?;
            let start_line = layout.call_start_line.and_then(|at| table.u32_at(call, at));
            lines.push(self.with_place(function_line(name, start_line), address)?);
            address = self.range.start.checked_add(table.u32_at(call, layout.call_site)?.into())?;
            inner_index = index;
        }
        lines.push(self.with_place(outer, address)?);
        Some(lines)
    }

    /// `line` with the file and the line of the innermost call at `address`.
    fn with_place(&self, line: Line<'a>, address: u64) -> Option<Line<'a>> {
        let table = self.table;
        let file = self.field(field::UNIT)?.checked_add(self.value(field::FILE_TABLE, address)?)?;
        let file = table.u32_at(self.elf.get(table.units..)?, (file as usize).checked_mul(4)?)?;
        let file = string_at(self.elf.get(table.files..)?, file)?;
        Some(Line { file, line: self.value(field::LINE_TABLE, address)?.into(), ..line })
    }

    fn inline_tree(&self) -> Option<&'a [u8]> {
        let size = self.table.layout.record_size;
        let position = (self.field(field::TABLE_COUNT)? as usize).checked_add(INLINE_TREE)?;
        let offset = self.table.u32_at(self.record.get(size..)?, position.checked_mul(4)?)?;
        let has_tree = usize::from(self.byte(size - 1)?) > INLINE_TREE;
        self.elf.get(self.table.function_data.filter(|_| has_tree)?..)?.get(offset as usize..)
    }

    /// The value at `address` in the table whose offset is in `field`. `None` if it has none, or if
    /// that is negative.
    ///
    /// A table is a series of pairs: a change of the value, and the length of the code that has it.
    fn value(&self, field: usize, address: u64) -> Option<u32> {
        let offset = self.field(field).filter(|&offset| offset != 0)?;
        let pairs = self.elf.get(self.table.values..)?.get(offset as usize..)?;
        let mut pairs = EndianSlice::new(pairs, LittleEndian);
        let (mut value, mut end) = (-1_i32, self.range.start);
        loop {
            let change = u32::try_from(pairs.read_uleb128().ok()?).ok()?;
            if change == 0 && end != self.range.start {
                return None;
            }
            // The sign is in the lowest bit.
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = pairs.read_uleb128().ok()?.checked_mul(self.table.quantum.into())?;
            end = end.checked_add(length)?;
            if address < end {
                return value.try_into().ok();
            }
        }
    }

    fn field(&self, offset: usize) -> Option<u32> {
        self.table.u32_at(self.record, offset)
    }

    fn byte(&self, offset: usize) -> Option<u8> {
        self.record.get(offset).copied()
    }
}

fn function_line(name: &str, start_line: Option<u32>) -> Line<'_> {
    Line { system_name: name, start_line: start_line.unwrap_or(0).into(), ..Line::new(name) }
}

/// One of `strings`, which each end with a zero. `None` if none starts at `offset`.
fn string_at(strings: &[u8], offset: u32) -> Option<&str> {
    let (before, rest) = strings.split_at_checked(offset as usize)?;
    let string = CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()?;
    (before.last().is_none_or(|&byte| byte == 0) && !string.is_empty()).then_some(string)
}
