//! The table-driven unwinder for Linux. Each file says whether it may run in a signal handler.
//!
//! From the bottom up:
//!
//! | Module | Job |
//! |---|---|
//! | `arch`, `instruction` | Registers, system calls, and the instructions that we recognize |
//! | `memory` | Reads memory that may be unmapped, without faulting |
//! | `scratch` | Lends a large stack to work that would not fit on a signal stack |
//! | `modules` | Knows which programs and libraries are loaded |
//! | `executable` | Knows where else there is code |
//! | `rule`, `cfi`, `cache` | How to find a frame's caller; deriving that from unwind tables; remembering it |
//! | `process_memory`, `own_memory` | What a step may ask about any process; the answers for this one |
//! | `no_table` | Finds the caller of a frame that has no unwind table |
//! | `step` | Follows rules from the leaf to the root |
//! | `unloadable` | Checks afterwards that the libraries whose rules were used are still loaded |
//! | `local`, `bounds` | Walks the calling thread's stack |
//! | `last_stack` | Walks only the part of it that has changed since the last walk |
//! | `fingerprint` | Recognizes one earlier stack of the calling thread |
//! | `inspect`, `exits` | Answers questions about functions and call instructions |
//! | `frame_size`, `link`, `blocked` | Walks a blocked thread's stack, without its frame pointer or link register |
//! | `remembered` | Finds the call in which a woken thread waits for a processor |
//! | `mark`, `tail_call` | Finds functions that tail calls have taken off the stack |
//! | `other_process` | The steps that `stackrec` takes in the stacks of other processes |

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;

mod blocked;
mod bounds;
mod cache;
mod cfi;
pub(crate) mod executable;
mod exits;
mod fingerprint;
mod frame_size;
mod inspect;
mod instruction;
mod last_stack;
#[cfg(target_arch = "aarch64")]
mod link;
mod local;
mod mark;
mod memory;
pub(crate) mod modules;
mod no_table;
pub(crate) mod other_process;
mod own_memory;
mod process_memory;
mod remembered;
mod rule;
mod scratch;
mod step;
mod tail_call;
#[cfg(test)]
mod tests;
mod unloadable;

use super::Registers;
pub(crate) use arch::interrupted_registers;
pub(crate) use blocked::walk_blocked;
pub(crate) use bounds::{StackBounds, is_on_alternate_stack};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use inspect::has_unwind_table;
pub(crate) use last_stack::{LastStack, LibraryList};
pub(crate) use local::walk;
pub(crate) use mark::Mark;
pub(crate) use memory::{
    gather_words, read as read_memory, word as read_word, words as read_words,
};
pub(crate) use modules::after_fork_in_child;
pub(crate) use remembered::RememberedStack;
pub(crate) use scratch::run as on_scratch_stack;
pub(crate) use tail_call::skipped_between;

/// The size of a stack slot.
const WORD: usize = size_of::<usize>();

/// The smallest page size: memory is readable or not in aligned runs of at least this length.
const PAGE: usize = 4096;
