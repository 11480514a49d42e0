//! A spin lock, wrapped and with a hook of its own; and the hook by itself.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{scope, sleep, yield_now};
use std::time::{Duration, Instant};

use stack_recorder::Contention;
use stack_recorder::sync::lock_api::{self, RawMutex};
use stack_recorder::sync::{LockHook, Profiled};

use crate::support::isolated;
use crate::{Watch, assert_within_5_percent, at, builder, ms};

struct Spin(AtomicBool);

// SAFETY: the swap lets one thread in at a time.
unsafe impl RawMutex for Spin {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        while !self.try_lock() {
            yield_now();
        }
    }

    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

struct Hooked(Spin, LockHook);

// SAFETY: the inner lock decides.
unsafe impl RawMutex for Hooked {
    const INIT: Self = Self(Spin::INIT, LockHook::new());
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        if !self.try_lock() {
            let wait = self.1.wait(Some("spin"));
            self.0.lock();
            wait.acquired();
        }
    }

    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    unsafe fn unlock(&self) {
        let release = self.1.release(Some("spin"));
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() };
        release.record();
    }
}

#[inline(never)]
fn holder<G>(guard: G) {
    sleep(ms(400));
    drop(guard);
    black_box(());
}

#[inline(never)]
fn spinner<R: RawMutex>(lock: &lock_api::Mutex<R, ()>) -> Duration {
    let began = Instant::now();
    let _guard = lock.lock();
    began.elapsed()
}

fn both_sides_are_seen<R: RawMutex + Sync>(raw: R) {
    let (watch, lock) = (Watch::start(Contention::default()), lock_api::Mutex::from_raw(raw, ()));
    let waited = scope(|scope| {
        let guard = lock.lock();
        let spinner = scope.spawn(|| spinner(&lock));
        watch.await_waits(1);
        holder(guard);
        spinner.join().unwrap()
    });
    let profile = watch.stop();
    assert_within_5_percent(at(&profile, "wait", "spinner"), waited);
    assert_within_5_percent(at(&profile, "delay", "holder"), waited);
    assert!(profile.samples().all(|sample| sample.label("lock").unwrap().to_string() == "spin"));
}

#[test]
fn a_wrapped_spin_lock_is_seen() {
    isolated(|| both_sides_are_seen(Profiled::named("spin", Spin::INIT)));
}

#[test]
fn a_spin_lock_with_a_hook_is_seen() {
    isolated(|| both_sides_are_seen(Hooked::INIT));
}

#[test]
fn zeros_are_a_hook_and_it_is_idle_again_after_a_wait() {
    isolated(|| {
        let recorder = builder(Contention::exact()).symbolize(false).start().unwrap();
        let room = std::cell::UnsafeCell::new([0_u64; 4]);
        // SAFETY: zeros are a valid hook, and nothing else touches this memory while the hook is in
        // use.
        let (hook, first_word) = unsafe { (&*room.get().cast::<LockHook>(), || (*room.get())[0]) };
        let wait = hook.wait(None);
        assert!(!hook.is_idle() && first_word() != 0);
        sleep(ms(1));
        hook.release(None).record();
        wait.acquired();
        assert!(hook.is_idle() && first_word() == 0);
        assert_eq!(recorder.stop().unwrap().total("contentions"), Some(1));
    });
}

#[test]
fn a_forked_child_is_not_charged_for_its_parents_waiters() {
    isolated(|| {
        let start = || builder(Contention::exact()).symbolize(false).start().unwrap();
        let (_recorder, hook) = (start(), LockHook::new());
        let _wait = hook.wait(None);
        // SAFETY: the child runs only this library and glibc's allocator, both safe after `fork`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let recorder = start();
                hook.release(None).record();
                let is_clean = hook.is_idle() && recorder.stop().unwrap().totals() == [0; 4];
                libc::_exit(if is_clean { 0 } else { 1 });
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    });
}

/// The waits are made with the hook alone, and each is timed from outside and from inside.
#[test]
fn short_waits_are_sampled_without_bias() {
    const WAITS: usize = 20_000;
    const THRESHOLD: Duration = Duration::from_micros(200);

    isolated(|| {
        let builder = builder(Contention::with_threshold(THRESHOLD)).symbolize(false);
        let (recorder, hook) = (builder.raw_samples(2 * WAITS).start().unwrap(), LockHook::new());
        let (mut least, mut most, mut count_variance) = (0.0, 0.0, 0.0);
        for number in 0..WAITS {
            let (outside, wait, inside) = (Instant::now(), hook.wait(None), Instant::now());
            while inside.elapsed() < Duration::from_micros([5, 25][number % 2]) {
                spin_loop();
            }
            let length = inside.elapsed();
            drop(wait);
            most += outside.elapsed().as_nanos() as f64;
            least += length.as_nanos() as f64;
            count_variance += (THRESHOLD.div_duration_f64(length) - 1.0).max(0.0) + 0.25;
            hook.release(None).record();
        }
        let profile = recorder.stop().unwrap();

        let kept = profile.raw_samples().filter(|raw| raw.kind() == "lock_wait").count();
        assert!(kept < WAITS / 4, "{kept} waits were kept");
        let time_error = 4.0 * (most * THRESHOLD.as_nanos() as f64).sqrt();
        for (count, time) in [("waits", "wait"), ("contentions", "delay")] {
            let [count, time] = [count, time].map(|of| profile.total(of).unwrap() as f64);
            assert!((count - WAITS as f64).abs() < 4.0 * count_variance.sqrt(), "{count} waits");
            let bounds = least - time_error..most + time_error;
            assert!(bounds.contains(&time), "{time} is not in {bounds:?}");
        }
    });
}
