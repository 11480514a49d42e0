//! Finds what one kind held at the moment when its total was largest, however brief that moment was.
//! Everything may run in any context, except what says that it is for the collector.
//!
//! The *watched* kind has two values, and the second is a hold's weight. Nothing is copied at a peak.
//! Instead each tally saves its values just before it first changes after one. So a tally's value at
//! the peak is what it has saved for that peak, or else what it has now.
//!
//! | Word | Meaning |
//! |---|---|
//! | `Watch::level` | The sum of the weights, plus a constant |
//! | `Watch::highest` | The highest level from which a hold was released. It only grows, so it also names the peak. |
//! | `Saved::peak` | The `highest` for which the tally has saved its values |
//!
//! | A hold begins | A hold ends |
//! |---|---|
//! | 1. Save, if `highest` is new to the tally | 1. Raise `highest` to `level` |
//! | 2. Add to the tally | 2. Lower `level`, or start again if it has changed |
//! | 3. Raise `level` | 3. Save, if `highest` is new to the tally |
//! | | 4. Subtract from the tally |
//!
//! A hold is in its tally for longer than it is in `level`, and `level` never falls from a height that
//! `highest` has not reached. So a peak has every hold that `level` counted. It may also have those
//! that other threads were just then beginning or ending.
//!
//! # Periods
//!
//! The writers know of one peak, that of the present *period*. The collector ends a period whenever
//! any recorder needs a peak, and each recorder keeps the highest of the periods in its own interval.
//!
//! While the collector reads the last period's peak, the next period may have peaks too. So `highest`
//! and `Saved` have two *sides*, which periods use in turns. The lowest bit of `level` is the present
//! side. The swap that ends a period flips that bit, and lifts `level` above every earlier `highest`.
//!
//! A tally that has saved anything is *kept* until the collector has read that side, even if its
//! holds and its row are gone.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::shared::{AtomicI64, AtomicUsize, WATCH, WATCHED, fence};
use super::tally::{self, HoldTally, TallyRef};
use crate::buffer::holds::HoldReport;
use crate::kind::DynKind;

/// The watched kind's values.
pub(super) type Values = [i64; 2];

/// Which of them is the weight.
pub(crate) const WEIGHT: usize = 1;

/// The largest weight or saved value, which as bytes is a whole address space. Larger ones are cut.
const MAX_VALUE: i64 = (1 << 48) - 1;

/// The least level at which a period begins. Holds from before the watch began were never added to
/// `level`, and this leaves room to subtract them.
const FIRST_LEVEL: i64 = 1 << 56;

/// Threads write to this all the time, so it shares no cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Watch {
    /// Twice the level, plus the side.
    level: AtomicI64,
    /// For each side. Zero until the period's first release, and once the collector has read it.
    highest: [AtomicI64; 2],
    /// How many tallies were kept in this period.
    kept: AtomicUsize,
    /// The last period's `highest`. Only the collector uses it.
    last_highest: AtomicI64,
}

fn side_of(level: i64) -> usize {
    (level & 1) as usize
}

/// What a hold of this weight adds to `Watch::level`.
#[inline(always)]
fn step(weight: i64) -> i64 {
    weight.clamp(0, MAX_VALUE) * 2
}

#[inline(always)]
pub(super) fn is_watched(kind: &DynKind) -> bool {
    WATCHED.load(Relaxed) == ptr::from_ref(kind).addr()
}

/// Call it before a hold is added to a tally of the watched kind, and [`after_add`] afterwards.
#[inline]
pub(super) fn before_add(tally: &HoldTally) {
    save_if_due(tally);
}

#[inline]
pub(super) fn after_add(weight: i64) {
    WATCH.level.fetch_add(step(weight), Release);
}

/// Call it before a hold is subtracted from a tally of the watched kind.
#[inline(never)]
pub(super) fn before_release(tally: &HoldTally, weight: i64) {
    leave_level(|level| level.wrapping_sub(step(weight)));
    save_if_due(tally);
}

/// Raises `highest` to the level, and then replaces that very level. Gives the old one.
#[inline(always)]
fn leave_level(next: impl Fn(i64) -> i64) -> i64 {
    let mut level = WATCH.level.load(Acquire);
    loop {
        let highest = &WATCH.highest[side_of(level)];
        if highest.load(Acquire) < level {
            highest.fetch_max(level, AcqRel);
        }
        match WATCH.level.compare_exchange(level, next(level), AcqRel, Acquire) {
            Ok(_) => return level,
            Err(now) => level = now,
        }
    }
}

/// Of moments with equal totals the first is the peak. If the total is back at its peak, this makes
/// the present moment the peak instead. Call it after a hold was replaced with a corrected one.
#[cold]
pub(crate) fn prefer_present() {
    let level = WATCH.level.load(Relaxed);
    if WATCHED.load(Relaxed) != 0 && WATCH.highest[side_of(level)].load(Relaxed) == level {
        // The peak rises by as much as every later level, so no other comparison changes.
        let _ = WATCH.level.compare_exchange(level, level.wrapping_add(step(1)), Relaxed, Relaxed);
    }
}

#[inline(always)]
fn save_if_due(tally: &HoldTally) {
    for side in 0..2 {
        let highest = WATCH.highest[side].load(Acquire);
        if tally.saved(side).peak.load(Acquire) < highest {
            save(tally, side, highest);
        }
    }
    // Whoever sees the change that follows must also see `Saved::peak`. This pairs with the fence in
    // `Saved::is_too_late`.
    fence(Release);
}

/// One side of what a tally has saved.
pub(super) struct Saved<'a> {
    pub peak: &'a AtomicI64,
    /// Each has a value in its low bits, and above it the number of times that it was written.
    pub values: [&'a AtomicI64; 2],
}

impl Saved<'_> {
    /// Whether the values that were just read from the tally may have changed since this peak. If so,
    /// the saved ones are complete.
    fn is_too_late(&self, peak: i64) -> bool {
        fence(Acquire);
        self.peak.load(Acquire) >= peak
    }
}

/// Several threads may save one tally at once, and none can wait for another. So each writes all of
/// the values itself, until one has finished. The count in each word makes the swap fail for a thread
/// that was delayed, and whose value may be from before a later peak.
#[inline(never)]
fn save(tally: &HoldTally, side: usize, peak: i64) {
    let saved = tally.saved(side);
    let mut at = 0;
    while let Some(word) = saved.values.get(at) {
        let (old, value) = (word.load(Acquire), tally.total(at).clamp(0, MAX_VALUE));
        if saved.is_too_late(peak) {
            return;
        }
        if value != 0 && tally.keep(side) {
            WATCH.kept.fetch_add(1, Relaxed);
        }
        let new = (old | MAX_VALUE).wrapping_add(1) | value;
        at += usize::from(word.compare_exchange(old, new, AcqRel, Relaxed).is_ok());
    }
    saved.peak.fetch_max(peak, AcqRel);
}

/// The tally's values at the peak of a period that has ended. For the collector.
fn values_at(tally: &HoldTally, side: usize, peak: i64) -> Values {
    let (present, saved) = ([0, 1].map(|at| tally.total(at)), tally.saved(side));
    match saved.is_too_late(peak) {
        true => saved.values.map(|word| word.load(Acquire) & MAX_VALUE),
        false => present,
    }
}

/// What was held at the peak of one period. For the collector.
pub(crate) struct PeriodPeak(Vec<(TallyRef, Values)>);

impl PeriodPeak {
    /// The sum of the weights.
    pub fn total(&self) -> i128 {
        self.0.iter().map(|(_, values)| i128::from(values[WEIGHT])).sum()
    }

    /// The number of tallies.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn report(&self, visit: &mut dyn FnMut(HoldReport<'_>)) {
        for (tally, values) in &self.0 {
            tally.get().report(values, values[0].unsigned_abs(), visit);
        }
    }
}

/// Begins a period, and gives the side and the peak of the one before. For the collector.
fn begin_period() -> (usize, i64) {
    let floor = WATCH.last_highest.load(Relaxed).max(FIRST_LEVEL);
    let side = side_of(leave_level(|level| {
        let highest = WATCH.highest[side_of(level)].load(Relaxed).max(floor);
        (highest | 1).wrapping_add(1) | (!level & 1)
    }));
    // Every level that the period has left was raised to first, so nothing can raise this further.
    let peak = WATCH.highest[side].load(Acquire);
    WATCH.last_highest.store(peak.max(floor), Relaxed);
    WATCH.kept.store(0, Relaxed);
    (side, peak)
}

/// Ends the period, and begins the next. `reserve` is the watched kind's. For the collector.
pub(super) fn end_period(reserve: Option<&'static HoldTally>) -> PeriodPeak {
    let (side, peak) = begin_period();
    let mut held = Vec::new();
    for pinned in tally::pin_all().chain(reserve.and_then(TallyRef::pin)) {
        let tally = pinned.get();
        let values = if tally.is_watched() { values_at(tally, side, peak) } else { [0; 2] };
        tally.stop_keeping(side);
        if values != [0; 2] {
            held.push((pinned, values));
        }
    }
    WATCH.highest[side].store(0, Relaxed);
    PeriodPeak(held)
}

/// Watches a kind that has two values, from now on. No kind may be watched yet. For the collector.
pub(crate) fn watch(kind: &'static DynKind) {
    let (side, _) = begin_period();
    WATCH.highest[side].store(0, Relaxed);
    WATCHED.store(ptr::from_ref(kind).addr(), Release);
}

/// Watches no kind, and lets go of the tallies that were kept. For the collector.
pub(crate) fn stop_watching() {
    WATCHED.store(0, Relaxed);
    for pinned in tally::pin_all() {
        (0..2).for_each(|side| pinned.get().stop_keeping(side));
    }
}

/// The child has no collector, which would let go of kept tallies.
pub(in crate::buffer) fn after_fork_in_child() {
    WATCHED.store(0, Relaxed);
}

/// How many tallies are kept for the present period. Ending it frees those that nothing else uses.
pub(crate) fn kept_tallies() -> usize {
    WATCH.kept.load(Relaxed)
}
