//! Labels: keys and values that say on whose behalf a thread is working. Entering and leaving a set
//! may run in a signal handler; making one allocates.
//!
//! Labels need no engine, so a recorder sees those that were entered before it started.

pub mod encoding;
mod future;
pub(crate) mod stack;

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use encoding::Decoded;
pub use future::Labeled;
use stack::{LabelStack, Page};

use crate::operation::entered::{self, OperationScope};
use crate::operation::raw::RawOperation;
use crate::{LabelValue, hash};

/// A set of labels. While a thread is inside one, every sample of that thread carries them,
/// whatever its kind and whichever thread takes it.
///
/// Making a set allocates; entering it does not, and takes a few nanoseconds.
///
/// ```
/// # use stack_recorder_core::Labels;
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
    /// The labels as [`encoding`] writes them.
    words: Vec<u64>,
    hash: u64,
    /// Whether a key or a value was too long, and was cut.
    cut: bool,
    /// The same labels as strings, decoded at the first call of [`Self::iter`].
    decoded: std::sync::OnceLock<Decoded>,
    /// The operation that a thread enters with these labels.
    operation: Option<RawOperation>,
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
        // One allocation for a typical label, where `push` would grow the vector several times.
        self.words.reserve(8);
        encoding::write_label(key, value, &mut |word| self.words.push(word));
        let cut = self.cut || !encoding::fits(key, value);
        Self { cut, operation: self.operation, ..labels_from_words(self.words) }
    }

    /// The labels that the calling thread is inside. If it is inside an [`Operation`](crate::Operation),
    /// then so is a thread or task that enters the result.
    pub fn current() -> Self {
        let published = LabelStack::current().map(LabelStack::words).unwrap_or_default();
        let words: Vec<u64> = published.iter().map(|word| word.load(Relaxed)).collect();
        // Decoding keeps each key once. Otherwise a task that hands its labels on to its successor
        // would add another copy of them each time.
        let Decoded { labels, .. } = Decoded::new(&words);
        let none = Self { operation: entered::current(), ..Self::new() };
        labels.iter().fold(none, |set, (key, value)| set.with(key, value.borrow()))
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
            let page = Page::current_or_new();
            pushed = page.and_then(|page| page.stack.push(&self.words, self.hash));
            if pushed.is_none() || self.cut {
                encoding::count_oversized();
            }
        }
        let operation = self.operation.as_ref().and_then(OperationScope::enter);
        LabelScope { pushed, operation, stays_on_thread: PhantomData }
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
    pushed: Option<stack::Pushed>,
    operation: Option<OperationScope>,
    stays_on_thread: PhantomData<*const ()>,
}

impl Drop for LabelScope {
    /// Any context.
    #[inline]
    fn drop(&mut self) {
        if let (Some(pushed), Some(stack)) = (&self.pushed, LabelStack::current()) {
            stack.pop(pushed);
        }
    }
}

/// The set that these [encoded](encoding) words describe.
pub fn labels_from_words(words: Vec<u64>) -> Labels {
    stack::follow_forks();
    Labels { hash: hash::of(&words), words, ..Labels::default() }
}

/// The same set, with which a thread enters this operation.
pub fn labels_in_operation(labels: Labels, operation: Option<RawOperation>) -> Labels {
    Labels { operation, ..labels }
}

/// Whether the scope's labels were entered, and no other labels or operation since. Any context.
pub fn is_innermost_scope(scope: &LabelScope) -> bool {
    scope.operation.as_ref().is_none_or(OperationScope::is_innermost)
        && LabelStack::current()
            .zip(scope.pushed.as_ref())
            .is_some_and(|(stack, set)| stack.ends_with(set))
}
