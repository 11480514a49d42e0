//! The part of a kind that changes: the engine's settings for it, and its counters. Any context.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
};

use crate::sampling::Gate;

/// The most values that one kind can have.
pub const MAX_VALUES: usize = 8;

/// Every record reads the first five fields, so `padding` keeps the counters that threads write out
/// of their cache line.
#[repr(C)]
pub(crate) struct KindState {
    pub gate: Gate,
    /// A [`RecordDetail`].
    pub detail: AtomicU8,
    pub labels_durations: AtomicBool,
    /// Advances when the kind is turned on or off. Holds and timers from an earlier generation do
    /// not count.
    pub generation: AtomicU32,
    /// The number of values.
    pub width: usize,
    padding: [u64; 16],
    pub holds: HoldCounters,
    pub losses: Losses,
}

impl KindState {
    pub const fn new(width: usize) -> Self {
        Self {
            gate: Gate::off(),
            detail: AtomicU8::new(RecordDetail::None as u8),
            labels_durations: AtomicBool::new(false),
            generation: AtomicU32::new(0),
            width,
            padding: [0; 16],
            holds: HoldCounters {
                bytes: AtomicUsize::new(0),
                reserve: AtomicPtr::new(std::ptr::null_mut()),
                untracked: AtomicU64::new(0),
                unseen_scopes: AtomicU64::new(0),
            },
            losses: Losses {
                values: [const { AtomicI64::new(0) }; MAX_VALUES],
                counts: [const { AtomicU64::new(0) }; Loss::ALL.len()],
            },
        }
    }
}

/// How much the engine keeps of each record, besides adding it to a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordDetail {
    /// Nothing.
    None,
    /// The record's own values and payload.
    Record,
    /// Its values and payload, its time and its processor.
    Moment,
}

/// The engine's bookkeeping for one kind's holds and timers.
#[derive(Debug)]
pub struct HoldCounters {
    /// An estimate of the memory that the kind's holds, timers and their stacks use.
    pub bytes: AtomicUsize,
    /// The engine's total for holds that have lost their stacks. Null until the kind is first turned
    /// on. Only the engine may store to it, since it follows the pointer.
    pub reserve: AtomicPtr<()>,
    /// How many holds were left out for lack of memory since the kind was turned on.
    pub untracked: AtomicU64,
    /// How many running timers the collector cannot see, for lack of memory.
    pub unseen_scopes: AtomicU64,
}

/// A way in which a record falls short of what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// It was counted without its labels.
    Labels,
    /// It was counted without its stack.
    Stack,
    /// It was added to a sum, though a recorder wanted it by itself.
    Detail,
    /// Its payload was too long.
    CutPayload,
    /// It had more or fewer values than its kind.
    WrongWidth,
}

impl Loss {
    /// Every variant, in the order of their discriminants.
    pub const ALL: [Self; 5] =
        [Self::Labels, Self::Stack, Self::Detail, Self::CutPayload, Self::WrongWidth];
}

/// What a kind's records could not put in a buffer. It is part of the kind, so it cannot run out.
#[derive(Debug)]
pub struct Losses {
    values: [AtomicI64; MAX_VALUES],
    counts: [AtomicU64; Loss::ALL.len()],
}

impl Losses {
    /// Counts one record that fell short in this way. Any context.
    #[cold]
    pub fn count(&self, loss: Loss) {
        self.counts[loss as usize].fetch_add(1, Relaxed);
    }

    /// Keeps the values, from index `first` on, of a record that has lost its stack. Any context.
    #[cold]
    pub fn add(&self, values: &[i64], first: usize) {
        self.count(Loss::Stack);
        for (sum, &value) in self.values.iter().zip(values).skip(first) {
            let _ = sum.fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(value)));
        }
    }

    /// Takes the values, and the count of each of [`Loss::ALL`].
    pub fn take(&self) -> ([i64; MAX_VALUES], [u64; Loss::ALL.len()]) {
        let values = self.values.each_ref().map(|sum| sum.swap(0, Relaxed));
        (values, self.counts.each_ref().map(|count| count.swap(0, Relaxed)))
    }
}
