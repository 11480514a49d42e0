//! Linux: /proc still reaches files that were deleted, and the vDSO exists only in memory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::LoadedFile;

/// Opens a file that someone may have swapped for a FIFO or a terminal since we looked at it.
pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// The file whose byte at `file_offset` this process has at the address `start`.
pub fn loaded_file(start: u64, file_offset: u64) -> Option<LoadedFile> {
    // `self` would mean the main thread, which may have exited.
    let maps = BufReader::new(File::open("/proc/thread-self/maps").ok()?);
    maps.split(b'\n').map_while(Result::ok).find_map(|line| {
        // START-END PERMISSIONS OFFSET DEVICE INODE PATH
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let number = |text: &str| u64::from_str_radix(text, 16).ok();
        let (low, high) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let (low, high) = (number(low)?, number(high)?);
        let offset = number(str::from_utf8(fields.nth(1)?).ok()?)?;
        if !(low..high).contains(&start) || offset.wrapping_add(start - low) != file_offset {
            return None;
        }
        let listed = &unescape(fields.nth(2)?.trim_ascii_start())[..];
        let exists = || Path::new(OsStr::from_bytes(listed)).exists();
        let deleted = listed.strip_suffix(b" (deleted)").filter(|_| !exists());
        let path = PathBuf::from(OsStr::from_bytes(deleted.unwrap_or(listed)));

        let mut handles = Vec::new();
        let program = Path::new("/proc/thread-self/exe");
        if fs::read_link(program).is_ok_and(|target| target.as_os_str().as_bytes() == listed) {
            handles.push(program.to_owned());
        }
        if deleted.is_none() {
            handles.push(path.clone());
        }
        handles.push(format!("/proc/self/map_files/{low:x}-{high:x}").into());
        path.is_absolute().then_some(LoadedFile { path, handles })
    })
}

/// The kernel escapes a line feed in a path, and nothing else.
fn unescape(mut listed: &[u8]) -> Vec<u8> {
    let mut path = Vec::new();
    while let [first, rest @ ..] = listed {
        let (byte, rest) =
            listed.strip_prefix(br"\012").map_or((*first, rest), |rest| (b'\n', rest));
        path.push(byte);
        listed = rest;
    }
    path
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
