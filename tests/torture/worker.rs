//! Runs each load on a thread of its own, and reports to the supervisor in lines of JSON.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use crate::loads::{self, Context, Load, Pace, Round};
use crate::profilers::Profiling;
use crate::settings::{Role, Settings};
use crate::support::resident_bytes;

/// How long a load works before it rests: a tick of the kernel's, so that CPU timers find it busy.
const BURST: Duration = Duration::from_millis(4);
const BEAT: Duration = Duration::from_millis(500);

/// What a load's thread used while it was profiled.
pub struct Usage {
    pub name: &'static str,
    pub thread: i32,
    pub cpu: Duration,
}

struct Running {
    load: &'static Load,
    rounds: AtomicU64,
}

pub fn run(role: Role, settings: &Settings) {
    loads::die_with_parent();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        unsafe { libc::_exit(1) }
    }));
    let test = std::thread::current().name().unwrap().to_owned();
    let context = Context { test, settings: settings.clone() };
    let mut rounds = Vec::from_iter(settings.loads.iter().map(|load| (load.prepare)(&context)));
    let running = settings.loads.iter().map(|&load| Running { load, rounds: AtomicU64::new(0) });
    let (running, time) = (Vec::from_iter(running), Duration::from_secs_f64(settings.seconds));
    let beat = |gauges: Value| {
        let rounds = running.iter().map(|of| (of.load.name.into(), of.rounds.load(Relaxed).into()));
        json!({ "rounds": Map::from_iter(rounds), "gauges": gauges })
    };

    if role == Role::Quitter {
        let _profiling = Profiling::start(settings.profiler, std::io::sink());
        let quit = || {
            std::thread::sleep(time);
            unsafe { libc::exit(0) }
        };
        return with_loads(settings, &running, &mut rounds, quit, |_| ());
    }

    // With no recorder that stays, each that a load starts is the first, and is the last to stop.
    let warm_up = || {
        let began = Instant::now();
        while began.elapsed() < time / 10 || running.iter().any(|of| of.rounds.load(Relaxed) == 0) {
            std::thread::sleep(BEAT);
            println!("{}", beat(Value::Null));
        }
    };
    with_loads(settings, &running, &mut rounds, warm_up, |_| ());

    // The supervisor reads the trace from the other end of standard input.
    let trace = std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned().unwrap();
    let profiling =
        std::cell::RefCell::new(Profiling::start(settings.profiler, std::fs::File::from(trace)));
    let watch = || {
        let began = Instant::now();
        while began.elapsed() < time {
            std::thread::sleep(BEAT);
            profiling.borrow_mut().take();
            println!("{}", beat(gauges()));
        }
    };
    with_loads(settings, &running, &mut rounds, watch, |usage| {
        let mut result = beat(Value::Null);
        profiling.borrow_mut().stop_and_check(usage, &mut result);
        println!("{result}");
    });
}

/// Runs the loads during `meanwhile`, and then `at_rest` while their threads still exist.
fn with_loads(
    settings: &Settings,
    running: &[Running],
    rounds: &mut [Round],
    meanwhile: impl FnOnce(),
    at_rest: impl FnOnce(&[Usage]),
) {
    let (is_over, (send, usage)) = (&AtomicBool::new(false), std::sync::mpsc::channel());
    let (together, send) = (&Barrier::new(running.len() + 1), &send);
    let rest_factor = (running.len() as f64 / settings.cores - 1.0).max(0.0);
    std::thread::scope(|scope| {
        for (Running { load, rounds }, round) in running.iter().zip(rounds) {
            let work = move || {
                together.wait();
                while !is_over.load(Relaxed) {
                    let (began, busy) = (Instant::now(), loads::Busy::enter());
                    while began.elapsed() < BURST {
                        round();
                        rounds.fetch_add(1, Relaxed);
                    }
                    drop(busy);
                    std::thread::sleep(match load.pace {
                        // By the clock on the wall, so that on a busy machine the collector keeps up.
                        Pace::Shared => began.elapsed().mul_f64(rest_factor).min(BEAT),
                        Pace::Rare => BEAT,
                        Pace::Constant => Duration::ZERO,
                    });
                }
                loads::refuse_signals();
                let thread = unsafe { libc::gettid() };
                send.send(Usage { name: load.name, thread, cpu: thread_cpu() }).unwrap();
                together.wait();
            };
            std::thread::Builder::new().name(load.name.into()).spawn_scoped(scope, work).unwrap();
        }
        together.wait();
        meanwhile();
        is_over.store(true, Relaxed);
        at_rest(&Vec::from_iter(usage.iter().take(running.len())));
        together.wait();
    });
}

fn thread_cpu() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn gauges() -> Value {
    let _room = loads::room();
    let count = |folder: &str| std::fs::read_dir(folder).unwrap().count();
    let (heap, status) =
        (unsafe { libc::mallinfo() }, std::fs::read_to_string("/proc/self/status").unwrap());
    let of_files = status.split("RssFile:").nth(1).unwrap().split_whitespace().next().unwrap();
    json!({
        "resident KiB": resident_bytes() >> 10,
        "resident KiB of files": of_files.parse::<u64>().unwrap(),
        "KiB in use from malloc": (heap.uordblks + heap.hblkhd) >> 10,
        "KiB free in malloc's arenas": heap.fordblks >> 10,
        "mappings": std::fs::read_to_string("/proc/self/maps").unwrap().lines().count(),
        "descriptors": count("/proc/self/fd"),
        "threads": count("/proc/self/task"),
    })
}
