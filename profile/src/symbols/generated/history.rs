//! Every definition that each address of generated code has had, and when it took effect.
//!
//! A new definition takes its addresses from the older ones, and remembers which those were. So the
//! definitions of one address form a chain from the newest back. Along that chain the *generations*
//! fall, which lets an address and a generation stand for one definition, whatever is defined later.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Line;
use crate::profile::table::{Lists, Strings};

/// What a definition costs with its pieces, their place in a tree, and spare capacity.
const DEFINITION_BYTES: usize = 192;

/// What a string costs besides its text.
const STRING_BYTES: usize = 24;

/// A function at some addresses, from some time on.
#[derive(Debug)]
pub struct Definition {
    pub addresses: Range<u64>,
    pub time: u64,
    /// The thread that made the code, if that is known.
    pub thread_id: Option<u32>,
    /// Zero if its addresses are new, and otherwise more than that of any definition that had them.
    pub generation: u32,
    function: Function,
    /// The parts of older definitions that it took, in the order of their addresses.
    replaced: Box<[Piece]>,
}

impl Definition {
    /// The index of the definition that had `address` before this one.
    pub fn replaced_at(&self, address: u64) -> Option<u32> {
        let before = self.replaced.partition_point(|piece| piece.start <= address);
        self.replaced[..before].last()?.definition_at(address)
    }
}

/// A function's name and lines, which do not depend on where its code is.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Function {
    name: u32,
    lines: u32,
}

/// The source of the code from `offset` in a function up to the next such row.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default, Debug)]
struct LineRow {
    offset: u32,
    line: u32,
    file: u32,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    start: u64,
    end: u64,
    /// An index into `History::definitions`.
    definition: u32,
}

impl Piece {
    /// `address` must not be below the piece.
    fn definition_at(&self, address: u64) -> Option<u32> {
        (address < self.end).then_some(self.definition)
    }
}

#[derive(Default)]
pub struct History {
    /// In the order in which they were read.
    definitions: Vec<Definition>,
    /// The newest definition of each address, as disjoint pieces by their starts.
    newest: BTreeMap<u64, Piece>,
    strings: Strings,
    lines: Lists<LineRow>,
    /// About how much memory all this takes.
    bytes: usize,
}

impl History {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.definitions
    }

    pub fn has_lines(&self) -> bool {
        self.lines.len() > 1
    }

    /// `lines` are an offset in the function, a line and a file each, in any order.
    pub fn function<'a>(
        &mut self,
        name: &[u8],
        lines: impl Iterator<Item = (u32, u32, &'a [u8])>,
    ) -> Function {
        let row = |(offset, line, file)| LineRow { offset, line, file: self.intern(file) };
        let mut rows = Vec::from_iter(lines.map(row));
        rows.sort_by_key(|row| row.offset);
        rows.dedup_by_key(|row| (row.line, row.file));
        let known = self.lines.len();
        let lines = self.lines.intern(&rows);
        if lines == known {
            self.bytes += size_of_val(&*rows);
        }
        Function { name: self.intern(name), lines }
    }

    fn intern(&mut self, text: &[u8]) -> u32 {
        let (text, known) = (String::from_utf8_lossy(text), self.strings.len());
        let id = self.strings.intern(&text);
        if id == known {
            self.bytes += text.len() + STRING_BYTES;
        }
        id
    }

    /// The function whose code starts at `address` now.
    pub fn function_starting_at(&self, address: u64) -> Option<Function> {
        let newest = self.chain(address).next();
        newest.filter(|it| it.addresses.start == address).map(|it| it.function)
    }

    /// Says that `size` bytes from `start` hold `function` from `time` on.
    pub fn define(
        &mut self,
        (start, size): (u64, u64),
        function: Function,
        time: u64,
        thread_id: Option<u32>,
    ) {
        let Some(end) = start.checked_add(size).filter(|_| size > 0) else { return };
        // A map that is written anew repeats most of its lines.
        if let Some(piece) = self.newest.get(&start).filter(|piece| piece.end == end)
            && let old = &self.definitions[piece.definition as usize]
            && (old.function, &old.addresses) == (function, &(start..end))
        {
            return;
        }
        self.split_at(start);
        self.split_at(end);
        let replaced = Box::from_iter(self.newest.range(start..end).map(|(_, &piece)| piece));
        let mut generation = 0;
        for piece in &replaced {
            self.newest.remove(&piece.start);
            generation = generation.max(self.definitions[piece.definition as usize].generation + 1);
        }
        self.newest.insert(start, Piece { start, end, definition: self.definitions.len() as u32 });
        let addresses = start..end;
        self.definitions.push(Definition {
            addresses,
            time,
            thread_id,
            generation,
            function,
            replaced,
        });
        self.bytes += DEFINITION_BYTES;
    }

    /// Makes sure that no piece has addresses on both sides of `address`.
    fn split_at(&mut self, address: u64) {
        if let Some((_, piece)) = self.newest.range_mut(..address).next_back()
            && piece.end > address
        {
            let upper = Piece { start: address, ..*piece };
            piece.end = address;
            self.newest.insert(address, upper);
        }
    }

    /// The definitions of `address`, the newest first.
    fn chain(&self, address: u64) -> impl Iterator<Item = &Definition> {
        let newest = self.newest.range(..=address).next_back();
        let newest = newest.and_then(|(_, piece)| piece.definition_at(address));
        let get = |index: u32| &self.definitions[index as usize];
        std::iter::successors(newest.map(get), move |newer| newer.replaced_at(address).map(get))
    }

    /// The definition that `address` had at `time`.
    pub fn at(&self, address: u64, time: u64) -> Option<&Definition> {
        self.chain(address).find(|definition| definition.time <= time)
    }

    /// The first definition of `address` whose generation is at least this one.
    pub fn of_generation(&self, address: u64, generation: u32) -> Option<&Definition> {
        self.chain(address).take_while(|definition| definition.generation >= generation).last()
    }

    pub fn name(&self, definition: &Definition) -> &str {
        self.strings.get(definition.function.name)
    }

    /// The function, file and line at `address`, which `definition` covers.
    pub fn line(&self, definition: &Definition, address: u64) -> Line<'_> {
        let line = match self.name(definition) {
            name if name.starts_with("_Z") || name.starts_with("_R") => {
                Line { system_name: name, ..Line::default() }
            }
            name => Line::new(name),
        };
        let rows = self.lines.get(definition.function.lines);
        let offset = address - definition.addresses.start;
        // Code before the first row is the prologue, and gets that row's line.
        let before = rows.partition_point(|row| u64::from(row.offset) <= offset);
        match rows.get(before.saturating_sub(1)) {
            Some(row) => line.at(self.strings.get(row.file), row.line.into()),
            None => line,
        }
    }
}
