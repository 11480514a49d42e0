//! Finds the function around an address in an ELF symbol table.

use std::cmp::Reverse;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolKind};

struct Entry<'data> {
    start: u64,
    end: u64,
    name: &'data [u8],
}

/// The code symbols of one file, by address.
pub(super) struct SymbolTable<'data>(Vec<Entry<'data>>);

impl<'data> SymbolTable<'data> {
    /// Reads the full table of `binary`, or its exports if it is stripped, and adds those of `debug`.
    pub fn read(binary: &object::File<'data>, debug: Option<&object::File<'data>>) -> Self {
        let mut entries: Vec<_> =
            debug.into_iter().chain([binary]).flat_map(code_symbols).collect();

        // Of several names for one function, people know `read` better than `__libc_read`.
        let rank = |&(Entry { name, .. }, sized): &(Entry<'data>, bool)| {
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (Reverse(sized), underscores, name.len(), name)
        };
        entries
            .sort_unstable_by(|a, b| a.0.start.cmp(&b.0.start).then_with(|| rank(a).cmp(&rank(b))));
        entries.dedup_by_key(|(entry, _)| entry.start);
        // An assembly label inside a function must not hide that function.
        let mut covered = 0;
        entries.retain(|(entry, sized)| {
            let outside = entry.start >= covered;
            if *sized {
                covered = covered.max(entry.end);
            }
            outside || (*sized && entry.end == covered)
        });
        Self(entries.into_iter().map(|(entry, _)| entry).collect())
    }

    pub fn symbol_at(&self, address: u64) -> Option<&'data [u8]> {
        self.entry_at(address).map(|entry| entry.name)
    }

    /// The addresses of the symbol around `address`.
    pub fn range_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry_at(address).map(|entry| entry.start..entry.end)
    }

    fn entry_at(&self, address: u64) -> Option<&Entry<'data>> {
        let entry = self.0[..self.0.partition_point(|entry| entry.start <= address)].last()?;
        (address < entry.end).then_some(entry)
    }
}

/// The file's symbols for code, each with whether the file states its size.
fn code_symbols<'data>(elf: &object::File<'data>) -> impl Iterator<Item = (Entry<'data>, bool)> {
    let complete = elf.symbol_table().is_some();
    let symbols = if complete { elf.symbols() } else { elf.dynamic_symbols() };
    symbols.filter_map(move |symbol| {
        let index = symbol.section_index()?;
        let section = || elf.section_by_index(index).ok();
        let is_code = match symbol.kind() {
            SymbolKind::Text => true,
            // A label in assembly, unless it is Arm's `$x` or a compiler's `.L1`.
            SymbolKind::Unknown | SymbolKind::Label => {
                is_executable(section()?.flags())
                    && !matches!(symbol.name_bytes().ok()?, [b'$' | b'.', ..])
            }
            _ => false,
        };
        let name = is_code.then(|| symbol.name_bytes())?.ok()?;
        let (start, sized) = (symbol.address(), symbol.size() > 0);
        // A symbol without a size reaches to the next one. If the table has only exports, such a
        // symbol would claim all the private functions in between, so it is left out.
        let end = match (sized, complete) {
            (true, _) => start.saturating_add(symbol.size()),
            (false, true) => section()?.address().saturating_add(section()?.size()),
            (false, false) => return None,
        };
        (!name.is_empty()).then_some((Entry { start, end, name }, sized))
    })
}

pub(super) fn is_executable(flags: SectionFlags) -> bool {
    let executable = u64::from(object::elf::SHF_EXECINSTR);
    matches!(flags, SectionFlags::Elf { sh_flags } if sh_flags & executable != 0)
}
