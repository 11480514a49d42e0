//! Gets a new library rebound before the program calls it. Any context.
//!
//! The loader treats `dlopen` and `dlsym` according to the module that they will return to: its
//! `RUNPATH`, its `$ORIGIN`, and its place for `RTLD_NEXT`. So a hook cannot call them, and must jump
//! to them. The hook of `dlopen` only counts. The hook of `dlsym`, which a program needs before it can
//! call into a plugin, first waits for a pass.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arch::{dlopen, dlsym, dlvsym};
use super::worker;
use crate::background::ProfilerScope;
use crate::os::KeptErrno;
use crate::rebind::{Import, hooks};

/// The caller may hold a lock that the worker needs, such as its allocator's.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub static DLOPEN: Import = Import::new("dlopen", hooks!(dlopen));
pub static DLSYM: Import = Import::new("dlsym", hooks!(dlsym));
pub static DLVSYM: Import = Import::new("dlvsym", hooks!(dlvsym));

/// Every `Rebinding` has these besides its own.
pub static IMPORTS: [&Import; 3] = [&DLOPEN, &DLSYM, &DLVSYM];

/// Changes at each call of `dlopen`.
pub static OPENS: AtomicUsize = AtomicUsize::new(1);

/// Whether there is any `Rebinding`.
pub fn is_watching() -> bool {
    DLSYM.is_wanted()
}

/// Waits for a pass, unless one was made for this handle since the last `dlopen`.
pub extern "C" fn before_lookup(handle: usize) {
    const BITS: u32 = 8;
    /// The sum of a handle's hash and `OPENS`, by the top of the hash.
    static CHECKED: [AtomicUsize; 1 << BITS] = [const { AtomicUsize::new(0) }; 1 << BITS];

    if !is_watching() {
        return;
    }
    let hash = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (entry, key) =
        (&CHECKED[hash >> (usize::BITS - BITS)], hash.wrapping_add(OPENS.load(Relaxed)));
    if entry.load(Relaxed) != key && !ProfilerScope::is_active() {
        let (_errno, _profiler) = (KeptErrno::new(), ProfilerScope::enter());
        worker::wait_for_pass(LONGEST_WAIT);
        entry.store(key, Relaxed);
    }
}
