//! What `Heap` adds to an allocation and its free, through `Allocator` and through rebound imports.

mod measure;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::hint::black_box;

use measure::{heading, interleaved, nanoseconds_each};
use stack_recorder::{Allocator, Heap, StackRecorder};

static OURS: Allocator = Allocator::new(System);
/// These stand for a wrapper around `System`, and for an allocator that does not call `malloc`.
static AROUND_WRAPPER: Allocator<Wrapper> = Allocator::new(Wrapper);
static AROUND_OTHER: Allocator<Bare> = Allocator::new(Bare);

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    fn __libc_free(block: *mut c_void);
}

/// Does what `System` does, but calls glibc by names that `Heap` does not rebind.
struct Bare;

// SAFETY: `malloc`'s blocks have the size, and the alignment that is tested.
unsafe impl GlobalAlloc for Bare {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.align() <= 16 && layout.align() <= layout.size() {
            true => __libc_malloc(layout.size()),
            false => std::ptr::null_mut(),
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `__libc_malloc`.
        unsafe { __libc_free(block.cast()) }
    }
}

struct Wrapper;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Wrapper {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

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
    const COUNT: usize = 200_000;
    let [bare, figures @ ..] = interleaved(
        101,
        [
            &mut || pair(&Bare, COUNT),
            &mut || pair(&System, COUNT),
            &mut || pair(&OURS, COUNT),
            &mut || pair(&AROUND_OTHER, COUNT),
            &mut || pair(&AROUND_WRAPPER, COUNT),
        ],
    );
    let ways = [
        "no `Allocator`",
        "`Allocator<System>`",
        "`Allocator` around another allocator",
        "`Allocator` around a wrapper of `System`",
    ];
    for (way, ours) in ways.into_iter().zip(figures) {
        println!("| {case}, {way} | {ours:.2} | {bare:.2} | {:.2} |", ours / bare - 1.0);
    }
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
    let _dhat = dhat::Profiler::builder().testing().build();
    let (rounds, count) = (15, 200_000);
    let mut peer = || pair(&dhat::Alloc, 20_000);
    let exact = |pairs: &dyn Fn() -> f64| {
        // Each round has its own recorder, or our hooks would record the peer's calls of `malloc`.
        let recorder = start(Heap::exact());
        let each = pairs();
        let recorded = recorder.stop().unwrap().total("alloc_objects");
        assert_eq!(recorded, Some((count + WINDOW) as i64));
        each
    };
    let [rebound, ours, peer] = interleaved(
        rounds,
        [&mut || exact(&|| pair(&System, count)), &mut || exact(&|| pair(&OURS, count)), &mut peer],
    );
    println!("| Exact, no `Allocator` | {rebound:.0} | {peer:.0} | {:.1} |", peer / rebound);
    println!("| Exact, `Allocator<System>` | {ours:.0} | {peer:.0} | {:.1} |", peer / ours);

    heading(&["Exact, `Allocator<System>`", "With the peak, ns", "Without, ns", "Ratio"]);
    for (case, threads) in [("One thread", 1), ("Two threads", 2)] {
        let timed = |has_peak| {
            let _recorder = start(Heap::exact().peak(has_peak));
            std::thread::scope(|scope| {
                let all = Vec::from_iter((0..threads).map(|_| scope.spawn(|| pair(&OURS, count))));
                all.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
            })
        };
        let [with, without] = interleaved(rounds, [&mut || timed(true), &mut || timed(false)]);
        println!("| {case} | {with:.0} | {without:.0} | {:.2} |", with / without);
    }
}
