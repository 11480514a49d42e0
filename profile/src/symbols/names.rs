//! The finished names of some addresses in one module, with each string and function stored once.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::buffer::Buffer;
use super::demangle::demangle;
use crate::Line;
use crate::profile::table::widen;
use crate::profile::{FunctionRow, LineRow};

/// The number of the empty string.
pub(super) const EMPTY: u32 = 0;

#[derive(Clone)]
pub(super) struct Names {
    text: Buffer<u8>,
    strings: Table<StringRow>,
    functions: Table<FunctionRow>,
    lines: Buffer<LineRow>,
    addresses: Table<AddressRow>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct StringRow {
    start: usize,
    len: u32,
    /// The demangled form of this string, or [`EMPTY`] until that is asked for.
    demangled: u32,
}

#[derive(Clone, Copy)]
struct AddressRow {
    address: u64,
    first_line: u32,
    line_count: u32,
    /// What was last given to [`Names::touch`].
    last_use: u64,
}

impl Default for Names {
    fn default() -> Self {
        let (text, strings, functions, lines, addresses, hasher) = Default::default();
        let mut names = Self { text, strings, functions, lines, addresses, hasher };
        names.intern("");
        names
    }
}

impl Names {
    pub fn intern(&mut self, string: &str) -> u32 {
        let (text, hash) = (&mut self.text, self.hasher.hash_one(string));
        let is_same = |row: &StringRow| &text[row.start..][..row.len as usize] == string.as_bytes();
        self.strings.find(hash, is_same).unwrap_or_else(|| {
            let row = StringRow { start: text.len(), len: number(string.len()), demangled: EMPTY };
            text.extend_from_slice(string.as_bytes());
            self.strings.add(hash, row)
        })
    }

    pub fn string(&self, id: u32) -> &str {
        let row = self.strings.rows[id as usize];
        str::from_utf8(&self.text[row.start..][..row.len as usize]).expect("it was a string")
    }

    /// The name in the source for the linker's name `symbol`.
    pub fn demangled(&mut self, symbol: u32) -> u32 {
        if self.strings.rows[symbol as usize].demangled == EMPTY {
            let name = self.intern(&demangle(self.string(symbol)));
            self.strings.rows[symbol as usize].demangled = name;
        }
        self.strings.rows[symbol as usize].demangled
    }

    pub fn intern_function(&mut self, function: FunctionRow) -> u32 {
        let hash = self.hasher.hash_one(function);
        let found = self.functions.find(hash, |row| *row == function);
        found.unwrap_or_else(|| self.functions.add(hash, function))
    }

    /// A line that has only a system name gets the demangled form as its function.
    pub fn intern_line(&mut self, line: &Line<'_>) -> LineRow {
        let (system_name, file) = (self.intern(line.system_name), self.intern(line.file));
        let name = match line.function {
            "" => self.demangled(system_name),
            function => self.intern(function),
        };
        let function = FunctionRow { name, system_name, file, start_line: line.start_line };
        LineRow { function: self.intern_function(function), line: line.line, column: line.column }
    }

    pub fn line(&self, row: &LineRow) -> Line<'_> {
        let FunctionRow { name, system_name, file, start_line } = self.function(row.function);
        let [function, system_name, file] = [name, system_name, file].map(|id| self.string(id));
        Line { function, system_name, file, start_line, line: row.line, column: row.column }
    }

    pub fn function(&self, id: u32) -> FunctionRow {
        self.functions.rows[id as usize]
    }

    /// How many strings and functions there are.
    pub fn counts(&self) -> (usize, usize) {
        (self.strings.rows.len(), self.functions.rows.len())
    }

    /// Names an address, in place of any earlier name. No lines mean that it has none.
    pub fn insert(&mut self, address: u64, lines: &[LineRow]) {
        let (first_line, line_count) = (number(self.lines.len()), number(lines.len()));
        self.lines.extend_from_slice(lines);
        let row = AddressRow { address, first_line, line_count, last_use: 0 };
        match self.position(address) {
            Some(at) => self.addresses.rows[at] = row,
            None => drop(self.addresses.add(self.hasher.hash_one(address), row)),
        }
    }

    /// The address's inlined calls innermost first, and then the function that holds them. `None` if
    /// the address was never inserted.
    pub fn get(&self, address: u64) -> Option<&[LineRow]> {
        Some(self.lines_of(&self.addresses.rows[self.position(address)?]))
    }

    /// Notes that the address is wanted at the time `now`. Gives false if it was never inserted.
    pub fn touch(&mut self, address: u64, now: u64) -> bool {
        self.position(address).map(|at| self.addresses.rows[at].last_use = now).is_some()
    }

    pub fn bytes(&self) -> usize {
        let tables = self.strings.bytes() + self.functions.bytes() + self.addresses.bytes();
        tables + self.text.bytes() + self.lines.bytes()
    }

    /// A copy with the addresses that were touched last, as many as make about `bytes`. Addresses that
    /// were touched before those are added only up to `bytes_with_older`.
    pub fn most_recent(&self, bytes: usize, bytes_with_older: usize) -> Self {
        let mut rows = self.addresses.rows.clone();
        // Neighbours share their functions, so they are kept or dropped together.
        rows.sort_unstable_by_key(|row| (std::cmp::Reverse(row.last_use), row.address));
        let (mut kept, mut lines) = (Self::default(), Vec::new());
        for row in rows.iter() {
            let is_latest = row.last_use == rows[0].last_use;
            if kept.bytes() >= if is_latest { bytes } else { bytes_with_older } {
                break;
            }
            lines.clear();
            lines.extend(self.lines_of(row).iter().map(|line| kept.intern_line(&self.line(line))));
            kept.insert(row.address, &lines);
            kept.touch(row.address, row.last_use);
        }
        kept
    }

    fn position(&self, address: u64) -> Option<usize> {
        let found = self.addresses.find(self.hasher.hash_one(address), |it| it.address == address);
        found.map(|at| at as usize)
    }

    fn lines_of(&self, row: &AddressRow) -> &[LineRow] {
        &self.lines[row.first_line as usize..][..row.line_count as usize]
    }
}

impl std::fmt::Debug for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let lines = |row| Vec::from_iter(self.lines_of(row).iter().map(|line| self.line(line)));
        f.debug_map().entries(self.addresses.rows.iter().map(|it| (it.address, lines(it)))).finish()
    }
}

fn number(count: usize) -> u32 {
    u32::try_from(count).expect("a table of names holds fewer than 2^32 entries")
}

/// Rows that can be found by a hash.
#[derive(Clone)]
struct Table<T: Copy> {
    rows: Buffer<T>,
    /// Each row's number, and the low half of its hash.
    index: HashTable<(u32, u32)>,
}

impl<T: Copy> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Buffer::default(), index: HashTable::new() }
    }
}

impl<T: Copy> Table<T> {
    fn find(&self, hash: u64, is_same: impl Fn(&T) -> bool) -> Option<u32> {
        let is_same =
            |&(id, low): &(u32, u32)| low == hash as u32 && is_same(&self.rows[id as usize]);
        self.index.find(widen(hash as u32), is_same).map(|&(id, _)| id)
    }

    fn add(&mut self, hash: u64, row: T) -> u32 {
        let id = number(self.rows.len());
        self.rows.push(row);
        self.index.insert_unique(widen(hash as u32), (id, hash as u32), |&(_, low)| widen(low));
        id
    }

    fn bytes(&self) -> usize {
        self.rows.bytes() + self.index.allocation_size()
    }
}
