//! The one way by which this crate reaches a profiler that runs in the same process.
//!
//! Such a profiler installs a [`Host`]. From then on, this crate's work is left out of its profiles,
//! opens files where the program cannot close them, can name code whose file is gone, and keeps names
//! from one profile for the next. Without a host, work runs on the calling thread, files are found by
//! their paths, and nothing is kept.
//!
//! Nothing here may run in a signal handler.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::Mapping;
use crate::symbols::binary::Binary;
use crate::symbols::cache::NameCache;
use crate::symbols::module::MissingFile;
use crate::symbols::source::Symbols;

/// What a profiler in this process does for this crate. The defaults are for a process that has none.
pub trait Host: Sync {
    /// Sets whether the calling thread is doing the profiler's own work, and gives the old setting.
    fn set_own_work(&self, _is_own: bool) -> bool {
        false
    }

    /// Calls `work` once, as the profiler's own work, and if possible on a thread whose file
    /// descriptors the program cannot reach.
    fn open_files_privately(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    /// Whether the calling thread's file descriptors are out of the program's reach.
    fn has_private_descriptors(&self) -> bool {
        false
    }

    /// Where to keep names for later profiles, if any more are expected.
    fn name_cache(&self) -> Option<Arc<NameCache>> {
        None
    }

    /// The file of a module that this process has or had loaded, even if it was deleted since, or the
    /// reason why it cannot be read. `None` if `mapping` is from another process.
    fn loaded_file(&self, _mapping: &Mapping) -> Option<Result<Binary, MissingFile>> {
        None
    }

    /// A stand-in for a loaded module's file, which has only the symbols that the module exports.
    fn loaded_exports(&self, _mapping: &Mapping) -> Option<Binary> {
        None
    }

    /// Names addresses in a loaded module that is not an ELF file.
    fn look_up_loaded(&self, _mapping: &Mapping, _addresses: &[u64]) -> Option<Symbols> {
        None
    }
}

struct NoHost;

impl Host for NoHost {}

/// Not a `OnceLock`: a child that is forked while another thread sets one would wait for it forever.
static INSTALLED: AtomicPtr<&'static dyn Host> = AtomicPtr::new(ptr::null_mut());

/// Makes `host` the process's host.
pub fn install_host(host: &'static &'static dyn Host) {
    INSTALLED.store(ptr::from_ref(host).cast_mut(), Release);
}

/// The installed host, or one that does nothing.
pub(crate) fn host() -> &'static dyn Host {
    // SAFETY: the pointer is null, or `install_host` made it from a shared `'static` reference.
    unsafe { INSTALLED.load(Acquire).as_ref() }.map_or(&NoHost, |host| *host)
}

/// Runs `work` through [`Host::open_files_privately`], and gives its result.
pub(crate) fn with_private_descriptors<R: Send>(mut work: impl FnMut() -> R + Send) -> R {
    let mut result = None;
    host().open_files_privately(&mut || result = Some(work()));
    result.expect("the host calls the work")
}

/// Marks the calling thread as doing the profiler's own work until it drops. That keeps the
/// allocations of writing or printing a profile out of a heap profile.
#[must_use = "the mark ends as soon as this is dropped"]
pub(crate) struct OwnWork {
    host: &'static dyn Host,
    was_own: bool,
    stays_on_thread: PhantomData<*const ()>,
}

impl OwnWork {
    pub fn begin() -> Self {
        let host = host();
        Self { host, was_own: host.set_own_work(true), stays_on_thread: PhantomData }
    }
}

impl Drop for OwnWork {
    fn drop(&mut self) {
        self.host.set_own_work(self.was_own);
    }
}
