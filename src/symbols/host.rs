//! Connects `stack-recorder-profile` to this process's profiler, so that its work counts as the
//! profiler's own and it reaches the files of loaded modules.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_profile::internal::symbols::{Binary, MissingFile};
use stack_recorder_profile::internal::{self, Host};

use super::{NameCache, cache, loaded};
use crate::background::{OwnThread, ProfilerScope, with_own_descriptors};
use crate::os;
use crate::profile::Mapping;

/// Every recorder calls this as it starts. It is never undone, since profiles outlive recorders.
pub(crate) fn install_host() {
    static HOST: &dyn Host = &ThisProcess;
    internal::install_host(&HOST);
}

struct ThisProcess;

impl Host for ThisProcess {
    fn set_own_work(&self, is_own: bool) -> bool {
        let was_own = ProfilerScope::is_active();
        os::local().in_profiler.store(is_own, Relaxed);
        was_own
    }

    fn open_files_privately(&self, work: &mut (dyn FnMut() + Send)) {
        with_own_descriptors(work);
    }

    fn has_private_descriptors(&self) -> bool {
        OwnThread::has_own_descriptors()
    }

    fn name_cache(&self) -> Option<Arc<NameCache>> {
        cache::current()
    }

    fn loaded_file(&self, mapping: &Mapping) -> Option<Result<Binary, MissingFile>> {
        loaded::file(mapping)
    }

    fn loaded_exports(&self, mapping: &Mapping) -> Option<Binary> {
        loaded::exports(mapping)
    }

    #[cfg(not(tuned))]
    fn look_up_loaded(
        &self,
        mapping: &Mapping,
        addresses: &[u64],
    ) -> Option<crate::profile::Symbols> {
        super::system::look_up(mapping, addresses)
    }
}
