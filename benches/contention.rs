//! The profiled locks beside parking_lot's, and other people's locks with a recorder and without: alone,
//! and fought over.

mod measure;

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use measure::{heading, interleaved, is_wanted, nanoseconds_each, process_cpu};
use stack_recorder::sync::{self, lock_api};
use stack_recorder::{Contention, StackRecorder};

/// Keeps a lock and its data off the cache lines of anything else.
#[repr(align(128))]
struct Alone<T>(T);

#[inline(never)]
fn alone(mut lock_and_unlock: impl FnMut()) -> f64 {
    nanoseconds_each(1_000_000, |_| lock_and_unlock())
}

fn mutex<R: lock_api::RawMutex>() -> f64 {
    let lock = Alone(lock_api::Mutex::<R, u64>::new(0));
    let lock = black_box(&lock.0);
    alone(|| *lock.lock() += 1)
}

fn read<R: lock_api::RawRwLock>() -> f64 {
    let lock = Alone(lock_api::RwLock::<R, u64>::new(0));
    let lock = black_box(&lock.0);
    alone(|| _ = black_box(*lock.read()))
}

fn write<R: lock_api::RawRwLock>() -> f64 {
    let lock = Alone(lock_api::RwLock::<R, u64>::new(0));
    let lock = black_box(&lock.0);
    alone(|| *lock.write() += 1)
}

fn uncontended(recorder: &str) {
    type Case = fn() -> f64;
    let cases: [(&str, Case, Case); 3] = [
        ("Mutex", mutex::<sync::RawMutex>, mutex::<parking_lot::RawMutex>),
        ("RwLock, read", read::<sync::RawRwLock>, read::<parking_lot::RawRwLock>),
        ("RwLock, write", write::<sync::RawRwLock>, write::<parking_lot::RawRwLock>),
    ];
    for (case, mut ours, mut peer) in cases {
        let [ours, peer] = interleaved(21, [&mut ours, &mut peer]);
        println!("| {case} | {recorder} | {ours:.2} | {peer:.2} | {:.2} |", ours / peer);
    }
}

/// A chain of dependent steps, each of about a nanosecond.
#[inline(always)]
fn work(mut value: u64, steps: u32) -> u64 {
    for _ in 0..steps {
        value = value.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(7);
    }
    value
}

/// Millions of critical sections a second, with `steps` of work both inside the lock and outside it.
/// The seconds are the wall clock's, or with `-- contended cpu`, for a busy machine, the process's.
fn throughput(threads: usize, steps: u32, locked: impl Fn(u64) + Sync) -> f64 {
    let (stop, start) = (Alone(AtomicBool::new(false)), Barrier::new(threads + 1));
    let run = || {
        let (mut count, mut own) = (0_u64, 1);
        start.wait();
        while !stop.0.load(Relaxed) {
            locked(count);
            own = black_box(work(own, steps));
            count += 1;
        }
        count
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        start.wait();
        let (began, cpu_before) = (Instant::now(), process_cpu());
        std::thread::sleep(Duration::from_millis(50));
        stop.0.store(true, Relaxed);
        let count: u64 = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
        let by_cpu = std::env::args().any(|word| word == "cpu");
        let seconds =
            if by_cpu { process_cpu() - cpu_before } else { began.elapsed().as_secs_f64() };
        count as f64 / seconds / 1e6
    })
}

fn contended_mutex<R: lock_api::RawMutex + Sync>(threads: usize, steps: u32) -> f64 {
    let lock = Alone(lock_api::Mutex::<R, u64>::new(1));
    throughput(threads, steps, |_| {
        let mut value = lock.0.lock();
        *value = work(*value, steps);
    })
}

fn contended_write<R: lock_api::RawRwLock + Sync>(threads: usize, steps: u32) -> f64 {
    let lock = Alone(lock_api::RwLock::<R, u64>::new(1));
    throughput(threads, steps, |_| {
        let mut value = lock.0.write();
        *value = work(*value, steps);
    })
}

/// One section in ten writes.
fn contended_mix<R: lock_api::RawRwLock + Sync>(threads: usize, steps: u32) -> f64 {
    let lock = Alone(lock_api::RwLock::<R, u64>::new(1));
    throughput(threads, steps, |count| {
        if count % 10 == 0 {
            let mut value = lock.0.write();
            *value = work(*value, steps);
        } else {
            let value = lock.0.read();
            black_box(work(*value, steps));
        }
    })
}

fn contended(recorder: &str) {
    type Case = fn(usize, u32) -> f64;
    let locks: [(&str, Case, Case); 3] = [
        ("Mutex", contended_mutex::<sync::RawMutex>, contended_mutex::<parking_lot::RawMutex>),
        (
            "RwLock, write",
            contended_write::<sync::RawRwLock>,
            contended_write::<parking_lot::RawRwLock>,
        ),
        (
            "RwLock, mixed",
            contended_mix::<sync::RawRwLock>,
            contended_mix::<parking_lot::RawRwLock>,
        ),
    ];
    let title = format!("Contended, recorder {recorder}");
    heading(&[&title, "Threads", "Steps", "Ours, M/s", "parking_lot, M/s", "Ratio"]);
    for (lock, ours, peer) in locks {
        for (threads, steps) in [2, 8].into_iter().flat_map(|n| [(n, 1), (n, 100), (n, 1000)]) {
            let [ours, peer] =
                interleaved(21, [&mut || ours(threads, steps), &mut || peer(threads, steps)]);
            let ratio = ours / peer;
            let figures = format!("{ours:.2} | {peer:.2} | {ratio:.2}");
            println!("| {lock} | {threads} | {steps} | {figures} |");
        }
    }
}

fn start() -> StackRecorder {
    StackRecorder::builder().register(Contention::default()).symbolize(false).start().unwrap()
}

/// A measurement with a recorder running, and without.
fn on_and_off(measure: impl Fn() -> f64) -> String {
    let mut recorded = || {
        let _recorder = start();
        measure()
    };
    let [on, off] = interleaved(21, [&mut recorded, &mut || measure()]);
    format!("{on:.2} | {off:.2} | {:.2}", on / off)
}

fn contended_std(threads: usize, steps: u32) -> f64 {
    let lock = Alone(std::sync::Mutex::new(1));
    throughput(threads, steps, |_| {
        let mut value = lock.0.lock().unwrap();
        *value = work(*value, steps);
    })
}

/// Makes a call that is for no lock. It is not inlined, so that it reads the slot anew.
#[cfg(target_os = "linux")]
#[inline(never)]
fn system_call(number: libc::c_long) {
    static WORD: u32 = 0;
    // SAFETY: both calls that the benchmark makes change nothing, since nobody sleeps on the word.
    unsafe { libc::syscall(number, &WORD, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1) };
}

fn foreign() {
    heading(&["Not contended", "Recorder on, ns", "Off, ns", "Ratio"]);
    let lock = Alone(std::sync::Mutex::new(0_u64));
    let lock = black_box(&lock.0);
    println!("| std's Mutex | {} |", on_and_off(|| alone(|| *lock.lock().unwrap() += 1)));
    println!("| parking_lot's Mutex | {} |", on_and_off(mutex::<parking_lot::RawMutex>));
    #[cfg(target_os = "linux")]
    for (name, number) in [("getpid", libc::SYS_getpid), ("a wake of nobody", libc::SYS_futex)] {
        let figures = on_and_off(|| nanoseconds_each(100_000, |_| system_call(number)));
        println!("| `syscall`: {name} | {figures} |");
    }

    heading(&["Contended", "Threads", "Steps", "Recorder on, M/s", "Off, M/s", "Ratio"]);
    type Case = fn(usize, u32) -> f64;
    let locks: [(&str, Case); 2] = [
        ("std's Mutex", contended_std),
        ("parking_lot's", contended_mutex::<parking_lot::RawMutex>),
    ];
    for (lock, case) in locks {
        for (threads, steps) in [2, 8].into_iter().flat_map(|n| [(n, 1), (n, 100), (n, 1000)]) {
            println!("| {lock} | {threads} | {steps} | {} |", on_and_off(|| case(threads, steps)));
        }
    }
}

fn main() {
    if is_wanted("foreign") {
        foreign();
    }
    if is_wanted("uncontended") {
        heading(&["Lock and unlock", "Recorder", "Ours, ns", "parking_lot, ns", "Ratio"]);
        uncontended("off");
        let _recorder = start();
        uncontended("on");
    }
    if is_wanted("contended") {
        contended("off");
        let recorder = start();
        contended("on");
        let profile = recorder.stop().unwrap();
        let [waits, wait, delay] = ["waits", "wait", "delay"].map(|of| profile.total(of).unwrap());
        let [wait, delay] = [wait, delay].map(|nanoseconds| nanoseconds as f64 / 1e9);
        println!("\n{waits} waits; {wait:.3} s of wait, and {delay:.3} s of delay.");
    }
}
