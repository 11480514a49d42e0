//! Static programs and musl never unload a library, and other systems are not catered for.

pub(crate) fn stay_loaded() {}
