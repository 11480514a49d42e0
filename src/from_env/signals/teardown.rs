//! Has the file written before the program's exit handlers run. Not for a signal handler.
//!
//! Those handlers destroy what the program's other threads may still use, such as C++'s statics. That
//! seldom matters when the process ends microseconds later, but it would while we write a file.

use std::ffi::c_int;
use std::mem::transmute;

use super::handler::State;
use crate::collect::exit;
use crate::os;
use crate::rebind::{Import, hooks};

pub(super) static EXIT: Import = Import::new("exit", hooks!(exit_hook));

fn before_exit() {
    if State::if_watching().is_some() {
        exit::wait_for_tasks();
    }
}

extern "C-unwind" fn exit_hook<const COPY: usize>(status: c_int) -> ! {
    before_exit();
    // SAFETY: `next` is the `exit` that the caller's slot held.
    unsafe { transmute::<*const (), extern "C-unwind" fn(c_int) -> !>(EXIT.next(COPY))(status) }
}

/// A return from `main` passes through no import. But glibc drops the main thread's thread-locals at
/// the start of `exit`, and at no other time.
pub(super) fn watch_return_from_main() {
    struct AtReturn;
    impl Drop for AtReturn {
        fn drop(&mut self) {
            before_exit();
        }
    }
    thread_local!(static AT_RETURN: AtReturn = const { AtReturn });
    if cfg!(target_env = "gnu") && os::thread_id() == std::process::id() {
        let _ = AT_RETURN.try_with(|_| ());
    }
}
