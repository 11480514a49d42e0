//! Rebinds the functions through which other people's locks sleep, and says what is missed where that
//! cannot be done. Not for signal handlers.

use crate::rebind::{Import, Rebinding};

#[cfg(tuned)]
static IMPORTS: &[&Import] = &{
    let mut all = [&super::futex::SYSCALL; 1 + super::pthread::IMPORTS.len()];
    all.split_at_mut(1).1.copy_from_slice(&super::pthread::IMPORTS);
    all
};
#[cfg(not(tuned))]
static IMPORTS: &[&Import] = &[];

/// Keeps the locks of the standard library, parking_lot and pthread visible until it drops.
pub(super) struct ForeignLocks(Rebinding);

impl ForeignLocks {
    pub fn start() -> Self {
        Self(Rebinding::start(IMPORTS))
    }

    /// Which locks a profile covers, unless that is all of them.
    pub fn warning(&self) -> Option<String> {
        let gap = self.0.gap()?;
        Some(match gap.is_total() {
            true => format!(
                "contention covers only the locks of stack_recorder::sync and those with a hook, \
                 and not those of std, parking_lot or pthread, because {gap}"
            ),
            false => format!("contention misses some libraries' locks, because {gap}"),
        })
    }
}
