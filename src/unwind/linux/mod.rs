//! The table-driven unwinder for Linux.
//!
//! From the bottom up: `arch` has the registers and instructions; `memory` reads what may be
//! unmapped; `scratch` lends a stack for work that needs a big one; `modules` knows what is loaded;
//! `cfi` reduces a module's unwind tables to a `rule`; `table` remembers rules; `trace` follows them
//! over the calling thread's stack (`local`, within `bounds`) or a blocked thread's (`remote`), or
//! over a stack as it was a while ago (`mark`). That and `tail_call` find functions that have jumped away.
//! `footprint` finds the call in which a woken thread stands.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;

mod bounds;
mod cfi;
mod exits;
mod footprint;
mod local;
mod mark;
mod memory;
pub(crate) mod modules;
mod remote;
mod rule;
mod scratch;
mod table;
mod tail_call;
#[cfg(test)]
mod tests;
mod trace;
mod unloadable;

use super::Registers;
pub(crate) use arch::interrupted_registers;
pub(crate) use bounds::StackBounds;
pub(crate) use footprint::Footprint;
pub(crate) use local::walk;
pub(crate) use mark::Mark;
pub(crate) use memory::word as read_word;
pub(crate) use modules::after_fork_in_child;
pub(crate) use remote::walk_remote;
pub(crate) use scratch::run as on_borrowed_stack;
pub(crate) use tail_call::skipped_between;
pub(crate) use unloadable::Unloadable;

/// The size of a stack slot.
const WORD: usize = size_of::<usize>();

/// The smallest page size: memory is readable or not in aligned runs of at least this length.
const PAGE: usize = 4096;
