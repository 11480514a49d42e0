//! The label stack's sequence lock under loom: the real file, compiled once more against loom's
//! atomics.
#![allow(dead_code, reason = "the models use only the shared paths")]
#![allow(clippy::duplicate_mod, reason = "the file is compiled twice on purpose")]

#[path = "seqlock.rs"]
mod seqlock;

mod shared {
    use std::cell::Cell;
    use std::sync::atomic::Ordering;

    pub use loom::sync::atomic::fence;

    /// Two sets of two words, with their trailers.
    pub const WORDS: usize = 8;
    pub const READ_ATTEMPTS: usize = 1;

    loom::thread_local! {
        /// Runs just after this thread's next load, as a signal handler might.
        pub static SIGNAL: Cell<Option<Box<dyn FnOnce()>>> = Cell::new(None);
    }

    #[derive(Debug, Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn load(&self, order: Ordering) -> u64 {
            let value = self.0.load(order);
            SIGNAL.with(Cell::take).into_iter().for_each(|handler| handler());
            value
        }

        pub fn store(&self, value: u64, order: Ordering) {
            self.0.store(value, order);
        }
    }
}

use std::sync::Arc;

use seqlock::{LabelStack, Pushed};
use shared::SIGNAL;

/// A set whose words, and whose hash, are all this number.
fn push(stack: &LabelStack, set: u64) -> Pushed {
    stack.push(&[set; 2], set).unwrap()
}

/// Has a handler enter and leave this set, just after the next call has read the state.
fn interrupt(stack: &Arc<LabelStack>, set: u64) {
    let stack = stack.clone();
    SIGNAL.with(|signal| signal.set(Some(Box::new(move || stack.pop(&push(&stack, set))))));
}

/// While `owner` changes a stack that begins with set 1, another thread must read nothing, or one of
/// the stacks in `allowed`, whole.
fn check(owner: fn(&Arc<LabelStack>, Pushed), allowed: &'static [&'static [u64]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let stack = Arc::new(LabelStack::new());
        let first = push(&stack, 1);
        // Loom finds more interleavings when the thread that only loads is the one that is spawned.
        let reader = loom::thread::spawn({
            let stack = stack.clone();
            move || stack.read()
        });
        owner(&stack, first);
        if let Some(words) = reader.join().unwrap() {
            let is_whole = |sets: &&[u64]| {
                let mut hash = 0;
                let encode = |&set: &u64| {
                    hash = crate::hash::mix(hash, set) | 1;
                    [set, set, crate::labels::encoding::SKIP_ONE_WORD, hash]
                };
                sets.iter().flat_map(encode).eq(words.iter().copied())
            };
            assert!(allowed.iter().any(is_whole), "read {words:x?}");
        }
    });
}

#[test]
fn a_set_is_seen_only_when_it_is_complete() {
    check(|stack, _| _ = push(stack, 2), &[&[1], &[1, 2]]);
}

#[test]
fn a_set_that_is_overwritten_is_never_seen_in_part() {
    let replace = |stack: &Arc<LabelStack>, first| {
        stack.pop(&first);
        push(stack, 2);
    };
    check(replace, &[&[1], &[], &[2]]);
}

#[test]
fn a_handler_inside_a_push_cannot_make_two_sets_look_like_one() {
    let interrupted = |stack: &Arc<LabelStack>, _| {
        interrupt(stack, 3);
        push(stack, 2);
    };
    check(interrupted, &[&[1], &[1, 3], &[1, 2]]);
}

#[test]
fn a_handler_inside_a_pop_cannot_make_two_sets_look_like_one() {
    let interrupted = |stack: &Arc<LabelStack>, first| {
        interrupt(stack, 3);
        stack.pop(&first);
        push(stack, 2);
    };
    check(interrupted, &[&[1], &[1, 3], &[], &[2]]);
}
