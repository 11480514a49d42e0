//! Finds the absolute path of a loaded module, with or without `/proc`, and opens no descriptor.
//! Any context.

use std::io::Write;

use super::image::Image;
use super::link_map::PathBuffer;
use crate::unwind::platform::arch::syscall;

/// What the kernel puts after the path of a file that has none any more.
const DELETED: &[u8] = b" (deleted)";

pub struct Found<'b> {
    pub path: &'b [u8],
    /// Whether no file is there, as for a library that was unlinked or came from a memfd.
    pub is_missing: bool,
}

/// Where the module's file is or was. `name` is the path by which it was opened.
pub fn of<'b>(image: &Image, name: &[u8], buffer: &'b mut PathBuffer) -> Found<'b> {
    // The kernel knows best: links and the working directory may have changed since `name` was used.
    let length = mapped_file(image, buffer).unwrap_or_else(|| absolute(name, buffer));
    buffer[length] = 0;
    let arguments = [libc::AT_FDCWD as usize, buffer.as_ptr() as usize, libc::F_OK as _, 0, 0, 0];
    // SAFETY: the kernel only reads the path, which is terminated.
    let is_missing = unsafe { syscall(libc::SYS_faccessat, &arguments) } < 0;
    let path = &buffer[..length];
    Found { path: path.strip_suffix(DELETED).filter(|_| is_missing).unwrap_or(path), is_missing }
}

/// Anyone may read the links in their own `map_files`, though following one takes a privilege. In a
/// `/proc` of another PID namespace, `self` is either this process or missing.
fn mapped_file(image: &Image, buffer: &mut PathBuffer) -> Option<usize> {
    let (pages, mut link) = (image.code_pages(), [0; 64]);
    write!(&mut link[..], "/proc/self/map_files/{:x}-{:x}", pages.start, pages.end).ok()?;
    let (from, to) = (link.as_ptr() as usize, buffer.as_mut_ptr() as usize);
    let arguments = [libc::AT_FDCWD as usize, from, to, buffer.len(), 0, 0];
    // SAFETY: `link` ends in zeroes, and the kernel writes within `buffer`.
    let length = usize::try_from(unsafe { syscall(libc::SYS_readlinkat, &arguments) }).ok()?;
    (length < buffer.len() && buffer[0] == b'/').then_some(length)
}

/// Puts `name` in the buffer, behind the working directory if it is relative. Gives the length, which
/// leaves room for a terminator.
fn absolute(name: &[u8], buffer: &mut PathBuffer) -> usize {
    let mut start = 0;
    if !name.starts_with(b"/") {
        let arguments = [buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0, 0];
        // SAFETY: the kernel writes within `buffer`.
        let with_terminator = unsafe { syscall(libc::SYS_getcwd, &arguments) };
        if with_terminator > 1 && buffer[0] == b'/' {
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
