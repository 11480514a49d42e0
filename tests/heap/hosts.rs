//! Hosts that allocate where it is awkward: under signals, locks and dying threads.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;

use stack_recorder::{Contention, Cpu, Heap, sync};

use crate::support::isolated;
use crate::{ASKS_THE_LOADER, churn, measured, measured_totals, sum, totals_with, unnamed};

/// Takes profiles for as long as threads allocate, and checks that they add up. Gives each one's CPU
/// time that has a stack.
fn take_while_churning(builder: stack_recorder::Builder, steps: usize) -> Vec<i64> {
    let recorder = builder.start().unwrap();
    let workers = [1, 2].map(|seed| thread::spawn(move || measured(|| drop(churn(seed, steps))).1));
    let mut profiles = Vec::new();
    while !workers.iter().all(|worker| worker.is_finished()) {
        profiles.push(recorder.take().unwrap());
    }
    let counted = sum(workers.map(|worker| worker.join().unwrap()));
    let last = recorder.stop().unwrap();
    assert_eq!(measured_totals(&last)[2..], [0, 0]);
    profiles.push(last);
    assert_eq!(sum(profiles.iter().map(measured_totals))[..2], counted[..2]);
    for profile in &profiles {
        let lost = profile.filter_by_frame(|frame| frame.name() == "[lost]");
        assert_eq!(lost.samples().len(), 0, "{profile}");
    }
    let with_stacks = profiles.iter().map(|all| all.filter(|sample| sample.locations().len() > 1));
    with_stacks.map(|profile| profile.total("cpu").unwrap_or(0)).collect()
}

#[test]
fn profiles_can_be_taken_while_every_allocation_is_recorded() {
    isolated(|| drop(take_while_churning(unnamed(Heap::exact()), 10_000)));
}

#[test]
fn cpu_samples_that_interrupt_allocations_tear_nothing() {
    isolated(|| {
        let cpu = Cpu::default().interval(std::time::Duration::from_millis(1));
        let mut sampled = 0;
        while sampled < 500_000_000 {
            let builder = unnamed(Heap::exact()).register(cpu.clone());
            sampled += take_while_churning(builder, 30_000).iter().sum::<i64>();
        }
    });
}

#[test]
fn the_hooks_may_interrupt_the_allocator() {
    static SIGNALS: AtomicI64 = AtomicI64::new(0);
    extern "C" fn report(_: c_int) {
        let number = SIGNALS.fetch_add(1, Relaxed) as usize;
        Heap::allocated(number + 1, 10, None);
        Heap::freed(number);
    }

    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let worker = thread::spawn(|| {
            while SIGNALS.load(Relaxed) < 300 {
                churn(1, 100);
            }
        });
        // SAFETY: the handler is safe in any context, and the thread has not been joined.
        unsafe {
            libc::signal(libc::SIGUSR1, report as *const () as usize);
            while !worker.is_finished() {
                libc::pthread_kill(
                    std::os::unix::thread::JoinHandleExt::as_pthread_t(&worker),
                    libc::SIGUSR1,
                );
                thread::sleep(std::time::Duration::from_micros(200));
            }
        }
        worker.join().unwrap();
        let signals = SIGNALS.load(Relaxed);
        assert_eq!(totals_with(&recorder.stop().unwrap(), "type"), [signals, signals * 10, 1, 10]);
    });
}

pub fn ask_the_loader_under_a_lock() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    extern "C" fn stop(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        1
    }
    let _held = LOCK.lock().unwrap();
    // SAFETY: the callback touches nothing.
    unsafe { libc::dl_iterate_phdr(Some(stop), std::ptr::null_mut()) };
}

#[test]
fn an_allocator_may_ask_the_loader_under_its_own_lock() {
    isolated(|| {
        ASKS_THE_LOADER.store(true, Relaxed);
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            // Each load has the collector list the libraries again.
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    // SAFETY: the library is glibc's own, and nothing of it is used.
                    let library =
                        unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW) };
                    assert!(!library.is_null());
                    // SAFETY: the handle is from `dlopen`, and nothing of the library is in use.
                    unsafe { libc::dlclose(library) };
                }
            });
            take_while_churning(unnamed(Heap::exact()), 10_000);
            done.store(true, Relaxed);
        });
    });
}

#[test]
fn a_threads_last_destructors_are_recorded() {
    static KEY: std::sync::OnceLock<libc::pthread_key_t> = std::sync::OnceLock::new();
    static LEFT: std::sync::Mutex<Vec<Vec<u8>>> = std::sync::Mutex::new(Vec::new());
    thread_local! {
        static ROUNDS: Cell<usize> = const { Cell::new(0) };
    }
    /// Runs once in each of glibc's four rounds.
    extern "C" fn destroy(value: *mut c_void) {
        LEFT.lock().unwrap().push(Vec::with_capacity(7001));
        if ROUNDS.replace(ROUNDS.get() + 1) < 3 {
            // SAFETY: the key exists.
            unsafe { libc::pthread_setspecific(*KEY.get().unwrap(), value) };
        }
    }

    isolated(|| {
        let recorder = unnamed(Heap::exact()).start().unwrap();
        let take = || {
            let profile = recorder.take().unwrap();
            let ours =
                profile.samples().filter(|s| s.label("bytes").unwrap().to_string() == "7001");
            sum(ours.map(|sample| sample.values().try_into().unwrap()))
        };
        let mut key = 0;
        // SAFETY: the key is writable.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destroy)) }, 0);
        KEY.set(key).unwrap();
        for _ in 0..50 {
            // SAFETY: the key exists, and its value is never read.
            let arm = move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
            assert_eq!(thread::spawn(arm).join().unwrap(), 0);
        }
        assert_eq!(take(), [200, 200 * 7001, 200, 200 * 7001]);
        // The threads' buffers are gone by now.
        assert_eq!(take(), [0, 0, 200, 200 * 7001]);
        LEFT.lock().unwrap().clear();
        assert_eq!(take(), [0; 4]);
    });
}

/// A thread's first wait makes parking_lot allocate, and with many threads grow its table.
#[test]
fn heap_and_contention_work_together_on_one_lock() {
    isolated(|| {
        let recorder = unnamed(Heap::exact()).register(Contention::exact()).start().unwrap();
        let (rows, start) = (sync::Mutex::new(Vec::new()), Barrier::new(64));
        thread::scope(|scope| {
            for _ in 0..64 {
                scope.spawn(|| {
                    start.wait();
                    let mut rows = rows.lock();
                    rows.push(measured(|| black_box(Box::new([0_u8; 100]))).0);
                    thread::sleep(std::time::Duration::from_millis(1));
                });
            }
        });
        let profile = recorder.stop().unwrap();
        assert_eq!(measured_totals(&profile), [64, 6400, 64, 6400]);
        assert!(profile.total("waits") > Some(0));
    });
}
