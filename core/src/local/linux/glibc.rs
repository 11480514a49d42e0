//! Finds the calling thread's [`Local`] in a library that glibc has given dynamic TLS. This module
//! tells the [`Table`] who is calling, which threads have ended, and when the process forks.
//!
//! Keys from `pthread_key_create` would not do: past the first 32, setting one calls `calloc`.

#[path = "../portable.rs"]
mod portable;
#[path = "table.rs"]
mod table;

use std::ffi::c_int;

use table::{Key, Table};

use super::{Local, arch};
use crate::os;

type ForkHandler = Option<extern "C" fn()>;

unsafe extern "C" {
    safe fn pthread_self() -> usize;
    fn pthread_getcpuclockid(thread: usize, clock: *mut c_int) -> c_int;
    fn pthread_atfork(prepare: ForkHandler, parent: ForkHandler, child: ForkHandler) -> c_int;
}

static TABLE: Table = Table::new();

/// Any context.
#[inline]
pub fn local() -> &'static Local {
    let key = current_key();
    match TABLE.find(key) {
        Some(local) => local,
        None => add(key),
    }
}

/// Any context, unless the kernel refuses memory for a table that is full. glibc's own dynamic TLS
/// is then all that is left.
#[cold]
#[inline(never)]
fn add(key: Key) -> &'static Local {
    TABLE.add(key, &has_ended).unwrap_or_else(portable::local)
}

/// Frees the slot of a thread that the kernel has said is gone. False if a new thread has been given
/// its ID since, so that the slot may be the new thread's. Any context.
pub fn forget_thread(id: u32) -> bool {
    is_vfork_child() || TABLE.remove_ended(id, &os::thread_is_gone)
}

fn has_ended(id: u32) -> bool {
    os::thread_is_gone(id) && !is_vfork_child()
}

/// The child of a `vfork` shares the table, and to it all its parent's threads seem to be gone.
fn is_vfork_child() -> bool {
    os::thread_id() != current_key().thread_id()
}

/// Makes no system call. In the child of a `vfork` it gives the parent's key.
#[inline]
fn current_key() -> Key {
    let (thread, mut clock) = (pthread_self(), 0);
    // SAFETY: the thread is alive, and `clock` is writable. glibc only reads the thread ID that it
    // keeps in the thread's descriptor, and leaves `errno` alone.
    unsafe { pthread_getcpuclockid(thread, &mut clock) };
    // The kernel's ID for a CPU clock is the complement of the thread ID, above three bits of type.
    Key::new(thread, (!clock >> 3) as u32)
}

/// A constructor, because `pthread_atfork` takes a lock and so cannot wait for the first record.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn install_fork_handlers() {
        if arch::static_offset().is_none() {
            // SAFETY: the handlers are in this library, and glibc forgets them if it is unloaded.
            unsafe { pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
    }
    install_fork_handlers
};

extern "C" fn before_fork() {
    TABLE.set_forking(current_key(), true, &has_ended);
}

extern "C" fn in_parent() {
    TABLE.set_forking(current_key(), false, &has_ended);
}

extern "C" fn in_child() {
    let mine = current_key();
    TABLE.set_forking(mine, false, &has_ended);
    // In a new PID namespace, the child's threads could get the very IDs that the parent's have, so the
    // parent's slots must go now. A slot can also be that of a thread which an earlier fork handler
    // has started in the child, and that one stays.
    let is_stale = |id| id == mine.thread_id() || id != 0 && os::thread_is_gone(id);
    TABLE.remove_if(|key| key != mine && is_stale(key.thread_id()));
}
