use std::sync::{Arc, Mutex};

use stack_recorder::expert::Draft;
use stack_recorder::{DynKind, Error, Sampling, Source, Stack, Subscription};

use super::*;
use crate::support::isolated;

fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

/// Checks that the library's threads have ended. The fallback joins them too, but has no way to wait
/// until the kernel has unlisted them.
#[track_caller]
fn assert_only_threads(expected: usize) {
    let began = std::time::Instant::now();
    while !cfg!(tuned) && thread_count() > expected && began.elapsed().as_secs() < 10 {
        std::thread::yield_now();
    }
    assert_eq!(thread_count(), expected);
}

#[inline(never)]
fn in_tail_position() {
    EVENTS.record([1, 10]);
}

#[inline(always)]
fn inlined() {
    EVENTS.record([1, 20]);
}

#[inline(never)]
fn captures() -> Stack {
    Stack::capture()
}

#[test]
fn the_caller_is_the_leaf() {
    isolated(|| {
        let recorder = unnamed().symbolize(true).start().unwrap();
        for _ in 0..black_box(3) {
            in_tail_position();
            inlined();
        }
        let stack = captures();
        std::thread::spawn(move || EVENTS.record_at(&stack, [1, 5])).join().unwrap();
        let profile = recorder.stop().unwrap();
        assert_eq!(
            by_leaf(&profile),
            map([("in_tail_position", 30), ("inlined", 60), ("captures", 5)])
        );
        assert_eq!(profile.warnings(), [""; 0]);
    });
}

#[test]
fn every_one_of_many_stacks_keeps_its_own_sum() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let path = random.u32(..256);
            along(path, 8, &mut || EVENTS.record([1, path.into()]));
        }
        let profile = recorder.stop().unwrap();
        let mut paths: Vec<_> =
            profile.samples().map(|s| s.values()[1] as f64 / s.values()[0] as f64).collect();
        paths.sort_by(f64::total_cmp);
        assert_eq!(paths, (0..256).map(f64::from).collect::<Vec<_>>());
    });
}

#[test]
fn recorders_overlap_and_each_sees_its_own_time() {
    isolated(|| {
        let threads = thread_count();
        EVENTS.record([1, 1]);
        assert!(!EVENTS.is_enabled());
        let first = unnamed().start().unwrap();
        EVENTS.record([1, 10]);
        let second = unnamed().start().unwrap();
        EVENTS.record([1, 100]);
        assert_eq!(first.snapshot().unwrap().totals(), [2, 110]);
        assert_eq!(first.take().unwrap().totals(), [2, 110]);
        EVENTS.record([1, 1000]);
        assert_eq!(first.stop().unwrap().totals(), [1, 1000]);
        EVENTS.record([1, 10_000]);
        assert_eq!(second.snapshot().unwrap().totals(), [3, 11_100]);
        // The engine's thread, and those that open files: one for it, one for this thread, and a spare.
        assert!((1..=4).contains(&(thread_count() - threads)), "{}", thread_count() - threads);
        drop(second);
        assert!(!EVENTS.is_enabled());
        assert_only_threads(threads);
        assert_eq!(unnamed().start().unwrap().stop().unwrap().totals(), [0, 0]);
    });
}

#[test]
fn each_recorder_has_its_own_depth() {
    isolated(|| {
        let shallow = unnamed().max_depth(5).start().unwrap();
        EVENTS.record([0, 0]);
        let deep = unnamed().max_depth(1024).start().unwrap();
        along(0, 300, &mut || EVENTS.record([1, 1]));
        let [shallow, deep] = [shallow, deep].map(|recorder| {
            let profile = recorder.stop().unwrap();
            let sample = profile.samples().next().unwrap();
            (sample.locations().len(), sample.frames().last().unwrap().name() == "[truncated]")
        });
        assert_eq!(shallow, (6, true));
        assert!(deep.0 > 300 && !deep.1, "{deep:?}");
    });
}

#[test]
fn totals_saturate_and_may_be_negative() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let record = |values: &[[i64; 2]]| {
            values.iter().for_each(|&values| EVENTS.record(values));
            recorder.take().unwrap().totals()
        };
        assert_eq!(record(&[[i64::MAX, i64::MIN]; 5]), [i64::MAX, i64::MIN]);
        assert_eq!(record(&[[3, -7], [-5, 2]]), [-2, -5]);
        let there_and_back = [[1, i64::MAX], [1, i64::MAX], [1, -i64::MAX], [1, 4 - i64::MAX]];
        assert_eq!(record(&there_and_back), [4, 4]);
    });
}

#[test]
fn a_profile_has_its_time_and_default_type() {
    isolated(|| {
        let (date, began) = (std::time::SystemTime::now(), std::time::Instant::now());
        let recorder = unnamed().default_sample_type("events").start().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
        let (first, second) = (recorder.take().unwrap(), recorder.stop().unwrap());
        assert!(first.start_time().unwrap() >= date && first.duration().as_millis() >= 20);
        assert!(first.duration() + second.duration() <= began.elapsed());
        assert!(second.start_time().unwrap().duration_since(date).unwrap().as_millis() >= 20);
        assert_eq!(first.default_sample_type_index(), Some(0));
    });
}

#[test]
fn a_kind_can_be_made_at_run_time() {
    isolated(|| {
        let make = || {
            DynKind::new(&"JOBS".to_lowercase(), &[("jobs", "count"), ("rows", "rows")]).unwrap()
        };
        let jobs = make();
        assert!(std::ptr::eq(jobs, make()));
        assert_eq!(jobs.sample_types(), [("jobs", Unit::Count), ("rows", Unit::Other("rows"))]);
        let recorder = StackRecorder::builder().register(jobs).symbolize(false).start().unwrap();
        for values in [&[1, 10][..], &[1], &[1, 100, 1000], &[0; 20]] {
            jobs.record(values);
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [3, 110]);
        assert_warns(&profile, "jobs: 3 records had the wrong number of values");
        assert!(DynKind::new("none", &[]).unwrap_err().to_string().contains("from 1 to 8"));
    });
}

#[test]
fn bad_settings_are_refused_with_the_cause() {
    isolated(|| {
        let threads = thread_count();
        let with = |name, types| unnamed().register(DynKind::new(name, types).unwrap());
        let sampled = |sampling| {
            StackRecorder::builder().register(Subscription::new(&EVENTS).sampling(sampling))
        };
        for (builder, cause) in [
            (StackRecorder::builder(), "no kinds"),
            (unnamed().max_depth(0), "max_depth is 0"),
            (unnamed().max_depth(1025), "from 1 to 1024"),
            (unnamed().memory_limit(0), "memory_limit is 0"),
            (unnamed().register(&EVENTS), "registered twice"),
            (unnamed().default_sample_type("cpu"), "has \"events\", \"size\""),
            (with("", &[("a", "count")]), "empty name"),
            (with("other", &[("", "count")]), "empty sample type name"),
            (with("other", &[("size", "bytes")]), "already in kind \"events\""),
            (with("events", &[("a", "count")]), "two kinds are named"),
            (sampled(Sampling::one_in(0)), "a count or mean from 1"),
            (sampled(Sampling::probability(f64::NAN)), "chance of NaN"),
            (sampled(Sampling::probability(0.0)), "chance of 0"),
            (sampled(Sampling::by_weight(2, 10)), "has only 2"),
        ] {
            let message = builder.start().unwrap_err().to_string();
            assert!(message.contains(cause), "{message:?} lacks {cause:?}");
            assert!(!EVENTS.is_enabled());
            assert_only_threads(threads);
        }
    });
}

/// Logs its hooks, and fails or panics in one of them.
struct Scripted(&'static str, &'static str, Arc<Mutex<Vec<String>>>);

impl Scripted {
    fn hook(&self, hook: &str) {
        self.2.lock().unwrap().push(format!("{} {hook}", self.0));
        assert!(self.1 != hook, "planted");
    }
}

impl Source for Scripted {
    fn subscriptions(&self) -> Vec<Subscription> {
        Vec::new()
    }

    fn start(&mut self) -> Result<(), Error> {
        self.hook("start");
        EVENTS.record([1, 1]);
        if self.1 == "fail" { Err(Error::new("no timer")) } else { Ok(()) }
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        draft.add(&EVENTS, &Stack::capture(), [1, 10]);
        self.hook("profile");
    }

    fn before_flush(&mut self) {
        self.hook("flush");
    }

    fn stop(&mut self) {
        EVENTS.record([1, 100]);
        self.hook("stop");
    }
}

#[test]
fn a_source_that_fails_to_start_leaves_nothing_running() {
    isolated(|| {
        let log = Arc::default();
        let source = |name, fault| Scripted(name, fault, Arc::clone(&log));
        let builder = unnamed()
            .register(source("a", ""))
            .register(source("b", "fail"))
            .register(source("c", ""));
        assert_eq!(builder.start().unwrap_err().to_string(), "no timer");
        assert_eq!(*log.lock().unwrap(), ["a start", "b start", "a profile", "a stop"]);
        assert!(!EVENTS.is_enabled());
    });
}

#[test]
fn a_source_that_panics_does_not_cost_the_profile() {
    isolated(|| {
        let recorder =
            unnamed().register(Scripted("a", "profile", Arc::default())).start().unwrap();
        assert_eq!(recorder.snapshot().unwrap().totals(), [2, 11]);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [3, 111]);
        assert_warns(&profile, "a source panicked: planted");

        let builder = unnamed().register(Scripted("b", "flush", Arc::default()));
        let recorder = builder.trace_writer(std::io::sink()).start().unwrap();
        recorder.flush().unwrap();
        assert_warns(&recorder.stop().unwrap(), "a source panicked: planted");
    });
}

#[test]
fn a_filter_belongs_to_one_recorder() {
    isolated(|| {
        let workers = Subscription::new(&EVENTS).filter(|thread, _| thread.name() == "worker");
        let workers = workers.filter(|_, labels| labels.get("idle").is_none());
        let filtered = StackRecorder::builder().register(workers).symbolize(false).start().unwrap();
        let whole = unnamed().start().unwrap();
        EVENTS.record([1, 1]);
        let worker =
            std::thread::Builder::new().name("worker".into()).spawn(|| EVENTS.record([1, 10]));
        worker.unwrap().join().unwrap();
        assert_eq!(filtered.stop().unwrap().totals(), [1, 10]);
        assert_eq!(whole.stop().unwrap().totals(), [2, 11]);
    });
}
