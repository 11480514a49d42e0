//! Reads `/proc/…/maps`, the kernel's list of a process's mappings. It allocates, so it may not run
//! in a signal handler.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::maps_line::MapsLine;

/// One line of the list.
#[derive(Debug, PartialEq)]
pub struct MapsEntry {
    /// The addresses that are mapped.
    pub addresses: Range<u64>,
    /// Whether code may run there.
    pub is_executable: bool,
    /// Where the first address is in the file.
    pub file_offset: u64,
    /// The major and minor numbers of the file's device.
    pub device: (u32, u32),
    /// The file's inode, or zero if there is no file.
    pub inode: u64,
    /// The file, a name such as `[vdso]`, or nothing. The kernel appends ` (deleted)` to the path of
    /// a file that is gone, but a real name may end in that too, so it is left on.
    pub path: PathBuf,
}

/// The mappings of the process with this ID, or of the calling process, in the order of their
/// addresses. The list ends early if the process does.
///
/// # Errors
///
/// If there is no such process, or the caller may not inspect it.
pub fn read_maps(process: Option<u32>) -> io::Result<impl Iterator<Item = MapsEntry>> {
    // `/proc/self` would mean the main thread, whose list is empty once it has exited.
    let folder = process.map_or("thread-self".into(), |id| id.to_string());
    let lines = BufReader::new(File::open(format!("/proc/{folder}/maps"))?).split(b'\n');
    Ok(lines.map_while(Result::ok).filter_map(|line| parse(&line)))
}

fn parse(line: &[u8]) -> Option<MapsEntry> {
    let MapsLine { addresses, is_executable, file_offset, device_and_inode, path } =
        MapsLine::parse(line)?;
    let ((device, inode), path) = (device_and_inode, OsStr::from_bytes(&path).into());
    Some(MapsEntry { addresses, is_executable, file_offset, device, inode, path })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_path_may_have_spaces_and_line_feeds_or_be_absent() {
        let entry = parse(br"7f00-7f80 r-xp 00001000 fe:01 42    /a b\012c (deleted)").unwrap();
        let path = "/a b\nc (deleted)".into();
        let (addresses, file_offset, device, inode) = (0x7f00..0x7f80, 0x1000, (0xfe, 1), 42);
        let is_executable = true;
        assert_eq!(entry, MapsEntry { addresses, is_executable, file_offset, device, inode, path });
        let anonymous = parse(b"1000-2000 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!((anonymous.is_executable, anonymous.path), (false, PathBuf::new()));
    }

    #[test]
    fn another_process_lists_its_own_program() {
        let mut cat =
            Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        // Once it has echoed a byte, it has finished loading.
        cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let program = std::fs::read_link(format!("/proc/{}/exe", cat.id())).unwrap();
        let runs_it = |id| read_maps(id).unwrap().any(|it| it.is_executable && it.path == program);
        assert_eq!((runs_it(Some(cat.id())), runs_it(None)), (true, false));
        cat.wait().unwrap();
    }
}
