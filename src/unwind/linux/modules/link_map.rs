//! The loader's record of one module, and the dynamic section that it points to. Any context.
//!
//! The loader may free or unmap either at any moment, so every read is one that can fail.

use super::image::{FingerprintBuffer, Image};
use crate::unwind::platform::{PAGE, WORD, memory};

pub const DT_NEEDED: usize = 1;
pub const DT_HASH: usize = 4;
pub const DT_STRTAB: usize = 5;
pub const DT_SYMTAB: usize = 6;
pub const DT_STRSZ: usize = 10;
pub const DT_SONAME: usize = 14;
pub const DT_DEBUG: usize = 21;
pub const DT_GNU_HASH: usize = 0x6fff_fef5;

/// Bounds a walk of the list, which may turn into a cycle if the loader changes it under us.
pub const MAX_MODULES: usize = 1 << 14;
/// More than any dynamic section has.
const MAX_ENTRIES: usize = 1 << 12;

/// Room for any path that can be opened.
pub type PathBuffer = [u8; libc::PATH_MAX as usize];

/// The public part of a `struct link_map`.
#[derive(Clone, Copy)]
pub struct LinkMap {
    pub address: usize,
    pub bias: usize,
    name: usize,
    pub dynamic: usize,
    pub next: usize,
    pub previous: usize,
}

impl LinkMap {
    pub fn read(address: usize) -> Option<LinkMap> {
        let [bias, name, dynamic, next, previous] = words(address)?;
        Some(LinkMap { address, bias, name, dynamic, next, previous })
    }

    pub fn words(&self) -> [usize; 4] {
        [self.bias, self.name, self.dynamic, self.next]
    }

    /// Where `next` is stored.
    pub fn link_to_next(&self) -> usize {
        self.address + 3 * WORD
    }

    /// The path by which the loader opened the module. It may be relative.
    pub fn name<'b>(&self, buffer: &'b mut PathBuffer) -> Option<&'b [u8]> {
        if self.name == 0 { Some(&[]) } else { c_string(self.name, buffer) }
    }

    /// Whether the record still says what it did, and has this name.
    pub fn is_unchanged(&self, name: &[u8]) -> bool {
        LinkMap::read(self.address).is_some_and(|now| {
            now.dynamic == self.dynamic && now.name(&mut [0; size_of::<PathBuffer>()]) == Some(name)
        })
    }

    /// `None` for a module that is being unmapped.
    pub fn image<'m>(&self, fingerprint: &'m mut FingerprintBuffer) -> Option<Image<'m>> {
        // The header is at the bias, unless the library was linked for a fixed address.
        let at = |header| Image::at(header).filter(|image| image.dynamic == self.dynamic);
        at(self.bias)
            .or_else(|| at(self.first_table()? & !(PAGE - 1)))?
            .read_fingerprint(fingerprint)
    }

    /// The lowest of the tables that linkers put right behind the headers.
    fn first_table(&self) -> Option<usize> {
        let dynamic = Dynamic { address: self.dynamic, bias: self.bias };
        [DT_HASH, DT_SYMTAB, DT_GNU_HASH].into_iter().filter_map(|tag| dynamic.table(tag)).min()
    }
}

/// A module's dynamic section.
#[derive(Clone, Copy)]
pub struct Dynamic {
    address: usize,
    bias: usize,
}

impl Dynamic {
    pub fn of(image: &Image) -> Dynamic {
        Dynamic { address: image.dynamic, bias: image.bias }
    }

    /// The values of the entries with this tag.
    pub fn values(self, tag: usize) -> impl Iterator<Item = usize> {
        self.entries().filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The first value for each of these tags, from one reading of the section.
    pub fn first_values<const N: usize>(self, tags: [usize; N]) -> [Option<usize>; N] {
        let mut values = [None; N];
        for [tag, value] in self.entries() {
            if let Some(index) = tags.iter().position(|&wanted| wanted == tag) {
                values[index].get_or_insert(value);
            }
        }
        values
    }

    /// Each entry's tag and value.
    fn entries(self) -> impl Iterator<Item = [usize; 2]> {
        /// Entries in one read. Most sections take one or two.
        const BATCH: usize = 32;
        const ENTRY: usize = 2 * WORD;

        let batch = move |first: usize| {
            // A read that fails leaves zeroes, which end the section.
            let mut bytes = [0; BATCH * ENTRY];
            memory::read_some(self.address.wrapping_add(first * ENTRY), &mut bytes);
            (0..BATCH).map(move |n| to_words::<2>(&bytes[n * ENTRY..]))
        };
        let entries = (0..MAX_ENTRIES).step_by(BATCH).flat_map(batch);
        entries.take_while(|entry| entry[0] != 0)
    }

    /// Where the table with this tag is.
    pub fn table(self, tag: usize) -> Option<usize> {
        self.values(tag).next().map(|value| self.address_in(value))
    }

    /// The address that an entry's value stands for. glibc relocates such addresses in place, where it
    /// can; musl does not.
    pub fn address_in(self, value: usize) -> usize {
        if value < self.bias { value.wrapping_add(self.bias) } else { value }
    }
}

pub fn words<const N: usize>(address: usize) -> Option<[usize; N]> {
    let mut bytes = [[0; WORD]; N];
    memory::read(address, bytes.as_flattened_mut())?;
    Some(bytes.map(usize::from_ne_bytes))
}

fn to_words<const N: usize>(bytes: &[u8]) -> [usize; N] {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|n| usize::from_ne_bytes(words[n]))
}

pub fn c_string(address: usize, buffer: &mut PathBuffer) -> Option<&[u8]> {
    /// Most names are shorter, and copying a whole buffer takes twice as long.
    const SHORT: usize = 256;

    let length = [SHORT, buffer.len()].into_iter().find_map(|size| {
        let copied = memory::read_some(address, &mut buffer[..size]);
        buffer[..copied].iter().position(|&byte| byte == 0)
    })?;
    Some(&buffer[..length])
}
