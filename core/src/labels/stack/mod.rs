//! Gives each thread a [`LabelStack`], which its own records and samplers on other threads read.
//! Any context, except [`LabelStack::copy_from_thread`].
//!
//! Each stack is in a page of its own. Pages are never unmapped, so a reader needs no reference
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
use crate::os;
use crate::thread::thread_is_gone;

/// What `seqlock` takes from its parent module, and `model` replaces.
mod shared {
    pub use std::sync::atomic::{AtomicU64, fence};

    /// With this many words, a `Page` is 4 KiB.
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
struct Page {
    /// The thread's ID, or zero for none.
    owner: AtomicU32,
    next: AtomicPtr<Page>,
    stack: LabelStack,
}

const _: () = assert!(size_of::<Page>() <= 4096);

impl LabelStack {
    /// The calling thread's stack, if it ever had labels. Any context.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        Self::of(local())
    }

    /// As [`current`](Self::current), for a caller that has looked up its `Local` already. Any context.
    #[inline(always)]
    pub fn of(local: &Local) -> Option<&'static Self> {
        // SAFETY: only `claim` stores anything but null in this word, and pages are never unmapped.
        unsafe { local.labels.load(Relaxed).cast::<Self>().as_ref() }
    }

    /// Copies the encoded labels of the thread with this ID.
    pub fn copy_from_thread(thread: u32) -> Vec<u64> {
        let is_owned = |page: &&Page| page.owner.load(Acquire) == thread;
        // The owner is checked again, since the thread may end meanwhile and its page pass on.
        let read = |page: &Page| page.stack.read().filter(|_| is_owned(&page));
        list_of(thread).find(is_owned).and_then(read).unwrap_or_default()
    }
}

/// The pages of the list that this thread ID belongs in. Any context.
fn list_of(thread: u32) -> impl Iterator<Item = &'static Page> {
    // SAFETY: a link is null or a page, and pages are never unmapped.
    let follow = |link: &AtomicPtr<Page>| unsafe { link.load(Acquire).as_ref() };
    std::iter::successors(follow(&PAGES[thread as usize % LISTS]), move |page| follow(&page.next))
}

/// Gives the calling thread an empty label stack. `None` if no page can be mapped. Any context.
#[cold]
pub(super) fn claim() -> Option<&'static LabelStack> {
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
    let mine = ptr::from_ref(&page.stack).cast_mut().cast();
    // A signal handler may have claimed another page meanwhile.
    match local().labels.compare_exchange(ptr::null_mut(), mine, Relaxed, Relaxed) {
        Err(other) if other != mine => page.owner.store(0, Release),
        _ => {}
    }
    LabelStack::current()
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

/// In a forked child, moves the labels to a page under the thread's new ID. Any context.
pub(super) extern "C" fn after_fork() {
    let Some(old) = LabelStack::current() else { return };
    local().labels.store(ptr::null_mut(), Relaxed);
    // The length is read before `claim`, which may take over the old page and set it to zero.
    let words = old.words();
    if let Some(new) = claim() {
        new.fill(words);
    }
}
