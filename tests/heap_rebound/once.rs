//! Each block is counted once, at the code that asked for it, however the allocators are stacked.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeSet;
use std::hint::black_box;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::time::Duration;

use stack_recorder::{Allocator, Builder, Cpu, Heap, Source, StackRecorder, Subscription, Thread};

use crate::support::isolated;
use crate::{Global, WRAPPED, malloc, of_part, part, totals, unnamed};

#[inline(never)]
fn in_rust() -> Vec<u8> {
    drop(black_box(Box::new([0_u8; 100])));
    black_box(Vec::with_capacity(1000))
}

/// Allocates ten blocks of 1,000 bytes, and leaves eight.
#[inline(never)]
fn in_c() {
    let text = const {
        let mut text = [b'x'; 1000];
        text[999] = 0;
        text
    };
    let mut block = null_mut();
    // SAFETY: each block is freed at most once, and the text ends with a zero.
    unsafe {
        black_box(libc::malloc(1000));
        black_box(libc::calloc(10, 100));
        black_box(libc::realloc(black_box(null_mut()), 1000));
        black_box(libc::reallocarray(black_box(libc::malloc(1000)), 10, 100));
        black_box(libc::memalign(256, 1000));
        black_box(libc::aligned_alloc(8, 1000));
        black_box(libc::strdup(black_box(&text).as_ptr().cast()));
        assert_eq!(libc::posix_memalign(&mut block, 64, 1000), 0);
        assert!(black_box(libc::realloc(block, black_box(usize::MAX))).is_null());
        assert!(black_box(libc::calloc(black_box(usize::MAX), 2)).is_null());
        libc::free(black_box(libc::malloc(1000)));
    }
}

#[test]
fn rust_and_c_are_counted_once_with_or_without_an_allocator() {
    isolated(|| {
        for global in [Global::System, Global::Allocator] {
            global.select();
            let recorder = unnamed(Heap::exact()).symbolize(true).start().unwrap();
            let _kept = (part("rust", in_rust), part("c", in_c));
            let profile = recorder.stop().unwrap();
            assert_eq!(totals(&profile, "rust"), [2, 1100, 1, 1000]);
            assert_eq!(totals(&profile, "c"), [10, 10_000, 8, 8000]);
            for name in ["rust", "c"] {
                let profile = of_part(&profile, name);
                let leaves = profile.samples().map(|it| it.frames().next().unwrap().name().into());
                let expected = format!("heap_rebound::once::in_{name}");
                assert_eq!(BTreeSet::<String>::from_iter(leaves), [expected].into());
            }
        }
    });
}

/// Puts 64 bytes before each block.
struct WithHeader;

fn with_header(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + 64, layout.align()).unwrap()
}

// SAFETY: the tests ask for no alignment above 64.
unsafe impl GlobalAlloc for WithHeader {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the block has room for the header.
        unsafe { System.alloc(with_header(layout)).add(64) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: this undoes `alloc`.
        unsafe { System.dealloc(block.sub(64), with_header(layout)) }
    }
}

/// Carves blocks out of chunks of 64 KiB from `malloc`, and never frees. It holds the free addresses.
struct Pool(Mutex<std::ops::Range<usize>>);

// SAFETY: the tests ask for small blocks whose sizes keep them aligned.
unsafe impl GlobalAlloc for Pool {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut free = self.0.lock().unwrap();
        if free.len() < layout.size() {
            // The second call must stay hidden too.
            let chunk = [malloc(8), malloc(64 << 10)][1].expose_provenance();
            *free = chunk..chunk + (64 << 10);
        }
        free.start += layout.size();
        std::ptr::with_exposed_provenance_mut(free.start - layout.size())
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// Reports each block through the hooks, from inside the allocation.
struct Reporting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        Heap::allocated(block.addr(), layout.size(), Some("Reported"));
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Heap::freed(block.addr());
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// `rounds` times, allocates 64 bytes and grows them to 192. Frees every second block.
fn use_allocator(allocator: &dyn GlobalAlloc, rounds: i64) {
    let [small, large] = [64, 192].map(|size| Layout::from_size_align(size, 8).unwrap());
    for round in 0..rounds {
        // SAFETY: each block is passed with its layout, and is freed at most once.
        unsafe {
            let block = black_box(allocator.realloc(black_box(allocator.alloc(small)), small, 192));
            if round % 2 == 0 {
                allocator.dealloc(block, large);
            }
        }
    }
}

#[test]
fn stacked_allocators_are_counted_once_and_sampled_without_bias() {
    isolated(|| {
        let pool = Allocator::new(Pool(Mutex::new(0..0)));
        let allocators: [(&str, &dyn GlobalAlloc); 6] = [
            ("bare", &System),
            ("system", &WRAPPED),
            ("header", &Allocator::new(WithHeader)),
            ("pool", &pool),
            ("twice", &Allocator::new(Allocator::new(System))),
            ("reporting", &Allocator::new(Reporting)),
        ];
        // The sampled run keeps at least 1,875 of the live blocks, for a standard error of 2.3%.
        for (heap, rounds, tolerance) in
            [(Heap::exact(), 1000, 0.0), (Heap::every_bytes(2048), 40_000, 0.12)]
        {
            let recorder = unnamed(heap).start().unwrap();
            for (name, allocator) in allocators {
                part(name, || use_allocator(allocator, rounds));
            }
            let profile = recorder.stop().unwrap();
            let expected = [2 * rounds, 256 * rounds, rounds / 2, 96 * rounds];
            for (name, _) in allocators {
                let found = totals(&profile, name);
                let mut errors =
                    found.iter().zip(expected).map(|(&a, b)| a as f64 / b as f64 - 1.0);
                assert!(
                    errors.all(|it| it.abs() <= tolerance),
                    "{name}: {found:?}, not {expected:?}"
                );
            }
        }
    });
}

#[test]
fn filtered_subscriptions_see_malloc_without_the_source() {
    isolated(|| {
        let me = Thread::current().id();
        let filtered = |kind: Subscription| kind.filter(move |thread, _| thread.id() == me);
        let kinds = Heap::exact().subscriptions().into_iter().map(filtered);
        let recorder = kinds.fold(StackRecorder::builder(), Builder::register).start().unwrap();
        malloc(1000);
        assert_eq!(recorder.stop().unwrap().totals(), [1, 1000, 1, 1000]);
    });
}

#[test]
fn an_arenas_objects_are_told_from_its_chunk_by_their_type() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        part("arena", || {
            let chunk = malloc(4096).addr();
            (0..4).for_each(|index| Heap::allocated(chunk + 48 * index, 48, Some("Node")));
            Heap::freed(chunk);
        });
        let profile = of_part(&recorder.stop().unwrap(), "arena");
        let with_type = |has: bool| profile.filter(|it| it.label("type").is_some() == has).totals();
        assert_eq!([with_type(true), with_type(false)], [[4, 192, 3, 144], [1, 4096, 1, 4096]]);
    });
}

#[test]
fn a_recorder_that_does_not_rebind_gets_no_false_leaks_from_one_that_does() {
    isolated(|| {
        Global::Allocator.select();
        let outer = unnamed(Heap::exact().rebind(false)).start().unwrap();
        let early = part("early", || (malloc(100), black_box(vec![0_u8; 200])));
        assert_eq!(totals(&outer.snapshot().unwrap(), "early"), [1, 200, 1, 200]);

        let inner = unnamed(Heap::exact()).start().unwrap();
        let late = part("late", || (malloc(100), black_box(vec![0_u8; 200])));
        drop(early.1);
        assert_eq!(totals(&inner.stop().unwrap(), "late"), [2, 300, 2, 300]);
        // SAFETY: both blocks came from `malloc`.
        [early.0, late.0].into_iter().for_each(|block| unsafe { libc::free(block) });
        drop(late.1);
        let profile = outer.stop().unwrap();
        assert_eq!([&totals(&profile, "early")[2..], &totals(&profile, "late")[2..]], [[0, 0]; 2]);

        // The last stop has restored the imports.
        let next = unnamed(Heap::exact().rebind(false)).start().unwrap();
        part("after", || malloc(100));
        assert_eq!(totals(&next.stop().unwrap(), "after"), [0; 4]);
    });
}

#[test]
fn recorders_that_come_and_go_under_load_show_no_leaks() {
    isolated(|| {
        let is_done = std::sync::atomic::AtomicBool::new(false);
        let is_done = |now| is_done.fetch_or(now, std::sync::atomic::Ordering::Relaxed);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                // Blocks of ever new sizes seldom get the address of one whose free was missed.
                for size in (1..2000).cycle().take_while(|_| !is_done(false)) {
                    // SAFETY: the block came from `malloc`.
                    part("churn", || unsafe { libc::free(malloc(16 * size)) });
                }
            });
            let cycle = || {
                let live = (0..30).map(|_| {
                    let recorder = unnamed(Heap::exact()).start().unwrap();
                    std::thread::sleep(Duration::from_millis(1));
                    totals(&recorder.stop().unwrap(), "churn")[2]
                });
                live.max().unwrap()
            };
            let most = [scope.spawn(cycle), scope.spawn(cycle)].map(|thread| thread.join());
            is_done(true);
            // One block is live at a time, but the holds of its stacks are not all read at one moment.
            assert!(most.iter().all(|live| *live.as_ref().unwrap() <= 8), "{most:?} blocks leaked");
        });
    });
}

#[test]
fn the_profilers_own_allocations_stay_out() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let (trace, file) = (folder.path().join("a.pftrace"), folder.path().join("a.pb.gz"));
        let busy =
            unnamed(Heap::exact()).register(Cpu::default()).symbolize(true).trace_file(trace);
        // The harness's main thread must have gone to sleep.
        std::thread::sleep(Duration::from_millis(100));
        let watcher = unnamed(Heap::exact()).symbolize(true).start().unwrap();
        let busy = busy.start().unwrap();
        std::thread::sleep(Duration::from_millis(60));
        busy.take().unwrap().write_pprof(&file).unwrap();
        busy.flush().unwrap();
        drop(busy.stop().unwrap());
        let profile = watcher.stop().unwrap();
        assert_eq!(profile.totals(), [0; 4], "{profile}");
    });
}

#[test]
fn a_thread_may_call_malloc_in_its_first_and_last_moments() {
    extern "C" fn last(_: *mut libc::c_void) {
        malloc(7002);
    }
    extern "C" fn first(key: *mut libc::c_void) -> *mut libc::c_void {
        malloc(7001);
        // SAFETY: the key exists, and its value is never read.
        unsafe { libc::pthread_setspecific(key.addr() as _, std::ptr::dangling()) };
        null_mut()
    }

    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let (mut key, mut thread) = (0, 0);
        // SAFETY: both IDs are writable, and each thread is joined once.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(last)), 0);
            for _ in 0..20 {
                let key = std::ptr::without_provenance_mut(key as usize);
                assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), first, key), 0);
                libc::pthread_join(thread, null_mut());
            }
        }
        let profile = recorder.stop().unwrap();
        for size in ["7001", "7002"] {
            let blocks = profile.filter(|it| it.label("bytes").unwrap().to_string() == size);
            assert_eq!(blocks.total("inuse_objects"), Some(20));
        }
    });
}
