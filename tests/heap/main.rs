//! `Heap` and `Allocator`, against what an allocator underneath them counts.

mod exact;
mod hooks;
mod hosts;
mod peak;
mod sampled;
mod sizes;
mod stacks;
#[path = "../support/mod.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder::{Allocator, Builder, Heap, Labels, Profile, StackRecorder};

#[global_allocator]
static ALLOCATOR: Allocator<Counting> = Allocator::new(Counting);

/// The values of the four sample types, in their order.
type Totals = [i64; 4];

thread_local! {
    static COUNTED: Cell<Totals> = const { Cell::new([0; 4]) };
}

/// Makes the allocator ask the loader about its libraries, under a lock of its own.
static ASKS_THE_LOADER: AtomicBool = AtomicBool::new(false);

/// The system's allocator, counting for each thread.
struct Counting;

fn count(block: *mut u8, allocated: Option<usize>, freed: Option<usize>) -> *mut u8 {
    if ASKS_THE_LOADER.load(Relaxed) {
        hosts::ask_the_loader_under_a_lock();
    }
    if !block.is_null() {
        let pair = |size: Option<usize>| size.map_or((0, 0), |size| (1, size as i64));
        let (new, old, sums) = (pair(allocated), pair(freed), COUNTED.get());
        let changes = [new.0, new.1, new.0 - old.0, new.1 - old.1];
        COUNTED.set([0, 1, 2, 3].map(|at| sums[at] + changes[at]));
    }
    block
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's arguments meet `GlobalAlloc`'s requirements, and are passed on
        // unchanged.
        count(unsafe { System.alloc(layout) }, Some(layout.size()), None)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's arguments meet `GlobalAlloc`'s requirements, and are passed on
        // unchanged.
        count(unsafe { System.alloc_zeroed(layout) }, Some(layout.size()), None)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's arguments meet `GlobalAlloc`'s requirements, and are passed on
        // unchanged.
        count(unsafe { System.realloc(block, layout, size) }, Some(size), Some(layout.size()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's arguments meet `GlobalAlloc`'s requirements, and are passed on
        // unchanged.
        unsafe { System.dealloc(count(block, None, Some(layout.size())), layout) }
    }
}

fn unnamed(heap: Heap) -> Builder {
    StackRecorder::builder().register(heap).symbolize(false)
}

/// Runs `work` under a label that tells it from the test harness, and gives what it counted.
fn measured<R>(work: impl FnOnce() -> R) -> (R, Totals) {
    let labels = Labels::new().with("measured", 1);
    let _scope = labels.enter();
    COUNTED.set([0; 4]);
    (work(), COUNTED.get())
}

/// The totals of the samples that have a label.
fn totals_with(profile: &Profile, label: &str) -> Totals {
    let samples = profile.samples().filter(|sample| sample.label(label).is_some());
    samples.fold([0; 4], |sums, sample| [0, 1, 2, 3].map(|at| sums[at] + sample.values()[at]))
}

fn measured_totals(profile: &Profile) -> Totals {
    totals_with(profile, "measured")
}

fn sum(parts: impl IntoIterator<Item = Totals>) -> Totals {
    parts.into_iter().fold([0; 4], |sums, part| [0, 1, 2, 3].map(|at| sums[at] + part[at]))
}

/// Allocates, grows, shrinks and frees at random, and gives what is left.
fn churn(seed: u64, steps: usize) -> Vec<Vec<u8>> {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(seed), vec![Vec::new(); 64]);
    for _ in 0..steps {
        let (block, size) = (&mut blocks[random.usize(..64)], 1 << random.u32(..14));
        match random.u8(..5) {
            0 => *block = Vec::with_capacity(size),
            1 => *block = vec![0; size],
            2 => block.reserve_exact(size),
            3 => block.shrink_to(size),
            _ => *block = Vec::new(),
        }
    }
    blocks
}
