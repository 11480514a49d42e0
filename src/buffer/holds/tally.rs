//! A tally: the total of all the holds that one row of a thread's table has made. A *hold* is a set
//! of values that count until they are released, and a row stands for one kind, stack and set of
//! labels.
//!
//! Most holds from one stack have the same values, so a tally keeps those values once, and counts
//! the holds. Beginning or ending a hold is then a single atomic operation. When a hold comes whose
//! values differ, the row gets a new tally in which the values that differed are *summed*: each
//! hold adds its own when it begins, and subtracts them when it ends. The old tally lasts until its
//! holds have ended.
//!
//! Only the thread that has claimed the row's lane begins a hold. Any thread may end one. The
//! collector finds tallies by scanning their pool, and takes a reference to each while it reads it.
//! Whoever takes `state` to zero frees the tally, and no reference can be taken once `state` is
//! zero.
//!
//! Everything here may run in any context, except what says that it is for the collector.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::peak::{self, Saved, WEIGHT};
use super::shared::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use super::shared::{TALLIES, UnsafeCell};
use crate::buffer::holds::{HoldLoss, HoldReport};
use crate::buffer::operations::OperationCell;
use crate::buffer::pool::BlockId;
use crate::buffer::{CollectedSample, Site};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};

/// From its lowest bits up, `state` has the row's and the collector's references, a bit for each side
/// of [`peak`] that keeps the tally, and the holds.
const REFERENCE: u64 = 1;
const KEPT: u64 = 1 << 6;
const HOLD: u64 = 1 << 8;

/// All zeros are a free tally. Its memory is never unmapped, so its atomics may be read even
/// through a stale address.
#[derive(Default)]
pub(super) struct HoldTally {
    state: AtomicU64,
    /// For a summed value, the sum over all holds. For any other, the value that each hold has. A
    /// kind whose peak is watched has two values, and the other six words are its [`Saved`] sides.
    values: [AtomicI64; MAX_VALUES],
    /// At least the magnitude of every value that was ever added to a sum.
    largest: AtomicU64,
    /// The kind's address. A search by key reads this before it has a reference, when `header` is
    /// not safe to read.
    kind: AtomicUsize,
    /// The kind's generation when the tally began. Turning the kind on or off starts a new one, and
    /// the tally counts only while its own is current.
    generation: AtomicU32,
    /// Some hold came here because there was no room for its labels.
    lost_labels: AtomicBool,
    /// Written before `state` leaves zero, and read only under a reference or a hold.
    header: UnsafeCell<Option<TallyHeader>>,
}

struct TallyHeader {
    kind: &'static DynKind,
    /// The stack, thread and labels. `None` in a kind's *reserve*, the tally for holds that have
    /// lost their stacks.
    site: Option<Site>,
    block: BlockId,
    /// A bit for each value that is summed.
    summed: u8,
}

/// The positions of the bits that are set.
#[inline(always)]
fn positions(mut bits: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        // The remainder changes no position. It lets callers index without a bounds check.
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize % MAX_VALUES);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

impl HoldTally {
    /// The caller must have a reference or a hold, which keeps the header from changing.
    #[inline(always)]
    fn header(&self) -> &TallyHeader {
        // SAFETY: `open` set it, and it stays unchanged until `state` is back at zero.
        self.header.with(|header| unsafe { (*header).as_ref().unwrap_unchecked() })
    }

    /// Fills a free tally that is the caller's own, and gives it one reference.
    fn open(&self, header: TallyHeader, values: &[i64; MAX_VALUES]) {
        for (at, (slot, &value)) in self.values.iter().zip(values).enumerate() {
            slot.store(if header.summed >> at & 1 == 0 { value } else { 0 }, Relaxed);
        }
        self.largest.store(0, Relaxed);
        self.kind.store(ptr::from_ref(header.kind).addr(), Relaxed);
        self.generation.store(header.kind.generation().load(Relaxed), Relaxed);
        self.lost_labels.store(false, Relaxed);
        // SAFETY: nobody reads the header while `state` is zero.
        self.header.with_mut(|place| unsafe { place.write(Some(header)) });
        self.state.store(REFERENCE, Release);
    }

    /// A tally without a site, which takes any values from any thread. Its one reference is never
    /// given up. For the collector.
    pub fn leak_reserve(kind: &'static DynKind) -> &'static Self {
        let tally: &Self = Box::leak(Box::default());
        let summed = u8::MAX >> (MAX_VALUES - kind.width().max(1));
        tally.open(TallyHeader { kind, site: None, block: BlockId(0), summed }, &[0; MAX_VALUES]);
        tally
    }

    /// Moves a reserve tally to its kind's current generation, unless it has holds, and says
    /// whether it did. For the collector.
    pub fn renew_if_empty(&self) -> bool {
        let is_empty = self.state.load(Acquire) < HOLD;
        if is_empty {
            self.generation.store(self.header().kind.generation().load(Relaxed), Relaxed);
        }
        is_empty
    }

    /// Begins a hold. The caller has a reference, and the values that are not summed are the tally's.
    #[inline(always)]
    pub fn add(&'static self, values: &[i64; MAX_VALUES]) -> CountedHold {
        let (summed, is_watched) = (self.header().summed, self.is_watched());
        if is_watched {
            peak::before_add(self);
        }
        self.state.fetch_add(HOLD, Relaxed);
        for at in positions(summed) {
            self.values[at].fetch_add(values[at], Relaxed);
        }
        if is_watched {
            peak::after_add(values[WEIGHT]);
        }
        CountedHold(self)
    }

    /// Gives up a [`REFERENCE`] or a [`HOLD`].
    #[inline(always)]
    fn leave(&self, share: u64) {
        // Everybody's reads of the header must be over before the last one drops it.
        if self.state.fetch_sub(share, AcqRel) == share {
            self.free();
        }
    }

    #[cold]
    fn free(&self) {
        // SAFETY: `state` is zero, so nobody else reads the header.
        if let Some(header) = self.header.with_mut(|header| unsafe { (*header).take() }) {
            // SAFETY: a reserve never gets here, so the block is the pool's, and it has no users.
            unsafe { TALLIES.give_back(header.kind, header.block) };
        }
    }

    /// Whether the tally belongs to this kind. Without a reference, the answer may be stale.
    pub fn is_of(&self, kind: &DynKind) -> bool {
        self.kind.load(Relaxed) == ptr::from_ref(kind).addr()
    }

    /// Whether the kind has been on ever since the tally began.
    #[inline(always)]
    fn is_current(&self) -> bool {
        self.generation.load(Relaxed) == self.header().kind.generation().load(Relaxed)
    }

    /// One value's total over all the holds.
    #[inline(always)]
    pub fn total(&self, at: usize) -> i64 {
        let is_summed = self.header().summed >> at & 1 != 0;
        let times = if is_summed { 1 } else { self.state.load(Relaxed) / HOLD };
        self.values[at % MAX_VALUES].load(Relaxed).saturating_mul(times as i64)
    }

    /// Reports the total. If a hold begins or ends meanwhile, each of its summed values may or may
    /// not be included. The caller has a reference. For the collector.
    pub fn read(&self, visit: &mut dyn FnMut(HoldReport<'_>)) {
        let TallyHeader { kind, summed, .. } = *self.header();
        let holds = self.state.load(Relaxed) / HOLD;
        if holds == 0 || !kind.is_enabled() || !self.is_current() {
            return;
        }
        let mut totals = [0; MAX_VALUES];
        let totals = &mut totals[..kind.width()];
        for (at, total) in totals.iter_mut().enumerate() {
            let times = if summed >> at & 1 == 0 { holds as i64 } else { 1 };
            *total = self.values[at].load(Relaxed).saturating_mul(times);
        }
        self.report(totals, holds, visit);
    }

    /// Reports these totals at the tally's site, and what that many holds have lost. For the collector.
    pub fn report(&self, totals: &[i64], holds: u64, visit: &mut dyn FnMut(HoldReport<'_>)) {
        let TallyHeader { kind, ref site, .. } = *self.header();
        visit(HoldReport::Held(CollectedSample::at(site.as_ref(), kind, totals)));
        if site.is_none() {
            visit(HoldReport::Loss(kind, HoldLoss::Stack, holds));
        } else if self.lost_labels.load(Relaxed) {
            visit(HoldReport::Loss(kind, HoldLoss::Labels, holds));
        }
    }
}

/// For [`peak`]. The caller has a reference or a hold.
impl HoldTally {
    /// Whether the tally counts towards the peak.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        peak::is_watched(self.header().kind) && self.is_current()
    }

    #[inline(always)]
    pub fn saved(&self, side: usize) -> Saved<'_> {
        match (side, &self.values) {
            (0, [_, _, peak, count, weight, ..]) | (_, [.., peak, count, weight]) => {
                Saved { peak, values: [count, weight] }
            }
        }
    }

    /// Keeps the tally from being freed until [`stop_keeping`](Self::stop_keeping). False if this side
    /// keeps it already.
    pub fn keep(&self, side: usize) -> bool {
        let bit = KEPT << side;
        self.state.load(Relaxed) & bit == 0 && self.state.fetch_or(bit, Relaxed) & bit == 0
    }

    pub fn stop_keeping(&self, side: usize) {
        if self.state.load(Relaxed) & KEPT << side != 0 {
            self.state.fetch_and(!(KEPT << side), Relaxed);
        }
    }
}

/// A reference that keeps a tally while it has no holds: a row's, or the collector's.
pub(in crate::buffer) struct TallyRef(&'static HoldTally);

impl TallyRef {
    /// A tally that will accept these values, in place of the `previous` one, which did not. `None`
    /// at the memory limit.
    pub fn new(
        kind: &'static DynKind,
        site: Site,
        values: &[i64; MAX_VALUES],
        previous: Option<&Self>,
    ) -> Option<Self> {
        let summed = previous.map_or(0, |old| old.0.header().summed | old.differences(values));
        let block = TALLIES.take(kind)?;
        let tally = TALLIES.get(block);
        tally.open(TallyHeader { kind, site: Some(site), block, summed }, values);
        Some(Self(tally))
    }

    #[inline(always)]
    pub fn is_in(&self, operation: Option<&OperationCell>) -> bool {
        matches!(&self.0.header().site, Some(site) if site.is_in(operation))
    }

    /// A bit for each value that is not summed and differs from the tally's.
    #[inline(always)]
    fn differences(&self, values: &[i64; MAX_VALUES]) -> u8 {
        let TallyHeader { kind, summed, .. } = *self.0.header();
        let (mut bits, mut at) = (0, 0);
        while at < kind.width().min(MAX_VALUES) {
            bits |= u8::from(self.0.values[at].load(Relaxed) != values[at]) << at;
            at += 1;
        }
        bits & !summed
    }

    /// Begins a hold, unless it needs another tally. For the row's writer.
    #[inline(always)]
    pub fn hold(&self, values: &[i64; MAX_VALUES]) -> Option<CountedHold> {
        let fits = self.0.is_current() && self.differences(values) == 0 && self.can_sum(values);
        if fits { Some(self.0.add(values)) } else { None }
    }

    /// Whether the sums stay in range with this hold, in whatever order the holds end.
    #[inline(always)]
    fn can_sum(&self, values: &[i64; MAX_VALUES]) -> bool {
        let HoldTally { state, largest, .. } = self.0;
        let summed = self.0.header().summed;
        if summed == 0 {
            return true;
        }
        let mut bound = largest.load(Relaxed);
        for at in positions(summed) {
            bound = bound.max(values[at].unsigned_abs());
        }
        largest.store(bound, Relaxed);
        let others = state.load(Relaxed) / HOLD;
        others == 0 || bound.saturating_mul(others + 1) <= i64::MAX as u64
    }

    /// A reference to the tally, if it has holds or is kept for the peak. It may be a free one.
    pub(super) fn pin(tally: &'static HoldTally) -> Option<Self> {
        let add = |state| (state >= KEPT).then_some(state + REFERENCE);
        tally.state.fetch_update(Acquire, Relaxed, add).ok().map(|_| Self(tally))
    }

    pub(super) fn get(&self) -> &HoldTally {
        self.0
    }
}

impl Drop for TallyRef {
    fn drop(&mut self) {
        self.0.leave(REFERENCE);
    }
}

/// Every tally of the pool that has holds, or is kept for the peak. For the collector.
pub(super) fn pin_all() -> impl Iterator<Item = TallyRef> {
    TALLIES.taken().filter_map(|block| TallyRef::pin(TALLIES.get(block)))
}

/// Reports every tally of the pool that has holds. For the collector.
pub(super) fn read_all(visit: &mut dyn FnMut(HoldReport<'_>)) {
    pin_all().for_each(|pinned| pinned.0.read(visit));
}

/// A hold that a tally counts, on its way to the guard or the entry that will keep its values. It
/// is one word, so that the functions in between need little of a signal handler's stack.
#[must_use = "the hold never ends unless it is released"]
#[repr(transparent)]
pub(crate) struct CountedHold(&'static HoldTally);

// SAFETY: a hold only reads its tally's header, and changes the rest atomically.
unsafe impl Send for CountedHold {}
// SAFETY: a hold only reads its tally's header, and changes the rest atomically.
unsafe impl Sync for CountedHold {}

impl CountedHold {
    /// `None` for a hold that has lost its stack.
    #[inline(always)]
    pub fn stack_hash(&self) -> Option<u64> {
        self.0.header().site.as_ref().map(|site| crate::hash::mix(site.stack_hash().0, 0))
    }

    #[inline]
    pub fn kind(&self) -> &'static DynKind {
        self.0.header().kind
    }

    /// Says that the hold had labels which its tally does not have.
    pub(in crate::buffer) fn mark_lost_labels(&self) {
        self.0.lost_labels.store(true, Relaxed);
    }

    /// The positions of the values that [`release`](Self::release) needs.
    #[inline]
    pub(super) fn summed(&self) -> impl Iterator<Item = usize> + use<> {
        positions(self.0.header().summed)
    }

    #[inline]
    pub(super) fn summed_count(&self) -> usize {
        self.0.header().summed.count_ones() as usize
    }

    /// Ends the hold, which began with these summed values.
    #[inline]
    pub fn release(self, values: &[i64; MAX_VALUES]) {
        let tally = self.0;
        if tally.is_watched() {
            let is_summed = tally.header().summed >> WEIGHT & 1 != 0;
            let weight =
                if is_summed { values[WEIGHT] } else { tally.values[WEIGHT].load(Relaxed) };
            peak::before_release(tally, weight);
        }
        for at in self.summed() {
            tally.values[at].fetch_sub(values[at], Relaxed);
        }
        tally.leave(HOLD);
    }

    pub(super) fn into_tally(self) -> &'static HoldTally {
        self.0
    }

    /// # Safety
    /// The tally came from [`Self::into_tally`], and this undoes that only once.
    pub(super) unsafe fn from_tally(tally: &'static HoldTally) -> Self {
        Self(tally)
    }
}
