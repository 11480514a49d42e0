//! A module's table of exported symbols, which is in its memory. It is all that is left to name a
//! library by once its file cannot be opened. Any context, except [`read`].

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libc::Elf64_Sym;

use super::arena;
use super::image::Image;
use super::link_map::{DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMTAB, Dynamic};
use crate::unwind::platform::{WORD, memory};

/// Tables up to this size, about 1,000 functions, are always copied. A plugin can be unloaded and
/// deleted before any thread of ours gets to open its file.
const SMALL: usize = 64 << 10;
/// The most bytes that all copies together may take. A table that claims to be larger is taken to
/// be corrupt.
const BUDGET: usize = 32 << 20;

/// Bounds a run of empty buckets, and the symbols in one bucket. Each takes a system call to read,
/// and linkers size a hash table for a few symbols in each bucket.
const LONGEST_RUN: usize = 4096;

static COPIED: AtomicUsize = AtomicUsize::new(0);

/// The contents of `.dynsym` and `.dynstr`.
#[derive(Clone, Copy)]
pub(crate) struct Exports<Bytes> {
    pub symbols: Bytes,
    pub names: Bytes,
}

/// The address and size of each table.
type TableRanges = Exports<(usize, usize)>;

/// A copy that outlasts the module and is never freed, if the tables are small or the file is
/// missing already.
pub fn keep(image: &Image, is_missing: bool) -> Option<&'static Exports<&'static [u8]>> {
    let ranges = locate(image)?;
    let size = ranges.symbols.1 + ranges.names.1;
    if size > SMALL && !is_missing {
        return None;
    }
    let within_budget = |copied| Some(copied + size).filter(|&total| total <= BUDGET);
    COPIED.fetch_update(Relaxed, Relaxed, within_budget).ok()?;
    let copy = |(address, size)| {
        let bytes = arena::zeroed(size)?;
        memory::read(address, bytes).map(|()| &*bytes)
    };
    arena::keep(Exports { symbols: copy(ranges.symbols)?, names: copy(ranges.names)? })
}

/// A copy on the heap. This must not run in a signal handler.
pub fn read(image: &Image) -> Option<Exports<Vec<u8>>> {
    let ranges = locate(image)?;
    let copy = |(address, size)| {
        let mut bytes = vec![0; size];
        memory::read(address, &mut bytes).map(|()| bytes)
    };
    Some(Exports { symbols: copy(ranges.symbols)?, names: copy(ranges.names)? })
}

fn locate(image: &Image) -> Option<TableRanges> {
    let dynamic = Dynamic::of(image);
    let [gnu_hash, hash, symbols, names, names_size] =
        dynamic.first_values([DT_GNU_HASH, DT_HASH, DT_SYMTAB, DT_STRTAB, DT_STRSZ]);
    let count = match gnu_hash {
        Some(table) => count_by_gnu_hash(dynamic.address_in(table))?,
        None => field(dynamic.address_in(hash?), 1)?,
    };
    let symbols = (dynamic.address_in(symbols?), count * size_of::<Elf64_Sym>());
    let names = (dynamic.address_in(names?), names_size?);
    (symbols.1 <= BUDGET && names.1 <= BUDGET).then_some(Exports { symbols, names })
}

/// Only a hash table tells how many symbols there are. GNU's has a header, a Bloom filter, each
/// bucket's first symbol, and then a hash for each symbol, whose low bit marks a bucket's last.
fn count_by_gnu_hash(table: usize) -> Option<usize> {
    let mut header = [[0; 4]; 3];
    memory::read(table, header.as_flattened_mut())?;
    let [bucket_count, first_hashed, filter_words] =
        header.map(|it| u32::from_ne_bytes(it) as usize);
    let buckets = table.wrapping_add(16 + filter_words * WORD);
    // Symbols are in the order of their buckets, so the last bucket that is used has the last symbol.
    let last_buckets = (0..bucket_count).rev().take(LONGEST_RUN);
    let mut starts = last_buckets.map_while(|bucket| field(buckets, bucket));
    let Some(start) = starts.find(|&start| start != 0) else {
        return (bucket_count <= LONGEST_RUN).then_some(first_hashed);
    };
    for symbol in start..start + LONGEST_RUN {
        if field(buckets, bucket_count + symbol.checked_sub(first_hashed)?)? & 1 == 1 {
            return Some(symbol + 1);
        }
    }
    None
}

/// An item of an array of 32-bit numbers.
fn field(array: usize, index: usize) -> Option<usize> {
    let mut bytes = [0; 4];
    memory::read(array.wrapping_add(4 * index), &mut bytes)?;
    Some(u32::from_ne_bytes(bytes) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_table_with_an_implausibly_long_run_is_refused() {
        let count = |empty_buckets: usize, chain: usize| {
            // No Bloom filter, and only the first bucket is used. It starts at symbol 1.
            let mut table = vec![1 + empty_buckets as u32, 1, 0, 0, 1];
            table.resize(table.len() + empty_buckets + chain - 1, 0);
            table.push(1);
            count_by_gnu_hash(std::hint::black_box(&table).as_ptr() as usize)
        };
        assert_eq!(count(10, 5), Some(6));
        assert_eq!(count(2 * LONGEST_RUN, 5), None);
        assert_eq!(count(10, 2 * LONGEST_RUN), None);
    }
}
