//! The profilers under test, and what their profiles must add up to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use stack_recorder::{
    Await, Builder, Contention, Cpu, Heap, LabelValue, Latency, Markers, Profile, StackRecorder,
    Tasks, Threads, Wall,
};

use crate::loads::{self, HELD, NOTES, TWINS};
use crate::settings::Profiler;
use crate::worker::Usage;

const INTERVAL: Duration = Duration::from_millis(1);

/// The sample types whose values add up from profile to profile.
const SUMMED: [&str; 14] = [
    "notes",
    "weight",
    "wall",
    "cpu",
    "await_branches",
    "await",
    "contentions",
    "delay",
    "waits",
    "wait",
    "alloc_objects",
    "alloc_space",
    "markers",
    "marked",
];

static PPROF_RS: Mutex<Option<pprof::ProfilerGuard<'static>>> = Mutex::new(None);

pub fn every_source() -> Builder {
    StackRecorder::builder()
        .register(Wall::default().interval(INTERVAL))
        .register(Cpu::default().interval(INTERVAL))
        .register(Threads::default())
        .register(Await::default())
        .register(Tasks::default())
        .register(Latency::default())
        .register(Contention::exact())
        .register(Heap::every_bytes(16 << 10))
        .register(Markers::default())
        .symbolize(false)
}

/// It allows one profile at a time, so this ends any earlier one.
pub fn restart_pprof_rs(profiler: Profiler) {
    let mut builder = pprof::ProfilerGuardBuilder::default().frequency(1000);
    if profiler != Profiler::PprofRs {
        builder = builder.blocklist(&["libc", "libgcc", "pthread", "vdso"]);
    }
    let mut guard = PPROF_RS.lock().unwrap();
    *guard = None;
    *guard = Some(builder.build().unwrap());
}

pub struct Profiling {
    profiler: Profiler,
    recorder: Option<StackRecorder>,
    noted_before: [i64; 2],
    sums: Sums,
}

/// Of all profiles so far.
#[derive(Default)]
struct Sums {
    profiles: u64,
    duration: Duration,
    totals: BTreeMap<&'static str, i64>,
    main_thread_wall: i64,
    /// By name and ID, since IDs come round again.
    thread_cpu: HashMap<(&'static str, i64), i64>,
    /// Wall-clock and CPU time.
    lost: [i64; 2],
    lost_samples: u64,
    named_in_twins: u64,
    /// Without their subjects and numbers.
    warnings: BTreeSet<String>,
}

impl Profiling {
    pub fn start(profiler: Profiler, trace: impl Write + Send + 'static) -> Self {
        if profiler != Profiler::Ours {
            restart_pprof_rs(profiler);
        }
        let recorder = matches!(profiler, Profiler::Ours | Profiler::Both).then(|| {
            let builder = every_source().register(&NOTES).register(&HELD).thread_labels(true);
            builder.trace_writer(trace).start().unwrap()
        });
        Self { profiler, recorder, noted_before: loads::noted(), sums: Sums::default() }
    }

    pub fn take(&mut self) {
        let Some(recorder) = &self.recorder else { return };
        let mut profile = recorder.take().unwrap();
        profile.symbolize();
        if self.sums.profiles.is_multiple_of(60) {
            profile.write_pprof_to(std::io::sink()).unwrap();
        }
        self.sums.add(&profile);
    }

    /// The loads must be at rest.
    pub fn stop_and_check(&mut self, usage: &[Usage], result: &mut Value) {
        if let Some(guard) = PPROF_RS.lock().unwrap().take() {
            let samples: isize = guard.report().build_unresolved().unwrap().data.values().sum();
            assert!(samples > 0 || self.profiler != Profiler::Both, "pprof-rs has no samples");
            result["samples of pprof-rs"] = samples.into();
        }
        let Some(recorder) = self.recorder.take() else { return };
        let (last, sums) = (recorder.stop().unwrap(), &mut self.sums);
        sums.add(&last);

        let noted = [0, 1].map(|at| loads::noted()[at] - self.noted_before[at]);
        assert_eq!([sums.totals["notes"], sums.totals["weight"]], noted, "recorded, and noted");
        assert_eq!(last.total("held"), Some(0), "held after every release");
        if usage.iter().all(|load| load.name != "exhaustion") {
            assert_eq!(sums.lost_samples, 0, "samples under [lost]: {:?}", sums.warnings);
        }
        let main = [("main", sums.main_thread_wall, sums.duration)];
        assert_time_is_kept("wall", &main, sums.lost[0]);
        let cpu = usage.iter().map(|&Usage { name, thread, cpu }| {
            (name, sums.thread_cpu.get(&(name, thread.into())).copied().unwrap_or(0), cpu)
        });
        assert_time_is_kept("cpu", &Vec::from_iter(cpu), sums.lost[1]);
        result["wall and cpu under [lost]"] = json!(sums.lost);
        result["totals"] = json!(sums.totals);
        result["profiles"] = sums.profiles.into();
        result["stacks named after their library"] = sums.named_in_twins.into();
        result["warnings"] = json!(sums.warnings);
    }
}

/// Each thread has its name, its recorded time and its true time. They agree within 1%, and 100 ms
/// for the edges of the run, except for what is under `[lost]` because nothing could be mapped.
fn assert_time_is_kept(what: &str, threads: &[(&str, i64, Duration)], lost: i64) {
    let mut missing = 0;
    for &(name, recorded, truth) in threads {
        let truth = truth.as_nanos() as i64;
        let tolerance = truth / 100 + 100_000_000;
        assert!(recorded <= truth + tolerance, "{what} of {name}: {recorded} against {truth}");
        missing += (truth - tolerance - recorded).max(0);
    }
    assert!(missing <= lost, "{what} lacks {missing}, and only {lost} is lost: {threads:?}");
}

impl Sums {
    fn add(&mut self, profile: &Profile) {
        self.profiles += 1;
        self.duration += profile.duration();
        for name in SUMMED {
            *self.totals.entry(name).or_default() += profile.total(name).unwrap();
        }
        let warnings =
            profile.warnings().iter().map(|text| text.split_once(": ").map_or(&**text, |of| of.1));
        self.warnings.extend(warnings.map(|text| text.replace(|c: char| c.is_ascii_digit(), "")));

        let [wall, cpu] = ["wall", "cpu"].map(|name| profile.sample_type_index(name).unwrap());
        for sample in profile.samples() {
            if sample.frames().next().is_some_and(|leaf| leaf.name() == "[lost]") {
                self.lost_samples += 1;
                self.lost[0] += sample.values()[wall];
                self.lost[1] += sample.values()[cpu];
            }
            if let Some(LabelValue::Number(id)) = sample.label("thread_id") {
                if id == i64::from(std::process::id()) {
                    self.main_thread_wall += sample.values()[wall];
                }
                let name = sample.label("thread_name");
                if let Some(load) =
                    loads::ALL.iter().find(|of| name == Some(LabelValue::Text(of.name)))
                {
                    *self.thread_cpu.entry((load.name, id)).or_default() += sample.values()[cpu];
                }
            }
            let files = sample.locations().filter_map(|at| Some(at.mapping()?.file_name()));
            for file in files.filter(|file| TWINS.contains(file)) {
                // Garbage registers have no label, and may point anywhere.
                if let Some(loaded) = sample.label("library") {
                    assert_eq!(
                        LabelValue::Text(file),
                        loaded,
                        "a frame's library, and the true one"
                    );
                    self.named_in_twins += 1;
                }
            }
        }
    }
}
