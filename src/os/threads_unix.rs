//! Starts the profiler's threads and registers its exit handler, on any Unix. Not for signal handlers.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::{io, ptr};

use crate::panic::catch_panic;

/// The signals that a fault raises. None may be blocked, because a fault whose signal is blocked
/// kills the process without running the program's crash handler.
pub(crate) const FAULT_SIGNALS: [libc::c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];

/// Has `exit` call `handler`, before the handlers that were registered earlier.
pub(crate) fn run_at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is in this library, and libc runs and forgets it if that is unloaded.
    unsafe { libc::atexit(handler) };
}

/// A thread that has the program's signals blocked. Dropping this handle detaches it.
///
/// It is not a `std::thread`, because those start under a lock of the standard library's, which a
/// forked child may have inherited while it was held.
#[derive(Debug)]
pub(crate) struct RawThread(libc::pthread_t);

// SAFETY: any thread may join or detach another by its ID, which on some systems is a pointer.
unsafe impl Send for RawThread {}
// SAFETY: a shared reference gives no access to the ID.
unsafe impl Sync for RawThread {}

type Body = Box<dyn FnOnce() + Send>;

impl RawThread {
    pub fn spawn(name: &str, stack_bytes: usize, body: Body) -> io::Result<Self> {
        /// Returns null unless the body panicked.
        extern "C" fn run(body: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` leaked this box for this thread alone.
            let body = unsafe { Box::from_raw(body.cast::<Body>()) };
            ptr::without_provenance_mut(catch_panic(body).is_err().into())
        }
        let name = std::ffi::CString::new(name)?;
        let body: *mut Body = Box::into_raw(Box::new(Box::new(move || {
            name_this_thread(&name);
            body();
        })));
        let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes are initialized before use. The box passes to the new thread if
        // there is one, and only then is its ID read.
        unsafe {
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack_bytes);
            let mut create = |attributes| {
                libc::pthread_create(thread.as_mut_ptr(), attributes, run, body.cast())
            };
            let error = with_signals_blocked(|| match create(attributes.as_ptr()) {
                // The program's thread-local storage does not fit in a stack of that size.
                libc::EINVAL => create(ptr::null()),
                error => error,
            });
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            if error != 0 {
                drop(Box::from_raw(body));
                return Err(io::Error::from_raw_os_error(error));
            }
            Ok(Self(thread.assume_init()))
        }
    }

    /// Waits for the thread, and returns whether it ended without a panic.
    pub fn join(self) -> bool {
        let mut result = ptr::null_mut();
        // SAFETY: the thread has been neither joined nor detached, and will not be again.
        unsafe { libc::pthread_join(ManuallyDrop::new(self).0, &mut result) };
        result.is_null()
    }
}

impl Drop for RawThread {
    fn drop(&mut self) {
        // SAFETY: the thread has been neither joined nor detached, since `join` skips this.
        unsafe { libc::pthread_detach(self.0) };
    }
}

#[cfg(target_os = "linux")]
fn name_this_thread(name: &std::ffi::CStr) {
    // SAFETY: the kernel reads the string, and keeps its first 15 bytes.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// Each system has a call of its own for this, and nothing depends on the name.
#[cfg(not(target_os = "linux"))]
fn name_this_thread(_: &std::ffi::CStr) {}

/// Runs `spawn` so that a thread it starts takes none of the program's signals.
fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that `pthread_sigmask` gave.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are writable, and zeros are a valid set.
    let _restore = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for fault in FAULT_SIGNALS {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    spawn()
}
