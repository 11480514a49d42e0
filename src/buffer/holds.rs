//! Values that count while they are held, and scopes that count while they last.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::budget::HOLDS;
use super::pool::{BlockId, Directory, Pool};
use super::{Individual, Moment, Sample, Site};
use crate::kind::{DynKind, MAX_VALUES};
use crate::os;
use crate::sampling::Chance;

static DIRECTORY: Directory = Directory::new();
static POOL: Pool = Pool { directory: &DIRECTORY, block_size: 128, budget: Some(&HOLDS) };

/// In `since`: a level, which has no clock.
const UNTIMED: u64 = u64::MAX;
/// In `since`: the owner has taken the last of the time.
const CLOSED: u64 = u64::MAX - 1;
/// In `since`: nothing has been reported yet, so the opening values are still due.
const FRESH: u64 = 1 << 62;

/// A block of the pool. Its atomics may be read at any time, by anyone who ever knew its number.
struct Block {
    /// The owner's reference, and the collector's while it reads. Zero while the block is free.
    references: AtomicU32,
    /// The kind's address and the key, by which a keyed hold is found.
    kind: AtomicUsize,
    key: AtomicU64,
    /// The time up to which a timed scope has been reported. The owner and the collector each move
    /// it on with one atomic operation and report the difference, so none is reported twice.
    since: AtomicU64,
    /// Written before `references` leaves zero, and read only under a reference.
    opening: UnsafeCell<MaybeUninit<Opening>>,
}

const _: () = assert!(size_of::<Block>() <= 128);

/// What a hold or a timed scope began with. Any context.
pub(crate) struct Opening {
    pub kind: &'static DynKind,
    period: u32,
    /// `None` if the stack was lost.
    pub site: Option<Site>,
    pub chance: Chance,
    pub values: [i64; MAX_VALUES],
}

/// What a timed scope has to report.
pub(crate) struct Stretch {
    pub values: [i64; MAX_VALUES],
    pub end: u64,
    pub duration: u64,
}

impl Opening {
    #[inline]
    pub fn new(
        kind: &'static DynKind,
        site: Option<Site>,
        values: &[i64; MAX_VALUES],
        chance: Chance,
    ) -> Self {
        Self { kind, period: kind.period.load(Relaxed), site, chance, values: *values }
    }

    /// Whether the kind has been on ever since.
    pub fn is_current(&self) -> bool {
        self.kind.is_enabled() && self.kind.period.load(Relaxed) == self.period
    }

    /// All of a scope that began at `start` and ends now.
    pub fn whole_stretch(&self, start: u64) -> Stretch {
        self.stretch(start | FRESH, os::now())
    }

    /// The time goes to the kind's last value.
    fn stretch(&self, since: u64, end: u64) -> Stretch {
        let mut values = if since & FRESH != 0 { self.values } else { [0; MAX_VALUES] };
        let duration = end.saturating_sub(since & !FRESH);
        if let Some(time) = values[..self.kind.width()].last_mut() {
            *time = self.chance.scale(duration as i64);
        }
        Stretch { values, end, duration }
    }

    fn sample<'a>(&'a self, values: &'a [i64], individual: Option<Individual<'a>>) -> Sample<'a> {
        Sample {
            individual,
            ..Sample::at(self.site.as_ref(), self.kind, &values[..self.kind.width()])
        }
    }
}

/// Any context.
#[inline]
fn block(id: BlockId) -> &'static Block {
    // SAFETY: the pool's blocks are aligned, large enough and readable for ever, and zeros are a
    // valid `Block`.
    unsafe { &*POOL.address(id).cast() }
}

/// One reference to a hold. Any context.
#[derive(Debug)]
pub(crate) struct Held(BlockId);

impl Held {
    /// A level. `None` at the memory limit.
    #[inline]
    pub fn level(opening: Opening) -> Option<Self> {
        Some(Self::new(POOL.take()?, opening, UNTIMED))
    }

    /// A timed scope that began at `start`. At the memory limit the opening is handed back.
    #[inline]
    pub fn timed(opening: Opening, start: u64) -> Result<Self, Opening> {
        match POOL.take() {
            Some(id) => Ok(Self::new(id, opening, start | FRESH)),
            None => Err(opening),
        }
    }

    #[inline]
    fn new(id: BlockId, opening: Opening, since: u64) -> Self {
        let block = block(id);
        // SAFETY: the block is ours and has no references, so nobody reads the opening.
        unsafe { (*block.opening.get()).write(opening) };
        block.since.store(since, Relaxed);
        block.references.store(1, Release);
        Self(id)
    }

    #[inline]
    pub fn opening(&self) -> &Opening {
        // SAFETY: our reference keeps it initialized and unchanged.
        unsafe { (*block(self.0).opening.get()).assume_init_ref() }
    }

    /// Ends a timed scope, and gives what the collector has not reported.
    pub fn close(&self) -> Stretch {
        let since = block(self.0).since.swap(CLOSED, Relaxed);
        self.opening().stretch(since, os::now())
    }

    /// Leaves the hold to be found by [`is_keyed`] and picked up by [`Self::from_number`].
    pub(super) fn into_number(self, key: u64) -> u32 {
        block(self.0).kind.store(std::ptr::from_ref(self.opening().kind).addr(), Relaxed);
        block(self.0).key.store(key, Relaxed);
        ManuallyDrop::new(self).0.0
    }

    /// # Safety
    /// The number came from [`Self::into_number`], and is picked up only once.
    pub(super) unsafe fn from_number(number: u32) -> Self {
        Self(BlockId(number))
    }

    /// A reference to the hold in this block, if there is one.
    fn pin(id: BlockId) -> Option<Self> {
        let add = |references| (references > 0).then_some(references + 1);
        block(id).references.fetch_update(Acquire, Relaxed, add).ok().map(|_| Self(id))
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        let block = block(self.0);
        if block.references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last reference, and a count of zero cannot be pinned.
            unsafe {
                (*block.opening.get()).assume_init_drop();
                POOL.give_back(self.0);
            }
        }
    }
}

/// Whether the hold that was left under this number has this kind and, if one is given, this key.
/// Any context.
pub(super) fn is_keyed(number: u32, kind: &DynKind, key: Option<u64>) -> bool {
    let block = block(BlockId(number));
    block.kind.load(Relaxed) == std::ptr::from_ref(kind).addr()
        && key.is_none_or(|key| block.key.load(Relaxed) == key)
}

/// The key that [`Held::into_number`] was given. Any context.
pub(super) fn key_of(number: u32) -> u64 {
    block(BlockId(number)).key.load(Relaxed)
}

fn current(timed: bool) -> impl Iterator<Item = Held> {
    let is_wanted = move |id| (block(id).since.load(Relaxed) != UNTIMED) == timed;
    // The first look spares most blocks a pin. Only the second, under the pin, can be trusted.
    let pinned = POOL.taken().filter(move |&id| is_wanted(id)).filter_map(Held::pin);
    pinned.filter(move |held| is_wanted(held.0) && held.opening().is_current())
}

/// Shows what is held now. For the collector.
pub(super) fn read_levels(visit: &mut dyn FnMut(&Sample<'_>)) {
    current(false).for_each(|held| visit(&held.opening().sample(&held.opening().values, None)));
}

/// Takes the time so far of every open scope. For the collector.
pub(super) fn drain_timers(visit: &mut dyn FnMut(&Sample<'_>)) {
    /// For owners that have closed a scope but lost the processor before they recorded it.
    const PATIENCE: u64 = 20_000_000;

    let now = os::now();
    for held in current(true) {
        let advance = |since| (since != CLOSED && since & !FRESH < now).then_some(now);
        if let Ok(since) = block(held.0).since.fetch_update(Relaxed, Relaxed, advance) {
            let opening = held.opening();
            let Stretch { values, end, duration } = opening.stretch(since, now);
            let moment = Some(Moment { end, duration, cpu: None, goes_on: true });
            let individual = Individual { moment, chance: opening.chance, payload: &[] };
            visit(&opening.sample(&values, Some(individual)));
        }
        // The owner keeps its reference until its time is in a lane. If this is a recorder's last
        // reading, no later one would find it there.
        let block = block(held.0);
        while block.since.load(Relaxed) == CLOSED
            && block.references.load(Acquire) > 1
            && os::now() < now + PATIENCE
        {
            std::thread::yield_now();
        }
    }
}

/// For the collector.
pub(super) fn trim() {
    POOL.trim();
}
