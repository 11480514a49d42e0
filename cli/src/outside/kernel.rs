//! Names the kernel's addresses from `/proc/kallsyms`.

use std::cell::OnceCell;
use std::ops::Range;

use stack_recorder::Error;
use stack_recorder::internal::time::state;
use stack_recorder::profile::{Line, Mapping, SymbolDetail, SymbolSource, Symbols};

pub const PATH: &str = "[kernel.kallsyms]";

pub const KALLSYMS: &str = "/proc/kallsyms";

const ADDRESS_DIGITS: usize = 16;

/// The list has no sizes. An address that is further than this from the symbol before it has no name.
const LARGEST_FUNCTION: u64 = 1 << 20;

/// What comes before a system call's name in that of the function which serves it. The first two are
/// missing from a stack where they end in a tail call to one of the others.
const CALL_PREFIXES: [&str; 7] =
    ["__x64_sys_", "__arm64_sys_", "__se_sys_", "__do_sys_", "__sys_", "ksys_", "do_"];

/// That function is among this many frames at the root of the kernel's stack.
const ENTRY_FRAMES: usize = 8;

/// The kernel's functions. They are read when first needed, which takes tens of milliseconds.
#[derive(Default)]
pub struct KernelSymbols(OnceCell<Table>);

/// A list of the kernel's functions.
pub struct Table {
    text: String,
    /// Each function's address and the place of its name in `text`, in the order of the addresses.
    functions: Vec<(u64, Range<u32>)>,
}

/// The upper half of all addresses.
pub fn mapping() -> Mapping {
    Mapping::new(PATH, 1 << 63..u64::MAX, 0, "")
}

impl Table {
    /// A line is `ADDRESS TYPE NAME`, and may end in a tab and a module's name.
    pub fn parse(text: String) -> Self {
        let function = |line: &str| {
            let (address, rest) = line.split_at_checked(ADDRESS_DIGITS)?;
            let [b' ', b't' | b'T' | b'w' | b'W', b' ', ..] = rest.as_bytes() else { return None };
            let name = &rest[3..];
            let start = (name.as_ptr().addr() - text.as_ptr().addr()) as u32;
            // The addresses are zero for a reader who may not know them.
            let address = u64::from_str_radix(address, 16).ok().filter(|&it| it != 0)?;
            Some((address, start..start + name.len() as u32))
        };
        let mut functions = Vec::from_iter(text.lines().filter_map(function));
        functions.sort_by_key(|(address, _)| *address);
        Self { text, functions }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn text_of(&self, name: &Range<u32>) -> &str {
        &self.text[name.start as usize..name.end as usize]
    }

    pub fn has_symbol(&self, name: &str, address: u64) -> bool {
        let from = &self.functions[self.functions.partition_point(|(start, _)| *start < address)..];
        from.iter().take_while(|(start, _)| *start == address).any(|it| self.text_of(&it.1) == name)
    }

    /// The rest of the line of the function that holds `address`.
    fn function_at(&self, address: u64) -> Option<&str> {
        let before = self.functions.partition_point(|(start, _)| *start <= address);
        let (start, name) = self.functions[..before].last()?;
        (address - start < LARGEST_FUNCTION).then(|| self.text_of(name))
    }

    /// The name without its module, or a suffix that the compiler has added, such as `.isra.0` or `.cold`.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        self.function_at(address)?.split(['.', '\t']).next()
    }

    /// `None` in the kernel itself.
    pub fn module_at(&self, address: u64) -> Option<&str> {
        self.function_at(address)?.split_once("\t[")?.1.strip_suffix(']')
    }

    fn state_at(&self, stack: &[u64]) -> Option<&'static str> {
        stack.iter().rev().take(ENTRY_FRAMES).find_map(|address| {
            let name = self.name_at(address.wrapping_sub(1))?;
            state::blocked_in_named(CALL_PREFIXES.iter().find_map(|it| name.strip_prefix(it))?)
        })
    }
}

impl KernelSymbols {
    pub fn read(&self) {
        self.table();
    }

    fn table(&self) -> &Table {
        let read = || std::fs::read_to_string(KALLSYMS).unwrap_or_default();
        self.0.get_or_init(|| Table::parse(read()))
    }

    /// The `state` of a thread that has blocked with this stack in the kernel, which is leaf first.
    /// A sample's registers do not have the number of the system call.
    pub fn state_at(&self, stack: &[u64]) -> &'static str {
        self.table().state_at(stack).unwrap_or(state::BLOCKED)
    }
}

impl SymbolSource for KernelSymbols {
    fn look_up(
        &mut self,
        mapping: Option<&Mapping>,
        addresses: &[u64],
    ) -> Result<Option<Symbols>, Error> {
        if mapping.is_none_or(|mapping| mapping.path != PATH) {
            return Ok(None);
        }
        let (table, mut symbols) = (self.table(), Symbols::new(SymbolDetail::Functions));
        for &address in addresses {
            if let Some(name) = table.name_at(address) {
                symbols.insert(address, &[Line::new(name)]);
            }
        }
        if table.is_empty() {
            symbols.set_warning(
                "/proc/kallsyms hides its addresses: run as root, or give stackrec CAP_SYSLOG",
            );
        }
        Ok(Some(symbols))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_and_system_calls_are_named() {
        let table = Table::parse(
            "ffffffffc0000000 t nf_hook.isra.0\t[nf_tables]\n\
             ffffffff81000000 T do_syscall_64\n\
             ffffffff81000100 T ksys_read\n\
             ffffffff81000180 D jiffies\n\
             ffffffff81000200 t do_read_fault\n\
             0000000000000000 T hidden\n"
                .into(),
        );
        let names = [0x8100_0190, 0xc000_0010, 0xa000_0000, 0x8000_0000]
            .map(|low| table.name_at(0xffff_ffff_0000_0000 + low));
        assert_eq!(names, [Some("ksys_read"), Some("nf_hook"), None, None]);
        let modules = [0xffff_ffff_c000_0010, 0xffff_ffff_8100_0190].map(|it| table.module_at(it));
        assert_eq!(modules, [Some("nf_tables"), None]);
        let [entry, read, fault] = [0x10, 0x110, 0x210].map(|low| 0xffff_ffff_8100_0000 + low);
        assert_eq!(table.state_at(&[fault, read, entry]), Some("blocked in read"));
        assert_eq!(table.state_at(&[fault, entry]), None);
    }
}
