//! Gives each thread a [`LabelStack`] and a list of operations, which its own records and samplers on
//! other threads read. Any context, except [`LabelStack::copy_from_thread`] and [`follow_forks`].
//!
//! The two are in a `Page`, which is a mapping of its own. Pages are never unmapped, so a reader needs no reference
//! count. Once a thread is gone, its page passes to a new thread.

#[cfg(test)]
mod model;
mod seqlock;

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

pub use seqlock::LabelStack;
pub(super) use seqlock::Pushed;

use crate::local::{Local, local};
use crate::operation::entered::Entered;
use crate::operation::raw::RawOperation;
use crate::os::{self, ForkHook};
use crate::thread::thread_is_gone;

/// What `seqlock` takes from its parent module, and `model` replaces.
mod shared {
    pub use std::sync::atomic::{AtomicU64, fence};

    /// With this many words, only a nearly full stack touches more than 4 KiB of its `Page`.
    pub const WORDS: usize = 509;
    /// If a thread changes its labels during each of this many attempts to read them, the reader
    /// takes it to have none.
    pub const READ_ATTEMPTS: usize = 64;
}

/// Pages are found by thread ID through this many lists. More lists make shorter searches, but
/// threads that come and go leave one page in each.
const LISTS: usize = 64;
static PAGES: [AtomicPtr<Page>; LISTS] = [const { AtomicPtr::new(ptr::null_mut()) }; LISTS];

#[repr(C)]
pub(crate) struct Page {
    /// The thread's ID, or zero for none.
    owner: AtomicU32,
    next: AtomicPtr<Page>,
    pub operations: Entered,
    pub stack: LabelStack,
}

impl Page {
    /// The page of the thread that has this `Local`, if it has one. Any context.
    #[inline(always)]
    pub fn of(local: &Local) -> Option<&'static Self> {
        // SAFETY: only `claim` stores anything but null in this word, and pages are never unmapped.
        unsafe { local.labels.load(Relaxed).cast::<Self>().as_ref() }
    }

    /// The calling thread's page. `None` if none can be mapped. Any context.
    #[inline(always)]
    pub fn current_or_new() -> Option<&'static Self> {
        Self::of(local()).or_else(claim)
    }

    /// What `read` finds in the page of the thread with this ID. Any context.
    fn read<R>(thread: u32, read: impl FnOnce(&Self) -> Option<R>) -> Option<R> {
        let is_owned = |page: &&Page| page.owner.load(Acquire) == thread;
        let page = list_of(thread).find(is_owned)?;
        // The owner is checked again, since the thread may end meanwhile and its page pass on.
        read(page).filter(|_| is_owned(&page))
    }
}

/// The innermost operation of the thread with this ID. Any context.
pub fn operation_of_thread(thread: u32) -> Option<RawOperation> {
    Page::read(thread, |page| page.operations.pin_innermost())
}

/// Makes a forked child keep its thread's labels and operations. Call it before any are entered,
/// which may be in a signal handler, where no hook can be installed.
pub fn follow_forks() {
    static FORK_HOOK: ForkHook = ForkHook::new(after_fork);
    FORK_HOOK.install();
}

impl LabelStack {
    /// The calling thread's stack, if it ever had labels. Any context.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        Self::of(local())
    }

    /// As [`current`](Self::current), for a caller that has looked up its `Local` already. Any context.
    #[inline(always)]
    pub fn of(local: &Local) -> Option<&'static Self> {
        Some(&Page::of(local)?.stack)
    }

    /// Copies the encoded labels of the thread with this ID.
    pub fn copy_from_thread(thread: u32) -> Vec<u64> {
        Page::read(thread, |page| page.stack.read()).unwrap_or_default()
    }
}

/// The pages of the list that this thread ID belongs in. Any context.
fn list_of(thread: u32) -> impl Iterator<Item = &'static Page> {
    // SAFETY: a link is null or a page, and pages are never unmapped.
    let follow = |link: &AtomicPtr<Page>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&PAGES[thread as usize % LISTS]), move |page| follow(&page.next))
}

/// Gives the calling thread an empty page. `None` if none can be mapped. Any context.
#[cold]
fn claim() -> Option<&'static Page> {
    let me = os::thread_id();
    let take_over = |page: &&Page| {
        let owner = page.owner.load(Relaxed);
        (owner == 0 || thread_is_gone(owner))
            && page.owner.compare_exchange(owner, me, AcqRel, Relaxed).is_ok()
    };
    // A page that has this ID already was left by a dead thread with the same ID. It must be reused,
    // or readers might find it in place of ours.
    let inherited = list_of(me).find(|page| page.owner.load(Relaxed) == me);
    let page = inherited.or_else(|| list_of(me).find(take_over)).or_else(|| add_page(me))?;
    page.stack.clear();
    page.operations.restore(&[]);
    let mine = ptr::from_ref(page).cast_mut().cast();
    // A signal handler may have claimed another page meanwhile.
    match local().labels.compare_exchange(ptr::null_mut(), mine, Relaxed, Relaxed) {
        Err(other) if other != mine => page.owner.store(0, Release),
        _ => {}
    }
    Page::of(local())
}

/// Maps a page and puts it at the head of its owner's list. Any context.
fn add_page(owner: u32) -> Option<&'static Page> {
    let fresh = os::map(size_of::<Page>())?.cast::<Page>();
    // SAFETY: zeros are a valid page, and it is never unmapped.
    let page = unsafe { fresh.as_ref() };
    page.owner.store(owner, Relaxed);
    let _ = PAGES[owner as usize % LISTS].fetch_update(Release, Acquire, |first| {
        page.next.store(first, Relaxed);
        Some(fresh.as_ptr())
    });
    Some(page)
}

/// In a forked child, moves what the thread is inside to a page under its new ID. Any context.
extern "C" fn after_fork() {
    let Some(old) = Page::of(local()) else { return };
    local().labels.store(ptr::null_mut(), Relaxed);
    // These are read before `claim`, which may take over the old page and empty it.
    let (words, operations) = (old.stack.words(), old.operations.save());
    match claim() {
        Some(new) => {
            new.stack.fill(words);
            new.operations.restore(&operations);
        }
        None => local().operation.store(ptr::null_mut(), Relaxed),
    }
}
