//! Keeps `malloc` rebound for the running recorders, and finds out whether they see the program's
//! allocator. Not for signal handlers or allocators.
//!
//! All recorders share the live blocks. So once one has had `malloc` rebound, it stays so until the last
//! recorder of the heap has stopped and the blocks are forgotten. Otherwise a recorder with
//! `rebind(false)` would keep the other's blocks, never hear of their frees, and show them as leaks.

use std::alloc::{Layout, alloc, dealloc};
use std::fmt;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use super::entry::{Entry, HAS_REPORTS, RECORDS_MALLOC};
use super::imports::Rebound;
use crate::background::ProfilerScope;
use crate::collect::WhyUnseen;
use crate::os::{self, PerProcess, Process, lock};

const CURE: &str = "wrap the global allocator in `stack_recorder::Allocator`";

#[derive(Default)]
struct Shared {
    /// How many [`Registration`]s are active.
    recorders: usize,
    rebound: Option<Rebound>,
}

static SHARED: PerProcess<Mutex<Shared>> = PerProcess::new();

/// What the latest `start` found. It has its own lock, because traces read it under theirs.
#[derive(Default)]
struct Findings {
    has_allocator: bool,
    /// Why rebinding does not show the program's allocations, and the cure.
    why_hidden: Option<String>,
}

static FINDINGS: PerProcess<Mutex<Findings>> = PerProcess::new();

static PRELOADED: OnceLock<fn() -> Option<String>> = OnceLock::new();

/// Says that this library exports the `malloc` family, and that its own global allocator is not the
/// program's. `why_hidden` gives a cause and a cure if the program's allocator bypasses those exports.
pub fn declare_preloaded(why_hidden: fn() -> Option<String>) {
    PRELOADED.get_or_init(|| why_hidden);
    RECORDS_MALLOC.store(true, Relaxed);
}

/// Counts one recorder, from before its kinds are on until after they are off. A clone is inactive.
pub(super) struct Registration(Option<Process>);

impl Registration {
    pub const INACTIVE: Self = Self(None);

    pub fn new() -> Self {
        let mut shared = lock(SHARED.get());
        if shared.recorders == 0 {
            HAS_REPORTS.store(false, Relaxed);
        }
        shared.recorders += 1;
        Self(Some(Process::current()))
    }

    /// Rebinds `malloc` if that is wanted, and tries the program's allocator. The kinds must be on.
    pub fn start(&self, rebinds: bool) {
        let mut shared = lock(SHARED.get());
        if rebinds && shared.rebound.is_none() {
            shared.rebound = Some(Rebound::start());
            RECORDS_MALLOC.store(true, Relaxed);
        }
        let findings = match PRELOADED.get() {
            Some(why_hidden) => Findings { has_allocator: false, why_hidden: why_hidden() },
            None => examine(shared.rebound.as_ref()),
        };
        *lock(FINDINGS.get()) = findings;
    }

    /// A warning if some libraries' allocations are missing from totals that are otherwise there.
    pub fn missed_libraries(&self) -> Option<String> {
        let (cause, is_total) = lock(SHARED.get()).rebound.as_ref()?.gap()?;
        (!is_total).then(|| {
            format!(
                "the heap lacks some libraries' calls of malloc and free, because {cause}: run the \
                 program under `stackrec record` to see them"
            )
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.0.is_none_or(|process| process != Process::current()) {
            return;
        }
        let _profiler = ProfilerScope::enter();
        let mut shared = lock(SHARED.get());
        shared.recorders -= 1;
        if shared.recorders == 0 {
            RECORDS_MALLOC.store(PRELOADED.get().is_some(), Relaxed);
            shared.rebound = None;
        }
    }
}

impl Clone for Registration {
    fn clone(&self) -> Self {
        Self::INACTIVE
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Active" } else { "Inactive" })
    }
}

/// The test of whether a recorder with this setting has totals.
pub(super) fn why_unseen(rebinds: bool) -> WhyUnseen {
    fn warning(why: impl FnOnce(&Findings) -> Option<String>) -> Option<String> {
        let findings = lock(FINDINGS.get());
        let is_seen = findings.has_allocator || HAS_REPORTS.load(Relaxed);
        why(&findings)
            .filter(|_| !is_seen)
            .map(|why| format!("the heap has no totals, because {why}"))
    }
    match rebinds {
        true => || warning(|findings| findings.why_hidden.clone()),
        false => || warning(|_| Some(format!("`Heap::rebind` is off: turn it on, or {CURE}"))),
    }
}

fn examine(rebound: Option<&Rebound>) -> Findings {
    let reaches = |entry| PROBE_SIZES.into_iter().all(|size| probe(size, entry));
    let has_allocator = reaches(Entry::Allocator);
    let why_hidden = rebound.filter(|_| !has_allocator).and_then(|rebound| match rebound.gap() {
        Some((cause, true)) => {
            Some(format!("malloc cannot be rebound ({cause}): {CURE}, or call the heap's hooks"))
        }
        _ if rebound.is_malloc_in_program() => Some(format!(
            "the executable has its own malloc: {CURE}, call the heap's hooks, or link the allocator \
             dynamically"
        )),
        _ if reaches(Entry::Malloc) => None,
        _ => Some(format!("the global allocator does not pass each block on to malloc: {CURE}")),
    });
    Findings { has_allocator, why_hidden }
}

/// A pool may happen to call `malloc` for the first block, but not for the same size again. None is
/// large enough for glibc to map, since freeing such a block changes when it maps the program's.
const PROBE_SIZES: [usize; 3] = [24, 24, 32 << 10];

/// Whether an allocation from the global allocator comes to us through this entry. It is not recorded.
fn probe(size: usize, entry: Entry) -> bool {
    let Ok(layout) = Layout::from_size_align(size, 8) else { return false };
    let (_profiler, local) = (ProfilerScope::enter(), os::local());
    // A generator without a seed skips nothing, so the call takes the path that notes its entry.
    let random = local.random.swap(0, Relaxed);
    local.last_entry.store(0, Relaxed);
    // SAFETY: the size is not zero.
    let block = black_box(unsafe { alloc(black_box(layout)) });
    let reached = local.last_entry.load(Relaxed);
    local.random.store(random, Relaxed);
    if !block.is_null() {
        // SAFETY: the block was just allocated with this layout.
        unsafe { dealloc(block, layout) };
    }
    // An allocator may also be written in C++.
    reached == entry as u8 || (entry == Entry::Malloc && reached == Entry::New as u8)
}
