//! The control socket, the HTTP endpoints and continuous profiling, as their clients see them.
//! Every server here is started by its test, on loopback or in a temporary folder.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod control;

use std::time::{Duration, Instant};

use stack_recorder::format::Reader;
use stack_recorder::{Kind, Profile, Unit};

static ORDERS: Kind<2> = Kind::new("orders", [("orders", Unit::Count), ("sold", Unit::Bytes)]);

#[inline(never)]
fn take_orders(count: i64) {
    ORDERS.record([count, 10 * count]);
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
    let deadline = Instant::now() + Duration::from_secs(30);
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
