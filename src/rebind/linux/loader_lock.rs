//! Changes libraries that `dlclose` could unmap. Only the worker may call [`apply`].
//!
//! glibc unmaps a library under the lock that `dl_iterate_phdr` holds while it calls back, and musl
//! never unmaps one that it has listed. So the writing is done in the callback. That lock has three
//! dangers:
//!
//! | Danger | Answer |
//! |---|---|
//! | A thread of the program holds it for ever | Only the worker waits for it, and the others stop waiting for the worker once it [`is_stuck`] |
//! | An allocator takes it under a lock of its own | The callback does not allocate |
//! | A child that is forked while we hold it can never take it | `fork` waits until we have let go |

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::write::{Edit, Outcome};
use crate::os;

/// How long a wait for the lock may take, in nanoseconds, before it is thought to be for ever.
const PATIENCE: u64 = 500_000_000;
const PAUSE: Duration = Duration::from_micros(50);

/// While the worker wants or has the lock, the time until which others wait for it. Otherwise zero.
static BUSY_UNTIL: AtomicU64 = AtomicU64::new(0);
/// How many threads are in `fork`. Each side sets its own word before it reads the other's.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Applies each edit whose module is still loaded, and sets every outcome.
pub fn apply(edits: &mut [Edit]) {
    let deadline = os::now() + PATIENCE;
    BUSY_UNTIL.store(deadline, SeqCst);
    while FORKS.load(SeqCst) != 0 && os::now() < deadline {
        std::thread::sleep(PAUSE);
    }
    BUSY_UNTIL.store(os::now() + PATIENCE, SeqCst);
    edits.iter_mut().for_each(|edit| edit.outcome = Outcome::NotListed);
    let mut argument = &mut *edits;
    // SAFETY: `visit` expects this pointer.
    let is_whole = FORKS.load(SeqCst) == 0
        && unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut argument).cast()) == 0 };
    BUSY_UNTIL.store(0, SeqCst);
    for edit in edits.iter_mut().filter(|edit| !is_whole && edit.outcome == Outcome::NotListed) {
        edit.outcome = Outcome::Raced;
    }
}

/// # Safety
/// `dl_iterate_phdr` calls it, and `edits` points to a `&mut [Edit]`.
unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, edits: *mut c_void) -> c_int {
    BUSY_UNTIL.store(os::now() + 4 * PATIENCE, SeqCst);
    if FORKS.load(SeqCst) != 0 {
        return 1;
    }
    // SAFETY: the loader describes a module that stays loaded until this returns.
    unsafe {
        let info = &*info;
        let edits = (*edits.cast::<&mut [Edit]>()).iter_mut();
        for edit in edits.filter(|edit| edit.module.image.bias == info.dlpi_addr as usize) {
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            if edit.module.is_listed_as(CStr::from_ptr(info.dlpi_name), headers) {
                edit.apply();
            }
        }
    }
    0
}

/// Whether the worker has waited too long for the lock. Any context.
pub fn is_stuck() -> bool {
    (1..os::now()).contains(&BUSY_UNTIL.load(SeqCst))
}

/// Makes every later `fork` wait while we have the lock.
pub fn guard_forks() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

    extern "C" fn prepare() {
        let _errno = os::KeptErrno::new();
        loop {
            FORKS.fetch_add(1, SeqCst);
            if os::now() >= BUSY_UNTIL.load(SeqCst) {
                return;
            }
            // The worker goes first, or a stream of forks would starve it.
            FORKS.fetch_sub(1, SeqCst);
            while os::now() < BUSY_UNTIL.load(SeqCst) {
                os::wait_for_change(&AtomicU32::new(0), 0, PAUSE);
            }
        }
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        BUSY_UNTIL.store(0, SeqCst);
    }
    if !IS_INSTALLED.swap(true, SeqCst) {
        // SAFETY: the handlers only use atomics and sleep, and their module stays loaded.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
}
