//! Turns registers into a stack of addresses, without frame pointers, locks or allocation.
//!
//! [`walk`] may run in any context, a signal handler included. It finds each frame's caller by a
//! *rule*, which says where the return address is saved. Rules come from a process-wide cache, and
//! a missing one is worked out from the module's unwind tables. A *module* is a program or a
//! library. The walk learns of a new one when it first meets its code, and adds it to [`modules`].
//!
//! [`LastStack`] gives the same frames, but unwinds only those that have changed since its last call.
//!
//! [`encoding`] is the form in which the rest of the crate stores stacks. `docs/unwinding.md` has
//! the whole design and its limits.

pub(crate) mod encoding;
mod frame;
mod registry;

#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "portable.rs")]
mod platform;

pub(crate) use frame::{Frame, Module, ModuleId, StackHash};
pub(crate) use platform::Fingerprint;
pub(crate) use platform::{
    LastStack, LibraryList, Mark, StackBounds, after_fork_in_child, interrupted_registers, modules,
    on_scratch_stack, skipped_between, walk, walk_blocked,
};
#[cfg(tuned)]
pub(crate) use platform::{
    RememberedStack, executable, gather_words, has_unwind_table, is_on_alternate_stack,
    other_process, read_memory, read_word, read_words,
};
pub(crate) use stack_recorder_core::engine::Registers;

/// Where the registers that start a walk come from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Origin {
    /// [`Registers::here`], in a frame that is still live.
    Here,
    /// A signal's context, which may hold anything.
    Interrupted,
}

/// The outcome of [`LastStack::walk`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unwound<'a> {
    /// Leaf first.
    pub frames: &'a [Frame],
    pub hash: StackHash,
    /// This many frames at the root end are known to be those of the outcome before.
    pub unchanged: usize,
}

/// What a walk depended on besides its program counter, its stack pointer and words of the stack. A
/// later walk on the same thread gives the same frames if all of those are unchanged.
#[derive(Clone, Copy)]
pub(crate) struct WalkInputs {
    /// Whether it used the value that the frame pointer register had at the leaf.
    pub uses_fp: bool,
    pub libraries: LibraryList,
}
