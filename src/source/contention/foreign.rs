//! Rebinds the functions through which other people's locks sleep, and says what is missed where that
//! cannot be done. Not for signal handlers.

use crate::expert::Draft;
use crate::rebind::Rebinding;
use crate::{Error, Source, Subscription};

/// Keeps the locks of the standard library, parking_lot and pthread visible while a recorder runs.
#[derive(Default)]
pub(super) struct ForeignLocks(Option<Rebinding>);

impl Source for ForeignLocks {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_start(&mut self) {
        hooks::expect();
    }

    fn start(&mut self) -> Result<(), Error> {
        self.0 = Some(hooks::rebind());
        Ok(())
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        let Some(gap) = self.0.as_ref().and_then(Rebinding::gap) else { return };
        draft.warn(match gap.is_total() {
            true => format!(
                "contention covers only the locks of stack_recorder::sync and those with a hook, \
                 and not those of std, parking_lot or pthread, because {gap}"
            ),
            false => format!("contention misses some libraries' locks, because {gap}"),
        });
    }
}

#[cfg(tuned)]
mod hooks {
    use super::super::{futex, pthread, table};
    use crate::os::PerProcess;
    use crate::rebind::{Import, Rebinding};

    static IMPORTS: [&Import; 1 + pthread::IMPORTS.len()] = {
        let mut all = [&futex::SYSCALL; 1 + pthread::IMPORTS.len()];
        all.split_at_mut(1).1.copy_from_slice(&pthread::IMPORTS);
        all
    };

    /// Made by a process's first `start`, when any waiters in the tables are a parent's.
    struct NewProcess;

    impl Default for NewProcess {
        fn default() -> Self {
            table::forget_waiters();
            futex::forget_sleepers();
            Self
        }
    }

    pub fn expect() {
        Rebinding::expect(&IMPORTS);
    }

    pub fn rebind() -> Rebinding {
        static PROCESS: PerProcess<NewProcess> = PerProcess::new();
        PROCESS.get();
        Rebinding::start(&IMPORTS)
    }
}

#[cfg(not(tuned))]
mod hooks {
    pub fn expect() {}

    pub fn rebind() -> crate::rebind::Rebinding {
        crate::rebind::Rebinding::start(&[])
    }
}
