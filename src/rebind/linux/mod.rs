//! Rebinding of ELF modules. Only the functions that say so may run in a signal handler.
//!
//! All the work is done by *passes*. A pass compares each slot with what it should hold, which is a
//! hook if the import has users and the original function if it has none, and writes those that
//! differ. A hook's `next` is the only record of the original. So the same pass serves a start, a
//! stop, a new library and a forked child, and repairs a slot that the loader has overwritten.
//!
//! | Module | Job |
//! |---|---|
//! | `arch` | Relocation types, lazy stubs, and entry points in assembly |
//! | `reader`, `tables` | Read a module's dynamic symbols and relocations, without faulting |
//! | `module` | A module's slots and definitions of the imports |
//! | `lazy` | Finds the function that the loader would put in a slot that is not yet resolved |
//! | `engines` | Recognizes the hooks of every engine in the process, and takes turns with them |
//! | `plan` | Decides what each slot should hold |
//! | `pass` | Keeps track of the modules, and of what has failed |
//! | `write` | Changes slots, under RELRO too |
//! | `loader_lock` | Keeps libraries from being unloaded meanwhile |
//! | `worker` | The thread that makes passes for libraries that can be unloaded |
//! | `loads` | Hooks that ask for a pass when a library has been loaded |

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod engines;
mod lazy;
mod loader_lock;
mod loads;
mod module;
mod pass;
mod plan;
mod reader;
mod tables;
mod worker;
mod write;

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) use self::arch::{hook_with_caller, jumping_hook};
use self::pass::Slots;
use self::worker::Worker;
use super::{Gap, Import};
use crate::background::{OwnThread, ProfilerScope};
use crate::os::{ForkHook, PerProcess, Process, lock};
pub(crate) use crate::unwind::modules::KnownModule;

/// Locked throughout a start or a stop, and before `SLOTS`.
static WORKER: PerProcess<Mutex<Worker>> = PerProcess::new();
static SLOTS: PerProcess<Mutex<Slots>> = PerProcess::new();

/// Keeps some imports rebound in every module, those loaded later included. An import's slots are
/// restored when the last `Rebinding` that has it drops.
#[derive(Debug)]
pub(crate) struct Rebinding {
    imports: &'static [&'static Import],
    process: Process,
}

impl Rebinding {
    /// Says that these imports are about to be started, and changes no slot. The next start then
    /// searches each module for them too, so that several sources share one reading of its tables.
    pub fn expect(imports: &'static [&'static Import]) {
        let _profiler = ProfilerScope::enter();
        // Other engines may follow the list from now on.
        OwnThread::keep_code_loaded();
        let _slots = lock(SLOTS.get());
        imports.iter().copied().for_each(engines::list);
    }

    /// Rebinds the imports. What could not be rebound is told by [`gap`](Self::gap).
    pub fn start(imports: &'static [&'static Import]) -> Self {
        static FORK_HOOK: ForkHook = ForkHook::new(after_fork_in_child);

        let _profiler = ProfilerScope::enter();
        // Hooks must outlive every slot that points to them.
        OwnThread::keep_code_loaded();
        FORK_HOOK.install();
        loader_lock::guard_forks();
        let rebinding = Self { imports, process: Process::current() };
        let mut worker = lock(WORKER.get());
        let mut slots = lock(SLOTS.get());
        for import in rebinding.all_imports() {
            engines::list(import);
            if import.users.fetch_add(1, SeqCst) == 0 {
                slots.forget_failures(import);
            }
        }
        let has_work_left = slots.pass_over_permanent();
        if !slots.is_static() {
            worker.keep_running(slots, has_work_left);
        }
        rebinding
    }

    /// The calls that have not been seen since the imports were rebound, if there are any.
    pub fn gap(&self) -> Option<Gap> {
        if self.process != Process::current() {
            return None;
        }
        let _profiler = ProfilerScope::enter();
        let worker = lock(WORKER.get());
        lock(SLOTS.get()).gap(self.imports).or_else(|| worker.gap())
    }

    fn all_imports(&self) -> impl Iterator<Item = &'static Import> {
        self.imports.iter().chain(&loads::IMPORTS).copied()
    }
}

impl Drop for Rebinding {
    fn drop(&mut self) {
        // A forked child starts with no users.
        if self.process != Process::current() {
            return;
        }
        let _profiler = ProfilerScope::enter();
        let mut worker = lock(WORKER.get());
        let mut slots = lock(SLOTS.get());
        for import in self.all_imports() {
            import.users.fetch_sub(1, SeqCst);
        }
        let has_work_left = slots.pass_over_permanent();
        match loads::is_watching() && !slots.is_static() {
            true => worker.keep_running(slots, has_work_left),
            false => worker.stop(slots),
        }
    }
}

/// The child keeps the hooks in its slots, where they pass every call on. Any context.
extern "C" fn after_fork_in_child() {
    write::after_fork_in_child();
    engines::after_fork_in_child();
    worker::after_fork_in_child();
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::rebind::hooks;

    static GETPGRP: Import = Import::new("getpgrp", hooks!(getpgrp)).on_module(count_module);
    static IMPORTS: [&Import; 1] = [&GETPGRP];
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static MODULES: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn getpgrp<const COPY: usize>() -> libc::pid_t {
        CALLS.fetch_add(1, SeqCst);
        // SAFETY: `next` is a `getpgrp`.
        unsafe { std::mem::transmute::<*const (), extern "C" fn() -> _>(GETPGRP.next(COPY))() }
    }

    fn count_module(_: &'static KnownModule) {
        MODULES.fetch_add(1, SeqCst);
    }

    #[inline(never)]
    fn is_hooked() -> bool {
        let before = CALLS.load(SeqCst);
        // SAFETY: it has no preconditions.
        unsafe { libc::getpgrp() };
        CALLS.load(SeqCst) > before
    }

    #[test]
    fn an_import_is_hooked_from_the_first_start_to_the_last_stop() {
        let (first, second) = (Rebinding::start(&IMPORTS), Rebinding::start(&IMPORTS));
        if cfg!(target_feature = "crt-static") {
            assert!(first.gap().is_some_and(|gap| gap.is_total()) && !is_hooked());
            return;
        }
        assert!(first.gap().is_none(), "{:?}", first.gap());
        drop(first);
        assert!(is_hooked());
        drop(second);
        assert!(!is_hooked());
        let _again = Rebinding::start(&IMPORTS);
        assert!(is_hooked());
        assert_eq!(MODULES.load(SeqCst), 1);
    }
}
