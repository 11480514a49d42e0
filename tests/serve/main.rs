//! The control socket, the HTTP endpoints and continuous profiling, as their clients see them.
//! Every server here is started by its test, on loopback or in a temporary folder.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/browser.rs"]
mod browser;
mod constructor;
mod continuous;
mod control;
#[path = "../support/descriptors.rs"]
mod descriptors;
mod errors;
mod http;
mod pyroscope;
mod receiver;
mod wire;

use std::time::{Duration, Instant};

use stack_recorder::format::Reader;
use stack_recorder::sync::Mutex;
use stack_recorder::{Heap, Kind, Profile, StackRecorder, Unit};

/// An interval for continuous profiling.
const INTERVAL: Duration = Duration::from_millis(20);

/// The time limit for anything that should take only a moment.
const TIMEOUT: Duration = Duration::from_secs(30);

static ORDERS: Kind<2> = Kind::new("orders", [("orders", Unit::Count), ("sold", Unit::Bytes)]);

#[inline(never)]
fn take_orders(count: i64) {
    ORDERS.record([count, 10 * count]);
}

/// Holds a lock while another thread waits 20 ms for it.
#[inline(never)]
fn hog_the_lock() {
    let lock = Mutex::new(());
    let _guard = lock.lock();
    std::thread::scope(|scope| drop(scope.spawn(|| wait_for_the_lock(&lock))));
}

#[inline(never)]
fn wait_for_the_lock(lock: &Mutex<()>) {
    assert!(lock.try_lock_for(Duration::from_millis(20)).is_none());
}

#[inline(never)]
fn fill_the_heap() {
    Heap::allocated(0x1000, 4000, None);
    Heap::allocated(0x2000, 96, None);
    Heap::freed(0x2000);
}

fn work() {
    hog_the_lock();
    fill_the_heap();
    take_orders(3);
}

/// A recorder of `ORDERS` that does not symbolize, which takes long in a debug build.
fn orders_recorder() -> StackRecorder {
    StackRecorder::builder().register(&ORDERS).symbolize(false).start().unwrap()
}

/// All that the library and its dependencies log from now on.
fn capture_log() -> &'static std::sync::Mutex<String> {
    struct Capture(std::sync::Mutex<String>);
    impl log::Log for Capture {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            let line = record.args().to_string();
            *self.0.lock().unwrap() += &match record.target() {
                // A dump in hexadecimal, with 16 characters of text at the end of each line.
                "ureq_proto::util" => line[line.len() - 16..].into(),
                _ => format!("{} {line}\n", record.level()),
            };
        }
        fn flush(&self) {}
    }
    static CAPTURE: Capture = Capture(std::sync::Mutex::new(String::new()));
    log::set_logger(&CAPTURE).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    &CAPTURE.0
}

fn parse(pprof: &[u8]) -> Profile {
    Reader::new().read_from("the answer", pprof).unwrap()
}

/// The sum of a sample type over the stacks that have this function.
fn total_under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    profile.filter_by_frame(|frame| frame.name().contains(function)).total(sample_type).unwrap()
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The names of the library's threads.
fn own_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.starts_with("stackrec")).map(|name| name.trim().into()).collect()
}
