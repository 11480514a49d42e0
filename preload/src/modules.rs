//! Looks up symbols in the loaded program and libraries, by reading the loader's list of them.
//!
//! `dlsym` cannot be used for this. It calls `malloc` and `free`, which are what we look for. It also
//! discards the message that the program is about to fetch with `dlerror`, and waits for any thread
//! that is inside `dlopen`. Nothing here calls the C library, so it may run in any context.

use std::ffi::{c_char, c_int, c_void};
use std::{iter, ptr};

use libc::Elf64_Sym;

const DT_NEEDED: i64 = 1;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;

const STT_GNU_IFUNC: u8 = 10;

/// This bit of a symbol's version marks a definition that only old programs link to.
const OLD_VERSION: u16 = 0x8000;

/// The program or a library: the public part of `struct link_map` in `<link.h>`.
#[repr(C)]
pub struct Module {
    /// What is added to the addresses in the file.
    bias: usize,
    _name: *const c_char,
    dynamic: *const DynamicEntry,
    next: *const Module,
}

#[repr(C)]
struct DynamicEntry {
    tag: i64,
    value: usize,
}

/// The start of `struct r_debug` in `<link.h>`.
#[repr(C)]
struct LoaderState {
    _version: c_int,
    first: *const Module,
}

unsafe extern "C" {
    static _r_debug: LoaderState;
}

/// The program, and then the libraries in the order in which they were loaded. For those that were
/// loaded at the start, that is the order in which the loader searches them.
///
/// # Safety
/// No module that the caller reaches may be unloaded meanwhile. Those that were loaded at the start
/// never are, and [`while_none_is_unloaded`] protects the others.
pub unsafe fn all<'a>() -> impl Iterator<Item = &'a Module> {
    // SAFETY: the loader has made the list before any of our code runs. `from_fn` follows a link
    // only when the caller asks for that module.
    unsafe {
        let mut link = &raw const _r_debug.first;
        iter::from_fn(move || link.read().as_ref().inspect(|module| link = &raw const module.next))
    }
}

/// Runs `work` under the lock that guards the loader's list. Not in a signal handler.
pub fn while_none_is_unloaded(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn run(_: *mut libc::dl_phdr_info, _: usize, work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer that is passed below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        1
    }
    // SAFETY: `run` expects this pointer, and stops the iteration at the first module.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut work).cast()) };
}

impl Module {
    /// Whether this is the preload library itself.
    pub fn is_this_library(&self) -> bool {
        crate::next::is_in_this_library(self.dynamic.addr())
    }

    /// The function that this module exports under this name, in its newest version.
    pub fn function(&self, name: &str) -> Option<*mut c_void> {
        let symbol = self.definition(name)?;
        let address = self.bias.wrapping_add(symbol.st_value as usize) as *mut c_void;
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        type Resolver = unsafe extern "C" fn(u64, *const c_void) -> *mut c_void;
        // SAFETY: such a symbol is a function that chooses the real one. On aarch64 it takes the
        // processor's features, and on x86-64 nothing.
        unsafe {
            let resolve = std::mem::transmute::<*mut c_void, Resolver>(address);
            Some(resolve(libc::getauxval(libc::AT_HWCAP), ptr::null()))
        }
    }

    /// Go's position-independent programs ask for the loader, and for no library.
    pub fn needs_libraries(&self) -> bool {
        self.table::<u8>(DT_NEEDED).is_some()
    }

    /// Whether the module exports a symbol with this name.
    pub fn defines(&self, name: &str) -> bool {
        self.definition(name).is_some()
    }

    fn definition(&self, name: &str) -> Option<&Elf64_Sym> {
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<u8>(DT_STRTAB)?);
        let versions = self.table::<u16>(DT_VERSYM);
        // SAFETY: the loader relies on the same tables, so the indices and offsets in them are
        // valid. The comparison of names stops at the first difference, so it ends at the shorter
        // one's terminating zero.
        unsafe {
            let is_wanted = |index: u32| {
                let symbol = &*symbols.add(index as usize);
                let found = names.add(symbol.st_name as usize);
                // A program that only takes a function's address has a stub, in no section.
                symbol.st_shndx != 0
                    && versions.is_none_or(|all| all.add(index as usize).read() & OLD_VERSION == 0)
                    && name.bytes().chain([0]).enumerate().all(|(at, byte)| *found.add(at) == byte)
            };
            let index = match self.table(DT_GNU_HASH) {
                Some(table) => search_gnu_hash(table, name, is_wanted),
                None => search_sysv_hash(self.table(DT_HASH)?, name, is_wanted),
            };
            Some(&*symbols.add(index? as usize))
        }
    }

    /// The address in the dynamic section's entry with this tag.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        // SAFETY: the section ends with an entry whose tag is zero.
        let entries = (0..).map(|at| unsafe { &*self.dynamic.add(at) });
        let value = entries.take_while(|entry| entry.tag != 0).find(|it| it.tag == tag)?.value;
        // The loader has added the bias already, unless the section is read-only. A module may be linked
        // above the address that it is loaded at, as gVisor's vDSO is, so the right one of the two is
        // that which is nearer to the section.
        let candidates = [value, value.wrapping_add(self.bias)].into_iter();
        candidates
            .min_by_key(|address| address.abs_diff(self.dynamic.addr()))
            .map(|it| it as *const T)
    }
}

/// The table has four words of header, a Bloom filter, the buckets, and then each symbol's hash. The
/// lowest bit of a hash marks the last symbol of its bucket.
///
/// # Safety
/// `table` is a loaded module's `DT_GNU_HASH`.
unsafe fn search_gnu_hash(
    table: *const u32,
    name: &str,
    is_wanted: impl Fn(u32) -> bool,
) -> Option<u32> {
    let hash =
        name.bytes().fold(5381_u32, |sum, byte| sum.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: each position below follows the table's layout.
    let word = |at: u32| unsafe { table.add(at as usize).read() };
    let (bucket_count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
    let first = Some(word(buckets + hash.checked_rem(bucket_count)?)).filter(|&index| index != 0);
    let hash_of = |index: u32| word(buckets + bucket_count + index - first_symbol);
    iter::successors(first, |&index| (hash_of(index) & 1 == 0).then_some(index + 1))
        .find(|&index| hash_of(index) | 1 == hash | 1 && is_wanted(index))
}

/// The table has two words of header, the buckets, and then the next index for each symbol.
///
/// # Safety
/// `table` is a loaded module's `DT_HASH`.
unsafe fn search_sysv_hash(
    table: *const u32,
    name: &str,
    is_wanted: impl Fn(u32) -> bool,
) -> Option<u32> {
    let hash = name.bytes().fold(0_u32, |sum, byte| {
        let sum = (sum << 4).wrapping_add(byte.into());
        (sum ^ (sum >> 24 & 0xf0)) & 0x0fff_ffff
    });
    // SAFETY: each position below follows the table's layout.
    let word = |at: u32| unsafe { table.add(at as usize).read() };
    let index_at = |at: u32| Some(word(at)).filter(|&index| index != 0);
    let first = index_at(2 + hash.checked_rem(word(0))?);
    iter::successors(first, |&index| index_at(2 + word(0) + index)).find(|&index| is_wanted(index))
}
