//! Reports waits for pthread's mutexes and rwlocks, through hooks on the functions that lock and
//! unlock. The hooks may run wherever those may, which includes an allocator.
//!
//! | Module | Job |
//! |---|---|
//! | `acquire` | The hooks that lock, and so record the waiter's side |
//! | `release` | The hooks that unlock, and so record the holder's side |
//! | `held` | The locks that each thread holds, with marks of the stacks that took them |
//! | `lock`, `layout` | Read a lock's state from the C library's fields |
//!
//! The hooks are `extern "C"` and own nothing across a cancellation point.

mod acquire;
mod held;
#[cfg_attr(target_env = "musl", path = "musl.rs")]
#[cfg_attr(not(target_env = "musl"), path = "glibc.rs")]
mod layout;
mod lock;
mod release;

use std::ffi::c_void;

use self::acquire::*;
use self::release::*;
use crate::rebind::Import;

pub(super) static IMPORTS: [&Import; 17] = [
    &MUTEX_TRYLOCK,
    &MUTEX_LOCK,
    &MUTEX_TIMEDLOCK,
    &MUTEX_CLOCKLOCK,
    &MUTEX_UNLOCK,
    &TRYRDLOCK,
    &RDLOCK,
    &TIMEDRDLOCK,
    &CLOCKRDLOCK,
    &TRYWRLOCK,
    &WRLOCK,
    &TIMEDWRLOCK,
    &CLOCKWRLOCK,
    &RWLOCK_UNLOCK,
    &COND_WAIT,
    &COND_TIMEDWAIT,
    &COND_CLOCKWAIT,
];

/// For a library that exports pthread's functions itself: the hook for the one with this name, which
/// passes its calls to `next`. `in_c_library` looks a function up in the C library.
///
/// # Safety
/// Those functions stay loaded, and have the signatures that their names stand for.
pub unsafe fn pthread_hook(
    name: &str,
    next: *mut c_void,
    in_c_library: impl Fn(&str) -> Option<*mut c_void>,
) -> Option<*mut c_void> {
    let import = IMPORTS.iter().find(|import| import.name() == name)?;
    let companion = import.companion_name().filter(|_| in_c_library(name) == Some(next));
    let companion = companion.and_then(in_c_library).map_or(0, |found| found as usize);
    import.hook_for(next as usize, companion).map(|hook| hook as *mut c_void)
}
