//! Keeps `malloc` rebound for the running recorders, and finds out whether they see the program's
//! allocator. Not for signal handlers or allocators.
//!
//! All recorders share the live blocks. So once one has had `malloc` rebound, it stays so until the last
//! recorder of the heap has stopped and the blocks are forgotten. Otherwise a recorder with
//! `rebind(false)` would keep the other's blocks, never hear of their frees, and show them as leaks.

use std::alloc::{Layout, alloc, dealloc};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use super::entry::{Entry, HAS_REPORTS, RECORDS_MALLOC};
use super::imports::Rebound;
use crate::background::ProfilerScope;
use crate::collect::WhyUnseen;
use crate::expert::Draft;
use crate::os::{self, PerProcess, Process, lock};
use crate::recorder::AnySource;
use crate::{Error, Source, Subscription};

const CURE: &str = "wrap the global allocator in `stack_recorder::Allocator`";

#[derive(Default)]
struct Shared {
    /// How many [`Coverage`]s are counted.
    users: usize,
    rebound: Option<Rebound>,
    /// Whether `FINDINGS` is up to date.
    is_examined: bool,
}

static SHARED: PerProcess<Mutex<Shared>> = PerProcess::new();

/// What was found out about the allocator. It has its own lock, because traces read it under theirs.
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

/// Makes one of the heap's subscriptions bring a [`Coverage`] with it. `Heap` itself cannot do that
/// job, since a program may register only its subscriptions, as it does to filter them.
pub(super) fn cover(subscription: Subscription, rebinds: bool) -> Subscription {
    let companion: fn() -> Box<dyn AnySource> = match rebinds {
        true => || Box::new(Coverage { rebinds: true, counted_in: None }),
        false => || Box::new(Coverage { rebinds: false, counted_in: None }),
    };
    subscription.with_companion(companion).unless_unseen(why_unseen(rebinds))
}

/// Counts in [`Shared`] from before its recorder's kinds are on until after they are off.
struct Coverage {
    rebinds: bool,
    counted_in: Option<Process>,
}

impl Source for Coverage {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn before_start(&mut self) {
        self.rebinds.then(Rebound::expect);
        let mut shared = lock(SHARED.get());
        if shared.users == 0 {
            HAS_REPORTS.store(false, Relaxed);
            // A forked child has its parent's setting.
            RECORDS_MALLOC.store(PRELOADED.get().is_some(), Relaxed);
        }
        shared.users += 1;
        self.counted_in = Some(Process::current());
    }

    fn start(&mut self) -> Result<(), Error> {
        let mut shared = lock(SHARED.get());
        if self.rebinds && shared.rebound.is_none() {
            let rebound = shared.rebound.insert(Rebound::start());
            // Otherwise a block that a library allocates and the executable frees would look leaked.
            let sees_program = !rebound.is_malloc_in_program()
                && rebound.gap().is_none_or(|(_, is_total)| !is_total);
            RECORDS_MALLOC.fetch_or(sees_program, Relaxed);
        } else if shared.is_examined {
            return Ok(());
        }
        let findings = match PRELOADED.get() {
            Some(why_hidden) => Findings { has_allocator: false, why_hidden: why_hidden() },
            None => examine(shared.rebound.as_ref()),
        };
        *lock(FINDINGS.get()) = findings;
        shared.is_examined = true;
        Ok(())
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        let shared = lock(SHARED.get());
        let Some(rebound) = shared.rebound.as_ref().filter(|_| self.rebinds) else { return };
        // If not even the executable is rebound, an `Allocator` or the hooks are all that was expected.
        if let Some((cause, false)) = rebound.gap() {
            draft.warn(format!(
                "the heap lacks some libraries' calls of malloc and free, so blocks that they free may \
                 look like leaks, because {cause}: run the program under `stackrec record` to see them"
            ));
        }
        if rebound.misses_new() {
            draft.warn(
                "the heap lacks the blocks of C++'s `new`, because an exception could not pass its hook: \
                 build with `-C force-unwind-tables`",
            );
        }
        let findings = lock(FINDINGS.get());
        if let Some(why) = findings.why_hidden.as_ref().filter(|_| HAS_REPORTS.load(Relaxed)) {
            draft.warn(format!("the heap lacks the global allocator's blocks, because {why}"));
        } else if findings.has_allocator && rebound.is_malloc_in_program() {
            draft.warn(
                "the heap lacks the blocks of C code, because the executable has its own malloc: link \
                 the allocator dynamically, or with a prefix on its names",
            );
        }
    }
}

impl Drop for Coverage {
    fn drop(&mut self) {
        if self.counted_in.is_none_or(|process| process != Process::current()) {
            return;
        }
        let _profiler = ProfilerScope::enter();
        let mut shared = lock(SHARED.get());
        shared.users -= 1;
        if shared.users == 0 {
            RECORDS_MALLOC.store(PRELOADED.get().is_some(), Relaxed);
            *shared = Shared::default();
        }
    }
}

/// The test of whether a recorder with this setting has totals.
fn why_unseen(rebinds: bool) -> WhyUnseen {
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
