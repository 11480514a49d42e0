//! Marks the samples of a sleep that may not be a lock's, because its code has no names in this
//! process. Any context.
//!
//! Both sides' stacks then end in the sleeper's innermost frames, under a leaf in brackets.
//! Symbolization names those frames, and drops either them or the whole sample, as
//! [`sleeps`] describes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Stack;
use crate::record::StackInternals;
use crate::symbols::sleeps;
use crate::unwind::Frame;
use crate::unwind::encoding::{self, short_name};

/// The frames of a sleeper, from the caller of `syscall` outwards.
pub(super) struct SleeperFrames([u64; sleeps::FRAMES]);

impl SleeperFrames {
    /// The first of `frames`. If they are too few, the last is repeated.
    pub fn new(frames: &[Frame]) -> Option<Self> {
        let frames = frames.strip_suffix(&[Frame::TRUNCATED]).unwrap_or(frames);
        let last = frames.last()?;
        Some(Self(std::array::from_fn(|at| frames.get(at).unwrap_or(last).to_bits())))
    }

    /// `stack`, with the mark on top if there is a `sleeper`.
    #[inline(always)]
    pub fn put_on(sleeper: Option<&Self>, stack: Stack) -> Stack {
        match sleeper {
            Some(sleeper) => sleeper.on_top_of(&stack),
            None => stack,
        }
    }

    #[inline(never)]
    fn on_top_of(&self, stack: &Stack) -> Stack {
        Stack::from_site(stack.site().and_then(|site| {
            // In a run of words, all the names come first.
            let (names, frames) = encoding::split(site.words());
            let parts = [&short_name(sleeps::UNCONFIRMED), names, &self.0, Frame::as_bits(frames)];
            site.derive(&parts, site.labels())
        }))
    }
}

/// [`SleeperFrames`] that a waiter leaves for the holders, or zeros. They are set before the waiter
/// is added to the hook, and so before a holder looks.
pub(super) struct SharedFrames([AtomicU64; sleeps::FRAMES]);

impl SharedFrames {
    pub const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; sleeps::FRAMES])
    }

    pub fn set(&self, sleeper: Option<&SleeperFrames>) {
        match sleeper {
            Some(frames) => self.0.iter().zip(frames.0).for_each(|(to, it)| to.store(it, Relaxed)),
            None => self.0[0].store(0, Relaxed),
        }
    }

    pub fn get(&self) -> Option<SleeperFrames> {
        let is_set = self.0[0].load(Relaxed) != 0;
        is_set.then(|| SleeperFrames(self.0.each_ref().map(|frame| frame.load(Relaxed))))
    }
}
