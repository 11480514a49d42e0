//! Does nothing: static programs and musl never unload a library. On other systems, the program must
//! not unload one that has started a recorder.

pub(crate) fn stay_loaded() {}
