//! Gets a new library rebound before the program calls it. Any context.
//!
//! The loader treats `dlopen` and `dlsym` according to the module that they will return to: its
//! `RUNPATH`, its `$ORIGIN`, and its place for `RTLD_NEXT`. So a hook cannot call them, and must jump
//! to them. The hook of `dlopen` only counts. The hook of `dlsym`, which a program needs before it can
//! call into a plugin, first waits for a pass.
//!
//! A library's constructors run inside `dlopen`. But before them, glibc's `_init` calls
//! `__gmon_start__` if any module exports that, which is meant for gprof. We define it weakly, and a
//! linker exports it from an executable because every library refers to it.

use std::arch::global_asm;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::arch::{dlopen, jump_to_target, jumping_hook};
use super::worker;
use crate::background::ProfilerScope;
use crate::os::{self, KeptErrno};
use crate::rebind::{Import, hooks};

/// The caller may hold a lock that the worker needs, such as its allocator's.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub static DLOPEN: Import = Import::new("dlopen", hooks!(dlopen));
static DLSYM: Import = Import::new("dlsym", hooks!(dlsym));
static DLVSYM: Import = Import::new("dlvsym", hooks!(dlvsym));

jumping_hook!(dlsym, DLSYM, before_lookup);
jumping_hook!(dlvsym, DLVSYM, before_lookup);

/// Every `Rebinding` has these besides its own.
pub static IMPORTS: [&Import; 3] = [&DLOPEN, &DLSYM, &DLVSYM];

/// Changes at each call of `dlopen`.
pub static OPENS: AtomicUsize = AtomicUsize::new(1);

/// Whether there is any `Rebinding`.
pub fn is_watching() -> bool {
    DLSYM.is_wanted()
}

// With LTO, two versions of this crate share one assembly file.
global_asm!(
    ".ifndef __gmon_start__",
    ".pushsection .text.__gmon_start__,\"ax\",%progbits",
    ".weak __gmon_start__",
    ".type __gmon_start__,%function",
    ".balign 4",
    "__gmon_start__:",
    ".cfi_startproc",
    jump_to_target!(),
    ".cfi_endproc",
    ".size __gmon_start__, . - __gmon_start__",
    ".popsection",
    ".endif",
    target = sym before_constructors,
);

extern "C" fn before_constructors() {
    if is_watching() {
        // One pass serves all the libraries that this thread's `dlopen` has loaded.
        before_lookup(this_thread());
    }
}

/// Waits for a pass, unless one was made for this handle since the last `dlopen`.
extern "C" fn before_lookup(handle: usize) {
    const BITS: u32 = 7;
    /// The sums of handles' hashes and `OPENS`, by the top of the hash, newest first.
    static CHECKED: [[AtomicUsize; 4]; 1 << BITS] =
        [const { [const { AtomicUsize::new(0) }; 4] }; 1 << BITS];

    if !is_watching() {
        return;
    }
    // Another thread's use of `RTLD_DEFAULT` or `RTLD_NEXT` may have come during this one's `dlopen`.
    let handle = if matches!(handle, 0 | usize::MAX) { !this_thread() } else { handle };
    let hash = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (bucket, key) =
        (&CHECKED[hash >> (usize::BITS - BITS)], hash.wrapping_add(OPENS.load(Relaxed)));
    if bucket.iter().all(|entry| entry.load(Relaxed) != key) && !ProfilerScope::is_active() {
        let (_errno, _profiler) = (KeptErrno::new(), ProfilerScope::enter());
        worker::wait_for_pass(LONGEST_WAIT);
        bucket.iter().fold(key, |newer, entry| entry.swap(newer, Relaxed));
    }
}

/// A number that is no handle's, and no other thread's.
fn this_thread() -> usize {
    std::ptr::from_ref(os::local()).addr()
}
