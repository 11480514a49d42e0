//! Finds the absolute path of a loaded module, with or without `/proc`.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The executable, which has code at `address`.
pub fn of_program(address: usize) -> PathBuf {
    mapped_at(address).or_else(|| std::env::current_exe().ok()).unwrap_or_else(|| {
        // SAFETY: the entry is null, or the string that was given to `execve`, which is never freed.
        let name = unsafe { (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char).as_ref() };
        // SAFETY: as above.
        let name = name.map_or(c"", |name| unsafe { CStr::from_ptr(name) });
        resolve(Path::new(OsStr::from_bytes(name.to_bytes())))
    })
}

/// The library that the loader calls `name`, which has code at `address`.
pub fn of_library(name: &[u8], address: usize) -> PathBuf {
    let name = Path::new(OsStr::from_bytes(name));
    // The working directory may have changed since a relative name was opened.
    name.is_relative().then(|| mapped_at(address)).flatten().unwrap_or_else(|| resolve(name))
}

fn resolve(name: &Path) -> PathBuf {
    name.canonicalize().or_else(|_| std::path::absolute(name)).unwrap_or_else(|_| name.to_owned())
}

/// The file that the kernel says is mapped at `address`.
fn mapped_at(address: usize) -> Option<PathBuf> {
    let maps = BufReader::new(File::open("/proc/self/maps").ok()?);
    let line = maps.split(b'\n').map_while(Result::ok).find(|line| {
        let mut bounds = line.split(|byte| b"- ".contains(byte)).map(|digits| {
            usize::from_str_radix(str::from_utf8(digits).unwrap_or(""), 16).unwrap_or(0)
        });
        (bounds.next().unwrap_or(0)..bounds.next().unwrap_or(0)).contains(&address)
    })?;
    // The path is the only field with a slash in it.
    let path = &line[line.iter().position(|&byte| byte == b'/')?..];
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
}
