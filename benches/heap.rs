//! What `Allocator` adds to an allocation and its free: off, sampled and exact.

mod measure;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

use measure::{heading, interleaved, nanoseconds_each};
use stack_recorder::{Allocator, Heap, StackRecorder};

static OURS: Allocator = Allocator::new(System);

const SMALL: Layout = Layout::new::<[u64; 8]>();
/// Blocks are freed this many allocations later, so that addresses vary as they do in a program.
const WINDOW: usize = 4;

/// Like `__rust_alloc` and `__rust_dealloc`, these are calls with the allocator inlined in them.
trait Entry: GlobalAlloc {
    #[inline(never)]
    fn get(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no layout here is empty.
        unsafe { self.alloc(layout) }
    }

    /// # Safety
    /// As for `dealloc`.
    #[inline(never)]
    unsafe fn put(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.dealloc(block, layout) }
    }
}

impl<A: GlobalAlloc> Entry for A {}

/// Nanoseconds for one allocation and one free.
#[inline(never)]
fn pair(allocator: &impl Entry, count: usize) -> f64 {
    let mut blocks = [(); WINDOW].map(|()| allocator.get(SMALL));
    let each = nanoseconds_each(count, |number| {
        let block = &mut blocks[number % WINDOW];
        // SAFETY: each block is freed once, with its layout.
        unsafe { allocator.put(*block, black_box(SMALL)) };
        *block = allocator.get(black_box(SMALL));
    });
    // SAFETY: as above.
    blocks.into_iter().for_each(|block| unsafe { allocator.put(block, SMALL) });
    each
}

fn start(heap: Heap) -> StackRecorder {
    StackRecorder::builder().register(heap).symbolize(false).start().unwrap()
}

fn overhead(case: &str) {
    let [ours, bare] =
        interleaved(41, [&mut || pair(&OURS, 1_000_000), &mut || pair(&System, 1_000_000)]);
    println!("| {case} | {ours:.2} | {bare:.2} | {:.2} |", ours / bare - 1.0);
}

fn main() {
    heading(&["64-byte allocate and free", "Ours, ns", "Bare, ns", "Added ÷ bare"]);
    overhead("`Heap` off");

    let recorder = start(Heap::default());
    // Never touched beyond their headers, so that they take little real memory.
    let large = Layout::new::<[u8; 64 << 10]>();
    let live: Vec<_> = (0..16 << 10).map(|_| OURS.get(large)).collect();
    overhead("`Heap` on, 1 GiB live");
    let in_use = recorder.stop().unwrap().total("inuse_space").unwrap();
    assert!((900 << 20..1150 << 20).contains(&in_use), "{in_use} bytes are in use");
    // SAFETY: each block is freed once, with its layout.
    live.into_iter().for_each(|block| unsafe { OURS.put(block, large) });

    heading(&["Every allocation recorded", "Ours, ns", "dhat, ns", "Times faster"]);
    let recorder = start(Heap::exact());
    let _dhat = dhat::Profiler::builder().testing().build();
    let (rounds, count) = (15, 200_000);
    let [ours, peer] =
        interleaved(rounds, [&mut || pair(&OURS, count), &mut || pair(&dhat::Alloc, 20_000)]);
    let recorded = recorder.stop().unwrap().total("alloc_objects");
    assert_eq!(recorded, Some((rounds * (count + WINDOW)) as i64));
    println!("| Exact mode | {ours:.0} | {peer:.0} | {:.1} |", peer / ours);
}
