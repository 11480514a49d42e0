//! Parses a jitdump file: a header, and then a record for each function that is loaded or moved. A
//! record with a function's lines comes before the one that loads it.

use super::history::History;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER: usize = 40;
const RECORD_HEADER: usize = 16;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

/// The header's flag for times that are the processor's own count, and not `CLOCK_MONOTONIC`.
const PROCESSOR_CLOCK: u64 = 1;

/// V8 fills the header's padding with this. It adds the size of an ELF header to the address of each
/// line, because `perf inject` put the code after one.
const V8_PADDING: u32 = 0xdead_beef;
const ELF_HEADER: u64 = 64;

/// How many spaces in a function's name are tried as the start of its file.
const MAX_SPACES: usize = 4;

/// A record is written before it is read, so one that claims to be later than the read by more than
/// this many nanoseconds is on another clock.
const FUTURE: u64 = 60_000_000_000;

/// The times of the previous read of a file, and of this one.
#[derive(Clone, Copy)]
pub struct ReadTimes {
    pub previous: u64,
    pub now: u64,
}

/// The state between two reads of one file.
#[derive(Default)]
pub struct Parser {
    has_header: bool,
    has_other_clock: bool,
    is_v8: bool,
    /// The body of the last `DEBUG_INFO` record.
    debug_info: Vec<u8>,
}

impl Parser {
    /// Adds the records in `bytes` to `history`, and gives how far into the file they reach. That is
    /// beyond `bytes` if the first record is longer, and the file, which has `rest` bytes from the
    /// start of `bytes` on, holds all of it. `None` if this is no jitdump, or it is corrupt.
    pub fn parse(
        &mut self,
        bytes: &[u8],
        rest: u64,
        times: ReadTimes,
        history: &mut History,
    ) -> Option<u64> {
        if !self.has_header {
            return if bytes.len() < FILE_HEADER {
                Some(0)
            } else {
                self.header(Fields(bytes), rest)
            };
        }
        let mut done = 0;
        while let Some(mut record) = bytes.get(done..).map(Fields)
            && let (Some(kind), Some(size), Some(time)) = (record.u32(), record.u32(), record.u64())
        {
            let Some(length) = (size as usize).checked_sub(RECORD_HEADER) else {
                return (done > 0).then_some(done as u64);
            };
            // A name comes before the code, so the start of a very long record is enough.
            if length > record.0.len() && (done > 0 || u64::from(size) > rest) {
                break;
            }
            let is_monotonic = !self.has_other_clock && time <= times.now.saturating_add(FUTURE);
            let time = if is_monotonic { time } else { times.previous };
            self.record(kind, Fields(&record.0[..length.min(record.0.len())]), time, history);
            done += size as usize;
        }
        Some(done as u64)
    }

    fn header(&mut self, mut fields: Fields<'_>, rest: u64) -> Option<u64> {
        let (magic, _version, size) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (_machine, padding, _process) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let (_time, flags) = (fields.u64()?, fields.u64()?);
        self.has_header = true;
        self.has_other_clock = flags & PROCESSOR_CLOCK != 0;
        self.is_v8 = padding == V8_PADDING;
        (magic == MAGIC && (FILE_HEADER as u64..=rest).contains(&size.into()))
            .then_some(size.into())
    }

    /// Gives `None` for a record that is too short, which is then ignored.
    fn record(
        &mut self,
        kind: u32,
        mut fields: Fields<'_>,
        time: u64,
        history: &mut History,
    ) -> Option<()> {
        if kind == DEBUG_INFO {
            fields.0.clone_into(&mut self.debug_info);
            return Some(());
        }
        let (_process, thread_id, _mapped_at) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let (code, function) = match kind {
            LOAD => {
                let (start, size, _index) = (fields.u64()?, fields.u64()?, fields.u64()?);
                let name = fields.text()?;
                let lines = self.lines_of((start, size), name);
                let function = history.function(name, lines.into_iter().flatten());
                self.debug_info.clear();
                ((start, size), function)
            }
            MOVE => {
                let (from, to, size) = (fields.u64()?, fields.u64()?, fields.u64()?);
                ((to, size), history.function_starting_at(from)?)
            }
            _ => return None,
        };
        history.define(code, function, time, Some(thread_id));
        Some(())
    }

    /// The rows in `debug_info`, if that is sound and is about this function.
    fn lines_of<'a>(&'a self, code: (u64, u64), name: &'a [u8]) -> Option<Vec<Row<'a>>> {
        // Some versions of V8 write each file's name from memory that they have freed. Its length is
        // right, and a function's own name ends in ` FILE:LINE:COLUMN`.
        self.rows(code, None).or_else(|| {
            let up_to_file = name.rsplitn(3, |&byte| byte == b':').nth(2).filter(|_| self.is_v8)?;
            let mut spaces = memchr::memchr_iter(b' ', up_to_file).take(MAX_SPACES);
            spaces.find_map(|space| self.rows(code, Some(&up_to_file[space + 1..])))
        })
    }

    /// With `known_file`, each row's own name for its file is only required to be as long as that.
    fn rows<'a>(
        &'a self,
        (start, size): (u64, u64),
        known_file: Option<&'a [u8]>,
    ) -> Option<Vec<Row<'a>>> {
        /// Stands for the file of the row before.
        const SAME_FILE: &[u8] = b"\xff";

        let mut fields = Fields(&self.debug_info);
        fields.u64().filter(|&address| address == start)?;
        let shift = if self.is_v8 { ELF_HEADER } else { 0 };
        let (mut rows, mut file) = (Vec::new(), &b""[..]);
        for _ in 0..fields.u64()? {
            let (address, line, _column) = (fields.u64()?, fields.u32()?, fields.u32()?);
            if let Some(known) = known_file {
                (file, fields.0) = (known, fields.0.get(known.len()..)?.strip_prefix(&[0])?);
            } else if let name = fields.text()?
                && name != SAME_FILE
            {
                file = Some(name).filter(|_| !self.is_v8 || is_plain_text(name))?;
            }
            // Some writers add the size of an ELF header without saying so.
            let offset = address.checked_sub(start)?.saturating_sub(shift);
            let offset = Some(offset).filter(|it| it.saturating_sub(ELF_HEADER) <= size)?;
            rows.push((offset.try_into().ok()?, line, file));
        }
        Some(rows)
    }
}

/// An offset in a function, a line, and a file.
type Row<'a> = (u32, u32, &'a [u8]);

fn is_plain_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control))
}

/// The part of a record that has not been read yet. Numbers are in the machine's byte order.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_ne_bytes)
    }

    /// Text that ends with a zero byte.
    fn text(&mut self) -> Option<&'a [u8]> {
        let (text, rest) = self.0.split_at(memchr::memchr(0, self.0)?);
        self.0 = &rest[1..];
        Some(text)
    }
}
