//! Streaming a trace, and reading it back: by us, by Perfetto and by the Firefox Profiler.

#[path = "../support/descriptors.rs"]
mod descriptors;
mod disk;
mod exit;
#[cfg(feature = "firefox")]
mod firefox;
mod in_perfetto;
mod older;
mod own_table;
mod privacy;
mod reading;
mod recovery;
mod released;
mod sources;
mod sums;
#[path = "../support/mod.rs"]
mod support;
mod wire;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stack_recorder::format::Reader;
use stack_recorder::{Builder, Kind, LabelValue, Labels, Profile, StackRecorder, Unit};

static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);
static WAITS: Kind<2> =
    Kind::new("stalls", [("stalls", Unit::Count), ("stalled", Unit::Nanoseconds)]);
static OPEN: Kind<1> = Kind::new("open", [("open", Unit::Count)]);

#[inline(never)]
fn save(bytes: i64) {
    WRITES.record([1, bytes]);
}

#[inline(never)]
fn log_line(bytes: i64) {
    WRITES.record([1, bytes]);
    // Keeps an optimizer from merging this function with `save`.
    std::hint::black_box(0_u8);
}

/// A trace in memory.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Vec<u8>>>);

impl Write for Memory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Memory {
    fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }

    fn read(&self, reader: Reader) -> Profile {
        reader.read_from("the trace", &self.bytes()[..]).unwrap()
    }
}

/// A recorder of the three kinds above that looks up no names, which is slow in a debug build.
fn builder() -> Builder {
    StackRecorder::builder().register(&WRITES).register(&WAITS).register(&OPEN).symbolize(false)
}

fn start(builder: Builder) -> (StackRecorder, Memory) {
    let trace = Memory::default();
    (builder.trace_writer(trace.clone()).start().unwrap(), trace)
}

/// Every sum that is not zero, by its frames with their files and lines, and its labels.
fn sums(profile: &Profile) -> BTreeMap<String, Vec<i64>> {
    let mut sums = BTreeMap::<String, Vec<i64>>::new();
    for sample in profile.samples() {
        let frames = sample.frames().map(|frame| (frame.name(), frame.source()));
        let key = format!("{:?} {:?}", Vec::from_iter(frames), Vec::from_iter(sample.labels()));
        let sum = sums.entry(key).or_insert_with(|| vec![0; sample.values().len()]);
        sum.iter_mut().zip(sample.values()).for_each(|(sum, value)| *sum += value);
    }
    sums.retain(|_, values| values.iter().any(|&value| value != 0));
    sums
}

/// A sample type's total over the stacks whose leaf has this in its name.
fn at_leaf(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    let column = profile.sample_type_index(sample_type).unwrap();
    let samples = profile.samples();
    let samples =
        samples.filter(|sample| sample.frames().next().unwrap().name().contains(function));
    samples.map(|sample| sample.values()[column]).sum()
}

fn warns(profile: &Profile, text: &str) -> bool {
    profile.warnings().iter().any(|warning| warning.contains(text))
}

fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn pause(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        pause(10);
    }
}

fn on_thread(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).unwrap().join().unwrap();
}

fn under<'a>(key: &str, value: impl Into<LabelValue<'a>>, work: impl FnOnce()) {
    let _scope = Labels::new().with(key, value).enter();
    work();
}
