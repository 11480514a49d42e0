//! An ELF module as it lies in memory: its code, its unwind tables, and how to recognize it.

use std::mem::offset_of;
use std::ops::Range;
use std::path::PathBuf;

use libc::{Elf64_Ehdr, Elf64_Phdr, PF_R, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};

use crate::unwind::Module;
use crate::unwind::platform::{PAGE, arch, memory};

/// More program headers, or longer notes, than any linker writes.
const MAX_HEADERS: usize = 256;
const MAX_NOTES: usize = PAGE;

#[derive(Debug)]
pub struct Image {
    /// From the first executable byte to the last; empty in a library of data.
    pub code: Range<usize>,
    pub index: Option<FdeIndex>,
    /// Whether it stays loaded for as long as our own code does.
    pub permanent: bool,
    /// Bytes that tell it from any other module: its build ID, or else its first page, which holds
    /// the exact sizes of its parts and the first of its symbols.
    pub mark: Vec<u8>,
    pub(super) mark_address: usize,
    has_build_id: bool,
    /// What is added to the file's addresses.
    pub(super) bias: usize,
    /// Its lowest page.
    base: usize,
    pub(super) dynamic: Range<usize>,
    readable: Vec<Range<usize>>,
    code_file_offset: usize,
}

/// The sorted table in `.eh_frame_hdr`: rows of a function's address and its FDE's.
#[derive(Debug)]
pub struct FdeIndex {
    /// What both 32-bit columns are relative to.
    pub base: usize,
    pub rows: usize,
    pub count: usize,
}

impl Image {
    /// The module whose ELF header is mapped at `address`.
    pub(super) fn at(address: usize) -> Option<Image> {
        // SAFETY: the header is made of integers.
        let header = unsafe { read_array::<Elf64_Ehdr>(address, 1) }?.pop()?;
        if !header.e_ident.starts_with(b"\x7fELF") {
            return None;
        }
        let headers = address.wrapping_add(header.e_phoff as usize);
        let headers = program_headers(headers, header.e_phnum.into())?;
        let first = headers.iter().find(|header| header.p_type == PT_LOAD)?;
        Self::new(address.wrapping_sub(first.p_vaddr as usize & !(PAGE - 1)), &headers)
    }

    /// The executable, given where its program headers are.
    pub(super) fn with_headers_at(address: usize, count: usize) -> Option<Image> {
        let headers = program_headers(address, count)?;
        match headers.iter().find(|header| header.p_type == libc::PT_PHDR) {
            Some(own) => Self::new(address.wrapping_sub(own.p_vaddr as usize), &headers),
            None => Self::at(address & !(PAGE - 1)),
        }
    }

    fn new(bias: usize, headers: &[Elf64_Phdr]) -> Option<Image> {
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let loads = |flag| of_type(PT_LOAD).filter(move |header| header.p_flags & flag != 0);
        let span = |header: &Elf64_Phdr| {
            let start = bias.wrapping_add(header.p_vaddr as usize);
            start..start.saturating_add(header.p_memsz as usize)
        };
        let first = span(of_type(PT_LOAD).next()?);
        let code = loads(PF_X).map(span).reduce(|a, b| a.start..b.end).unwrap_or(0..0);
        let build_id = of_type(PT_NOTE).find_map(|notes| build_id_in(span(notes), notes.p_align));
        let has_build_id = build_id.is_some();
        let mark = build_id.unwrap_or(first.start..first.start + first.len().min(PAGE));
        Some(Image {
            code,
            index: of_type(PT_GNU_EH_FRAME).next().and_then(|header| fde_index(span(header))),
            permanent: false,
            mark: read_bytes(mark.start, mark.len())?,
            mark_address: mark.start,
            has_build_id,
            bias,
            base: first.start & !(PAGE - 1),
            dynamic: of_type(PT_DYNAMIC).next().map_or(0..0, span),
            readable: loads(PF_R).map(span).collect(),
            code_file_offset: loads(PF_X).next().map_or(0, |code| code.p_offset as usize),
        })
    }

    pub(super) fn describe(&self, path: PathBuf) -> Module {
        // SAFETY: only searches an array.
        let page = unsafe { libc::getauxval(libc::AT_PAGESZ) };
        Module {
            path,
            build_id: if self.has_build_id { self.mark.clone() } else { Vec::new() },
            start: self.code.start as u64 & !(page - 1),
            limit: (self.code.end as u64).saturating_add(page - 1) & !(page - 1),
            file_offset: self.code_file_offset as u64 & !(page - 1),
        }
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
        (&self.code, self.mark_address, &self.mark)
            == (&other.code, other.mark_address, &other.mark)
    }

    /// Any context.
    #[inline]
    pub fn has_code_at(&self, address: usize) -> bool {
        self.code.start <= address && address < self.code.end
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

    /// Whether this module is at its address now. `buffer` has room for the mark. Any context.
    pub fn is_loaded(&self, buffer: &mut [u8]) -> bool {
        let found = &mut buffer[..self.mark.len()];
        memory::read(self.mark_address, found).is_some() && *found == *self.mark
    }

    /// The same without a system call, or `None` if only one can tell. Any context.
    ///
    /// # Safety
    ///
    /// The calling thread has a live frame in `self.code`, so that whichever library is there
    /// cannot be unloaded meanwhile.
    pub unsafe fn is_loaded_under_live_frame(&self) -> Option<bool> {
        let object = object_at(self.code.start)?;
        let mark_end = self.mark_address + self.mark.len();
        if object.start != self.base || object.end < self.code.end || mark_end > self.base + PAGE {
            return None;
        }
        // SAFETY: that library spans `self.code`, so it is the one with the live frame. The bytes
        // are in its first page, which holds its headers.
        let found =
            unsafe { std::slice::from_raw_parts(self.mark_address as *const u8, self.mark.len()) };
        Some(*found == *self.mark)
    }
}

/// The addresses of the module that holds `address`, if the C library can tell without a lock.
/// Any context.
fn object_at(address: usize) -> Option<Range<usize>> {
    /// glibc's `struct dl_find_object`.
    #[repr(C)]
    struct Found {
        flags: u64,
        start: usize,
        end: usize,
        rest: [usize; 9],
    }
    type Find = unsafe extern "C" fn(usize, *mut Found) -> i32;

    // SAFETY: the address is zero or that of `_dl_find_object`, which has this signature and fills
    // these fields when it succeeds.
    unsafe {
        let find = std::mem::transmute::<usize, Option<Find>>(arch::dl_find_object())?;
        let mut found = std::mem::MaybeUninit::<Found>::uninit();
        let found = found.as_mut_ptr();
        if find(address, found) == 0 { Some((*found).start..(*found).end) } else { None }
    }
}

fn program_headers(address: usize, count: usize) -> Option<Vec<Elf64_Phdr>> {
    // SAFETY: a program header is made of integers.
    unsafe { read_array(address, count.min(MAX_HEADERS)) }
}

/// Where the GNU build ID is among these notes.
fn build_id_in(notes: Range<usize>, alignment: u64) -> Option<Range<usize>> {
    const NT_GNU_BUILD_ID: usize = 3;

    let bytes = read_bytes(notes.start, notes.len().min(MAX_NOTES))?;
    let field = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let alignment = if alignment == 8 { 8 } else { 4 };
    let mut at = 0;
    loop {
        let name = at + 12..at + 12 + field(at)?;
        let start = name.end.next_multiple_of(alignment);
        let end = start + field(at + 4)?;
        if field(at + 8)? == NT_GNU_BUILD_ID && bytes.get(name)? == b"GNU\0" {
            return (start < end && end <= bytes.len())
                .then(|| notes.start + start..notes.start + end);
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

pub(super) fn read_bytes(address: usize, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    memory::read(address, &mut bytes).map(|()| bytes)
}

/// # Safety
///
/// Any bytes are a valid `T`.
unsafe fn read_array<T>(address: usize, count: usize) -> Option<Vec<T>> {
    let bytes = read_bytes(address, count * size_of::<T>())?;
    // SAFETY: each chunk is as long as a `T`, and the caller vouches for its contents.
    let item = |chunk: &[u8]| unsafe { chunk.as_ptr().cast::<T>().read_unaligned() };
    Some(bytes.chunks_exact(size_of::<T>()).map(item).collect())
}
