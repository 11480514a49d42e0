//! The `exec` family. Each hook ends the trace first, and begins another if the call fails. Any
//! context, except for that restart.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int};

use crate::session_thread;
use stack_recorder::expert::os::KeptErrno;

type CStrPtr = *const c_char;
type CStrList = *const CStrPtr;

crate::next::real! {
    fn execv(path: CStrPtr, arguments: CStrList) -> c_int;
    fn execve(path: CStrPtr, arguments: CStrList, environment: CStrList) -> c_int;
    fn execvp(name: CStrPtr, arguments: CStrList) -> c_int;
    fn execvpe(name: CStrPtr, arguments: CStrList, environment: CStrList) -> c_int;
    fn fexecve(file: c_int, arguments: CStrList, environment: CStrList) -> c_int;
    fn execveat(
        folder: c_int, path: CStrPtr, arguments: CStrList, environment: CStrList, flags: c_int
    ) -> c_int;
}

/// Calls `exec`, with recording stopped unless the file is missing. A program's search of `PATH` tries
/// many files that are not there, and none of them is worth a new trace.
fn exec_file(path: CStrPtr, exec: impl FnOnce() -> c_int) -> c_int {
    if is_missing(path) { exec() } else { session_thread::while_stopped(exec) }
}

/// Like [`exec_file`], for the functions that search `PATH` themselves.
///
/// # Safety
/// `name` is a C string.
unsafe fn exec_from_path(name: CStrPtr, exec: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller passes a C string.
    let bytes = unsafe { CStr::from_ptr(name) }.to_bytes_with_nul();
    match bytes.contains(&b'/') {
        true => exec_file(name, exec),
        false if is_missing_from_path(bytes) => exec(),
        false => session_thread::while_stopped(exec),
    }
}

fn is_missing(path: CStrPtr) -> bool {
    let _errno = KeptErrno::new();
    // SAFETY: the kernel checks the address.
    let is_refused = unsafe { libc::access(path, libc::F_OK) } != 0;
    let error = std::io::Error::last_os_error().raw_os_error();
    is_refused && matches!(error, Some(libc::ENOENT | libc::ENOTDIR))
}

/// Whether no folder in `PATH` has this file. `name` ends in a zero. Returns false if in doubt.
#[inline(never)]
fn is_missing_from_path(name: &[u8]) -> bool {
    // SAFETY: the result is null or a C string, which the C library is about to read too.
    let folders = unsafe { libc::getenv(c"PATH".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    // Short, since the caller may be on a small stack.
    let mut buffer = [0; 512];
    let is_missing_from = |folder: &[u8]| {
        let folder = if folder.is_empty() { b"." } else { folder };
        let path = folder.iter().chain(b"/").chain(name);
        let fits = folder.len() + name.len() < buffer.len();
        buffer.iter_mut().zip(path).for_each(|(to, &byte)| *to = byte);
        fits && is_missing(buffer.as_ptr().cast())
    };
    folders
        .is_some_and(|folders| folders.to_bytes().split(|&byte| byte == b':').all(is_missing_from))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: CStrPtr, arguments: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    exec_file(path, || unsafe { real::execv(path, arguments) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(path: CStrPtr, arguments: CStrList, environment: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    exec_file(path, || unsafe { real::execve(path, arguments, environment) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(name: CStrPtr, arguments: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    unsafe { exec_from_path(name, || real::execvp(name, arguments)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(name: CStrPtr, arguments: CStrList, environment: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    unsafe { exec_from_path(name, || real::execvpe(name, arguments, environment)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(file: c_int, arguments: CStrList, environment: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    session_thread::while_stopped(|| unsafe { real::fexecve(file, arguments, environment) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: CStrPtr,
    arguments: CStrList,
    environment: CStrList,
    flags: c_int,
) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    session_thread::while_stopped(|| unsafe {
        real::execveat(folder, path, arguments, environment, flags)
    })
}

/// `execle` has the environment after the null that ends the arguments.
unsafe extern "C" fn execve_in_one_list(path: CStrPtr, arguments: CStrList) -> c_int {
    // SAFETY: the caller of `execle` has passed both.
    unsafe {
        let count = (0..).take_while(|&at| !arguments.add(at).read().is_null()).count();
        execve(path, arguments, arguments.add(count + 1).read().cast())
    }
}

unsafe extern "C" fn execv_in_one_list(path: CStrPtr, arguments: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    unsafe { execv(path, arguments) }
}

unsafe extern "C" fn execvp_in_one_list(name: CStrPtr, arguments: CStrList) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    unsafe { execvp(name, arguments) }
}

/// Stable Rust cannot define a variadic function. These put the arguments that came in registers
/// just below those that came on the stack, which makes one list of them.
macro_rules! variadic {
    ($($name:ident => $with_list:ident),*) => {$(
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "pop rax",
                "push r9; push r8; push rcx; push rdx; push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                sym $with_list,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "stp x30, x1, [sp, #-64]!",
                "stp x2, x3, [sp, #16]",
                "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {}",
                "ldr x30, [sp], #64",
                "ret",
                sym $with_list,
            )
        }
    )*};
}

variadic!(execl => execv_in_one_list, execlp => execvp_in_one_list, execle => execve_in_one_list);
