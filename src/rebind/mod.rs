//! Points the import slots of the program and its libraries at our hooks, so that a source sees their
//! calls of a C function. `docs/rebinding.md` says what that changes in the process.
//!
//! A source declares an [`Import`] for each function, and holds a [`Rebinding`] while it runs. Only a
//! hook's call of [`Import::next`] may run in a signal handler.
//!
//! The program may copy a hook's address out of a slot, and call it at any later time. So a hook
//! must pass every call on to `next` while its kind is off.

mod gap;
mod import;
#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "unsupported.rs")]
mod platform;

pub(crate) use gap::Gap;
#[cfg_attr(not(tuned), allow(unused_imports, reason = "not every source has imports here"))]
pub(crate) use import::{COPIES, Import, hooks};
pub(crate) use platform::Rebinding;
#[cfg(tuned)]
pub(crate) use platform::{hook_with_caller, jumping_hook};
