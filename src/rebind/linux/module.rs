//! Where one module keeps the addresses of the imports, and which of them it defines.

use std::cell::Cell;
use std::ops::Range;

use foldhash::HashSet;
use object::elf::{DT_NEEDED, DT_PLTGOT, DT_SONAME};

use super::tables::{Tables, Version};
use super::{KnownModule, arch, engines};
use crate::rebind::Import;
use crate::rebind::import::NAME_BYTES;

pub struct Module {
    pub known: &'static KnownModule,
    /// In the order of their addresses.
    pub slots: Vec<Slot>,
    pub definitions: Vec<Definition>,
    /// The pages that the loader makes read-only.
    pub relro: Range<usize>,
    pub dynamic_address: usize,
    /// The address of the GOT's header, which lazy binding uses.
    pub got: usize,
    /// The names of the libraries that it needs, and the name by which others need it.
    pub needed: Vec<Vec<u8>>,
    pub name: Vec<u8>,
    /// Where the engines in it keep what they share.
    pub engines: Vec<usize>,
    /// How many of the engine's imports it has been searched for.
    pub searched: usize,
}

pub struct Slot {
    pub address: usize,
    pub import: &'static Import,
    pub kind: SlotKind,
    pub version: Version,
    /// The function at the end of the chain of hooks when we last joined it, or zero.
    pub joined_at: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotKind {
    /// A GOT entry that the PLT jumps through. The loader may leave it unresolved until the first call.
    Jump,
    /// A GOT entry that is resolved when the module is loaded.
    Got,
    /// A variable that was initialized with the function. The program may have changed it since.
    Data,
    /// The executable's copy of a library's variable, such as `xmlFree`, which may hold any import.
    Copy,
}

pub struct Definition {
    pub import: &'static Import,
    pub address: usize,
    pub kind: DefinitionKind,
    pub version: Version,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DefinitionKind {
    Function,
    /// The address is that of a function which chooses the real one.
    Indirect,
    /// The PLT entry that stands for the function once a program without PIE has taken its address.
    PltEntry,
}

impl Module {
    pub fn new(known: &'static KnownModule) -> Self {
        Self {
            known,
            slots: Vec::new(),
            definitions: Vec::new(),
            relro: 0..0,
            dynamic_address: 0,
            got: 0,
            needed: Vec::new(),
            name: Vec::new(),
            engines: Vec::new(),
            searched: 0,
        }
    }

    /// Adds the slots and definitions of those of `imports` that are new since the last call. If the
    /// module cannot be read, this adds nothing.
    pub fn search(&mut self, imports: &[&'static Import]) -> Option<()> {
        let new = &imports[self.searched..];
        let tables = Tables::read(self.known)?;
        let (mut hashed, mut definitions) = (Vec::new(), Vec::new());
        for &import in new {
            for index in tables.find(import.name)? {
                hashed.push((index, import));
                let symbol = tables.symbol(index)?;
                let kind = match (symbol.is_defined, symbol.is_indirect) {
                    (true, false) => DefinitionKind::Function,
                    (true, true) => DefinitionKind::Indirect,
                    (false, _) if symbol.address != 0 => DefinitionKind::PltEntry,
                    (false, _) => continue,
                };
                let version = tables.version(index)?;
                definitions.push(Definition { import, address: symbol.address, kind, version });
            }
        }
        let slots = find_slots(&tables, new, &hashed)?;
        self.describe(&tables);
        if !self.known.is_loaded() {
            self.engines.clear();
            return None;
        }
        self.slots.extend(slots);
        self.slots.sort_by_key(|slot| (slot.address, slot.import.id()));
        // Some linkers count the PLT's relocations among the others too.
        self.slots.dedup_by_key(|slot| (slot.address, slot.import.id()));
        self.definitions.extend(definitions);
        self.searched = imports.len();
        Some(())
    }

    fn describe(&mut self, tables: &Tables) {
        let string = |offset| tables.string(offset, &mut [0; 256]).map(Vec::from);
        let file_name = || self.known.opened_as().file_name().unwrap_or_default();
        let soname = tables.values(DT_SONAME).find_map(string);
        self.name = soname.unwrap_or_else(|| file_name().as_encoded_bytes().to_vec());
        self.needed = tables.values(DT_NEEDED).filter_map(string).collect();
        // The loader rounds both ends down.
        self.relro = page_of(tables.relro.start)..page_of(tables.relro.end);
        self.dynamic_address = tables.dynamic_address;
        let notes = tables.notes();
        self.engines = notes.iter().flat_map(|(at, words)| engines::in_notes(*at, words)).collect();
        self.got = tables.address(DT_PLTGOT).unwrap_or(0);
    }

    /// glibc before 2.34 has pthread's functions in a library of their own.
    pub fn is_in_c_library(&self) -> bool {
        let names: [&[u8]; 4] = [b"libc.so", b"libpthread.so", b"libc.musl", b"ld-musl"];
        self.known.image.permanent && names.iter().any(|name| self.name.starts_with(name))
    }

    /// The import of each slot that is known to be for one.
    pub fn imports(&self) -> impl Iterator<Item = &'static Import> {
        self.slots.iter().filter(|slot| slot.kind != SlotKind::Copy).map(|slot| slot.import)
    }

    /// What the slots hold now, unless the module has been unloaded.
    pub fn read_slots(&self) -> Option<Vec<usize>> {
        /// Slots that are this close are fetched by one read.
        const NEAR: usize = 4096;

        let mut values = Vec::with_capacity(self.slots.len());
        let mut words = Vec::new();
        for run in self.slots.chunk_by(|a, b| b.address - a.address <= NEAR) {
            let index = |slot: &Slot| (slot.address - run[0].address) / size_of::<u64>();
            words.resize(index(run.last()?) + 1, 0_u64);
            self.known.image.read(run[0].address, object::bytes_of_slice_mut(&mut words))?;
            values.extend(run.iter().map(|slot| words[index(slot)] as usize));
        }
        Some(values)
    }
}

/// `hashed` has the index of each symbol that the hash table has for one of `imports`.
fn find_slots(
    tables: &Tables,
    imports: &[&'static Import],
    hashed: &[(usize, &'static Import)],
) -> Option<Vec<Slot>> {
    let by_name = HashSet::from_iter(imports.iter().map(|import| import.name.as_bytes()));
    // Linkers sort relocations by symbol, and one symbol may have thousands.
    let (mut slots, mut last_unwanted) = (Vec::new(), 0);
    tables.relocations(|relocation| {
        let Some(kind) = arch::slot_kind(relocation.kind) else { return Some(()) };
        let (address, index) = (relocation.address, relocation.symbol);
        if index == last_unwanted {
            return Some(());
        }
        let mut add = |import| {
            let is_writable = tables.writable.iter().any(|segment| segment.contains(&address));
            if is_writable && address % align_of::<usize>() == 0 {
                let version = tables.version(index)?;
                slots.push(Slot { address, import, kind, version, joined_at: Cell::new(0) });
            }
            Some(())
        };
        if kind == SlotKind::Copy {
            let is_word = tables.symbol(index)?.size == size_of::<usize>();
            return imports.iter().filter(|_| is_word).try_for_each(|it| add(it));
        }
        if tables.is_hashed(index) {
            return hashed.iter().filter(|it| it.0 == index).try_for_each(|it| add(it.1));
        }
        let mut buffer = [0; NAME_BYTES];
        let name = tables.name(&tables.symbol(index)?, &mut buffer);
        if name.is_none_or(|name| !by_name.contains(name)) {
            last_unwanted = index;
            return Some(());
        }
        imports.iter().filter(|it| name == Some(it.name.as_bytes())).try_for_each(|it| add(it))
    })?;
    Some(slots)
}

/// Any context.
pub fn page_size() -> usize {
    // SAFETY: only searches an array, in which the kernel always puts this key.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

pub fn page_of(address: usize) -> usize {
    address & !(page_size() - 1)
}
