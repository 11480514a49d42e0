//! Values that count while they are held, and scopes that count while they last. Everything may run
//! in any context, except what says that it is for the collector.
//!
//! A *hold* adds values to every profile until it is released, as a live allocation does. Holds are
//! not stored one by one. All the holds from one row share a *tally*, which has their total and
//! points at their site. A hold is released through its guard, or by a key such as the allocation's
//! address:
//!
//! ```text
//! Hold guard -------------------------------+
//! key -> filter -> index slot -> entry -----+--> tally --> site
//! the row in a thread's table --------------+
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `tally` | The total of all holds from one row. A guard needs no other memory |
//! | `keys` | The entry that stands in for the guard of a keyed hold, and how it is found |
//! | `timers` | Open timed scopes, each in a block of its own |
//! | `peak` | What one kind's tallies had when their total was largest |
//! | `shared` | The memory that those four use. `model` replaces it, to check them with loom |
//!
//! At the memory limit a hold loses its labels, and then its stack: it joins a *reserve* tally that
//! each kind has. Only a keyed hold can be lost whole, when there is no room for its entry. Each
//! time that the collector reads the holds, it reports every such [`HoldLoss`] again.

pub(crate) mod keys;
#[cfg(test)]
mod model;
pub(crate) mod peak;
mod shared;
mod tally;
pub(crate) mod timers;

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub(super) use shared::trim;
pub(crate) use tally::CountedHold;
use tally::HoldTally;
pub(super) use tally::TallyRef;

use super::CollectedSample;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};

/// A way in which what is reported as held is incomplete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldLoss {
    /// Holds that are shown without their labels.
    Labels,
    /// Holds that are shown without their stacks.
    Stack,
    /// Holds that were left out. Nobody can tell whether they have been released since.
    Untracked,
    /// Open scopes whose time so far cannot be read.
    UnseenScope,
}

/// One item of the collector's report on what is held now.
pub(crate) enum HoldReport<'a> {
    Held(CollectedSample<'a>),
    /// How many of a kind's holds or scopes have suffered this loss.
    Loss(&'static DynKind, HoldLoss, u64),
}

/// The tally for a kind's holds that have lost their stacks. Any context.
fn reserve_of(kind: &DynKind) -> Option<&'static HoldTally> {
    // SAFETY: the pointer is null, or a tally that `prepare` leaked.
    unsafe { kind.holds().reserve.load(Acquire).cast::<HoldTally>().as_ref() }
}

/// Begins a hold in the kind's reserve tally, which has no stack and needs no memory. Any context.
#[cold]
pub(super) fn hold_without_stack(
    kind: &DynKind,
    values: &[i64; MAX_VALUES],
) -> Option<CountedHold> {
    let held = reserve_of(kind).map(|tally| tally.add(values));
    if held.is_none() {
        kind.holds().untracked.fetch_add(1, Relaxed);
    }
    held
}

/// Forgets all of a kind's holds and open scopes. Guards cannot be found, so this advances the
/// kind's *generation*, and what began in an earlier one stops counting. For the collector.
pub(crate) fn forget(kind: &DynKind) {
    kind.generation().fetch_add(1, Relaxed);
    keys::remove_all(kind);
    kind.holds().untracked.store(0, Relaxed);
    kind.holds().unseen_scopes.store(0, Relaxed);
}

/// Forgets a kind's old holds and gives it an empty reserve tally. Call it just before the kind is
/// turned on. For the collector.
pub(crate) fn prepare(kind: &'static DynKind) {
    forget(kind);
    // If guards from an earlier generation still point at the old reserve, it is left to them.
    if !reserve_of(kind).is_some_and(HoldTally::renew_if_empty) {
        let reserve = ptr::from_ref(HoldTally::leak_reserve(kind));
        kind.holds().reserve.store(reserve.cast_mut().cast(), Release);
    }
}

/// Ends the present period of the watched kind, and gives its [`peak`]. For the collector.
pub(crate) fn end_peak_period(watched: &DynKind) -> peak::PeriodPeak {
    peak::end_period(reserve_of(watched))
}

/// Reports the *levels*: the totals of the holds that have not been released. `kinds` are those
/// that are on. For the collector.
pub(super) fn read_levels(
    kinds: impl Iterator<Item = &'static DynKind>,
    visit: &mut dyn FnMut(HoldReport<'_>),
) {
    tally::read_all(visit);
    for kind in kinds {
        if let Some(reserve) = reserve_of(kind) {
            reserve.read(visit);
        }
        visit(HoldReport::Loss(kind, HoldLoss::Untracked, kind.holds().untracked.load(Relaxed)));
        visit(HoldReport::Loss(
            kind,
            HoldLoss::UnseenScope,
            kind.holds().unseen_scopes.load(Relaxed),
        ));
    }
}
