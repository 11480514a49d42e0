//! On Linux, `/proc` still reaches a mapped file that was deleted, and the vDSO is read from memory.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use memmap2::{Advice, MmapMut};

use super::LoadedFile;
use super::maps::{MapsEntry, read_maps};

/// Opens a file that someone may have swapped for a FIFO or a terminal since it was checked.
pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// A file's device and inode, and the time since the epoch of its last change. Unlike the time of the
/// last write, no program can set that.
pub fn identity_and_change(file: &Metadata) -> ((u64, u64), Duration) {
    let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
    ((file.dev(), file.ino()), changed)
}

/// Zeroes, of which only the pages that are written become resident.
pub fn map_memory(size: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(size)?;
    let _ = memory.advise(Advice::NoHugePage);
    Ok(memory)
}

/// The file whose byte at `file_offset` this process has at the address `start`.
pub fn loaded_file(start: u64, file_offset: u64) -> Option<LoadedFile> {
    let MapsEntry { addresses, path: listed, .. } = read_maps(None).ok()?.find(|entry| {
        entry.addresses.contains(&start)
            && entry.file_offset.wrapping_add(start - entry.addresses.start) == file_offset
    })?;
    let deleted = listed.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let deleted = deleted.filter(|_| !listed.exists()).map(OsStr::from_bytes);
    let path = deleted.map_or_else(|| listed.clone(), PathBuf::from);

    let mut exact_paths = Vec::new();
    let program = Path::new("/proc/thread-self/exe");
    if fs::read_link(program).is_ok_and(|target| target == listed) {
        exact_paths.push(program.to_owned());
    }
    if deleted.is_none() {
        exact_paths.push(path.clone());
    }
    exact_paths
        .push(format!("/proc/self/map_files/{:x}-{:x}", addresses.start, addresses.end).into());
    path.is_absolute().then_some(LoadedFile { path, exact_paths })
}

/// The ELF image that the kernel maps into every process.
pub fn vdso() -> Option<&'static [u8]> {
    #[cfg(target_pointer_width = "32")]
    use libc::Elf32_Ehdr as Header;
    #[cfg(target_pointer_width = "64")]
    use libc::Elf64_Ehdr as Header;

    // SAFETY: `getauxval` has no preconditions. It gives null or the address of the image's header.
    let header = unsafe { (libc::getauxval(libc::AT_SYSINFO_EHDR) as *const Header).as_ref()? };
    let size =
        header.e_shoff as usize + usize::from(header.e_shnum) * usize::from(header.e_shentsize);
    // SAFETY: the kernel maps the whole file, which ends with its section headers, read-only and
    // for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(libc::getauxval(libc::AT_SYSINFO_EHDR) as _, size) })
}
