//! Timed scopes that are still open, kept where the collector can take their time so far. A scope's
//! *owner* is its `Timer` guard, and times are nanoseconds on the clock of `os::now`. Only
//! [`drain`] is for the collector; the rest may run in any context.
//!
//! The collector finds scopes by scanning their pool, and takes a reference to each while it reads
//! it. Whoever drops the last reference frees the block, and no reference can be taken once the
//! count is zero.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::shared::{AtomicU32, AtomicU64, SCOPES, UnsafeCell, now, yield_now};
use crate::buffer::pool::BlockId;
use crate::buffer::{CollectedSample, Individual, Moment, Site};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::sampling::Chance;

/// The value of `since` once the owner has closed the scope and taken the last of its time.
const CLOSED: u64 = u64::MAX - 1;
/// A bit in `since`: nothing has been reported yet, so the next report includes the scope's initial
/// values.
const FRESH: u64 = 1 << 62;

/// All zeros are a free scope. Its memory is never unmapped, so its atomics may be read even
/// through a stale block number.
pub(super) struct Scope {
    /// The owner's reference, and the collector's while it reads. Zero while the block is free.
    references: AtomicU32,
    /// The time up to which the scope has been reported. The owner and the collector each move
    /// it on with one atomic operation and report the difference, so none is reported twice.
    since: AtomicU64,
    /// Written before `references` leaves zero, and read only under a reference.
    opening: UnsafeCell<MaybeUninit<ScopeStart>>,
}

impl Default for Scope {
    fn default() -> Self {
        let opening = UnsafeCell::new(MaybeUninit::uninit());
        Self { references: AtomicU32::new(0), since: AtomicU64::new(0), opening }
    }
}

/// What a timed scope began with. Any context.
pub(crate) struct ScopeStart {
    pub kind: &'static DynKind,
    /// The kind's generation, which changes when the kind is turned on or off.
    generation: u32,
    /// `None` if the stack was lost.
    pub site: Option<Site>,
    pub chance: Chance,
    pub values: [i64; MAX_VALUES],
}

/// What a timed scope has to report.
pub(crate) struct Elapsed {
    pub values: [i64; MAX_VALUES],
    pub end: u64,
    pub duration: u64,
}

impl ScopeStart {
    #[inline]
    pub fn new(
        kind: &'static DynKind,
        site: Option<Site>,
        values: &[i64; MAX_VALUES],
        chance: Chance,
    ) -> Self {
        Self { kind, generation: kind.generation().load(Relaxed), site, chance, values: *values }
    }

    /// Whether the kind has been on ever since the scope began.
    pub fn is_current(&self) -> bool {
        self.kind.is_enabled() && self.kind.generation().load(Relaxed) == self.generation
    }

    /// All of a scope that began at `start` and ends now.
    pub fn whole_elapsed(&self, start: u64) -> Elapsed {
        self.elapsed(start | FRESH, now())
    }

    /// The values to report for the time from `since` to `end`. The time goes to the kind's last
    /// value.
    fn elapsed(&self, since: u64, end: u64) -> Elapsed {
        let mut values = if since & FRESH != 0 { self.values } else { [0; MAX_VALUES] };
        let duration = end.saturating_sub(since & !FRESH);
        if let Some(time) = values[..self.kind.width()].last_mut() {
            *time = self.chance.scale(duration as i64);
        }
        Elapsed { values, end, duration }
    }
}

/// One reference to an open scope. Any context.
pub(crate) struct OpenScope(BlockId);

impl OpenScope {
    /// Opens a scope that began at `start`. At the memory limit, `opening` is handed back.
    #[inline]
    pub fn new(opening: ScopeStart, start: u64) -> Result<Self, ScopeStart> {
        let Some(block) = SCOPES.take(opening.kind) else { return Err(opening) };
        let scope = SCOPES.get(block);
        let place = scope.opening.with_mut(|place| place.cast::<ScopeStart>());
        // SAFETY: the block is ours and has no references, so nobody reads the opening.
        unsafe { place.write(opening) };
        scope.since.store(start | FRESH, Relaxed);
        scope.references.store(1, Release);
        Ok(Self(block))
    }

    #[inline]
    pub fn opening(&self) -> &ScopeStart {
        // SAFETY: our reference keeps it initialized and unchanged.
        SCOPES.get(self.0).opening.with(|opening| unsafe { (*opening).assume_init_ref() })
    }

    /// Ends the scope, and gives what the collector has not reported.
    pub fn close(&self) -> Elapsed {
        let since = SCOPES.get(self.0).since.swap(CLOSED, Relaxed);
        self.opening().elapsed(since, now())
    }

    /// A reference to the scope in this block, if there is one.
    fn pin(block: BlockId) -> Option<Self> {
        let add = |references| (references > 0).then_some(references + 1);
        // A collector that finds the scope just ended must also see what its owner recorded.
        SCOPES.get(block).references.fetch_update(Acquire, Acquire, add).ok().map(|_| Self(block))
    }
}

impl Drop for OpenScope {
    #[inline]
    fn drop(&mut self) {
        let scope = SCOPES.get(self.0);
        if scope.references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last reference, and a count of zero cannot be pinned.
            unsafe {
                let kind = self.opening().kind;
                scope.opening.with_mut(|opening| (*opening).assume_init_drop());
                SCOPES.give_back(kind, self.0);
            }
        }
    }
}

/// Takes the time so far of every open scope. For the collector.
pub(in crate::buffer) fn drain(visit: &mut dyn FnMut(&CollectedSample<'_>)) {
    /// How long to wait, in nanoseconds, for an owner that has closed a scope but was preempted
    /// before it recorded the time.
    const MAX_WAIT: u64 = 20_000_000;

    let time = now();
    let pinned = SCOPES.taken().filter_map(OpenScope::pin);
    for open in pinned.filter(|open| open.opening().is_current()) {
        let (scope, opening) = (SCOPES.get(open.0), open.opening());
        let advance = |since| (since != CLOSED && since & !FRESH < time).then_some(time);
        if let Ok(since) = scope.since.fetch_update(Relaxed, Relaxed, advance) {
            let Elapsed { values, end, duration } = opening.elapsed(since, time);
            let moment = Some(Moment { end, duration, cpu: None, is_open: true });
            let individual = Some(Individual { moment, chance: opening.chance, payload: &[] });
            let values = &values[..opening.kind.width()];
            visit(&CollectedSample {
                individual,
                ..CollectedSample::at(opening.site.as_ref(), opening.kind, values)
            });
        }
        // The owner of a closed scope keeps its reference until it has recorded the rest of the
        // time in a lane. Wait for that, because if the recorder is stopping, nothing will read the
        // lane again.
        while scope.since.load(Relaxed) == CLOSED
            && scope.references.load(Acquire) > 1
            && now() < time + MAX_WAIT
        {
            yield_now();
        }
    }
}
