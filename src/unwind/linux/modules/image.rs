//! An ELF module as it lies in memory: its code, its unwind tables, and how to recognize it.
//! Any context.

use std::mem::offset_of;
use std::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_R, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

use crate::unwind::platform::{PAGE, WORD, memory};

/// More program headers, or longer notes, than any linker writes.
const MAX_HEADERS: usize = 128;
const MAX_NOTES: usize = PAGE;
/// Linkers write up to five readable segments. Any after the sixth are read through system calls.
const MAX_READABLE: usize = 6;

/// Room for any module's fingerprint.
pub type FingerprintBuffer = [u8; PAGE];

#[derive(Clone, Debug, PartialEq)]
pub struct Image<'m> {
    /// From the first executable byte to the last; empty in a library of data.
    pub code: Range<usize>,
    pub index: Option<FdeIndex>,
    /// Whether it stays loaded for as long as our own code does.
    pub permanent: bool,
    /// Bytes that tell it from any other module: its build ID, or else its first page, which holds
    /// the exact sizes of its segments and the first of its symbols.
    pub fingerprint: &'m [u8],
    pub(super) fingerprint_address: usize,
    /// Where the fingerprint is in the module's file.
    pub fingerprint_file_offset: u64,
    /// Known from the headers, before `fingerprint` is read.
    fingerprint_length: usize,
    pub(super) has_build_id: bool,
    /// The load bias: what is added to the file's addresses to get addresses in memory.
    pub bias: usize,
    /// Its lowest page.
    pub base: usize,
    /// Where its dynamic section is, or zero.
    pub(super) dynamic: usize,
    /// Its readable segments, padded with empty ranges.
    readable: [Range<usize>; MAX_READABLE],
    pub(super) code_file_offset: usize,
}

/// The sorted table in `.eh_frame_hdr`: rows of a function's address and its FDE's.
#[derive(Clone, Debug, PartialEq)]
pub struct FdeIndex {
    /// What both 32-bit columns are relative to.
    pub base: usize,
    /// The address of the first row.
    pub rows: usize,
    pub count: usize,
}

/// The addresses that a module spans, and its entry in the loader's list, as `_dl_find_object` gives
/// them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Object {
    pub start: usize,
    pub end: usize,
    pub entry: usize,
}

impl Object {
    /// The word that points to the path by which the loader opened it.
    pub fn name_field(&self) -> usize {
        self.entry.wrapping_add(WORD)
    }
}

impl Image<'_> {
    /// The module whose ELF header is mapped at `address`. Its fingerprint has yet to be read.
    pub(super) fn at(address: usize) -> Option<Image<'static>> {
        // SAFETY: the header is made of integers.
        let [header] = unsafe { read_array::<Elf64_Ehdr, 1>(address, 1) }?;
        if !header.e_ident.starts_with(b"\x7fELF") {
            return None;
        }
        let count = usize::from(header.e_phnum).min(MAX_HEADERS);
        let headers =
            &program_headers(address.wrapping_add(header.e_phoff as usize), count)?[..count];
        let first = headers.iter().find(|header| header.p_type == PT_LOAD)?;
        Self::new(address.wrapping_sub(first.p_vaddr as usize & !(PAGE - 1)), headers)
    }

    /// The executable, given where its program headers are. Its fingerprint has yet to be read.
    pub(super) fn with_headers_at(address: usize, count: usize) -> Option<Image<'static>> {
        let count = count.min(MAX_HEADERS);
        let headers = &program_headers(address, count)?[..count];
        match headers.iter().find(|header| header.p_type == libc::PT_PHDR) {
            Some(own) => Self::new(address.wrapping_sub(own.p_vaddr as usize), headers),
            None => Self::at(address & !(PAGE - 1)),
        }
    }

    fn new(bias: usize, headers: &[Elf64_Phdr]) -> Option<Image<'static>> {
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let loads = |flag| of_type(PT_LOAD).filter(move |header| header.p_flags & flag != 0);
        let span = |header: &Elf64_Phdr| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            start..start.saturating_add(header.p_memsz as usize)
        };
        let first = of_type(PT_LOAD).next()?;
        let code = loads(PF_X).map(span).reduce(|a, b| a.start..b.end).unwrap_or(0..0);
        let build_id = of_type(PT_NOTE)
            .find_map(|notes| Some((notes, build_id_in(span(notes), notes.p_align)?)));
        let has_build_id = build_id.is_some();
        let (segment, fingerprint) = build_id.unwrap_or((first, 0..span(first).len().min(PAGE)));
        let mut readable = loads(PF_R).map(span);
        Some(Image {
            code,
            index: of_type(PT_GNU_EH_FRAME).next().and_then(|header| fde_index(span(header))),
            permanent: false,
            fingerprint: &[],
            fingerprint_address: span(segment).start.wrapping_add(fingerprint.start),
            fingerprint_file_offset: segment.p_offset.wrapping_add(fingerprint.start as u64),
            fingerprint_length: fingerprint.len(),
            has_build_id,
            bias,
            base: span(first).start & !(PAGE - 1),
            dynamic: of_type(PT_DYNAMIC).next().map_or(0, |header| span(header).start),
            readable: std::array::from_fn(|_| readable.next().unwrap_or(0..0)),
            code_file_offset: loads(PF_X).next().map_or(0, |code| code.p_offset as usize),
        })
    }

    /// Reads the fingerprint into `buffer`.
    pub(super) fn read_fingerprint(self, buffer: &mut FingerprintBuffer) -> Option<Image<'_>> {
        let fingerprint = &mut buffer[..self.fingerprint_length];
        memory::read(self.fingerprint_address, fingerprint)?;
        Some(self.with_fingerprint(fingerprint))
    }

    pub(super) fn with_fingerprint<'m>(&self, fingerprint: &'m [u8]) -> Image<'m> {
        Image { fingerprint, ..self.clone() }
    }

    /// Its code, as the kernel has mapped it.
    pub fn code_pages(&self) -> Range<usize> {
        // SAFETY: only searches an array, in which the kernel always puts this key.
        let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
        self.code.start & !(page - 1)..self.code.end.saturating_add(page - 1) & !(page - 1)
    }

    /// Whether this is the loader's entry point, or the few instructions after it that call the
    /// libraries' constructors. They may have no unwind table. Any context.
    pub fn is_loaders_entry(&self, address: usize) -> bool {
        const LENGTH: usize = 128;

        let mut entry = [0; size_of::<usize>()];
        // SAFETY: only searches an array, in which the kernel always puts this key.
        self.base == unsafe { libc::getauxval(libc::AT_BASE) } as usize
            && self.read(self.base + offset_of!(Elf64_Ehdr, e_entry), &mut entry).is_some()
            && address.wrapping_sub(self.bias).wrapping_sub(usize::from_ne_bytes(entry)) < LENGTH
    }

    pub(super) fn is_same_as(&self, other: &Image) -> bool {
        (&self.code, self.fingerprint_address, self.fingerprint)
            == (&other.code, other.fingerprint_address, other.fingerprint)
    }

    /// Any context.
    #[inline]
    pub fn has_code_at(&self, address: usize) -> bool {
        self.code.start <= address && address < self.code.end
    }

    /// Whether `address` is in any of its segments. Any context.
    #[inline]
    pub(super) fn has_memory_at(&self, address: usize) -> bool {
        address >= self.base && self.readable.iter().any(|segment| segment.contains(&address))
    }

    /// Where `address` would be in the file, if all of the module were mapped as its code is. A profile
    /// shows an address without a name in this way. Any context.
    pub fn file_offset_of(&self, address: usize) -> usize {
        address.wrapping_sub(self.code.start).wrapping_add(self.code_file_offset)
    }

    /// Fills `buffer` from `address`, with no system call if that is certain to work. Any context.
    pub fn read(&self, address: usize, buffer: &mut [u8]) -> Option<()> {
        let end = address.checked_add(buffer.len())?;
        let inside = |segment: &Range<usize>| segment.start <= address && end <= segment.end;
        if !(self.permanent && self.readable.iter().any(inside)) {
            return memory::read(address, buffer);
        }
        // SAFETY: the source is in a readable segment of a module that is never unmapped.
        unsafe { buffer.as_mut_ptr().copy_from(address as *const u8, buffer.len()) };
        Some(())
    }

    /// Whether this module, or a copy of it, is at its address now. `buffer` has room for the
    /// fingerprint. Any context.
    pub(super) fn is_loaded(&self, buffer: &mut [u8]) -> bool {
        let found = &mut buffer[..self.fingerprint.len()];
        memory::read(self.fingerprint_address, found).is_some() && *found == *self.fingerprint
    }

    /// Whether the module with these program headers, and with this one's bias, is this one.
    /// Any context.
    ///
    /// # Safety
    ///
    /// That module is loaded, and cannot be unloaded meanwhile.
    pub(super) unsafe fn is_module_with(&self, headers: &[Elf64_Phdr]) -> bool {
        let start = self.fingerprint_address.wrapping_sub(self.bias) as u64;
        let has_fingerprint = |header: &Elf64_Phdr| {
            (header.p_type == PT_LOAD && header.p_flags & PF_R != 0)
                && header.p_vaddr <= start
                && start + self.fingerprint.len() as u64 <= header.p_vaddr + header.p_memsz
        };
        let (address, length) = (self.fingerprint_address as *const u8, self.fingerprint.len());
        // SAFETY: the bytes are in a readable segment of the module that the caller keeps loaded.
        headers.iter().any(has_fingerprint)
            && unsafe { std::slice::from_raw_parts(address, length) } == self.fingerprint
    }

    /// Does the work of [`is_loaded`](Self::is_loaded) without a system call, or gives `None` if
    /// only a system call can tell. `object` is the library that has the first byte of `self.code`.
    /// Any context.
    ///
    /// # Safety
    ///
    /// The calling thread has a live frame in `self.code`, so that whichever library is there
    /// cannot be unloaded meanwhile.
    pub(super) unsafe fn is_loaded_as(&self, object: &Object) -> Option<bool> {
        let fingerprint_end = self.fingerprint_address + self.fingerprint.len();
        if object.start != self.base
            || object.end < self.code.end
            || fingerprint_end > self.base + PAGE
        {
            return None;
        }
        // SAFETY: that library spans `self.code`, so it is the one with the live frame. The bytes
        // are in its first page, which holds its headers.
        let found = unsafe {
            std::slice::from_raw_parts(
                self.fingerprint_address as *const u8,
                self.fingerprint.len(),
            )
        };
        Some(*found == *self.fingerprint)
    }
}

fn program_headers(address: usize, count: usize) -> Option<[Elf64_Phdr; MAX_HEADERS]> {
    // SAFETY: a program header is made of integers.
    unsafe { read_array(address, count) }
}

/// Where the GNU build ID is, from the start of these notes.
fn build_id_in(notes: Range<usize>, alignment: u64) -> Option<Range<usize>> {
    const NT_GNU_BUILD_ID: usize = 3;

    let bytes = &mut [0; MAX_NOTES][..notes.len().min(MAX_NOTES)];
    memory::read(notes.start, bytes)?;
    let field = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let alignment = if alignment == 8 { 8 } else { 4 };
    let mut at = 0;
    loop {
        let name = at + 12..at + 12 + field(at)?;
        let start = name.end.next_multiple_of(alignment);
        let end = start + field(at + 4)?;
        if field(at + 8)? == NT_GNU_BUILD_ID && bytes.get(name)? == b"GNU\0" {
            return (start < end && end <= bytes.len()).then_some(start..end);
        }
        at = end.next_multiple_of(alignment);
    }
}

fn fde_index(section: Range<usize>) -> Option<FdeIndex> {
    let mut header = [0; 12];
    memory::read(section.start, &mut header)?;
    // Version 1, then the encodings that every linker uses: a 32-bit pointer to `.eh_frame`, a
    // 32-bit count, and rows of signed 32-bit offsets from the header.
    let [1, 0x1b | 0x03 | 0x0b, 0x03, 0x3b, _, _, _, _, count @ ..] = header else { return None };
    let count = (u32::from_ne_bytes(count) as usize).min(section.len().checked_sub(12)? / 8);
    Some(FdeIndex { base: section.start, rows: section.start + 12, count })
}

/// `count` items from `address`, and then zeroes.
///
/// # Safety
///
/// Any bytes are a valid `T`, and it has no padding.
unsafe fn read_array<T, const N: usize>(address: usize, count: usize) -> Option<[T; N]> {
    // SAFETY: the caller vouches for any contents, and the slice lies within the array.
    unsafe {
        let mut items = std::mem::zeroed::<[T; N]>();
        let length = count.min(N) * size_of::<T>();
        memory::read(address, std::slice::from_raw_parts_mut(items.as_mut_ptr().cast(), length))?;
        Some(items)
    }
}
