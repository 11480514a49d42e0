//! Operations, stuck tasks and the flight recorder, against times that each test measures itself.

#[path = "../support/mod.rs"]
mod support;

mod flight;
mod layers;
mod locks;
mod operations;
mod report;
mod running;
#[cfg(target_os = "linux")]
mod service;
mod tasks;
mod wakes;

use std::time::{Duration, Instant};

use stack_recorder::profile::Sample;
use stack_recorder::{Builder, Kind, LabelValue, Latency, Profile, StackRecorder, Unit};

static ROWS: Kind<1> = Kind::new("rows", [("rows", Unit::Count)]);

fn builder() -> Builder {
    StackRecorder::builder().register(Latency::default()).register(&ROWS).symbolize(false)
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn text<'a>(sample: &Sample<'a>, key: &str) -> Option<&'a str> {
    sample
        .label(key)
        .and_then(|value| if let LabelValue::Text(text) = value { Some(text) } else { None })
}

fn number(sample: &Sample<'_>, key: &str) -> Option<i64> {
    sample
        .label(key)
        .and_then(|value| if let LabelValue::Number(it) = value { Some(it) } else { None })
}

fn nanos(value: i64) -> Duration {
    Duration::from_nanos(value.try_into().unwrap())
}

/// The samples that have a value of this type, each with that value.
fn samples<'a>(profile: &'a Profile, sample_type: &str) -> Vec<(Sample<'a>, i64)> {
    let column = profile.sample_type_index(sample_type).unwrap();
    profile
        .samples()
        .map(|sample| (sample, sample.values()[column]))
        .filter(|it| it.1 != 0)
        .collect()
}

/// The sum of a sample type over the samples that have this label, or that lack the key.
fn total_with(profile: &Profile, sample_type: &str, key: &str, value: Option<&str>) -> i64 {
    profile.filter(|sample| text(&sample, key) == value).total(sample_type).unwrap()
}

fn total_under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    profile.filter_by_frame(|frame| frame.name().contains(function)).total(sample_type).unwrap()
}

#[track_caller]
fn assert_between(what: &str, found: i64, least: Duration, most: Duration) {
    let found = nanos(found);
    assert!((least..=most).contains(&found), "{what} is {found:?}, outside {least:?} to {most:?}");
}

/// The label must be the bucket of a time between the two.
#[track_caller]
fn assert_bucket(sample: &Sample<'_>, key: &str, least: Duration, most: Duration) {
    let label =
        sample.labels().find(|label| label.key == key).unwrap_or_else(|| panic!("{sample:?}"));
    assert_eq!(label.unit, "nanoseconds");
    assert_between(key, number(sample, key).unwrap(), least.mul_f64(0.9), most);
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        std::thread::sleep(ms(2));
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

#[inline(never)]
fn spin(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        (0..200_u64).for_each(|step| _ = std::hint::black_box(step));
    }
}
