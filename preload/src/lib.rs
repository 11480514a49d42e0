//! The library that `stackrec record -- COMMAND` preloads. It exports only functions of the C and
//! C++ libraries, each of which passes the call on.
//!
//! | Module | Job |
//! |---|---|
//! | `modules`, `next` | Find the function that each of ours stands in front of |
//! | `memory` | This library's own allocator |
//! | `session` | What `stackrec` has asked for, and where the traces go |
//! | `keeper` | The thread that owns the recorder |
//! | `follower` | Lets `stackrec record --pid` record a new process from its start |
//! | `malloc`, `new` | Feed `Heap` |
//! | `locks` | Feeds `Contention` |
//! | `exec`, `process` | Stop and start the keeper as the process changes |
//! | `signals` | Keeps the sampling signal working, and harmless |
//! | `itimer`, `sleeps` | Do the same for `SIGALRM`, with `--itimer` |
#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "aarch64", target_arch = "x86_64")
))]

mod exec;
mod follower;
mod itimer;
mod keeper;
mod locks;
mod malloc;
mod memory;
mod modules;
mod new;
mod next;
mod process;
mod session;
mod signals;
mod sleeps;
mod threads;

/// The loader runs this after the other libraries' constructors, and before the program's.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = begin;

extern "C" fn begin() {
    let _errno = next::KeptErrno::new();
    // From here on, no call has to search for the real function.
    exec::real::find_all();
    itimer::real::find_all();
    locks::real::find_all();
    malloc::real::find_all();
    new::begin();
    process::real::find_all();
    signals::real::find_all();
    sleeps::real::find_all();
    if session::begin() {
        locks::begin();
        process::begin();
    }
}
