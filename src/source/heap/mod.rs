//! Who allocates, and who holds the memory: the [`Heap`] source, and the hooks that feed it. The
//! hooks may run in any context.
//!
//! One random decision says whether an allocation is sampled. Its scaled values are then added to
//! the kind `allocations`, and also held in the kind `live_heap` under the block's address. A free
//! releases that hold, and so subtracts exactly what was added.
//!
//! | Module | Job |
//! |---|---|
//! | `sizes` | Chooses the value of the label `bytes` |
//! | `record` | The two kinds, and what an allocation, a free and a reallocation do to them |
//! | `peak` | The kind that shows `live_heap` as it was at its largest |
//! | `entry` | What surrounds each real call, so that stacked allocators count a block once |
//! | `allocator` | [`Allocator`], the wrapper for a global allocator |
//! | `malloc` | The same for C's and C++'s functions, shared with the preload library |
//! | `imports` | The hooks through which rebound imports reach `malloc` |
//! | `system` | Lets `Allocator<System>` bypass those hooks |
//! | `coverage` | Keeps the imports rebound, and finds out whether the program's allocator is seen |

mod allocator;
mod coverage;
mod entry;
#[cfg(tuned)]
mod imports;
pub mod malloc;
#[cfg(not(tuned))]
mod no_imports;
mod peak;
mod record;
mod sizes;
#[cfg(tuned)]
mod system;

pub use allocator::Allocator;

use crate::{Sampling, Source, Subscription, Timeline};
#[cfg(not(tuned))]
use no_imports::{imports, system};
use record::{ALLOCATIONS, LIVE};

/// The mean number of bytes between samples, which is also Go's default. A gibibyte of heap then
/// has two thousand samples.
const DEFAULT_MEAN: u64 = 512 << 10;

/// Records allocations at the stacks that made them.
///
/// | Sample type | Meaning |
/// |---|---|
/// | `alloc_objects`, `alloc_space` | Blocks and bytes allocated, whether or not they were freed |
/// | `inuse_objects`, `inuse_space` | Those that are still live when the profile is taken |
/// | `peak_objects`, `peak_space` | With [`peak`](Self::peak), those that were live when the most bytes were |
///
/// Each sample has the label `bytes`, the size of one of its blocks. Beyond a stack's first seven
/// sizes it is rounded up, by less than a quarter; the values never are.
///
/// On Linux it sees `malloc` and its family, and so Rust's default allocator and the C libraries in the
/// process. Other blocks come from a global [`Allocator`], or from an allocator of your own through
/// [`Heap::allocated`]. If the global allocator is seen in none of these ways, profiles have no
/// [totals](crate::Profile::total) of the heap, and a warning says what to do.
///
/// ```
/// use stack_recorder::{Heap, StackRecorder};
///
/// let recorder = StackRecorder::builder().register(Heap::default()).start()?;
/// let cache = std::hint::black_box(vec![0_u8; 8 << 20]);
/// let profile = recorder.stop()?;
/// # if profile.warnings().iter().any(|it| it.contains("cannot be rebound")) { return Ok(()); }
/// assert_eq!(profile.total("inuse_space"), Some(cache.len() as i64));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// Recorders that run at once share the finest rate that any asked for. Sampling by bytes and by
/// probability cannot be combined, so the later `start` fails.
#[derive(Clone, Debug)]
pub struct Heap {
    sampling: Sampling,
    has_peak: bool,
    pub(crate) rebinds: bool,
}

impl Default for Heap {
    /// One sample for each 512 KiB allocated.
    fn default() -> Self {
        Self::every_bytes(DEFAULT_MEAN)
    }
}

impl Heap {
    const fn new(sampling: Sampling) -> Self {
        Self { sampling, has_peak: false, rebinds: true }
    }

    /// One sample for each `mean` bytes allocated, on average. A block of that size or more is
    /// always recorded.
    pub const fn every_bytes(mean: u64) -> Self {
        Self::new(Sampling::by_weight(1, mean))
    }

    /// Samples each allocation with this probability, whatever its size. That estimates the number
    /// of small objects better than [`every_bytes`](Self::every_bytes) does, and the bytes worse.
    pub const fn with_probability(probability: f64) -> Self {
        Self::new(Sampling::probability(probability))
    }

    /// Records every allocation. This is for tests and small programs.
    pub const fn exact() -> Self {
        Self::new(Sampling::ALL)
    }

    /// Whether `start` points the process's imports of `malloc`, `free`, C++'s `new` and their
    /// families at hooks, as it does by default. Without, only an [`Allocator`] and
    /// [`Heap::allocated`] report blocks.
    ///
    /// Recorders share their blocks. So once one has rebound the imports, all get `malloc`'s blocks
    /// until the last of them stops, which restores the imports.
    pub const fn rebind(mut self, rebind: bool) -> Self {
        self.rebinds = rebind;
        self
    }

    /// Reports a block that an arena, a pool or a garbage collector has handed out. Its samples get
    /// the label `type`, which is `unknown` without a name. Any context.
    ///
    /// The address only tells the block from the other live ones that were reported here. It may
    /// equal that of a block from `malloc` or [`Allocator`], as an arena's first object does.
    ///
    /// ```
    /// use stack_recorder::{Heap, StackRecorder};
    ///
    /// let recorder = StackRecorder::builder().register(Heap::exact()).start()?;
    /// Heap::allocated(0x1000, 48, Some("Node"));
    /// Heap::allocated(0x1030, 16, None);
    /// Heap::freed(0x1030);
    ///
    /// let profile = recorder.stop()?;
    /// assert_eq!(profile.total("alloc_space"), Some(64));
    /// assert_eq!(profile.total("inuse_space"), Some(48));
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    #[inline(always)]
    pub fn allocated(address: usize, size: usize, type_name: Option<&str>) {
        Self::allocated_with(address, size, move || type_name);
    }

    /// Like [`allocated`](Self::allocated), for a type name that takes work to find. The closure
    /// runs only if the block is sampled. Any context, if the closure may run there too.
    #[inline(always)]
    pub fn allocated_with<'a>(
        address: usize,
        size: usize,
        type_name: impl FnOnce() -> Option<&'a str>,
    ) {
        if record::is_on() {
            entry::reported(address);
            record::allocated(reported_key(address), size, || {
                Some(type_name().unwrap_or("unknown"))
            });
        }
    }

    /// Reports that a block is no longer live, from any thread. Call it before the address can be
    /// handed out again. An address that was not reported is ignored. Any context.
    #[inline(always)]
    pub fn freed(address: usize) {
        record::freed(reported_key(address));
    }

    /// Reports that a live block has a new address, as after compaction. It stays charged to the
    /// stack that allocated it. Call it before the old address can be handed out again.
    /// Any context.
    #[inline]
    pub fn moved(from: usize, to: usize) {
        LIVE.take_hold(reported_key(from)).leave_under(reported_key(to));
    }

    /// Runs and reports a reallocation. `realloc` returns the block's new address, or zero if it
    /// failed and left the block as it was. A success counts as a free and an allocation.
    /// Any context.
    #[inline(always)]
    pub fn reallocate(
        address: usize,
        new_size: usize,
        type_name: Option<&str>,
        realloc: impl FnOnce() -> usize,
    ) -> usize {
        let new_address = record::resize(reported_key(address), realloc, |&new| new != 0);
        if new_address != 0 {
            Self::allocated(new_address, new_size, type_name);
        }
        new_address
    }
}

/// The key under which a block from [`Heap::allocated`] is held. The address is inverted so that it
/// cannot collide with the key of any other block, which is its plain address. Any context.
#[inline(always)]
fn reported_key(address: usize) -> u64 {
    !(address as u64)
}

#[cfg(any(feature = "control", feature = "http"))]
impl Heap {
    /// Changes only the rate, for a service's client. A `mean` of one byte records every block.
    pub(crate) fn with_mean(mut self, mean: u64) -> Self {
        self.sampling = if mean == 1 { Self::exact() } else { Self::every_bytes(mean) }.sampling;
        self
    }
}

impl Source for Heap {
    fn subscriptions(&self) -> Vec<Subscription> {
        let timeline = Timeline::default().payload_label("bytes");
        let always = [
            Subscription::new(&ALLOCATIONS).in_hook().sampling(self.sampling).timeline(timeline),
            Subscription::new(&LIVE).in_hook(),
        ];
        let all = always.into_iter().chain(self.peak_subscription());
        all.map(|kind| coverage::cover(kind, self.rebinds)).collect()
    }
}
