//! Recording through the public API, from kinds to profiles.

mod conservation;
mod contexts;
mod examples;
mod holds;
mod kinds;
mod labels;
mod library;
mod many_holds;
mod memory;
mod other_processes;
mod panics;
mod payloads;
mod raw;
mod recorder;
mod sampling;
#[path = "../support/mod.rs"]
mod support;
#[cfg(target_os = "linux")]
mod thread_names;
#[cfg(feature = "tracing")]
mod tracing_layer;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::hint::black_box;

use stack_recorder::profile::Sample;
use stack_recorder::{Builder, Kind, Profile, StackRecorder, Unit};

static EVENTS: Kind<2> = Kind::new("events", [("events", Unit::Count), ("size", Unit::Bytes)]);

/// A recorder of `EVENTS` that leaves names out, which most tests do not need.
fn unnamed() -> Builder {
    StackRecorder::builder().register(&EVENTS).symbolize(false)
}

/// Calls `leaf` under one of `2^depth` different stacks.
#[inline(never)]
fn along(path: u32, depth: u32, leaf: &mut dyn FnMut()) {
    if depth == 0 {
        leaf();
    } else if path & 1 == 0 {
        // With different code on both sides, an optimizer cannot make the two calls one.
        black_box(0_u8);
        along(path >> 1, depth - 1, leaf);
        black_box(0_u8);
    } else {
        black_box(1_u64);
        along(path >> 1, depth - 1, leaf);
        black_box(1_u64);
    }
}

/// The totals of the last sample type, grouped.
fn totals_by(profile: &Profile, group: impl Fn(&Sample<'_>) -> String) -> BTreeMap<String, i64> {
    let mut totals = BTreeMap::new();
    for sample in profile.samples() {
        *totals.entry(group(&sample)).or_default() += sample.values().last().unwrap();
    }
    totals
}

/// By the last part of the leaf function's name.
fn by_leaf(profile: &Profile) -> BTreeMap<String, i64> {
    totals_by(profile, |sample| {
        sample.frames().next().unwrap().name().rsplit("::").next().unwrap().to_owned()
    })
}

/// By a label's value, with `-` for none.
fn by_label(profile: &Profile, key: &str) -> BTreeMap<String, i64> {
    totals_by(profile, |sample| sample.label(key).map_or("-".into(), |value| value.to_string()))
}

fn map<const N: usize>(entries: [(&str, i64); N]) -> BTreeMap<String, i64> {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

#[track_caller]
fn assert_warns(profile: &Profile, text: &str) {
    let warnings = profile.warnings();
    assert!(warnings.iter().any(|warning| warning.contains(text)), "no {text:?} in {warnings:?}");
}

/// A recorder that also writes a trace, and the trace's file.
fn with_trace(builder: Builder) -> (StackRecorder, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    (builder.trace_writer(file.reopen().unwrap()).start().unwrap(), file)
}

/// Installs a handler that runs on the alternate stack.
fn handle(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    // SAFETY: the action is complete, and the handler has the signature that `SA_SIGINFO` needs.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

fn raise(signal: c_int) {
    // SAFETY: the tests raise only signals that they handle.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}
