//! A thread's first record, in the places where most code may not run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use stack_recorder::{Labels, Stack};

use super::*;
use crate::support::isolated;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static RECORD_ALLOCATIONS: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        if RECORD_ALLOCATIONS.get() {
            EVENTS.record([1, layout.size() as i64]);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn on_new_thread(body: impl FnOnce() + Send + 'static) {
    std::thread::spawn(body).join().unwrap();
}

static WAY: AtomicUsize = AtomicUsize::new(0);
const WAYS: [fn(*mut c_void); 7] = [
    |_| EVENTS.record([1, 1]),
    // SAFETY: this is the handler's own context.
    |context| unsafe { EVENTS.record_interrupted(context, [1, 1]) },
    |_| EVENTS.record_at(&Stack::capture(), [1, 1]),
    |_| {
        EVENTS
            .sample([1, 1])
            .unwrap()
            .labels(&[("in", "handler".into())])
            .record_with(&&b"data"[..])
    },
    |_| drop(EVENTS.time()),
    |_| std::mem::forget(EVENTS.hold([1, 1])),
    |_| EVENTS.hold_keyed(7, [1, 1]),
];

extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    WAYS[WAY.load(Relaxed)](context);
}

#[inline(never)]
fn interrupted() {
    let before = ALLOCATIONS.get();
    // SAFETY: `errno` is this thread's own.
    let errno = unsafe { &mut *libc::__errno_location() };
    *errno = 4242;
    raise(libc::SIGUSR1);
    assert_eq!((ALLOCATIONS.get(), *black_box(errno)), (before, 4242));
}

#[test]
fn in_a_handler_on_the_alternate_stack_of_std() {
    isolated(|| {
        handle(libc::SIGUSR1, on_signal);
        let recorder = unnamed().symbolize(true).raw_samples(10).start().unwrap();
        for way in 0..WAYS.len() {
            WAY.store(way, Relaxed);
            on_new_thread(interrupted);
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.total("events"), Some(WAYS.len() as i64));
        for sample in profile.samples() {
            assert!(
                sample.frames().any(|frame| frame.name().ends_with("::interrupted")),
                "{sample:?}"
            );
        }
    });
}

#[test]
fn a_first_record_uses_little_stack() {
    /// What is left of 8 KiB beside the largest signal frame without AMX, which is 3.5 KiB.
    const LIMIT: usize = if cfg!(unoptimized) { 4400 } else { 2048 };
    static HANDLER_AT: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn measure(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        HANDLER_AT.store(&raw const context as usize, Relaxed);
        WAYS[WAY.load(Relaxed)](context);
    }
    let used = |way| {
        WAY.store(way, Relaxed);
        let mut painted = vec![0xa5_u8; 64 << 10];
        let base = painted.as_mut_ptr() as usize;
        on_new_thread(move || {
            let stack = libc::stack_t { ss_sp: base as _, ss_flags: 0, ss_size: 64 << 10 };
            // SAFETY: the memory outlives this thread.
            assert_eq!(unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) }, 0);
            raise(libc::SIGUSR1);
        });
        HANDLER_AT.load(Relaxed) - base - painted.iter().position(|&byte| byte != 0xa5).unwrap()
    };
    isolated(|| {
        handle(libc::SIGUSR1, measure);
        let _recorder = unnamed().raw_samples(10).start().unwrap();
        let used: Vec<usize> = (0..WAYS.len()).map(used).collect();
        println!("bytes of stack: {used:?}");
        assert!(used.iter().all(|&bytes| bytes <= LIMIT), "{used:?} against {LIMIT}");
    });
}

#[test]
fn in_the_global_allocator() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        on_new_thread(|| {
            let before = ALLOCATIONS.get();
            RECORD_ALLOCATIONS.set(true);
            (0..1000)
                .for_each(|path| along(path, 10, &mut || drop(black_box(Box::new([0_u8; 24])))));
            RECORD_ALLOCATIONS.set(false);
            assert_eq!(ALLOCATIONS.get() - before, 1000);
        });
        assert_eq!(recorder.stop().unwrap().totals(), [1000, 24_000]);
    });
}

#[test]
fn in_every_round_of_thread_local_destructors() {
    static KEY: AtomicUsize = AtomicUsize::new(0);

    struct RecordsOnDrop;
    impl Drop for RecordsOnDrop {
        fn drop(&mut self) {
            EVENTS.record([1, 100]);
        }
    }
    thread_local!(static LOCAL: RecordsOnDrop = const { RecordsOnDrop });

    /// Sets its key again each time, and records only in the last round that glibc runs.
    extern "C" fn destructor(round: *mut c_void) {
        if round as usize == 4 {
            return EVENTS.record([1, 1]);
        }
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed) as _, round.wrapping_byte_add(1)) };
    }
    isolated(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
        KEY.store(key as usize, Relaxed);
        let recorder = unnamed().start().unwrap();
        for _ in 0..20 {
            on_new_thread(|| LOCAL.with(|_| ()));
            on_new_thread(|| destructor(std::ptr::null_mut()));
        }
        assert_eq!(recorder.stop().unwrap().totals(), [40, 2020]);
    });
}

#[test]
fn a_forked_child_starts_from_nothing() {
    let in_child = |inherited: &StackRecorder| {
        EVENTS.record([1, 1]);
        assert!(inherited.take().unwrap_err().to_string().contains("parent process"));
        let recorder = unnamed().start().unwrap();
        EVENTS.record([1, 1000]);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [1, 1000]);
        assert_eq!(by_label(&profile, "side"), map([("forked", 1000)]));
    };
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let (_scope, _held) = (Labels::new().with("side", "forked").enter(), EVENTS.hold([0, 5]));
        EVENTS.hold_keyed(1, [0, 5]);
        let done = AtomicBool::new(false);
        let recorded = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                (0..).take_while(|_| !done.load(Relaxed)).map(|_| EVENTS.record([1, 0])).count()
            });
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    recorder.snapshot().unwrap();
                }
            });
            let statuses = [(); 30].map(|()| {
                EVENTS.record([1, 0]);
                // SAFETY: glibc's allocator works in the child, which leaves through `_exit`.
                unsafe {
                    let (child, mut status) = (libc::fork(), 0);
                    if child == 0 {
                        libc::alarm(60);
                        let outcome =
                            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                                in_child(&recorder)
                            }));
                        libc::_exit(outcome.is_err().into());
                    }
                    libc::waitpid(child, &mut status, 0);
                    status
                }
            });
            done.store(true, Relaxed);
            assert_eq!(statuses, [0; 30]);
            writer.join().unwrap() as i64
        });
        assert_eq!(recorder.stop().unwrap().totals(), [recorded + 30, 10]);
    });
}

#[test]
#[ignore = "needs root, for PID namespaces"]
fn a_child_with_its_parents_process_id_starts_from_nothing_too() {
    fn as_number_one(body: impl FnOnce()) {
        // SAFETY: glibc's allocator works in the child, which leaves through `_exit`.
        unsafe {
            assert_eq!(libc::unshare(libc::CLONE_NEWPID), 0);
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
                libc::_exit(outcome.is_err().into());
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    }
    isolated(|| {
        as_number_one(|| {
            let inherited = unnamed().start().unwrap();
            EVENTS.record([1, 1]);
            as_number_one(|| {
                assert!(inherited.take().unwrap_err().to_string().contains("parent process"));
                let recorder = unnamed().start().unwrap();
                EVENTS.record([1, 1000]);
                assert_eq!(recorder.stop().unwrap().totals(), [1, 1000]);
            });
        });
    });
}

/// The standard library starts and ends its threads under a lock, which a fork can catch held.
#[test]
fn a_child_forked_while_threads_come_and_go_can_start_a_recorder() {
    isolated(|| {
        for _ in 0..2 {
            std::thread::spawn(|| {
                loop {
                    std::thread::spawn(|| ()).join().unwrap();
                }
            });
        }
        for round in 0..300 {
            // SAFETY: the child uses only this library and the allocator, and never returns.
            let status = unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(30);
                    libc::_exit(unnamed().start().is_err().into());
                }
                libc::waitpid(child, &mut status, 0);
                status
            };
            assert_eq!(status, 0, "in round {round}");
        }
    });
}
