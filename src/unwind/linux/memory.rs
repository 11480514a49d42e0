//! Reads of this process's memory that fail where a load would fault. Any context, except
//! [`gather_words`].

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libc::iovec;

use super::arch::{self, syscall};
use super::{PAGE, WORD};

/// The most ranges that the kernel takes in one call.
pub const MAX_RANGES: usize = 1024;

pub const fn range(address: usize, length: usize) -> iovec {
    iovec { iov_base: address as *mut _, iov_len: length }
}

/// Fills `buffer` from `address`, or gives `None`.
pub fn read(address: usize, buffer: &mut [u8]) -> Option<()> {
    if gather(&[range(address, buffer.len())], buffer) == buffer.len() { Some(()) } else { None }
}

/// Fills as much of `buffer`, which is no longer than a page, as is readable from `address` on. Gives
/// how many bytes that was.
pub fn read_some(address: usize, buffer: &mut [u8]) -> usize {
    let first = buffer.len().min(PAGE - address % PAGE);
    let rest = range(address.wrapping_add(first), buffer.len() - first);
    gather(&[range(address, first), rest], buffer)
}

pub fn word(address: usize) -> Option<usize> {
    let mut bytes = [0; WORD];
    let copied = gather(&[range(address, WORD)], &mut bytes);
    if copied == WORD { Some(usize::from_ne_bytes(bytes)) } else { None }
}

/// As [`read_some`], for words. Gives the part of `buffer` that was filled.
pub fn words(address: usize, buffer: &mut [usize]) -> &[usize] {
    // SAFETY: any bytes are a valid word.
    let filled = read_some(address, unsafe { buffer.align_to_mut().1 });
    &buffer[..filled / WORD]
}

/// The word at each address, if all are readable. This allocates.
pub fn gather_words(addresses: impl Iterator<Item = usize>) -> Option<Vec<usize>> {
    let ranges: Vec<_> = addresses.map(|address| range(address, WORD)).collect();
    let mut words = vec![[0; WORD]; ranges.len()];
    let mut batches = ranges.chunks(MAX_RANGES).zip(words.chunks_mut(MAX_RANGES));
    let is_whole =
        batches.all(|(from, to)| gather(from, to.as_flattened_mut()) == from.len() * WORD);
    is_whole.then(|| words.into_iter().map(usize::from_ne_bytes).collect())
}

/// Whether the word at `address` can be read. This is far cheaper than [`word`], and does not take
/// the kernel's lock on the address space.
///
/// It calls `rt_sigprocmask` with an invalid `how`. The kernel reads the signal set first, so the
/// error is `EFAULT` for a bad address and `EINVAL` for a good one.
pub fn is_readable(address: usize) -> bool {
    const RUNNING_ON_VALGRIND: usize = 0x1001;
    const UNTRIED: u8 = 2;
    /// 1 if that method works here, 0 if it does not, or `UNTRIED`.
    static WORKS: AtomicU8 = AtomicU8::new(UNTRIED);

    // SAFETY: the kernel checks what it reads, and with this `how` changes nothing.
    let ask = |set| unsafe { syscall(libc::SYS_rt_sigprocmask, &[usize::MAX, set, 0, 8, 0, 0]) };
    if WORKS.load(Relaxed) == UNTRIED {
        // Valgrind would report each such call as an error, and an emulator may check `how` first.
        let works = arch::valgrind_request(&[RUNNING_ON_VALGRIND, 0, 0, 0, 0, 0]) == 0
            && ask(WORD) == -libc::EFAULT as isize;
        WORKS.store(works.into(), Relaxed);
    }
    (WORKS.load(Relaxed) == 1 && ask(address) == -libc::EINVAL as isize) || word(address).is_some()
}

/// Whether the program runs under Valgrind's Memcheck. Its other tools do not answer this request.
pub fn is_under_memcheck() -> bool {
    const GET_VBITS: usize = 0x4d43_0008;
    // With a length of zero, it touches no memory.
    arch::valgrind_request(&[GET_VBITS, 0, 0, 0, 0, 0]) != 0
}

/// Copies `ranges` into `buffer`, end to end, until one is unreadable. Gives the bytes copied.
pub fn gather(ranges: &[iovec], buffer: &mut [u8]) -> usize {
    let local = range(buffer.as_mut_ptr() as usize, buffer.len());
    // SAFETY: the kernel checks what it reads, and writes only to `buffer`.
    let copied = unsafe {
        // This passes our thread's ID, because the process ID stops naming our memory once the main
        // thread has exited.
        let thread = syscall(libc::SYS_gettid, &[0; 6]) as usize;
        let (to, from) = (&raw const local as usize, ranges.as_ptr() as usize);
        syscall(libc::SYS_process_vm_readv, &[thread, to, 1, from, ranges.len(), 0])
    };
    if copied >= 0 {
        copied as usize
    } else if copied == -libc::EFAULT as isize {
        0
    } else {
        gather_through_pipe(ranges, local)
    }
}

/// Whether reads go through a pipe, which takes two of the calling thread's descriptors for a moment.
pub fn needs_pipe() -> bool {
    // SAFETY: with no ranges, the kernel reads and writes nothing.
    unsafe {
        let thread = syscall(libc::SYS_gettid, &[0; 6]) as usize;
        syscall(libc::SYS_process_vm_readv, &[thread, 0, 0, 0, 0, 0]) < 0
    }
}

/// Does the work of [`gather`] in sandboxes and emulators that refuse `process_vm_readv`. A `write`
/// to a pipe also fails cleanly on unreadable memory. The pipe is made anew each time, since the
/// host may close any descriptor that we keep.
#[cold]
fn gather_through_pipe(mut ranges: &[iovec], to: iovec) -> usize {
    let mut pipe = [0i32; 2];
    let flags = (libc::O_CLOEXEC | libc::O_NONBLOCK) as usize;
    // One array serves every call, because a debug build gives each its own stack space.
    let mut arguments = [&raw mut pipe as usize, flags, 0, 0, 0, 0];
    // SAFETY: `pipe` has room for two descriptors.
    if unsafe { syscall(libc::SYS_pipe2, &arguments) } < 0 {
        return 0;
    }
    let mut call = |number, descriptor: i32, address, length| {
        (arguments[0], arguments[1], arguments[2]) = (descriptor as usize, address, length);
        // SAFETY: the descriptors are ours, the kernel checks what `write` reads, and `read` is
        // given only parts of `to`.
        unsafe { syscall(number, &arguments) as usize == length }
    };
    let (mut copied, mut done) = (0, 0);
    while let [from, rest @ ..] = ranges {
        if done == from.iov_len {
            (ranges, done) = (rest, 0);
            continue;
        }
        // Every pipe has room for a page, so this write cannot be short.
        let length = (from.iov_len - done).min(PAGE);
        if length > to.iov_len - copied
            || !call(libc::SYS_write, pipe[1], (from.iov_base as usize).wrapping_add(done), length)
            || !call(libc::SYS_read, pipe[0], to.iov_base as usize + copied, length)
        {
            break;
        }
        copied += length;
        done += length;
    }
    call(libc::SYS_close, pipe[0], 0, 0);
    call(libc::SYS_close, pipe[1], 0, 0);
    copied
}
