//! The library that `stackrec record -- COMMAND` preloads. It exports only functions of the C and
//! C++ libraries, each of which passes the call on, and one option for AddressSanitizer.
//!
//! | Module | Job |
//! |---|---|
//! | `modules`, `next` | Find the real function that each of ours passes its call to |
//! | `own_allocator` | Serves this library's own allocations |
//! | `session` | Reads what `stackrec` has asked for, and where the traces go |
//! | `unfit` | Recognizes the programs that must be left alone |
//! | `session_thread` | The thread that owns the recorder |
//! | `threads` | Asks the kernel which of the process's threads are left |
//! | `attach` | Lets `stackrec record --pid` record a new process from its start |
//! | `malloc`, `operator_new` | Report allocations to `Heap` |
//! | `hidden_allocator` | Tells whether the program's allocator bypasses those |
//! | `locks` | Reports waits for pthread locks to `Contention` |
//! | `exec`, `process` | Stop and restart the session thread around `exec`, `fork`, `exit` and the like |
//! | `signals` | Keeps the sampling signal working, and harmless to the program |
//! | `itimer`, `sleeps` | Do the same for `SIGALRM`, with `--itimer` |
#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "aarch64", target_arch = "x86_64")
))]

mod attach;
mod exec;
mod hidden_allocator;
mod itimer;
mod locks;
mod malloc;
mod modules;
mod next;
mod operator_new;
mod own_allocator;
mod process;
mod session;
mod session_thread;
mod signals;
mod sleeps;
mod threads;
mod unfit;

/// The loader runs this after the other libraries' constructors, and before the program's.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = init;

extern "C" fn init() {
    let _errno = stack_recorder::expert::os::KeptErrno::new();
    // From here on, no call has to search for the real function.
    exec::real::find_all();
    itimer::real::find_all();
    locks::real::find_all();
    malloc::real::find_all();
    operator_new::init();
    process::real::find_all();
    signals::real::find_all();
    sleeps::real::find_all();
    stack_recorder::expert::malloc::declare_preloaded(hidden_allocator::explain);
    if session::init() {
        #[cfg(not(stack_recorder_portable))]
        locks::init();
        process::init();
    }
}
