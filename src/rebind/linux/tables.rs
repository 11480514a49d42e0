//! A loaded module's program headers, dynamic symbols and relocations.
//!
//! The module may be replaced by any other bytes while it is read, so no loop trusts them to end.

use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, Sym64};
use object::{NativeEndian, read::elf::Sym as _};

use super::KnownModule;
use super::reader::Reader;
use crate::rebind::import::NAME_BYTES;

const NATIVE: NativeEndian = NativeEndian;

/// More than the entries of any dynamic section, hash chain or list of versions.
const LONGEST_LIST: usize = 4096;

pub struct Tables {
    reader: Reader,
    bias: usize,
    /// The tags and values of the dynamic section.
    entries: Vec<(i64, usize)>,
    symbols: usize,
    names: Range<usize>,
    hash: HashTable,
    notes: Vec<Range<usize>>,
    pub dynamic_address: usize,
    /// What the loader makes read-only after relocating it.
    pub relro: Range<usize>,
    pub writable: Vec<Range<usize>>,
}

/// Where a table's parts are.
enum HashTable {
    Gnu { filter: Range<usize>, buckets: usize, count: usize, first_symbol: usize },
    SysV { buckets: usize, count: usize },
    Empty,
}

pub struct Symbol {
    /// Zero for an undefined symbol, unless a program without PIE has taken its address. Then it is
    /// the program's PLT entry.
    pub address: usize,
    pub size: usize,
    pub is_defined: bool,
    /// Whether `address` is only a function that chooses the real one.
    pub is_indirect: bool,
    name: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Version {
    /// The hash of the version's name, or zero for a symbol that has none.
    pub hash: u32,
    /// Whether only a reference that names this version gets it.
    pub is_hidden: bool,
}

pub struct Relocation {
    pub address: usize,
    pub kind: u32,
    pub symbol: usize,
}

impl Tables {
    pub fn read(module: &'static KnownModule) -> Option<Self> {
        let (reader, bias, base) = (Reader::new(module), module.image.bias, module.image.base);
        let header = reader.item::<FileHeader64<NativeEndian>>(base, 0)?;
        let headers = base.wrapping_add(header.e_phoff.get(NATIVE) as usize);
        let (mut dynamic, mut relro) = (0..0, 0..0);
        let (mut notes, mut writable) = (Vec::new(), Vec::new());
        for index in 0..header.e_phnum.get(NATIVE).into() {
            let segment = reader.item::<ProgramHeader64<NativeEndian>>(headers, index)?;
            let start = bias.wrapping_add(segment.p_vaddr.get(NATIVE) as usize);
            let span = start..start.saturating_add(segment.p_memsz.get(NATIVE) as usize);
            match segment.p_type.get(NATIVE) {
                elf::PT_DYNAMIC => dynamic = span,
                elf::PT_NOTE => notes.push(span),
                elf::PT_GNU_RELRO => relro = span,
                elf::PT_LOAD if segment.p_flags.get(NATIVE) & elf::PF_W != 0 => writable.push(span),
                _ => {}
            }
        }
        let mut entries = Vec::new();
        for index in 0..(dynamic.len() / size_of::<Dyn64<NativeEndian>>()).min(LONGEST_LIST) {
            match reader.item::<[u64; 2]>(dynamic.start, index)? {
                [0, _] => break,
                [tag, value] => entries.push((tag as i64, value as usize)),
            }
        }
        let mut tables = Self {
            reader,
            bias,
            entries,
            symbols: 0,
            names: 0..0,
            hash: HashTable::Empty,
            dynamic_address: dynamic.start,
            notes,
            relro,
            writable,
        };
        if let (Some(symbols), Some(names)) =
            (tables.address(elf::DT_SYMTAB), tables.address(elf::DT_STRTAB))
        {
            tables.symbols = symbols;
            tables.names = names..names.saturating_add(tables.value(elf::DT_STRSZ)?);
            tables.hash = tables.hash_table()?;
        }
        Some(tables)
    }

    fn hash_table(&self) -> Option<HashTable> {
        let number = |table, index| self.reader.number(table, index);
        if let Some(table) = self.address(elf::DT_GNU_HASH) {
            let (count, filter_words) = (number(table, 0)?, number(table, 2)?);
            let buckets = table.wrapping_add(16 + 8 * filter_words);
            // In an empty table, GNU ld does not say where the undefined symbols end.
            if count == 0 || (count == 1 && number(buckets, 0)? == 0) {
                return Some(HashTable::Empty);
            }
            return Some(HashTable::Gnu {
                filter: table.wrapping_add(16)..buckets,
                buckets,
                count,
                first_symbol: number(table, 1)?,
            });
        }
        let Some(table) = self.address(elf::DT_HASH) else { return Some(HashTable::Empty) };
        Some(HashTable::SysV { buckets: table.wrapping_add(8), count: number(table, 0)? })
    }

    /// The address and the contents of each segment of notes.
    pub fn notes(&self) -> Vec<(usize, Vec<u32>)> {
        let read = |span: &Range<usize>| {
            let mut words = vec![0; (span.len() / 4).min(LONGEST_LIST)];
            self.reader.fill(span.start, object::bytes_of_slice_mut(&mut words))?;
            Some((span.start, words))
        };
        self.notes.iter().filter_map(read).collect()
    }

    pub fn values(&self, tag: i64) -> impl Iterator<Item = usize> {
        self.entries.iter().filter(move |entry| entry.0 == tag).map(|entry| entry.1)
    }

    fn value(&self, tag: i64) -> Option<usize> {
        self.values(tag).next()
    }

    /// glibc adds the bias to some entries in place, and musl to none.
    pub fn address(&self, tag: i64) -> Option<usize> {
        self.value(tag).map(|at| if at < self.bias { at.wrapping_add(self.bias) } else { at })
    }

    /// The string at this offset, if it fits in `buffer`.
    pub fn string<'b>(&self, offset: usize, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let length = self.names.len().checked_sub(offset)?.min(buffer.len());
        self.reader.fill(self.names.start + offset, &mut buffer[..length])?;
        Some(&buffer[..buffer[..length].iter().position(|&byte| byte == 0)?])
    }

    pub fn name<'b>(&self, symbol: &Symbol, buffer: &'b mut [u8; NAME_BYTES]) -> Option<&'b [u8]> {
        self.string(symbol.name, buffer)
    }

    pub fn symbol(&self, index: usize) -> Option<Symbol> {
        let symbol = self.reader.item::<Sym64<NativeEndian>>(self.symbols, index)?;
        let value = symbol.st_value.get(NATIVE) as usize;
        Some(Symbol {
            address: if value == 0 { 0 } else { self.bias.wrapping_add(value) },
            size: symbol.st_size.get(NATIVE) as usize,
            is_defined: !symbol.is_undefined(NATIVE),
            is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
            name: symbol.st_name.get(NATIVE) as usize,
        })
    }

    /// Whether [`find`](Self::find) covers the symbol with this index.
    pub fn is_hashed(&self, index: usize) -> bool {
        match self.hash {
            HashTable::Gnu { first_symbol, .. } => index >= first_symbol,
            HashTable::SysV { .. } => true,
            HashTable::Empty => false,
        }
    }

    /// The indices of the hashed symbols that have this name. Each version has its own.
    pub fn find(&self, name: &str) -> Option<Vec<usize>> {
        let number = |table, index| self.reader.number(table, index);
        let mut found = Vec::new();
        let mut check = |index| {
            if self.name(&self.symbol(index)?, &mut [0; NAME_BYTES]) == Some(name.as_bytes()) {
                found.push(index);
            }
            Some(())
        };
        match self.hash {
            HashTable::Gnu { ref filter, buckets, count, first_symbol } => {
                let hash = elf::gnu_hash(name.as_bytes()) as usize;
                // The Bloom filter spans few pages. One of its two bits rules out most names.
                let word = (hash / 64).checked_rem(filter.len() / 8)?;
                if self.reader.item::<u64>(filter.start, word)? >> (hash % 64) & 1 == 0 {
                    return Some(found);
                }
                let first = number(buckets, hash % count)?;
                for index in (first..first + LONGEST_LIST).take_while(|_| first != 0) {
                    // The lowest bit of a symbol's hash marks the last of its bucket.
                    let other = number(buckets, count + index.checked_sub(first_symbol)?)?;
                    if other | 1 == hash | 1 {
                        check(index)?;
                    }
                    if other & 1 == 1 {
                        break;
                    }
                }
            }
            HashTable::SysV { buckets, count } => {
                let mut link = (elf::hash(name.as_bytes()) as usize).checked_rem(count)?;
                for _ in 0..LONGEST_LIST {
                    let index @ 1.. = number(buckets, link)? else { break };
                    check(index)?;
                    link = count + index;
                }
            }
            HashTable::Empty => {}
        }
        Some(found)
    }

    /// The version that the symbol with this index has, or asks for.
    pub fn version(&self, symbol: usize) -> Option<Version> {
        let Some(table) = self.address(elf::DT_VERSYM) else { return Some(Version::default()) };
        let entry = self.reader.item::<u16>(table, symbol)?;
        let (index, is_hidden) = (entry & elf::VERSYM_VERSION, entry & elf::VERSYM_HIDDEN != 0);
        if index <= elf::VER_NDX_GLOBAL {
            return Some(Version { hash: 0, is_hidden });
        }
        let has_index = |at, field| self.reader.item::<u16>(at, field) == Some(index);
        // Each list is of `Verdef`s, `Verneed`s or `Vernaux`s. Their fields are read by position.
        let defined = || {
            let mut definitions = self.list(self.address(elf::DT_VERDEF), 4);
            self.reader.number(definitions.find(|&at| has_index(at, 2))?, 2)
        };
        let needed = || {
            let of_file = |at: usize| self.reader.number(at, 2).map(|to| at.wrapping_add(to));
            let files = self.list(self.address(elf::DT_VERNEED), 3);
            let mut versions = files.flat_map(|file| self.list(of_file(file), 3));
            self.reader.number(versions.find(|&at| has_index(at, 3))?, 0)
        };
        Some(Version { hash: needed().or_else(defined)? as u32, is_hidden })
    }

    /// The addresses of records, each of which has the distance to the next in its 32-bit field `link`.
    fn list(&self, first: Option<usize>, link: usize) -> impl Iterator<Item = usize> {
        let next = move |&at: &usize| {
            self.reader.number(at, link).filter(|&step| step != 0).map(|step| at.wrapping_add(step))
        };
        std::iter::successors(first, next).take(LONGEST_LIST)
    }

    /// Calls `visit` for each relocation that names a symbol and adds nothing to it.
    pub fn relocations(&self, mut visit: impl FnMut(Relocation) -> Option<()>) -> Option<()> {
        const SIZE: usize = size_of::<Rela64<NativeEndian>>();
        /// Relocations in one read.
        const BATCH: usize = 2048;

        // The relative ones come first. They are most of the table, and name no symbol.
        let relative = self.value(elf::DT_RELACOUNT).unwrap_or(0);
        let tables =
            [(elf::DT_RELA, elf::DT_RELASZ, relative), (elf::DT_JMPREL, elf::DT_PLTRELSZ, 0)];
        let mut batch = Vec::new();
        for (table, size, skipped) in tables {
            let (Some(table), Some(size)) = (self.address(table), self.value(size)) else {
                continue;
            };
            for first in (skipped..size / SIZE).step_by(BATCH) {
                batch.resize((size / SIZE - first).min(BATCH), [0_u64; 3]);
                let bytes = object::bytes_of_slice_mut(&mut batch);
                self.reader.fill(table.wrapping_add(first * SIZE), bytes)?;
                for &[offset, info, addend] in &batch {
                    let symbol = (info >> 32) as usize;
                    if symbol != 0 && addend == 0 {
                        let address = self.bias.wrapping_add(offset as usize);
                        visit(Relocation { address, kind: info as u32, symbol })?;
                    }
                }
            }
        }
        Some(())
    }
}
