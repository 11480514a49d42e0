//! Converts between the core's opaque handles and the buffers' own types: a `RawStack` is a
//! [`Site`] (a counted copy of a stack, its thread and its labels), and a `RawHold` is a
//! [`CountedHold`]. Any context.

use std::mem::transmute;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use stack_recorder_core::engine::{RawHold, RawStack, stack_as_raw, stack_from_raw};

use crate::buffer::Site;
use crate::buffer::holds::CountedHold;
use crate::{Stack, Thread};

/// Whether the core uses this engine's table. If it does not, any stack is another engine's.
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(super) fn is_installed() -> bool {
    IS_INSTALLED.load(Relaxed)
}

pub(super) fn note_installed() {
    IS_INSTALLED.store(true, Relaxed);
}

/// The engine's access to what a [`Stack`] holds. Any context.
pub(crate) trait StackInternals {
    /// `None` gives an empty stack.
    fn from_site(site: Option<Site>) -> Self;
    /// `None` if the stack is empty.
    fn site(&self) -> Option<&Site>;
}

impl StackInternals for Stack {
    #[inline(always)]
    fn from_site(site: Option<Site>) -> Self {
        stack_from_raw(site.map(raw_stack))
    }

    #[inline(always)]
    fn site(&self) -> Option<&Site> {
        match stack_as_raw(self) {
            // SAFETY: only the installed engine makes stacks, and that is this one.
            Some(stack) if is_installed() => Some(unsafe { site_of(stack) }),
            _ => None,
        }
    }
}

#[inline(always)]
pub(super) fn raw_stack(site: Site) -> RawStack {
    // SAFETY: a `Site` is one counted pointer to a header that begins with the count. This engine is
    // the installed one, since the buffers have no memory for a site until `install` has succeeded.
    unsafe { RawStack::new(transmute::<Site, NonNull<AtomicUsize>>(site)) }
}

/// # Safety
/// [`raw_stack`] made the stack.
#[inline(always)]
pub(super) unsafe fn site_of(stack: &RawStack) -> &Site {
    // SAFETY: both types are transparent wrappers of the same pointer.
    unsafe { &*ptr::from_ref(stack).cast() }
}

/// # Safety
/// [`raw_stack`] made the stack that begins with `count`, and its last reference is gone.
pub(super) unsafe fn free_stack(count: NonNull<AtomicUsize>) {
    // SAFETY: nobody else can reach the site, so it may be given one reference again. Dropping that
    // reference frees it.
    unsafe {
        count.as_ref().store(1, Relaxed);
        drop(transmute::<NonNull<AtomicUsize>, Site>(count));
    }
}

/// # Safety
/// [`raw_stack`] made the stack.
pub(super) unsafe fn stack_thread(stack: &RawStack) -> Thread {
    // SAFETY: `raw_stack` made the stack.
    unsafe { site_of(stack) }.thread()
}

/// # Safety
/// [`raw_stack`] made both stacks.
pub(super) unsafe fn stacks_equal(one: &RawStack, other: &RawStack) -> bool {
    // SAFETY: `raw_stack` made both stacks.
    let (one, other) = unsafe { (site_of(one), site_of(other)) };
    (one.thread(), one.words(), one.labels()) == (other.thread(), other.words(), other.labels())
        && one.is_in(other.operation())
}

#[inline(always)]
pub(super) fn raw_hold(counted: CountedHold) -> RawHold {
    // SAFETY: a `CountedHold` is a transparent reference, and so a pointer that is not null.
    unsafe { transmute(counted) }
}

/// # Safety
/// [`raw_hold`] made the hold.
#[inline(always)]
pub(super) unsafe fn counted(hold: RawHold) -> CountedHold {
    // SAFETY: this undoes `raw_hold`.
    unsafe { transmute(hold) }
}
