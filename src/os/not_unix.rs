//! Systems that have neither forks nor signals.

pub(crate) fn run_in_forked_children(_: extern "C" fn()) {}

pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    spawn()
}
