//! Changes a module's slots. Nothing here allocates.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use stack_recorder_core::engine::os::system_call;

use super::KnownModule;
use super::engines::Engines;
use super::module::{page_of, page_size};
use crate::rebind::Import;

/// The RELRO page that is writable for the moment, or zero.
static OPEN_PAGE: AtomicUsize = AtomicUsize::new(0);

/// The changes to one module.
pub struct Edit {
    pub module: &'static KnownModule,
    pub relro: Range<usize>,
    /// In the order of their addresses.
    pub changes: Vec<Change>,
    pub engines: Engines,
    pub outcome: Outcome,
}

pub struct Change {
    pub address: usize,
    pub import: &'static Import,
    pub from: usize,
    pub to: usize,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    /// Someone else was changing the module. Another pass may succeed.
    Raced,
    /// A RELRO page is writable, so the loader may still be relocating the module.
    Unprotected,
    /// The program has made a variable read-only.
    ReadOnly,
    /// The loader did not list the module.
    NotListed,
    /// The system did not let a page be written.
    Refused,
}

impl Edit {
    /// # Safety
    /// The module is loaded, and cannot be unloaded meanwhile.
    pub unsafe fn apply(&mut self) {
        let pages = self.changes.chunk_by(|a, b| page_of(a.address) == page_of(b.address));
        // SAFETY: the caller keeps the module loaded.
        let all = || pages.map(|changes| unsafe { self.apply_to_page(changes) }).max();
        self.outcome = self.engines.exclusively(all).flatten().unwrap_or(Outcome::Raced);
    }

    /// # Safety
    /// As for [`apply`](Self::apply), and no other engine is changing slots.
    unsafe fn apply_to_page(&self, changes: &[Change]) -> Outcome {
        let page = page_of(changes[0].address);
        let swap_all = || {
            let swap = |change: &Change| {
                // SAFETY: the slot is an aligned word of the module, and its page is writable here.
                // Other threads load it in one piece.
                let slot = unsafe { AtomicUsize::from_ptr(change.address as *mut usize) };
                match slot.compare_exchange(change.from, change.to, SeqCst, SeqCst) {
                    Ok(_) => Outcome::Done,
                    Err(_) => Outcome::Raced,
                }
            };
            changes.iter().map(swap).max().unwrap_or(Outcome::Done)
        };
        match (is_writable(changes[0].address), self.relro.contains(&page)) {
            // The loader may be about to protect it.
            (Some(true), true) if self.module.is_relocated() != Some(true) => Outcome::Unprotected,
            (Some(true), _) => swap_all(),
            (Some(false), true) => {
                OPEN_PAGE.store(page, SeqCst);
                // SAFETY: it is a read-only page of the module's data, and is made so again.
                let outcome = unsafe {
                    protect(page, libc::PROT_READ | libc::PROT_WRITE).then(|| {
                        let outcome = swap_all();
                        protect(page, libc::PROT_READ);
                        outcome
                    })
                };
                OPEN_PAGE.store(0, SeqCst);
                outcome.unwrap_or(Outcome::Refused)
            }
            // The program has protected this page itself, and we cannot know when it will change that.
            (Some(false), false) => Outcome::ReadOnly,
            (None, _) => Outcome::Refused,
        }
    }
}

/// Has the kernel add zero to the word, atomically. `None` if it will not say.
fn is_writable(address: usize) -> Option<bool> {
    let nobody_waits = AtomicU32::new(0);
    let operation = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 1) as usize;
    let arguments = [nobody_waits.as_ptr() as usize, operation, 0, 0, address, add_zero];
    // SAFETY: no value changes, and the kernel checks the address.
    match unsafe { system_call(libc::SYS_futex, arguments) } {
        Ok(_) => Some(true),
        Err(error) => (error == libc::EFAULT).then_some(false),
    }
}

/// Any context.
///
/// # Safety
/// Nothing relies on the page's present protection.
unsafe fn protect(page: usize, protection: i32) -> bool {
    let arguments = [page, page_size(), protection as usize, 0, 0, 0];
    // SAFETY: the caller vouches for the page.
    unsafe { system_call(libc::SYS_mprotect, arguments).is_ok() }
}

/// Protects the page that another thread of the parent was writing to. Any context.
pub fn after_fork_in_child() {
    let page = OPEN_PAGE.swap(0, SeqCst);
    if page != 0 {
        // SAFETY: it is a RELRO page of a module that was loaded at the fork.
        unsafe { protect(page, libc::PROT_READ) };
    }
}
