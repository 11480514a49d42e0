//! What Linux's perf records.
//!
//! `script` reads the text of `perf script`, whose lines `line` parses. `stackrec` reads perf.data
//! itself, since that takes an unwinder, once `data` has recognized and unpacked it. Both readers give
//! their samples to `samples`, so their profiles have the same sample types and labels.

pub(crate) mod data;
mod line;
pub(crate) mod samples;
pub(super) mod script;
