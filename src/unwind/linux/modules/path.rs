//! Finds the absolute path of a loaded module, with or without `/proc`, and opens no descriptor.
//!
//! A walk must not look a path up in the file system, since a stalled NFS or FUSE mount would hang
//! the program's thread. So it keeps what the kernel says, and [`FilePath`] interprets that later.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::image::Image;
use super::link_map::PathBuffer;
use crate::unwind::platform::arch::syscall;

/// What the kernel puts after the path of a file that has none any more.
const DELETED: &[u8] = b" (deleted)";

/// Where a module's file was when we first saw it.
pub struct FilePath {
    /// What [`of`] gave.
    reported: &'static [u8],
    /// How much of `reported` is the path. Zero until that is decided, and then it never changes.
    length: AtomicUsize,
}

impl FilePath {
    /// Any context.
    pub fn new(reported: &'static [u8]) -> Self {
        Self { reported, length: AtomicUsize::new(0) }
    }

    /// The path without " (deleted)", unless a file really has that name. This looks the path up,
    /// so it must not run in a signal handler.
    pub fn get(&self) -> &'static Path {
        let as_path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let whole = self.reported;
        let Some(stripped) = whole.strip_suffix(DELETED) else { return as_path(whole) };
        if self.length.load(Relaxed) == 0 {
            let length = if as_path(whole).exists() { whole.len() } else { stripped.len() };
            let _ = self.length.compare_exchange(0, length, Relaxed, Relaxed);
        }
        as_path(&whole[..self.length.load(Relaxed)])
    }
}

/// Whether a path from [`of`] seems to be of a library that was unlinked or came from a memfd.
/// Any context.
pub fn seems_deleted(reported: &[u8]) -> bool {
    reported.ends_with(DELETED)
}

/// Where the module's file is or was, perhaps with " (deleted)" after it. `name` is the path by which
/// it was opened. Any context.
pub fn of<'b>(image: &Image, name: &[u8], buffer: &'b mut PathBuffer) -> &'b [u8] {
    // The kernel knows best: links and the working directory may have changed since `name` was used.
    let length = mapped_file(image, buffer).unwrap_or_else(|| absolute(name, buffer));
    &buffer[..length]
}

/// Reads the path of the module's code from `/proc/self/map_files` into `buffer`, and gives its
/// length. Any process may read its own links there, though following one takes a privilege. In a
/// `/proc` of another PID namespace, `self` is either this process or missing. Any context.
fn mapped_file(image: &Image, buffer: &mut PathBuffer) -> Option<usize> {
    let (pages, mut link) = (image.code_pages(), [0; 64]);
    write!(&mut link[..], "/proc/self/map_files/{:x}-{:x}", pages.start, pages.end).ok()?;
    let (from, to) = (link.as_ptr() as usize, buffer.as_mut_ptr() as usize);
    let arguments = [libc::AT_FDCWD as usize, from, to, buffer.len(), 0, 0];
    // SAFETY: `link` ends in zeroes, and the kernel writes within `buffer`.
    let length = usize::try_from(unsafe { syscall(libc::SYS_readlinkat, &arguments) }).ok()?;
    (length < buffer.len() && buffer[0] == b'/').then_some(length)
}

/// Puts `name` in the buffer, after the working directory if it is relative. Gives the length.
/// Any context.
fn absolute(name: &[u8], buffer: &mut PathBuffer) -> usize {
    let mut start = 0;
    if !name.starts_with(b"/") {
        let arguments = [buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0, 0];
        // SAFETY: the kernel writes within `buffer`.
        let with_terminator = unsafe { syscall(libc::SYS_getcwd, &arguments) };
        if with_terminator > 1 && buffer[0] == b'/' {
            // A slash replaces the terminator, unless the directory is `/` itself.
            start = if with_terminator == 2 { 1 } else { with_terminator as usize };
            buffer[start - 1] = b'/';
        }
    }
    let name = name.strip_prefix(b"./").unwrap_or(name);
    let room = buffer.len() - 1;
    let end = room.min(start + name.len());
    let start = start.min(end);
    buffer[start..end].copy_from_slice(&name[..end - start]);
    end
}
