//! Names the stubs through which x86-64 code calls other libraries. No symbol covers them, but each
//! jumps through a word whose relocation names the function.

use std::cell::OnceCell;

use foldhash::HashMap;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SymbolIndex,
};

use super::demangle::demangle;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub(super) struct Stubs<'a> {
    elf: &'a object::File<'a>,
    /// For each word that the loader sets to a symbol's address, that symbol.
    slots: OnceCell<HashMap<u64, SymbolIndex>>,
}

impl<'a> Stubs<'a> {
    pub fn of(elf: &'a object::File<'a>) -> Self {
        Self { elf, slots: OnceCell::new() }
    }

    /// Such as `memcpy@plt`, if `address` is in a stub.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let slot = self.slot_at(address)?;
        let slots = self.slots.get_or_init(|| {
            let relocations = self.elf.dynamic_relocations().into_iter().flatten();
            let with_symbols =
                relocations.filter_map(|(slot, relocation)| match relocation.target() {
                    RelocationTarget::Symbol(index) => Some((slot, index)),
                    _ => None,
                });
            with_symbols.collect()
        });
        let symbol = self.elf.dynamic_symbol_table()?.symbol_by_index(*slots.get(&slot)?).ok()?;
        Some(format!("{}@plt", demangle(symbol.name().ok()?)))
    }

    /// The word through which the stub at `address` jumps.
    fn slot_at(&self, address: u64) -> Option<u64> {
        if self.elf.architecture() != Architecture::X86_64 {
            return None;
        }
        let section =
            self.elf.sections().find(|it| address.wrapping_sub(it.address()) < it.size())?;
        let name = section.name().ok().filter(|name| name.starts_with(".plt"))?;
        let code = section.data().ok()?;
        let size = if name == ".plt.got" && !code.starts_with(&ENDBR64) { 8 } else { 16 };
        let start = address.wrapping_sub(section.address()) as usize / size * size;
        let stub = code.get(start..)?.get(..size)?;
        // `jmp [rip + x]`, perhaps after `endbr64` and a `bnd` prefix
        let ([0xf2, jump @ ..] | jump) = stub.strip_prefix(&ENDBR64).unwrap_or(stub);
        let [0xff, 0x25, a, b, c, d, ..] = *jump else { return None };
        let next = section.address().wrapping_add((start + size - jump.len() + 6) as u64);
        Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
    }
}
