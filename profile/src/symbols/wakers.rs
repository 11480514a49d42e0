//! Finishes the stacks of `await_delay`, which are taken where a task is woken.
//!
//! A wake by an executor's timer or I/O driver is nobody's fault, and neither is one for a task's end. Only
//! names tell those from an unlock or a send, so their samples are dropped here. The others lose the frames
//! of the lock or the channel, so that their leaf is the code that unlocked or sent.

use super::layers::is_layer;
use super::sleeps::without_generic_arguments;
use crate::profile::Profile;

const KIND: &str = "await_delay";

/// The recorder's function in which such a stack is captured.
const HOOK: &str = "await::delay::charge_waker";

/// Parts of the names of the functions through which drivers wake.
const DRIVERS: [&str; 11] = [
    "tokio::runtime::time",
    "tokio::runtime::io::",
    "tokio::runtime::signal::",
    "tokio::runtime::process::",
    "tokio::runtime::driver::",
    "tokio::runtime::scheduler::defer::",
    "tokio::runtime::task::core::Trailer",
    "tokio::signal::registry::",
    "async_io::reactor::",
    "futures_timer::",
    "async_task::header::Header",
];

/// The crates and modules of async locks and channels. For inlined functions that have no path, each has
/// a part of the path of its files.
const PRIMITIVES: [(&str, &str); 13] = [
    ("tokio::sync::", "/src/sync/"),
    ("tokio::util::", "/src/util/"),
    ("tokio::loom::", "/src/loom/"),
    ("tokio_util::sync::", "/tokio-util-"),
    ("futures_channel::", "/futures-channel-"),
    ("futures_core::", "/futures-core-"),
    ("futures_util::lock::", "/futures-util-"),
    ("atomic_waker::", "/atomic-waker-"),
    ("event_listener", "/event-listener-"),
    ("async_lock::", "/async-lock-"),
    ("async_channel::", "/async-channel-"),
    ("concurrent_queue::", "/concurrent-queue-"),
    ("flume::", "/flume-"),
];

fn is_driver(function: &str) -> bool {
    let function = without_generic_arguments(function);
    DRIVERS.iter().any(|part| function.contains(part))
        || (function.contains("tokio::runtime::task::harness::") && function.contains("::complete"))
}

fn is_primitive(function: &str, file: &str) -> bool {
    let path = function.trim_start_matches('<');
    let is_in = |&(module, folder): &(&str, &str)| {
        let is_its_file =
            file.contains(folder) && (!folder.starts_with("/src/") || file.contains("/tokio-"));
        path.starts_with(module) || is_its_file
    };
    PRIMITIVES.iter().any(is_in) || is_layer(function, file)
}

/// Drops the samples of drivers. Call it before the profiler's frames are trimmed.
pub(super) fn drop_drivers(profile: &mut Profile) {
    if profile.sample_types().iter().all(|of| of.kind() != KIND) {
        return;
    }
    let has = |is: fn(&str) -> bool| {
        Vec::from_iter(profile.locations().map(|at| at.lines().any(|line| is(line.function))))
    };
    let (is_hook, is_driver) = (has(|function| function.contains(HOOK)), has(is_driver));
    // A driver runs none of the program's code, so it cannot be further up a sender's stack.
    let is_of_driver = |_: &Profile, stack: &[u32]| {
        stack.first().is_some_and(|&leaf| is_hook[leaf as usize])
            && stack.iter().any(|&at| is_driver[at as usize])
    };
    profile.drop_values(|kind| kind == KIND, is_of_driver);
}

/// Call it after the profiler's frames are trimmed.
pub(super) fn trim(profile: &mut Profile) {
    if profile.sample_types().iter().all(|of| of.kind() != KIND) {
        return;
    }
    profile.trim_leaf_frames(
        |kind| kind == KIND,
        |profile, leaf| {
            let is_caller = |function: Option<u32>| {
                let Some(row) = function.map(|function| profile.functions.get(function)) else {
                    return true;
                };
                !leaf.is_of_chosen_kind
                    || !is_primitive(profile.strings.get(row.name), profile.strings.get(row.file))
            };
            profile.functions_in(leaf.locations).position(is_caller).unwrap_or(0)
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Line, RawDetail};

    #[test]
    fn a_cpu_sample_in_the_hook_stays_when_a_drivers_wake_is_dropped() {
        let mut builder = Profile::builder();
        let [hook, driver, sender] = [(1, HOOK), (2, "tokio::runtime::time::wake"), (3, "send")]
            .map(|(address, name)| builder.add_location(None, address, &[Line::new(name)]));
        for name in ["cpu", KIND] {
            let kind = builder.add_kind(name, [(name, "nanoseconds")]).unwrap();
            for (value, stack) in [(1, [hook, driver]), (10, [hook, sender])] {
                builder.add_sample(kind, &[value], &stack, &[]).unwrap();
                builder.add_raw_sample(kind, &[value], &stack, &[], &RawDetail::default()).unwrap();
            }
        }
        let mut profile = builder.build();
        drop_drivers(&mut profile);
        assert_eq!(profile.totals(), [11, 10]);
        let raw = Vec::from_iter(profile.raw_samples().map(|raw| (raw.kind(), raw.values()[0])));
        assert_eq!(raw, [("cpu", 1), ("cpu", 10), (KIND, 10)]);
    }
}
