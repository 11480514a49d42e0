//! Where a thread publishes its labels, for its own records and for samplers on other threads.
//!
//! A board is a stack of encoded labels. Entering a set copies it on top and leaving it pops it, so
//! nothing on a board points at memory that could be freed. Each set is followed by a hash of all
//! the sets up to it, which lets a record tell label sets apart with one load.
//!
//! The owner is the only writer. Its signal handlers see a whole stack at every instruction, because
//! one store of `state` publishes each change. Other threads read under a sequence lock. Boards are
//! never unmapped, and one whose thread is gone passes to a new thread.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

use super::encoding::SKIP_ONE_WORD;
use crate::{hash, os};

/// With the header, a board is one 4 KiB page.
const WORDS: usize = 509;

/// `state` holds the number of words in use, a flag for a push under way, and a count of changes.
const LEN: u64 = 0x1ff;
const PUSHING: u64 = 0x200;
const CHANGE: u64 = 0x400;

/// Boards are found by thread ID through this many lists. More lists make shorter searches, but
/// threads that come and go leave one page in each.
const LISTS: usize = 64;
static BOARDS: [AtomicPtr<Board>; LISTS] = [const { AtomicPtr::new(ptr::null_mut()) }; LISTS];

#[repr(C)]
pub(crate) struct Board {
    state: AtomicU64,
    /// The thread's ID, or zero for none.
    owner: AtomicU32,
    next: AtomicPtr<Board>,
    words: [AtomicU64; WORDS],
}

/// Where a set lies on its board.
#[derive(Debug)]
pub(super) struct Pushed {
    start: usize,
    end: usize,
    hash: u64,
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
        board.state.store((board.state.load(Relaxed) & !(LEN | PUSHING)) + CHANGE, Release);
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
        let state = old.state.load(Relaxed);
        if let Some(new) = Self::claim() {
            let used = old.words.iter().take((state & LEN) as usize);
            used.zip(&new.words).for_each(|(from, to)| to.store(from.load(Relaxed), Relaxed));
            new.state.store(state & !PUSHING, Release);
        }
    }

    /// The hash of the first `len` words; zero for none. Any context.
    #[inline(always)]
    fn hash_at(&self, len: usize) -> u64 {
        match self.words.get(len.wrapping_sub(1)) {
            Some(word) => word.load(Relaxed),
            None => 0,
        }
    }

    /// Tells the owner's present labels from all others; zero for none. Any context.
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.hash_at((self.state.load(Acquire) & LEN) as usize)
    }

    /// The owner's present labels. Any context.
    pub fn words(&self) -> &[AtomicU64] {
        &self.words[..(self.state.load(Acquire) & LEN) as usize]
    }

    /// Refuses a set that does not fit, and a signal handler's that would land on one which is
    /// half written. For the owner. Any context.
    #[inline]
    pub(super) fn push(&self, set: &[u64], set_hash: u64) -> Option<Pushed> {
        let state = self.state.load(Relaxed);
        let start = (state & LEN) as usize;
        let end = start + set.len() + 2;
        let [body @ .., skip, trailer] = self.words.get(start..end)? else { return None };
        if state & PUSHING != 0 {
            return None;
        }
        self.state.store(state | PUSHING, Relaxed);
        // A reader that sees any word below also sees that `state` has moved since the last pop.
        fence(Release);
        let hash = hash::mix(self.hash_at(start), set_hash) | 1;
        body.iter().zip(set).for_each(|(to, &word)| to.store(word, Relaxed));
        skip.store(SKIP_ONE_WORD, Relaxed);
        trailer.store(hash, Relaxed);
        self.state.store((state & !LEN).wrapping_add(CHANGE) | end as u64, Release);
        Some(Pushed { start, end, hash })
    }

    /// Whether the set is on top. For the owner.
    #[cfg(feature = "tracing")]
    pub(super) fn ends_with(&self, set: &Pushed) -> bool {
        self.hash() == set.hash
    }

    /// Pops a set and any above it, unless it went with one below it. For the owner. Any context.
    #[inline]
    pub(super) fn pop(&self, set: &Pushed) {
        let state = self.state.load(Relaxed);
        if (state & LEN) as usize >= set.end && self.hash_at(set.end) == set.hash {
            self.state.store((state & !LEN).wrapping_add(CHANGE) | set.start as u64, Release);
        }
    }

    /// Copies another thread's labels.
    pub fn read(thread: u32) -> Vec<u64> {
        /// A thread that changes its labels during every one of these tries is as good as between
        /// two sets.
        const TRIES: usize = 64;

        let Some(board) = Self::list(thread).find(|board| board.owner.load(Acquire) == thread)
        else {
            return Vec::new();
        };
        let attempt = |_| {
            let state = board.state.load(Acquire) & !PUSHING;
            let used = &board.words[..(state & LEN) as usize];
            let words = used.iter().map(|word| word.load(Relaxed)).collect();
            fence(Acquire);
            (board.state.load(Relaxed) & !PUSHING == state).then_some(words)
        };
        (0..TRIES).find_map(attempt).unwrap_or_default()
    }
}

const _: () = assert!(size_of::<Board>() <= 4096 && WORDS as u64 <= LEN);
