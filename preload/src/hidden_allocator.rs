//! Tells whether the program's allocations bypass the `malloc` that this library exports. The heap would
//! then look empty. Not for signal handlers.
//!
//! A Rust program's global allocator cannot be called from outside, so it is judged by its file.

use std::fs::File;
use std::sync::OnceLock;

use memchr::memmem;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSection};

use crate::{next, session};

/// The starts of messages that these allocators print, which stay in a stripped file.
const KNOWN_ALLOCATORS: [&str; 2] = ["<jemalloc>: ", "mimalloc: "];

/// An allocator that is built on `malloc` needs one of these for a block with a large alignment. The
/// standard library's own few uses of `malloc` do not.
const ALIGNING_FUNCTIONS: [&str; 2] = ["memalign\0", "aligned_alloc\0"];

/// The cause and the cure, if the program's allocator is hidden from us.
pub fn explain() -> Option<String> {
    static HAS_RUST_ALLOCATOR: OnceLock<Option<bool>> = OnceLock::new();
    let program = session::program();
    if next::is_in_program("malloc") {
        return Some(format!(
            "{program} has `malloc` inside the executable, where no preloaded library sees the calls: \
             link its allocator dynamically"
        ));
    }
    // The answer is not cached by waiting, since a forked child may lack the thread that was at work.
    let found = HAS_RUST_ALLOCATOR.get().copied().unwrap_or_else(has_own_rust_allocator);
    let _ = HAS_RUST_ALLOCATOR.set(found);
    found?.then(|| {
        format!(
            "{program} has a Rust global allocator that does not call `malloc`: build it with the \
             default allocator, or record it from inside with `stack_recorder::Allocator`"
        )
    })
}

/// `None` if the executable cannot be read.
fn has_own_rust_allocator() -> Option<bool> {
    let file = File::open("/proc/self/exe").ok()?;
    // SAFETY: the kernel lets nobody write to or truncate a file that is being executed.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    let elf = ElfFile64::<NativeEndian>::parse(&*bytes).ok()?;
    let has = |section: &str, text: &str| {
        let data = elf.section_by_name(section).and_then(|section| section.data().ok());
        data.is_some_and(|data| memmem::find(data, text.as_bytes()).is_some())
    };
    let has_rusts_std = has(".comment", "rustc version") && has(".rodata", "library/std/src/");
    // This is the default allocator, which the linker drops from a program that has another.
    if !has_rusts_std || has(".strtab", "__rdl_alloc\0") {
        return Some(false);
    }
    let may_use_malloc = ALIGNING_FUNCTIONS.iter().any(|name| has(".dynstr", name));
    let imports_allocator = has(".dynstr", "__rdl_alloc\0");
    let is_known = || KNOWN_ALLOCATORS.iter().any(|text| has(".rodata", text));
    Some(!imports_allocator && (!may_use_malloc || is_known()))
}
