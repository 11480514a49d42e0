//! Who owns a point (see `point`): its task, its wakers, or both.

mod count;
#[cfg(test)]
mod model;

/// What `count` takes from its parent module, and `model` replaces.
mod shared {
    pub use std::sync::atomic::AtomicUsize;

    pub(super) use crate::buffer::cell::UnsafeCell;
}

pub(super) use count::Loan;
