//! Turns registers into a stack of addresses, without frame pointers, locks or allocation.
//!
//! [`walk`] may run in any context, a signal handler included. It finds each frame's caller by a
//! *rule*, which says where the return address is saved. Rules come from a process-wide cache, and
//! a missing one is worked out from the module's unwind tables. A *module* is a program or a
//! library. The walk learns of a new one when it first meets its code, and adds it to [`modules`].
//!
//! [`encoding`] is the form in which the rest of the crate stores stacks. `docs/unwinding.md` has
//! the whole design and its limits.

pub(crate) mod encoding;
mod frame;
mod registry;

#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "portable.rs")]
mod platform;

pub(crate) use frame::{Frame, Module, ModuleId, Probe};
pub(crate) use platform::{
    Mark, StackBounds, UnloadableModules, after_fork_in_child, interrupted_registers, modules,
    on_scratch_stack, skipped_between, walk, walk_blocked,
};
#[cfg(tuned)]
pub(crate) use platform::{RememberedStack, read_word};
pub(crate) use stack_recorder_core::engine::Registers;

/// Where the registers that start a walk come from.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Origin {
    /// [`Registers::here`], in a frame that is still live.
    Here,
    /// A signal's context, which may hold anything.
    Interrupted,
}

/// The outcome of [`walk`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    /// How many frames were written, a final [`Frame::TRUNCATED`] included.
    pub frames: usize,
    /// How to recognize the same stack next time without unwinding it, where that is possible.
    pub inputs: Option<WalkInputs>,
}

/// Everything that a walk depended on besides its program counter and stack pointer.
///
/// A later walk on the same thread, from the same program counter and stack pointer, gives the same
/// frames if all of these inputs are unchanged. `buffer::stack_cache` relies on that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WalkInputs {
    /// How many [`Probe`]s the walk wrote: one for each stack slot that it read, in that order.
    pub probes: usize,
    /// Whether the walk used the value that the frame pointer register had at the leaf.
    pub uses_fp: bool,
    /// The modules on the stack that another library could replace.
    pub modules: UnloadableModules,
}
