//! **Not a public API.** This is all that the engine, the crate `stack-recorder`, uses of this crate
//! besides its public items. Anything here may change in any release, and misusing it can break the
//! engine's memory safety. The engine therefore depends on one exact version of this crate.
//!
//! [`Table`] has the calls in the other direction, and the contracts of both sides.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::DynKind;
pub use crate::hash::mix;
pub use crate::key_filter::{key_filter, may_be_held};
pub use crate::kind::declare_kind;
pub use crate::kind_state::{HoldCounters, Loss, Losses, MAX_VALUES, RecordDetail};
pub use crate::labels::stack::{LabelStack, follow_forks, operation_of_thread};
pub use crate::labels::{encoding, is_innermost_scope, labels_from_words, labels_in_operation};
pub use crate::local::{Local, local, local_without_call};
pub use crate::operation::OPERATIONS;
pub use crate::operation::future::track_begun;
pub use crate::operation::raw::{BegunOperation, OpenOperation, RawOperation};
pub use crate::payload::write_payload;
pub use crate::record::event::hold_keyed_and_hash_stack;
pub use crate::record::stack::{stack_as_raw, stack_from_raw};
pub use crate::registers::Registers;
pub use crate::sampling::{Chance, Gate, Rate};
pub use crate::table::{
    EventData, NO_ENGINE, OwnLabels, PayloadFn, PollFn, RawHold, RawStack, RawTimer, RawTracker,
    STACK_DEPTH, TASK_WATCHERS, Table, TypeName, install, table,
};

/// The name and the top file of this crate, by which the engine recognizes its frames in a stack.
pub const CRATE_ROOT: (&str, &str) = crate::CRATE_ROOT;

/// The system calls that both crates make.
pub mod os {
    pub use crate::os::*;
    // In place of the bare system call of this name.
    pub use crate::thread::thread_is_gone;
}

/// The engine's access to a kind. Any context.
pub trait KindInternals {
    /// The word that says whether the kind is on, and at what rate.
    fn gate(&self) -> &Gate;
    /// Counts the times that the kind was turned on or off. A hold or a timer from an earlier
    /// generation is not shown.
    fn generation(&self) -> &AtomicU32;
    /// The bookkeeping for the kind's holds and timers.
    fn holds(&self) -> &HoldCounters;
    /// What the kind's records could not put in a buffer.
    fn losses(&self) -> &Losses;
    /// The number of values.
    fn width(&self) -> usize;
    /// Whether some recorder wants at least this much of each record.
    fn wants(&self, detail: RecordDetail) -> bool;
    /// Sets the most that any recorder wants of each record.
    fn set_detail(&self, detail: RecordDetail);
    /// Whether some recorder wants the label `duration` on the kind's timed records.
    fn labels_durations(&self) -> &AtomicBool;
    /// Whether the two are one kind. Kinds that merely have the same names are not.
    fn is(&self, other: &Self) -> bool;
}

impl KindInternals for DynKind {
    #[inline(always)]
    fn gate(&self) -> &Gate {
        &self.state.gate
    }

    #[inline(always)]
    fn generation(&self) -> &AtomicU32 {
        &self.state.generation
    }

    #[inline(always)]
    fn holds(&self) -> &HoldCounters {
        &self.state.holds
    }

    #[inline(always)]
    fn losses(&self) -> &Losses {
        &self.state.losses
    }

    #[inline(always)]
    fn width(&self) -> usize {
        self.state.width
    }

    #[inline(always)]
    fn wants(&self, detail: RecordDetail) -> bool {
        self.state.detail.load(Relaxed) >= detail as u8
    }

    fn set_detail(&self, detail: RecordDetail) {
        self.state.detail.store(detail as u8, Relaxed);
    }

    #[inline(always)]
    fn labels_durations(&self) -> &AtomicBool {
        &self.state.labels_durations
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}
