//! Finds the function or the variable around an address in an ELF symbol table.

use std::cmp::Reverse;
use std::ops::Range;

use object::elf::{SHF_EXECINSTR, SHF_WRITE};
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, SectionFlags, Symbol, SymbolIndex,
    SymbolKind,
};

use super::buffer::Buffer;

/// A program or library, and its debug file if it has one. Of each, the full table is read, or the
/// exports if it is stripped.
type Files<'a> = [Option<&'a object::File<'a>>; 2];

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    end: u64,
    /// Whether the file states the size.
    is_sized: bool,
    /// Twice the symbol's index, and one more if it is in the debug file.
    id: u32,
}

/// The IDs of the symbols of some [`Files`], by address.
pub(super) struct SymbolOrder(Buffer<u32>);

impl SymbolOrder {
    pub fn of(files: Files<'_>) -> Self {
        let entries_in = |file: u32| {
            let elf = files[file as usize]?;
            Some(table_of(elf)?.symbols().filter_map(move |symbol| {
                let id = u32::try_from(symbol.index().0).ok()?.checked_mul(2)? + file;
                entry_of(elf, &symbol, id)
            }))
        };
        let mut entries = Buffer::from_iter((0..2).filter_map(entries_in).flatten());
        entries.sort_unstable_by_key(|entry| entry.start);

        // Of several names for one function, people know `read` better than `__libc_read`.
        let rank = |entry: &&Entry| {
            let name = name_of(files, entry.id).unwrap_or_default();
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (Reverse(entry.is_sized), underscores, name.len(), name)
        };
        let best =
            entries.chunk_by(|a, b| a.start == b.start).filter_map(|aliases| match aliases {
                [only] => Some(only),
                _ => aliases.iter().min_by_key(rank),
            });
        // An assembly label inside a function must not hide that function.
        let mut covered = 0;
        let visible = best.filter(|entry| {
            let outside = entry.start >= covered;
            if entry.is_sized {
                covered = covered.max(entry.end);
            }
            outside || (entry.is_sized && entry.end == covered)
        });
        Self(visible.map(|entry| entry.id).collect())
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

/// The symbols of one module, by address.
pub(super) struct SymbolTable<'a> {
    files: Files<'a>,
    order: &'a [u32],
}

impl<'a> SymbolTable<'a> {
    /// `order` must be that of the same files.
    pub fn new(files: Files<'a>, order: &'a SymbolOrder) -> Self {
        Self { files, order: &order.0 }
    }

    pub fn symbol_at(&self, address: u64) -> Option<&'a [u8]> {
        name_of(self.files, self.entry_at(address)?.id)
    }

    /// The addresses of the symbol around `address`.
    pub fn range_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry_at(address).map(|entry| entry.start..entry.end)
    }

    fn entry_at(&self, address: u64) -> Option<Entry> {
        let is_before =
            |&id: &u32| symbol(self.files, id).is_some_and(|(_, it)| it.address() <= address);
        let &id = self.order[..self.order.partition_point(is_before)].last()?;
        let (elf, symbol) = symbol(self.files, id)?;
        entry_of(elf, &symbol, id).filter(|entry| address < entry.end)
    }
}

fn table_of<'a>(elf: &'a object::File<'a>) -> Option<object::SymbolTable<'a, 'a>> {
    elf.symbol_table().or_else(|| elf.dynamic_symbol_table())
}

fn symbol<'a>(files: Files<'a>, id: u32) -> Option<(&'a object::File<'a>, Symbol<'a, 'a>)> {
    let elf = files[id as usize % 2]?;
    Some((elf, table_of(elf)?.symbol_by_index(SymbolIndex(id as usize / 2)).ok()?))
}

fn name_of(files: Files<'_>, id: u32) -> Option<&[u8]> {
    symbol(files, id)?.1.name_bytes().ok()
}

/// `None` unless the symbol names code, or a variable that could be a lock.
fn entry_of(elf: &object::File<'_>, symbol: &Symbol<'_, '_>, id: u32) -> Option<Entry> {
    let index = symbol.section_index()?;
    let section = || elf.section_by_index(index).ok();
    let is_wanted = match symbol.kind() {
        SymbolKind::Text => true,
        SymbolKind::Data => symbol.size() > 0 && has_flag(section()?.flags(), SHF_WRITE),
        // A label in assembly, unless it is Arm's `$x` or a compiler's `.L1`.
        SymbolKind::Unknown | SymbolKind::Label => {
            is_executable(section()?.flags())
                && !matches!(symbol.name_bytes().ok()?, [b'$' | b'.', ..])
        }
        _ => false,
    };
    let name = is_wanted.then(|| symbol.name_bytes())?.ok()?;
    let (start, is_sized) = (symbol.address(), symbol.size() > 0);
    // A symbol without a size reaches to the next one. If the table has only exports, such a symbol
    // would claim all the private functions in between, so it is left out.
    let end = match (is_sized, elf.symbol_table().is_some()) {
        (true, _) => start.saturating_add(symbol.size()),
        (false, true) => section()?.address().saturating_add(section()?.size()),
        (false, false) => return None,
    };
    (!name.is_empty()).then_some(Entry { start, end, is_sized, id })
}

pub(super) fn is_executable(flags: SectionFlags) -> bool {
    has_flag(flags, SHF_EXECINSTR)
}

fn has_flag(flags: SectionFlags, flag: u32) -> bool {
    matches!(flags, SectionFlags::Elf { sh_flags } if sh_flags & u64::from(flag) != 0)
}
