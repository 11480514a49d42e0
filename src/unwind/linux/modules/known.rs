//! What is remembered of one module, for the life of the process. Only the methods that say so may
//! run in a signal handler.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::discover::object_at;
use super::exports::{self, Exports};
use super::image::{FingerprintBuffer, Image};
use super::path::FilePath;
use crate::unwind::platform::{arch, memory};
use crate::unwind::{Module, ModuleId};

pub(crate) struct KnownModule {
    pub id: ModuleId,
    /// Copies of one file that were loaded at one address share this.
    pub image: &'static Image<'static>,
    /// The path by which the loader opened it.
    pub(super) name: &'static CStr,
    pub(super) path: FilePath,
    pub(super) exports: Option<&'static Exports<&'static [u8]>>,
    pub(super) has_frames: AtomicBool,
}

// One is kept for each path that was ever loaded.
const _: () = assert!(size_of::<KnownModule>() <= 64);

impl KnownModule {
    pub fn describe(&self) -> Module {
        let (image, pages) = (&self.image, self.image.code_pages());
        Module {
            path: self.path().to_owned(),
            build_id: self.build_id().to_vec(),
            start: pages.start as u64,
            limit: pages.end as u64,
            file_offset: image.code_file_offset.wrapping_sub(image.code.start - pages.start) as u64,
        }
    }

    /// Where the module's file was when we first saw it.
    pub fn path(&self) -> &'static Path {
        self.path.get()
    }

    /// The path that was given to the loader, such as `/proc/self/fd/5`.
    pub fn opened_as(&self) -> &'static Path {
        Path::new(OsStr::from_bytes(self.name.to_bytes()))
    }

    /// Empty if it has none.
    pub fn build_id(&self) -> &'static [u8] {
        if self.image.has_build_id { self.image.fingerprint } else { &[] }
    }

    /// Whether it is in memory now.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded_using(&mut [0; size_of::<FingerprintBuffer>()])
    }

    /// Whether the module is in memory now. `buffer` must have room for its fingerprint.
    /// Any context.
    pub fn is_loaded_using(&self, buffer: &mut [u8]) -> bool {
        self.image.permanent || (self.image.is_loaded(buffer) && self.has_its_name(buffer))
    }

    /// Tells the module from a copy of it, or from another file that begins alike, where the C library
    /// can say what is loaded. Only as much of the end of the name as fits in `buffer` is compared.
    fn has_its_name(&self, buffer: &mut [u8]) -> bool {
        let Some(object) = object_at(self.image.code.start) else { return true };
        let Some(loaded) = memory::word(object.name_field()) else { return false };
        let name = self.name.to_bytes_with_nul();
        let skipped = name.len().saturating_sub(buffer.len());
        let found = &mut buffer[..name.len() - skipped];
        memory::read(loaded.wrapping_add(skipped), found).is_some() && *found == name[skipped..]
    }

    /// Whether the module is in memory now, without a system call. `None` if only a system call can
    /// tell. Any context.
    ///
    /// # Safety
    ///
    /// The calling thread has a live frame in the module's code, so that whichever library is there
    /// cannot be unloaded meanwhile.
    pub unsafe fn is_loaded_under_live_frame(&self) -> Option<bool> {
        let object = object_at(self.image.code.start)?;
        // SAFETY: the caller guarantees a live frame in this code. If `is_loaded_as` answers,
        // `object` is the library with that frame, so the loader keeps its entry and its name.
        // `strcmp` is safe in any context.
        unsafe {
            let name = || *(object.name_field() as *const *const c_char);
            Some(self.image.is_loaded_as(&object)? && libc::strcmp(name(), self.name.as_ptr()) == 0)
        }
    }

    /// Whether this is the module that `dl_iterate_phdr` reports with this name and these headers, at
    /// this one's bias. Any context.
    ///
    /// # Safety
    ///
    /// The caller is the callback to which that module was reported.
    pub unsafe fn is_listed_as(&self, name: &CStr, headers: &[libc::Elf64_Phdr]) -> bool {
        // SAFETY: the loader keeps the module until the callback returns.
        name == self.name && unsafe { self.image.is_module_with(headers) }
    }

    /// Whether the loader has finished relocating the library at this address, and has protected its
    /// RELRO pages. `None` if the C library cannot say. Any context.
    pub fn is_relocated(&self) -> Option<bool> {
        if self.image.permanent {
            return Some(true);
        }
        (arch::dl_find_object() != 0).then(|| object_at(self.image.code.start).is_some())
    }

    /// Whether the last scan found it outside the program's namespace, as `dlmopen` makes them.
    pub fn is_in_other_namespace(&self) -> bool {
        super::with_last_scan(|scan| {
            scan.modules.iter().skip(scan.in_first_namespace).any(|other| other.id == self.id)
        })
    }

    /// Whether any walk has passed through it.
    pub fn has_frames(&self) -> bool {
        self.has_frames.load(Relaxed)
    }

    /// Notes that a walk has passed through the module. Any context.
    pub fn note_frame(&self) {
        self.has_frames.store(true, Relaxed);
    }

    /// Its exported symbols, unless they were not copied and it has been unloaded.
    pub fn exports(&self) -> Option<Exports<Vec<u8>>> {
        if let Some(Exports { symbols, names }) = self.exports {
            return Some(Exports { symbols: symbols.to_vec(), names: names.to_vec() });
        }
        self.is_loaded().then(|| exports::read(self.image))?.filter(|_| self.is_loaded())
    }
}
