//! `Contention` and the locks, against the waits that threads measured themselves.

mod blame;
#[path = "../locks/check.rs"]
#[cfg(target_os = "linux")]
mod check;
mod condvar;
#[cfg(target_os = "linux")]
mod foreign;
mod locks;
mod other_locks;
#[path = "../locks/src/play.rs"]
#[cfg(target_os = "linux")]
mod play;
mod precedence;
#[path = "../locks/src/scenes.rs"]
#[cfg(target_os = "linux")]
mod scenes;
#[path = "../support/mod.rs"]
mod support;

use std::thread::sleep;
use std::time::Duration;

use stack_recorder::{Builder, Contention, Profile, StackRecorder};

fn builder(contention: Contention) -> Builder {
    StackRecorder::builder().register(contention)
}

/// Starts a recorder that symbolizes, and one that does not, whose snapshots quickly tell how many
/// waits have begun.
struct Watch(StackRecorder, StackRecorder);

impl Watch {
    fn start(contention: Contention) -> Self {
        let named = builder(contention.clone()).raw_samples(100).start().unwrap();
        Self(named, builder(contention).symbolize(false).start().unwrap())
    }

    /// Returns a moment after this many waits have begun.
    fn await_waits(&self, count: i64) {
        while self.1.snapshot().unwrap().total("waits") < Some(count) {
            sleep(ms(1));
        }
        sleep(ms(20));
    }

    fn stop(self) -> Profile {
        self.0.stop().unwrap()
    }
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The sum of a sample type over the stacks whose leaf is this function.
fn at(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    let index = profile.sample_type_index(sample_type).unwrap();
    let is_leaf = |name: &str| name.rsplit("::").next() == Some(function);
    let samples = profile.samples().filter(|s| is_leaf(&s.frames().next().unwrap().name()));
    samples.map(|sample| sample.values()[index]).sum()
}

#[track_caller]
fn assert_within_5_percent(recorded: i64, measured: Duration) {
    let recorded = Duration::from_nanos(recorded as u64);
    assert!(
        recorded.abs_diff(measured) <= measured / 20,
        "{recorded:?}, but measured {measured:?}"
    );
}

/// Each wait's time may be rounded by up to 64 ns, and a few charges under the threshold are
/// sampled.
#[track_caller]
fn assert_sides_agree(profile: &Profile) {
    let [waits, wait, delay] = ["waits", "wait", "delay"].map(|of| profile.total(of).unwrap());
    assert!((wait - delay).abs() <= 64 * waits + 200_000, "wait {wait}, delay {delay}");
}
