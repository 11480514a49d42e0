//! Starts recording in each forked child, and ends the trace when a process exits. It also stops our
//! threads around calls that fail in a process with several. The hooks may run in any context that
//! the real functions allow.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use libc::{gid_t, uid_t};

use crate::session_thread;
use stack_recorder::expert::os::KeptErrno;

crate::next::real! {
    fn _exit(status: c_int) -> !;
    fn daemon(keeps_folder: c_int, keeps_files: c_int) -> c_int;
    fn unshare(flags: c_int) -> c_int;
    fn setns(namespace: c_int, flags: c_int) -> c_int;
    fn setuid(user: uid_t) -> c_int;
    fn seteuid(user: uid_t) -> c_int;
    fn setreuid(real: uid_t, effective: uid_t) -> c_int;
    fn setresuid(real: uid_t, effective: uid_t, saved: uid_t) -> c_int;
    fn setgid(group: gid_t) -> c_int;
    fn setegid(group: gid_t) -> c_int;
    fn setregid(real: gid_t, effective: gid_t) -> c_int;
    fn setresgid(real: gid_t, effective: gid_t, saved: gid_t) -> c_int;
    fn setgroups(count: usize, groups: *const gid_t) -> c_int;
    fn initgroups(user: *const c_char, group: gid_t) -> c_int;
}

unsafe extern "C" {
    fn __cxa_atexit(run: extern "C" fn(*mut c_void), with: *mut c_void, of: *mut c_void) -> c_int;
    safe fn at_quick_exit(run: extern "C" fn()) -> c_int;
}

/// A key whose destructor runs if a process's main thread ends by itself.
static MAIN_THREAD: OnceLock<libc::pthread_key_t> = OnceLock::new();

pub fn init() {
    extern "C" fn stop() {
        session_thread::stop();
    }
    extern "C" fn at_exit(_: *mut c_void) {
        stop();
    }
    extern "C" fn at_end_of_main_thread(_: *mut c_void) {
        session_thread::watch_for_last_thread();
    }

    let mut key = 0;
    // SAFETY: the key is writable, and the functions are never unloaded.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(at_end_of_main_thread)) == 0 {
            MAIN_THREAD.get_or_init(|| key);
        }
        // Registered before `main` and for no library, this runs after every destructor. So what is
        // still allocated then has leaked.
        __cxa_atexit(at_exit, null_mut(), null_mut());
        at_quick_exit(stop);
        start();
        // Last, so that in a child the recorder's and the allocator's own handlers have run.
        libc::pthread_atfork(None, None, Some(start));
    }
}

/// Runs on the main thread of each new process.
extern "C" fn start() {
    if let Some(&key) = MAIN_THREAD.get() {
        // SAFETY: the key exists, and its value is never used.
        unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
    }
    crate::itimer::after_fork();
    session_thread::start();
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    session_thread::stop();
    // SAFETY: `_exit` has no preconditions.
    unsafe { real::_exit(status) }
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Defines hooks that make the real call with our threads stopped, if the condition holds.
macro_rules! stop_our_threads_if {
    ($($name:ident($($argument:ident: $type:ty),*) if $condition:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: the program's arguments are passed on unchanged.
            let call = || unsafe { real::$name($($argument),*) };
            if $condition { session_thread::while_stopped(call) } else { call() }
        }
    )*};
}

/// The kernel grants these only to a process with one thread.
const SINGLE_THREAD_UNSHARE_FLAGS: c_int =
    libc::CLONE_NEWUSER | libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_VM;
const SINGLE_THREAD_SETNS_FLAGS: c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWTIME;

stop_our_threads_if! {
    // The parent exits by a call inside the C library, which passes no hook that could end its trace.
    daemon(keeps_folder: c_int, keeps_files: c_int) if true;
    unshare(flags: c_int) if flags & SINGLE_THREAD_UNSHARE_FLAGS != 0;
    setns(namespace: c_int, flags: c_int) if flags == 0 || flags & SINGLE_THREAD_SETNS_FLAGS != 0;
    setuid(user: uid_t) if capabilities_differ();
    seteuid(user: uid_t) if capabilities_differ();
    setreuid(real: uid_t, effective: uid_t) if capabilities_differ();
    setresuid(real: uid_t, effective: uid_t, saved: uid_t) if capabilities_differ();
    setgid(group: gid_t) if capabilities_differ();
    setegid(group: gid_t) if capabilities_differ();
    setregid(real: gid_t, effective: gid_t) if capabilities_differ();
    setresgid(real: gid_t, effective: gid_t, saved: gid_t) if capabilities_differ();
    setgroups(count: usize, groups: *const gid_t) if capabilities_differ();
    initgroups(user: *const c_char, group: gid_t) if capabilities_differ();
}

/// Whether the caller's effective capabilities differ from the session thread's, as when a program
/// has changed those of what it takes for its only thread. The C library changes IDs on every thread,
/// and aborts if that fails on only some. Any context.
fn capabilities_differ() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    let _errno = KeptErrno::new();
    let effective = |thread: u32| {
        let (mut header, mut sets) = ([VERSION_3, thread], [0_u32; 6]);
        // SAFETY: this version has a header of two words, and writes two sets of three.
        unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
        [sets[0], sets[3]]
    };
    session_thread::id().is_some_and(|ours| effective(ours) != effective(0))
}
