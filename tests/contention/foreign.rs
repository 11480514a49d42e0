//! The locks of the standard library and of parking_lot, which have no hook.

use std::hint::black_box;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{Scope, scope};
use std::time::Instant;

use stack_recorder::Source;
use stack_recorder::sync::{FairMutex, LockHook};

use super::*;
use crate::check::assert_as_played;
use crate::play::{await_sleep, status_file};
use crate::support::isolated;

/// Starts a thread, and returns once it sleeps.
fn spawn_sleeper<'scope>(threads: &'scope Scope<'scope, '_>, work: impl FnOnce() + Send + 'scope) {
    let (sender, receiver) = mpsc::channel();
    threads.spawn(move || {
        sender.send(status_file()).unwrap();
        work();
    });
    await_sleep(&receiver.recv().unwrap());
}

#[track_caller]
fn assert_between(recorded: i64, least: Duration, most: Duration) {
    let recorded = Duration::from_nanos(recorded as u64);
    assert!((least..=most).contains(&recorded), "{recorded:?} is not from {least:?} to {most:?}");
}

#[test]
fn each_holder_and_waiter_gets_what_it_measured_and_idle_threads_get_nothing() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("locks.pftrace");
        let recorder = builder(Contention::default()).trace_file(&trace).start().unwrap();
        let lines = crate::scenes::play();
        let profile = recorder.stop().unwrap();
        assert_as_played(&profile, &lines);
        assert_eq!(profile.warnings(), [""; 0]);
        assert_as_played(&Profile::read(trace).unwrap(), &lines);
    });
}

#[test]
fn a_busy_runtime_and_idle_channels_are_no_contention_even_before_symbolization() {
    isolated(|| {
        let recorder = builder(Contention::exact()).symbolize(false).start().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build();
        let runtime = runtime.unwrap();
        let began = Instant::now();
        scope(|threads| {
            threads.spawn(crate::scenes::idle::play);
            runtime.block_on(async {
                while began.elapsed() < ms(400) {
                    let tasks = [0, 1, 2].map(|time| tokio::spawn(tokio::time::sleep(ms(time))));
                    tokio::task::spawn_blocking(|| ()).await.unwrap();
                    for task in tasks {
                        task.await.unwrap();
                    }
                }
            });
        });
        drop(runtime);
        // The threads slept for six seconds in all. What is left is on the runtime's own locks.
        let profile = recorder.stop().unwrap();
        assert_between(profile.total("wait").unwrap(), ms(0), began.elapsed() / 2);
    });
}

#[inline(never)]
fn stuck(lock: &Mutex<()>) {
    drop(black_box(lock.lock()));
}

#[test]
fn a_wait_that_is_still_going_on_shows_and_may_outlast_the_recorder() {
    isolated(|| {
        let (lock, recorder) = (Mutex::new(()), builder(Contention::default()).start().unwrap());
        let (guard, began) = (lock.lock(), Instant::now());
        scope(|threads| {
            spawn_sleeper(threads, || stuck(&lock));
            sleep(ms(100));
            let profile = recorder.stop().unwrap();
            drop(guard);
            assert_between(at(&profile, "wait", "stuck"), ms(100), began.elapsed());
            assert_eq!((at(&profile, "waits", "stuck"), profile.total("delay")), (1, Some(0)));
        });
    });
}

#[test]
fn with_rebinding_off_only_locks_with_a_hook_are_seen() {
    isolated(|| {
        let recorder = builder(Contention::default().rebind(false)).start().unwrap();
        let (foreign, own) = (Mutex::new(()), stack_recorder::sync::Mutex::new(()));
        scope(|threads| {
            let _guards = (foreign.lock(), own.lock());
            spawn_sleeper(threads, || stuck(&foreign));
            spawn_sleeper(threads, || drop(own.lock()));
        });
        let profile = recorder.stop().unwrap();
        assert_eq!((at(&profile, "waits", "stuck"), profile.total("waits")), (0, Some(1)));
    });
}

#[test]
fn a_recorder_of_the_subscriptions_alone_sees_foreign_locks_too() {
    isolated(|| {
        let subscriptions = Contention::default().subscriptions().into_iter();
        let recorder =
            subscriptions.fold(StackRecorder::builder(), Builder::register).start().unwrap();
        let lock = Mutex::new(());
        scope(|threads| slow(lock.lock(), || spawn_sleeper(threads, || stuck(&lock))));
        assert!(at(&recorder.stop().unwrap(), "delay", "slow") >= 200_000_000);
    });
}

#[test]
fn a_foreign_lock_inside_one_with_a_hook_is_counted_once() {
    isolated(|| {
        let recorder = builder(Contention::exact()).start().unwrap();
        let (fair, hook, inner) = (FairMutex::new(()), LockHook::new(), Mutex::new(()));
        scope(|threads| {
            let guards = (fair.lock(), inner.lock());
            spawn_sleeper(threads, || drop(fair.lock()));
            spawn_sleeper(threads, || {
                let wait = hook.wait(None);
                let _guard = inner.lock();
                wait.acquired();
            });
            let release = hook.release(None);
            drop(guards);
            release.record();
        });
        let profile = recorder.stop().unwrap();
        assert_eq!(["waits", "contentions"].map(|of| profile.total(of)), [Some(2); 2], "{profile}");
    });
}

#[inline(never)]
fn slow<T>(guard: T, meanwhile: impl FnOnce()) {
    meanwhile();
    sleep(ms(200));
    drop(guard);
    black_box(());
}

#[test]
fn a_thread_that_overtakes_the_sleepers_is_not_charged_for_the_slow_holder() {
    isolated(|| {
        let recorder = builder(Contention::default()).start().unwrap();
        let (lock, is_done) = (parking_lot::Mutex::new(()), AtomicBool::new(false));
        scope(|threads| {
            slow(lock.lock(), || {
                (0..4).for_each(|_| spawn_sleeper(threads, || drop(lock.lock())));
                threads.spawn(|| {
                    while !is_done.load(Relaxed) {
                        drop(lock.try_lock());
                    }
                });
            });
            sleep(ms(20));
            is_done.store(true, Relaxed);
        });
        let profile = recorder.stop().unwrap();
        assert!(at(&profile, "delay", "slow") >= 4 * 200_000_000, "{profile}");
        assert_sides_agree(&profile);
    });
}

#[test]
fn a_holder_is_charged_when_it_wakes_a_thread_that_a_condvar_moved_to_its_mutex() {
    isolated(|| {
        let recorder = builder(Contention::default()).start().unwrap();
        let (lock, condvar) = (parking_lot::Mutex::new(()), parking_lot::Condvar::new());
        scope(|threads| {
            spawn_sleeper(threads, || condvar.wait(&mut lock.lock()));
            slow(lock.lock(), || {
                condvar.notify_one();
                spawn_sleeper(threads, || drop(lock.lock()));
            });
        });
        let profile = recorder.stop().unwrap();
        assert!(at(&profile, "delay", "slow") >= 200_000_000, "{profile}");
    });
}

#[test]
fn a_holder_that_wakes_nobody_after_a_timeout_is_not_mistaken_for_the_next() {
    isolated(|| {
        let recorder = builder(Contention::default()).start().unwrap();
        let lock = parking_lot::Mutex::new(());
        let guard = lock.lock();
        scope(|threads| _ = threads.spawn(|| assert!(lock.try_lock_for(ms(600)).is_none())));
        drop(guard);
        let began = Instant::now();
        scope(|threads| slow(lock.lock(), || spawn_sleeper(threads, || drop(lock.lock()))));
        let (lasted, profile) = (began.elapsed(), recorder.stop().unwrap());
        assert_between(at(&profile, "delay", "slow"), ms(200), lasted);
        assert!(at(&profile, "delay", "[holder not seen]") > 300_000_000, "{profile}");
        assert_sides_agree(&profile);
    });
}

#[test]
fn signals_that_interrupt_a_sleep_do_not_split_its_wait() {
    extern "C" fn ignore(_: i32) {}
    isolated(|| {
        // SAFETY: zeros are an action without `SA_RESTART`, and the handler does nothing.
        unsafe {
            let mut action = std::mem::zeroed::<libc::sigaction>();
            action.sa_sigaction = ignore as *const () as usize;
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        }
        let watch = Watch::start(Contention::default());
        let lock = Arc::new(Mutex::new(()));
        let (guard, shared) = (lock.lock(), lock.clone());
        let waiter = std::thread::spawn(move || stuck(&shared));
        slow(guard, || {
            watch.await_waits(1);
            for _ in 0..5 {
                // SAFETY: the thread has not been joined.
                unsafe { libc::pthread_kill(waiter.as_pthread_t() as _, libc::SIGUSR1) };
                sleep(ms(10));
            }
        });
        waiter.join().unwrap();
        let profile = watch.stop();
        assert_eq!([at(&profile, "waits", "stuck"), at(&profile, "contentions", "slow")], [1, 1]);
        assert_sides_agree(&profile);
    });
}

#[test]
fn locks_are_told_from_condvars_however_short_the_stacks_are() {
    isolated(|| {
        let recorder = builder(Contention::default()).max_depth(1).start().unwrap();
        crate::scenes::idle::play();
        assert_between(recorder.take().unwrap().total("wait").unwrap(), ms(0), ms(300));
        let lock = parking_lot::Mutex::new(());
        scope(|threads| slow(lock.lock(), || spawn_sleeper(threads, || drop(lock.lock()))));
        let profile = recorder.stop().unwrap();
        assert!(profile.total("delay") >= Some(200_000_000), "{profile}");
        assert_eq!(at(&profile, "delay", "[lock or condition variable]"), 0);
    });
}

#[test]
fn the_unlock_of_a_one_byte_mutex_is_not_taken_for_its_neighbours() {
    #[repr(align(8))]
    struct Pair([parking_lot::Mutex<()>; 2]);
    isolated(|| {
        let recorder = builder(Contention::default()).start().unwrap();
        let (Pair([first, second]), condvar) =
            (&Pair(Default::default()), parking_lot::Condvar::new());
        scope(|threads| {
            spawn_sleeper(threads, || condvar.wait(&mut second.lock()));
            slow(first.lock(), || {
                spawn_sleeper(threads, || drop(first.lock()));
                sleep(ms(200));
                let _guard = second.lock();
                condvar.notify_one();
            });
        });
        let profile = recorder.stop().unwrap();
        assert!(at(&profile, "delay", "slow") >= 400_000_000, "{profile}");
    });
}

#[test]
fn a_signal_handler_that_waits_and_wakes_fits_on_the_alternate_stack_of_std() {
    /// What is left of 8 KiB beside the largest signal frame without AMX.
    const LIMIT: usize = 4400;
    static LOCK: Mutex<()> = Mutex::new(());
    static HANDLER_AT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handler(signal: i32) {
        HANDLER_AT.store(&raw const signal as usize, Relaxed);
        drop(LOCK.lock());
    }
    isolated(|| {
        let _recorder = builder(Contention::exact()).raw_samples(10).start().unwrap();
        let mut painted = vec![0xa5_u8; 64 << 10];
        let base = painted.as_mut_ptr() as usize;
        scope(|threads| {
            let _guard = LOCK.lock();
            // SAFETY: the stack outlives the thread, and the handler interrupts only `raise`.
            spawn_sleeper(threads, || unsafe {
                let stack = libc::stack_t { ss_sp: base as _, ss_flags: 0, ss_size: 64 << 10 };
                let mut action = std::mem::zeroed::<libc::sigaction>();
                (action.sa_sigaction, action.sa_flags) =
                    (handler as *const () as _, libc::SA_ONSTACK);
                libc::sigaltstack(&stack, std::ptr::null_mut());
                libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
                libc::raise(libc::SIGUSR1);
            });
            spawn_sleeper(threads, || stuck(&LOCK));
        });
        let used =
            HANDLER_AT.load(Relaxed) - base - painted.iter().position(|&it| it != 0xa5).unwrap();
        assert!(used <= LIMIT, "{used} bytes");
    });
}

#[test]
fn other_system_calls_keep_their_arguments_results_and_errno() {
    isolated(|| {
        let _recorder = builder(Contention::default()).start().unwrap();
        let (word, errno) = (7_u32, || std::io::Error::last_os_error().raw_os_error());
        let sleep_on = |word: *const u32, operation: i32, value: u32, bitset: i32| {
            let operation = operation | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: the kernel checks the word's address, and finds another value or none there.
            let result = unsafe {
                libc::syscall(libc::SYS_futex, word, operation, value, 0_usize, 0_usize, bitset)
            };
            (result, errno())
        };
        assert_eq!(sleep_on(&word, libc::FUTEX_WAIT_BITSET, 2, -1), (-1, Some(libc::EAGAIN)));
        assert_eq!(sleep_on(&word, libc::FUTEX_WAIT_BITSET, 7, 0), (-1, Some(libc::EINVAL)));
        assert_eq!(sleep_on(64 as _, libc::FUTEX_WAIT, 1, 0), (-1, Some(libc::EFAULT)));
        // SAFETY: the call has no arguments.
        assert_eq!(unsafe { libc::syscall(libc::SYS_getpid) } as u32, std::process::id());
    });
}
