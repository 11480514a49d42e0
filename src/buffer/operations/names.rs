//! The names of operations, each stored once and for ever. Looking one up takes no lock. Adding one
//! allocates, so this is not for signal handlers.

use std::hash::{Hash, Hasher};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crate::background::ProfilerScope;
use crate::hash;
use crate::labels::encoding;
use crate::unwind::StackHash;
use crate::unwind::encoding::named_frame;

const MAX_BYTES: usize = 256;

/// A hash table with linear probing, which stays about half empty.
static TABLE: [AtomicPtr<Name>; 2 * Name::MAX] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 2 * Name::MAX];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Two names are equal if they are the same one.
pub(crate) struct Name {
    pub text: Box<str>,
    /// The stack at which the operations are counted, which is one frame with this name.
    pub stack: Box<[u64]>,
    pub stack_hash: StackHash,
    /// An operation that takes no longer than this is not among the slowest of its name.
    pub slowest_above: AtomicU64,
}

impl Name {
    /// The most names in a process. Further ones all become [`OTHER`](Self::OTHER).
    pub const MAX: usize = 8192;
    pub const OTHER: &str = "[other]";

    #[inline]
    pub fn of(text: &str) -> &'static Self {
        match text.len() {
            0 => Self::intern("[unnamed]"),
            1..=MAX_BYTES => Self::intern(text),
            _ => Self::intern(encoding::prefix(text, MAX_BYTES)),
        }
    }

    #[inline]
    fn intern(text: &str) -> &'static Self {
        let mut at = hash::of(text) as usize;
        loop {
            let slot = &TABLE[at % TABLE.len()];
            match Self::in_slot(slot).or_else(|| Self::add(text, slot)) {
                Some(name) if *name.text == *text => return name,
                Some(_) => at = at.wrapping_add(1),
                None => return Self::other(),
            }
        }
    }

    #[cold]
    fn other() -> &'static Self {
        Self::intern(Self::OTHER)
    }

    #[inline(always)]
    fn in_slot(slot: &AtomicPtr<Self>) -> Option<&'static Self> {
        // SAFETY: a name is complete before it is published, and is never freed after that.
        unsafe { slot.load(Acquire).as_ref() }
    }

    /// Fills the slot, unless another thread does so first, and gives what it then has. `None` if there
    /// are too many names.
    #[cold]
    fn add(text: &str, slot: &AtomicPtr<Self>) -> Option<&'static Self> {
        if Self::are_used_up() && text != Self::OTHER {
            return None;
        }
        let _profiler = ProfilerScope::enter();
        let stack = named_frame(text).into_boxed_slice();
        let (stack_hash, slowest_above) = (StackHash::of(&stack), AtomicU64::new(0));
        let new =
            Box::into_raw(Box::new(Self { text: text.into(), stack, stack_hash, slowest_above }));
        match slot.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) {
            Ok(_) => _ = COUNT.fetch_add(1, Relaxed),
            // SAFETY: no other thread has seen the box.
            Err(_) => drop(unsafe { Box::from_raw(new) }),
        }
        Self::in_slot(slot)
    }

    pub fn are_used_up() -> bool {
        COUNT.load(Relaxed) >= Self::MAX
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        TABLE.iter().filter_map(Self::in_slot)
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        ptr::hash(self, state);
    }
}
