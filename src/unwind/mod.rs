//! Turns registers into a stack of addresses, without frame pointers, locks or allocation.
//!
//! [`walk`] may run in any context. It finds each caller by a rule from a process-wide table, and
//! works a missing rule out from the module's unwind tables. It learns of a new library when it
//! first meets its code, and keeps it in [`modules`].
//! `docs/unwinding.md` has the whole design and its limits.

pub(crate) mod encoding;
mod frame;
mod registry;

#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "portable.rs")]
mod platform;

pub(crate) use frame::{Frame, Module, ModuleId, Probe};
#[cfg(tuned)]
pub(crate) use platform::{Footprint, read_word};
pub(crate) use platform::{
    Mark, StackBounds, Unloadable, after_fork_in_child, interrupted_registers, modules,
    on_borrowed_stack, skipped_between, walk, walk_remote,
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

/// The outcome of [`walk`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Walk {
    /// How many frames were written, a final [`Frame::TRUNCATED`] included.
    pub frames: usize,
    /// How to recognize the same stack next time, where that is possible.
    pub replay: Option<Replay>,
}

/// Everything that a walk depended on besides its program counter and stack pointer.
///
/// A later walk on the same thread from the same two gives the same frames if all of it is
/// unchanged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replay {
    /// How many probes were written: one for each stack slot that was read, in that order.
    pub probes: usize,
    /// Whether the frame pointer register was used.
    pub uses_fp: bool,
    /// The modules on the stack that another library could replace.
    pub modules: Unloadable,
}
