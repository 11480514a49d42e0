//! The instructions that `arch::code` recognizes, in terms that are the same on every processor.

/// Where a call instruction goes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Call {
    /// To this address.
    To(usize),
    /// To an address that was in a register, or in memory that cannot be read now.
    Computed,
}

/// An instruction by which a function may end.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Exit {
    Jump(usize),
    Return,
}

/// Where a function that has no frame record keeps its return address.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ReturnAddress {
    /// This many bytes above the stack pointer.
    AboveSp(usize),
    /// In the link register, and the stack pointer is still the caller's.
    InLink,
    /// In the link register, and the stack pointer may be lower than the caller's.
    InLinkWithFrame,
}
