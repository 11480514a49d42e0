//! A global allocator that is made of the profiled locks.
#![cfg(all(target_os = "linux", not(stack_recorder_portable)))]

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stack_recorder::sync::{Condvar, Mutex, RwLock, named_mutex, named_rwlock};
use stack_recorder::{Allocator, Contention, Heap, StackRecorder};
use support::isolated;

#[global_allocator]
static ALLOCATOR: Allocator<Locking> = Allocator::new(Locking);

static BYTES: Mutex<usize> = named_mutex("bytes", 0);
static BLOCKS: RwLock<usize> = named_rwlock("blocks", 0);
static IS_BUSY: Mutex<bool> = Mutex::new(false);
static FREED: Condvar = Condvar::new();

/// Holders sleep, so that waiters have to.
static IS_SLOW: AtomicBool = AtomicBool::new(false);

fn linger() {
    if IS_SLOW.load(Relaxed) {
        std::thread::sleep(Duration::from_micros(50));
    }
}

struct Locking;

// SAFETY: the blocks are the system allocator's.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut bytes = BYTES.lock();
        *bytes += layout.size();
        linger();
        drop(bytes);

        let mut blocks = BLOCKS.write();
        *blocks += 1;
        linger();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        black_box(*BLOCKS.read());
        let mut is_busy = IS_BUSY.lock();
        FREED.wait_while(&mut is_busy, |is_busy| *is_busy);
        *is_busy = true;
        drop(is_busy);
        linger();
        *IS_BUSY.lock() = false;
        FREED.notify_all();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn an_allocator_can_sleep_on_every_lock_and_is_profiled() {
    const THREADS: usize = 40;
    isolated(|| {
        let builder = StackRecorder::builder().register(Contention::exact());
        let recorder = builder.register(Heap::exact()).symbolize(false).start().unwrap();
        let (start, theirs) = (Barrier::new(THREADS + 1), parking_lot::Mutex::new(()));
        let _held = theirs.lock();
        let before = *BYTES.lock();
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    start.wait();
                    // Each new sleeper makes parking_lot's table grow, which allocates.
                    assert!(theirs.try_lock_for(Duration::from_millis(1)).is_none());
                    (0..10).for_each(|_| drop(black_box(vec![0_u8; 1000])));
                });
            }
            IS_SLOW.store(true, Relaxed);
            start.wait();
        });
        IS_SLOW.store(false, Relaxed);
        assert!(*BYTES.lock() - before >= THREADS * 10 * 1000);

        let profile = recorder.stop().unwrap();
        let waits = profile.sample_type_index("waits").unwrap();
        let is_at = |lock: &str| {
            profile.samples().any(|sample| {
                let name = sample.label("lock").map(|name| name.to_string());
                sample.values()[waits] > 0 && name.as_deref() == Some(lock)
            })
        };
        assert!(is_at("bytes") || is_at("blocks"), "{profile}");
    });
}
