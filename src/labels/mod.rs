//! Labels: keys and values that say on whose behalf a thread is working.

mod board;
pub(crate) mod encoding;
mod future;
#[cfg(feature = "tracing")]
mod tracing;

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use board::Board;
use encoding::Decoded;
pub use future::Labeled;

#[cfg(feature = "tracing")]
pub use self::tracing::LabelLayer;
use crate::os::ForkHook;
use crate::{LabelValue, hash};

/// A set of labels. While a thread is inside one, every sample of that thread carries them,
/// whatever its kind and whichever thread takes it.
///
/// Making a set allocates; entering it does not, and takes a few nanoseconds.
///
/// ```
/// use stack_recorder::Labels;
///
/// let tenant = Labels::new().with("tenant", "acme").with("shard", 7);
/// let _scope = tenant.enter();
///
/// // A new thread or task starts with none, so hand them on.
/// let inherited = Labels::current();
/// std::thread::spawn(move || {
///     let _scope = inherited.enter();
///     assert_eq!(Labels::current().get("tenant"), Some("acme".into()));
/// })
/// .join()
/// .unwrap();
/// ```
///
/// # Limits
///
/// A key keeps its first 128 bytes and a value its first 1,024, cut between characters. The sets
/// that a thread is inside take at most 4,072 bytes together, where each label and each set costs
/// up to 24 bytes beside its text; a set that would pass that is not entered. The profile's warnings
/// count both cases.
#[derive(Clone, Default)]
pub struct Labels {
    words: Vec<u64>,
    hash: u64,
    cut: bool,
    /// The same labels, readable. Filled only when somebody asks.
    decoded: std::sync::OnceLock<Decoded>,
}

impl Labels {
    /// No labels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a label, which takes the place of an earlier one with the same key.
    #[must_use]
    pub fn with<'a>(mut self, key: &str, value: impl Into<LabelValue<'a>>) -> Self {
        let value = value.into();
        encoding::remove_label(key, &mut self.words);
        // Room for a typical label, in place of three doublings.
        self.words.reserve(8);
        encoding::write_label(key, value, &mut |word| self.words.push(word));
        Self { cut: self.cut || !encoding::fits(key, value), ..Self::from_words(self.words) }
    }

    /// The labels that the calling thread is inside.
    pub fn current() -> Self {
        let published = Board::current().map(|board| board.stack.words()).unwrap_or_default();
        let words: Vec<u64> = published.iter().map(|word| word.load(Relaxed)).collect();
        // Each key goes in once, or a task that spawns its successor would pile them up.
        let Decoded { labels, .. } = Decoded::new(&words);
        labels.iter().fold(Self::new(), |set, (key, value)| set.with(key, value.borrow()))
    }

    pub(crate) fn from_words(words: Vec<u64>) -> Self {
        static FORK_HOOK: ForkHook = ForkHook::new(Board::after_fork);
        FORK_HOOK.install();
        Self { hash: hash::of(&words), words, ..Self::default() }
    }

    /// The value of the label with this key.
    pub fn get(&self, key: &str) -> Option<LabelValue<'_>> {
        self.iter().find_map(|(other, value)| (other == key).then_some(value))
    }

    /// The labels, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, LabelValue<'_>)> {
        let decoded = self.decoded.get_or_init(|| Decoded::new(&self.words));
        decoded.labels.iter().map(|(key, value)| (key.as_str(), value.borrow()))
    }

    /// Adds these labels to the calling thread's until the guard drops, as it does in a panic too.
    /// Where a key is already set, the inner value counts. Any context.
    ///
    /// Dropping a guard also ends the scopes entered after it. In async code use
    /// [`attach`](Self::attach): a guard held across an `.await` would label other tasks.
    #[inline]
    pub fn enter(&self) -> LabelScope {
        let mut pushed = None;
        if !self.words.is_empty() {
            let board = Board::current().or_else(Board::claim);
            pushed = board.and_then(|board| board.stack.push(&self.words, self.hash));
            if pushed.is_none() || self.cut {
                encoding::count_oversized();
            }
        }
        LabelScope { pushed, stays_on_thread: PhantomData }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Keeps the calling thread inside a set of [`Labels`] until it drops.
#[derive(Debug)]
#[must_use = "the labels are left as soon as this is dropped"]
pub struct LabelScope {
    pushed: Option<board::Pushed>,
    stays_on_thread: PhantomData<*const ()>,
}

impl Drop for LabelScope {
    /// Any context.
    #[inline]
    fn drop(&mut self) {
        if let (Some(pushed), Some(board)) = (&self.pushed, Board::current()) {
            board.stack.pop(pushed);
        }
    }
}

/// Labels given to a single record.
pub(crate) type OwnLabels<'a> = &'a [(&'a str, LabelValue<'a>)];

/// The two `state` labels of `Await`, which every poll of a task records. [`hash_with`] knows them by
/// their address, since hashing their text would be a tenth of that poll's cost.
pub(crate) static TASK_STATES: [(&str, LabelValue<'_>); 2] =
    [("state", LabelValue::Text("waiting")), ("state", LabelValue::Text("scheduled"))];

/// The hash of `outer` with a record's own labels on top. Any context.
#[inline]
pub(crate) fn hash_with(outer: u64, own: OwnLabels<'_>) -> u64 {
    if own.is_empty() {
        return outer;
    }
    if own.len() == 1 && TASK_STATES.as_ptr_range().contains(&own.as_ptr()) {
        return hash::mix(outer, own.as_ptr().addr() as u64) | 1;
    }
    own.iter().for_each(|&(key, value)| encoding::count_if_oversized(key, value));
    hash::of((outer, own)) | 1
}
