//! Keeps this code loaded under glibc, whose `dlclose` could otherwise unmap it while our threads run.
//! Not for signal handlers.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// If this code is in a shared library, makes `dlclose` leave that library loaded.
pub(crate) fn stay_loaded() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.swap(true, Relaxed) {
        return;
    }
    // SAFETY: `getauxval` has no preconditions.
    let program = module_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    let Some(ours) = module_at((&raw const IS_DONE).cast()) else { return };
    if program.is_none_or(|program| program.dli_fbase != ours.dli_fbase) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is the loader's own, and with `RTLD_NOLOAD` nothing new runs.
        unsafe {
            if libc::dlopen(ours.dli_fname, flags).is_null() {
                // The program's next `dlerror` must not report this.
                libc::dlerror();
            }
        }
    }
}

fn module_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut module = MaybeUninit::uninit();
    // SAFETY: `dladdr` only compares the address, and fills in the module when it succeeds.
    unsafe { (libc::dladdr(address, module.as_mut_ptr()) != 0).then(|| module.assume_init()) }
}
