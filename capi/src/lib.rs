//! The C API of stack-recorder. `include/stack_recorder.h` is its documentation, and states the
//! contract of every function here; a test checks that the two agree.
//!
//! A pointer to one value arrives as an `Option` of a reference or a box, so that no check for
//! null can be forgotten.
//!
//! A function that may allocate runs inside [`status::guarded`]. The others may run in a
//! signal handler, and call nothing that can panic.
//!
//! Symbolization drops the frames at a stack's leaf whose names begin with `stackrec_`, as all of
//! this crate's do. So the C caller is the leaf, as long as no closure passed to the standard
//! library lies between an entry point and its record.

mod arguments;
mod builder;
mod control;
mod from_env;
mod hooks;
mod interpreter;
mod kind;
mod labels;
mod operation;
mod profile;
mod record;
mod recorder;
mod slot;
mod status;
