//! The instructions that `arch::code` recognizes, in terms that are the same on every processor.

/// Where a call instruction goes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Call {
    To(usize),
    Computed,
}

/// An instruction by which a function may end.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Exit {
    Jump(usize),
    Return,
}
