//! `Wall`, `Cpu`, `Threads` and `Await` against programs whose time is known.
//!
//! The truth is always measured, never assumed, since a busy machine stretches every timetable.

#[path = "../support/mod.rs"]
mod support;

mod awaiting;
#[cfg(tuned)]
mod linux;

use std::time::Duration;

use stack_recorder::{Profile, profile::Label};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn seconds(profile: &Profile, sample_type: &str) -> f64 {
    profile.total(sample_type).unwrap() as f64 / 1e9
}

/// The samples that have a frame with this in its name.
fn inside(profile: &Profile, function: &str) -> Profile {
    profile.filter_by_frame(|frame| frame.name().contains(function))
}

fn in_state(profile: &Profile, state: &str) -> Profile {
    profile.filter_by_label(Label::text("state", state))
}

/// Checks a time to within 3%. On a busy machine any call can take long, so the truth lies between
/// a time measured inside the calls that began and ended it, and one measured outside them.
#[track_caller]
fn assert_between(what: &str, found: f64, inner: Duration, outer: Duration) {
    let truth = 0.97 * inner.as_secs_f64()..=1.03 * outer.as_secs_f64();
    assert!(truth.contains(&found), "{what}: {found:.4}, not in {truth:.4?}");
}

#[test]
#[cfg(not(tuned))]
fn the_thread_sources_say_that_they_need_linux() {
    use stack_recorder::{Cpu, StackRecorder, Threads, Wall};

    let builder = StackRecorder::builder;
    for builder in [
        builder().register(Wall::default()),
        builder().register(Cpu::default()),
        builder().register(Threads::default()),
    ] {
        let error = builder.start().unwrap_err();
        assert_eq!(error.kind(), stack_recorder::ErrorKind::Unsupported);
        assert!(error.to_string().contains("needs Linux"), "{error}");
    }
}
