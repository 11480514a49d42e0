//! Tells a sleep on a lock from one on a condition variable or a channel, by the sleeper's functions.
//!
//! Rust's locks and condition variables sleep with the same system call, and often with the same
//! arguments. What differs is the innermost function that is not a mere wrapper of that call.
//!
//! A recorder looks those functions up [in each file](functions_in) beforehand. If the file is stripped,
//! it records the waits that may be a lock's as *unconfirmed*: the stacks of both the waiter and the
//! holder end in the sleeper's innermost [`FRAMES`] frames, and then in the name [`UNCONFIRMED`].
//! Once those frames have names, `confirm` drops either them or the sample:
//!
//! ```text
//! main > save > wake > hook > (main > load > lock_contended) > [lock or condition variable]
//! main > save > wake > hook
//! ```

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use foldhash::HashSet;
use memchr::{memmem, memrchr};
use object::read::elf::Sym;
use object::{Object, ObjectSection, ReadCache, elf};

use super::binary::Binary;
use super::demangle::demangle;
use crate::{Location, Profile};

/// The leaf of an unconfirmed sample.
pub const UNCONFIRMED: &str = "[lock or condition variable]";

/// How many of the sleeper's frames an unconfirmed sample has. In an unoptimized build, parking_lot
/// has six between its lock and the system call.
pub const FRAMES: usize = 8;

const WARNING: &str = "the waits under [lock or condition variable] are in code without names, so \
    some may not be for a lock. Symbolize the profile from an unstripped file of the same build";

/// What a function in a sleeper's stack says about the sleep.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Role {
    /// Nothing: it only passes the call on, so its caller decides.
    Wrapper,
    /// It waits for a `Mutex` or a `Once` of the standard library.
    StdMutex,
    /// It waits to read a `RwLock` of the standard library.
    StdReader,
    /// It waits to write one.
    StdWriter,
    /// It waits for a lock that is built on parking_lot_core.
    ParkingLotLock,
    /// It waits for a condition variable or the like.
    NotLock,
    /// Any other function. It sleeps on no lock, unless one's slow path was inlined into it.
    Other,
}

/// The functions in which parking_lot's and dashmap's locks sleep.
const PARKING_LOT_METHODS: [&str; 8] = [
    "lock_slow",
    "lock_common",
    "lock_exclusive_slow",
    "lock_shared_slow",
    "lock_upgradable_slow",
    "upgrade_slow",
    "wait_for_readers",
    "call_once_slow",
];

/// The symbol of every wrapper and of every function that waits for a lock has one of these.
const SYMBOL_PARTS: [&str; 4] = ["futex", "parking_lot", "_slow", "_contended"];

impl Role {
    /// The role of the function with this demangled name.
    fn of(function: &str) -> Self {
        let path = without_generic_arguments(function);
        let mut names = path.rsplit("::").filter(|name| !name.is_empty() && !name.starts_with('{'));
        let (method, owner) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
        if owner.ends_with("Condvar") || path.starts_with("parking_lot_core::word_lock::") {
            // The latter is the lock of parking_lot's own queues, which its `Condvar` takes too.
            return Self::NotLock;
        }
        if path.starts_with("std::") {
            return match (owner, method) {
                (_, "futex_wait") => Self::Wrapper,
                ("Mutex", "lock_contended") | ("Once", "call") => Self::StdMutex,
                ("RwLock", "read_contended") => Self::StdReader,
                ("RwLock", "write_contended") => Self::StdWriter,
                _ => Self::Other,
            };
        }
        if path.starts_with("parking_lot_core::") {
            return Self::Wrapper;
        }
        let is_slow_path = method.ends_with("_slow") || method.ends_with("_contended");
        let is_of_lock = owner.ends_with("Mutex") || owner.ends_with("Lock");
        match PARKING_LOT_METHODS.contains(&method) || (is_slow_path && is_of_lock) {
            true => Self::ParkingLotLock,
            false => Self::Other,
        }
    }
}

/// Makes `a::Lock::wait::` of `<a::Lock<T> as b::Raw>::wait::<U>`.
pub(super) fn without_generic_arguments(function: &str) -> String {
    let (mut path, mut depth, mut previous) = (String::new(), 0_usize, ' ');
    for letter in function.strip_prefix('<').unwrap_or(function).chars() {
        match letter {
            '<' => depth += 1,
            // The name of a trait is left out too, up to the `>` of the `<` at the start.
            ' ' if depth == 0 => depth = 1,
            '>' if previous != '-' => depth = depth.saturating_sub(1),
            _ if depth == 0 => path.push(letter),
            _ => {}
        }
        previous = letter;
    }
    path
}

/// The functions of a program or library whose role is not [`Role::Other`], in the order of their
/// addresses in the file. `None` if it is stripped or cannot be read.
pub fn functions_in(path: &Path, file: &File) -> Option<Vec<(Range<u64>, Role)>> {
    // Most libraries are stripped, which their headers are enough to tell.
    object::File::parse(&ReadCache::new(file)).ok()?.section_by_name(".symtab")?;
    let binary = Binary::read(path, file).ok()?;
    let object::File::Elf64(elf) = binary.elf().ok()? else { return None };
    let (table, endian) = (elf.elf_symbol_table(), elf.endian());
    let names = elf.section_by_index(table.string_section()).ok()?.data().ok()?;

    // After `strip -x` the table has only some of the functions.
    table.iter().find(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.is_local())?;

    // A search of all the names at once is many times faster than a look at each symbol's.
    let matches = SYMBOL_PARTS.iter().flat_map(|part| memmem::find_iter(names, part));
    let starts = matches.filter_map(|at| u32::try_from(memrchr(0, &names[..at])? + 1).ok());
    let starts: HashSet<u32> = starts.collect();
    let candidates = table
        .iter()
        .filter(|symbol| symbol.st_type() == elf::STT_FUNC)
        .filter(|symbol| starts.contains(&symbol.st_name(endian)));
    let mut functions = Vec::from_iter(candidates.filter_map(|symbol| {
        let name = str::from_utf8(symbol.name(endian, table.strings()).ok()?).ok()?;
        let (start, role) = (symbol.st_value(endian), Role::of(&demangle(name)));
        (role != Role::Other).then_some((start..start.checked_add(symbol.st_size(endian))?, role))
    }));
    functions.sort_unstable_by_key(|(addresses, _)| addresses.start);
    Some(functions)
}

/// Makes each unconfirmed sample an ordinary one, or drops it, if its sleeper's frames have names.
pub(super) fn confirm(profile: &mut Profile) {
    let is_mark = |at: Location<'_>| at.lines().any(|line| line.function == UNCONFIRMED);
    let is_mark = Vec::from_iter(profile.locations().map(is_mark));
    if !is_mark.contains(&true) {
        return;
    }
    // Without debug information a recorder sees no inlined function, so none counts here either.
    let role = |at: Location<'_>| at.lines().last().map(|outermost| Role::of(outermost.function));
    let roles = Vec::from_iter(profile.locations().map(role));
    // Where the sleeper's frames are in an unconfirmed stack, and their verdict if they have one.
    let judge = |profile: &Profile, stack: &[u32]| {
        stack.first().filter(|&&leaf| is_mark[leaf as usize])?;
        let start = 1 + stack[1..].iter().position(|&at| profile.locations.get(at).address != 0)?;
        let sleeper = start..stack.len().min(start + FRAMES);
        let mut roles = stack[sleeper.clone()].iter().map(|&at| roles[at as usize]);
        let deciding = roles.find(|&role| role != Some(Role::Wrapper)).flatten();
        Some((sleeper, deciding))
    };

    let is_no_lock = |profile: &Profile, stack: &[u32]| {
        matches!(judge(profile, stack), Some((_, Some(Role::NotLock | Role::Other))))
    };
    profile.drop_values(|_| true, is_no_lock);
    profile.rewrite_stacks(|profile, stack, new| match judge(profile, stack) {
        Some((sleeper, Some(_))) => {
            new.extend([&stack[1..sleeper.start], &stack[sleeper.end..]].concat())
        }
        _ => new.extend(stack),
    });
    profile.header.warnings.retain(|warning| warning != WARNING);
    let mut leaves = profile.samples().filter_map(|sample| sample.locations().next());
    if leaves.any(|leaf| is_mark[leaf.id().index()]) {
        drop(leaves);
        profile.add_warning(WARNING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_in_a_stack_that_no_recorder_made_loses_no_value() {
        let mut builder = Profile::builder();
        let kind = builder.add_kind("waits", [("waits", "count")]).unwrap();
        let mark = builder.add_location(None, 1, &[crate::Line::new(UNCONFIRMED)]);
        let lock = builder.add_location(None, 2, &[crate::Line::new("a::RawMutex::lock_slow")]);
        for stack in [&[mark][..], &[mark, lock], &[lock, mark]] {
            builder.add_sample(kind, &[1], stack, &[]).unwrap();
        }
        let mut profile = builder.build();
        confirm(&mut profile);
        assert_eq!(profile.totals(), [3]);
    }

    #[test]
    fn locks_are_told_from_other_sleepers_in_either_mangling_scheme() {
        for (function, role) in [
            ("<std::sys::sync::mutex::futex::Mutex>::lock_contended", Role::StdMutex),
            ("std::sys::unix::locks::futex_mutex::Mutex::lock_contended", Role::StdMutex),
            ("std::sys::sync::once::futex::Once::call", Role::StdMutex),
            ("std::sys::sync::once::futex::Once::wait", Role::Other),
            ("std::sys::sync::rwlock::futex::RwLock::read_contended", Role::StdReader),
            ("<std::sys::sync::rwlock::futex::RwLock>::write_contended", Role::StdWriter),
            ("std::sys::pal::unix::futex::futex_wait", Role::Wrapper),
            ("<std::sys::sync::condvar::futex::Condvar>::wait", Role::NotLock),
            ("parking_lot::raw_rwlock::RawRwLock<_>::lock_common", Role::ParkingLotLock),
            (
                "<parking_lot::raw_rwlock::RawRwLock>::lock_common::<fn() -> u8>",
                Role::ParkingLotLock,
            ),
            ("dashmap::lock::RawRwLock::lock_shared_slow", Role::ParkingLotLock),
            ("<pool::RawLock<T> as pool::Raw>::acquire_slow", Role::ParkingLotLock),
            (
                "parking_lot_core::parking_lot::park::<a::b::{closure#0}>::{closure#0}",
                Role::Wrapper,
            ),
            ("<parking_lot_core::thread_parker::imp::ThreadParker as a::T>::park", Role::Wrapper),
            ("parking_lot_core::word_lock::WordLock::lock_slow", Role::NotLock),
            ("parking_lot::condvar::Condvar::wait_until_internal", Role::NotLock),
            ("parking_lot::once::Once::wait_slow", Role::Other),
            ("core::ops::function::FnOnce::call_once", Role::Other),
            ("app::run::<parking_lot::raw_mutex::RawMutex::lock_slow>", Role::Other),
            ("alloc::sync::Arc<std::sync::Mutex<u8>>::drop_slow", Role::Other),
            ("", Role::Other),
        ] {
            assert_eq!(Role::of(function), role, "{function}");
        }
    }
}
