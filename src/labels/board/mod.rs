//! Where a thread publishes its labels, for its own records and for samplers on other threads.
//!
//! A board is a page with one thread's [`LabelStack`]. Boards are never unmapped, and one whose
//! thread is gone passes to a new thread.

#[cfg(test)]
mod model;
mod stack;

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use stack::LabelStack;
pub(super) use stack::Pushed;

use crate::os;

/// What `model` replaces.
mod shared {
    pub use std::sync::atomic::{AtomicU64, fence};

    /// With the header, a board is one 4 KiB page.
    pub const WORDS: usize = 509;
    /// A thread that changes its labels during every one of this many tries to read them is as good
    /// as between two sets.
    pub const TRIES: usize = 64;
}

/// Boards are found by thread ID through this many lists. More lists make shorter searches, but
/// threads that come and go leave one page in each.
const LISTS: usize = 64;
static BOARDS: [AtomicPtr<Board>; LISTS] = [const { AtomicPtr::new(ptr::null_mut()) }; LISTS];

#[repr(C)]
pub(crate) struct Board {
    /// The thread's ID, or zero for none.
    owner: AtomicU32,
    next: AtomicPtr<Board>,
    pub stack: LabelStack,
}

impl Board {
    /// The calling thread's board, if it ever had labels. Any context.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the word is null or a board, and boards are never unmapped.
        unsafe { os::local().board.load(Relaxed).cast::<Self>().as_ref() }
    }

    /// Any context.
    fn list(thread: u32) -> impl Iterator<Item = &'static Self> {
        // SAFETY: a link is null or a board, and boards are never unmapped.
        let follow = |link: &AtomicPtr<Self>| unsafe { link.load(Acquire).as_ref() };
        let first = follow(&BOARDS[thread as usize % LISTS]);
        std::iter::successors(first, move |board| follow(&board.next))
    }

    /// Gives the calling thread a board. Any context.
    #[cold]
    pub(super) fn claim() -> Option<&'static Self> {
        let me = os::thread_id();
        let take_over = |board: &&Self| {
            let owner = board.owner.load(Relaxed);
            (owner == 0 || os::thread_is_gone(owner))
                && board.owner.compare_exchange(owner, me, AcqRel, Relaxed).is_ok()
        };
        // One that bears this ID already is a dead thread's, and readers would find it.
        let inherited = Self::list(me).find(|board| board.owner.load(Relaxed) == me);
        let board =
            inherited.or_else(|| Self::list(me).find(take_over)).or_else(|| Self::map(me))?;
        board.stack.clear();
        let mine = ptr::from_ref(board).cast_mut().cast();
        // A signal handler may have claimed one meanwhile.
        match os::local().board.compare_exchange(ptr::null_mut(), mine, Relaxed, Relaxed) {
            Err(other) if other != mine => board.owner.store(0, Release),
            _ => {}
        }
        Self::current()
    }

    /// Any context.
    fn map(owner: u32) -> Option<&'static Self> {
        let fresh = os::map(size_of::<Self>())?.cast::<Self>();
        // SAFETY: zeros are a valid board, and it is never unmapped.
        let board = unsafe { fresh.as_ref() };
        board.owner.store(owner, Relaxed);
        let _ = BOARDS[owner as usize % LISTS].fetch_update(Release, Acquire, |first| {
            board.next.store(first, Relaxed);
            Some(fresh.as_ptr())
        });
        Some(board)
    }

    /// In a forked child, moves the labels to a board under the thread's new ID. Any context.
    pub(super) extern "C" fn after_fork() {
        let Some(old) = Self::current() else { return };
        os::local().board.store(ptr::null_mut(), Relaxed);
        // First, because the claim may take over the old board, and empty it.
        let words = old.stack.words();
        if let Some(new) = Self::claim() {
            new.stack.fill(words);
        }
    }

    /// Copies another thread's labels.
    pub fn read(thread: u32) -> Vec<u64> {
        let is_its = |board: &&Self| board.owner.load(Acquire) == thread;
        // The thread may end meanwhile, and its board pass to another.
        let read = |board: &Self| board.stack.read().filter(|_| is_its(&board));
        Self::list(thread).find(is_its).and_then(read).unwrap_or_default()
    }
}

const _: () = assert!(size_of::<Board>() <= 4096);
