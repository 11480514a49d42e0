//! Where time goes while threads wait for a processor.

use std::ops::Range;
use std::sync::Mutex;

use stack_recorder::{LabelValue, Wall};

use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

/// Confines the calling thread to the first processor that the process may use.
fn pin_to_first_cpu() {
    // SAFETY: zeros are a valid set, which is writable and has the size that is given.
    unsafe {
        let (mut allowed, mut first) = (std::mem::zeroed(), std::mem::zeroed());
        let size = size_of::<libc::cpu_set_t>();
        libc::sched_getaffinity(0, size, &mut allowed);
        libc::CPU_SET((0..).find(|&cpu| libc::CPU_ISSET(cpu, &allowed)).unwrap(), &mut first);
        assert_eq!(libc::sched_setaffinity(0, size, &first), 0);
    }
}

/// What the step is.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Work,
    /// The thread then has only a few CPU samples, and each takes a lump of the time for which it was
    /// preempted. So that time may be anywhere.
    Wait,
}

/// As [`check_shares`], while the thread waits behind busy ones whenever it wakes.
fn check_behind_busy_threads(
    name: &str,
    step: (Step, impl Fn() + Send + 'static),
    error: Range<f64>,
) {
    let _busy = [(); 2].map(|()| Hot::after("busy", pin_to_first_cpu));
    check_shares(name, step, error);
}

/// Runs [`nap`] and the step in turn, and checks the time of each. `error` is how far the step's time
/// may be from the truth, as a part of the whole.
fn check_shares(name: &str, (sort, step): (Step, impl Fn() + Send + 'static), error: Range<f64>) {
    let recorder = recorder_of(Wall::default().interval(ms(4))).start().unwrap();
    let (worker, _) = spawn("worker", move || {
        pin_to_first_cpu();
        // SAFETY: the parameters are readable. A batch thread preempts nobody as it wakes.
        unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
        let (mut stepping, began) = (Duration::ZERO, Instant::now());
        while began.elapsed() < ms(4000) {
            nap();
            let step_began = Instant::now();
            step();
            stepping += step_began.elapsed();
        }
        (stepping.as_secs_f64(), began.elapsed().as_secs_f64())
    });
    let (stepping, whole) = worker.join().unwrap();
    let profile = recorder.stop().unwrap().filter_by_thread("worker");
    let running = Some(LabelValue::Text("running"));
    let profile = profile.filter(|sample| sort == Step::Work || sample.label("state") != running);
    let anywhere = (whole - seconds(&profile, "wall")).max(0.0);
    // If its time after each wake-up counted as running, that would be nine tenths.
    assert!(anywhere < 0.5 * whole, "{anywhere:.3} s of {whole:.3} are not in a wait");
    let wall = |frame| seconds(&inside(&profile, frame), "wall");
    for (what, least) in [(name, wall(name)), ("all but the nap", whole - anywhere - wall("::nap"))]
    {
        let is_near = least - stepping < error.end * whole
            && least + anywhere - stepping > error.start * whole;
        assert!(
            is_near,
            "{what}: {least:.3} s and up to {anywhere:.3} more of {whole:.3}, but measured {stepping:.3}"
        );
    }
    assert_near("[not sampled]", wall("[not sampled]"), 0.0, -error.start * whole);
}

#[inline(never)]
fn nap() {
    thread::sleep(ms(1));
    black_box(line!());
}

#[test]
fn waiting_for_a_core_after_a_short_lock_wait_goes_to_that_wait() {
    static LOCK: Mutex<()> = Mutex::new(());
    #[inline(never)]
    fn take_lock() {
        drop(LOCK.lock());
        black_box(line!());
    }
    isolated(|| {
        spawn("holder", || {
            loop {
                let held = LOCK.lock();
                thread::sleep(Duration::from_micros(300));
                drop(held);
                thread::sleep(Duration::from_micros(100));
            }
        });
        // This wait begins as soon as the thread has the processor. When other programs keep every
        // processor busy too, it is overstated, as "Accuracy" in docs/time.md says.
        check_behind_busy_threads("::take_lock", (Step::Wait, take_lock), -0.1..0.2);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_wait_too_short_ever_to_be_seen_gets_the_time_after_it() {
    #[inline(never)]
    fn blink() {
        let time = libc::timespec { tv_sec: 0, tv_nsec: 5_000 };
        // SAFETY: the time is readable, and the rest is not asked for.
        unsafe {
            libc::prctl(libc::PR_SET_TIMERSLACK, 1);
            libc::nanosleep(&time, std::ptr::null_mut());
        }
        black_box(line!());
    }
    isolated(|| check_behind_busy_threads("::blink", (Step::Wait, blink), -0.15..0.15));
}

#[test]
fn being_preempted_goes_to_the_code_that_was_running() {
    #[inline(never)]
    fn compute() {
        burn(ms(15));
        black_box(line!());
    }
    isolated(|| check_behind_busy_threads("::compute", (Step::Work, compute), -0.1..0.1));
}

#[test]
fn a_sampler_that_shares_the_processor_does_not_wait_for_the_thread_to_block() {
    #[inline(never)]
    fn compute() {
        burn(ms(1));
        black_box(line!());
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    if status.contains("Seccomp:\t2") {
        return eprintln!(
            "skipped: under a seccomp filter the sampler leaves its time slice alone"
        );
    }
    isolated(|| {
        // The sampler's thread inherits this.
        pin_to_first_cpu();
        check_shares("::compute", (Step::Work, compute), -0.15..0.15);
    });
}

#[test]
fn an_old_sample_in_the_caller_does_not_take_the_time_of_later_waits() {
    #[inline(never)]
    fn nap(length: Duration) {
        thread::sleep(length);
        black_box(line!());
    }
    #[inline(never)]
    fn work_and_then_nap() -> f64 {
        // This makes no call, even unoptimized, so that the last CPU sample has its leaf here.
        let mut left = 20_000_000u64;
        while left > 0 {
            // SAFETY: it is an empty instruction, which keeps the loop from being removed.
            unsafe { std::arch::asm!("") };
            left -= 1;
        }
        // The sample is outdated once the thread has been seen blocked. With short naps alone, how
        // soon that happens depends on the machine's load, so the first nap lasts four intervals.
        let (began, mut length) = (Instant::now(), ms(80));
        while began.elapsed() < ms(380) {
            nap(std::mem::replace(&mut length, ms(1)));
        }
        began.elapsed().as_secs_f64()
    }
    isolated(|| {
        let _busy = [(); 2].map(|()| Hot::after("busy", pin_to_first_cpu));
        // With this interval, many naps pass before the next CPU sample.
        let recorder = recorder_of(Wall::default().interval(ms(20))).start().unwrap();
        let (worker, _) = spawn("worker", || {
            pin_to_first_cpu();
            // SAFETY: the parameters are readable.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
            (0..10).map(|_| work_and_then_nap()).sum::<f64>()
        });
        let napping = worker.join().unwrap();
        let profile = recorder.stop().unwrap().filter_by_thread("worker");
        let queued = inside(&profile, "[waiting for a core]");
        let misplaced = seconds(&queued, "wall") - seconds(&inside(&queued, "::nap"), "wall");
        assert_near("outside the nap", misplaced, 0.0, 0.04 * napping);
    });
}
