//! Where the samples of an operation go.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use stack_recorder::{Await, Kind, Labels, Operation, Stack, StackRecorder, Subscription, Unit};

use crate::support::{go_pprof, isolated, resident_bytes};
use crate::*;

#[test]
fn a_sample_from_the_first_moment_is_filed_under_the_final_latency() {
    static HELD: Kind<1> = Kind::new("held", [("held", Unit::Bytes)]);
    static SYNCS: Kind<2> =
        Kind::new("syncs", [("syncs", Unit::Count), ("syncing", Unit::Nanoseconds)]);
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("t.pftrace");
        let recorder =
            builder().register(&HELD).register(&SYNCS).trace_file(&trace).start().unwrap();
        let (mut holds, mut took) = (Vec::new(), Vec::new());
        for (rows, time) in [(1, 2), (100, 300)] {
            let mut stack = Stack::default();
            took.push(timed(|| {
                let _operation = Operation::begin("export");
                ROWS.record([rows]);
                holds.push(HELD.hold([rows]));
                drop(SYNCS.time());
                stack = Stack::capture();
                sleep(ms(time));
            }));
            ROWS.record_at(&stack, [2 * rows]);
        }
        ROWS.record([7]);
        let profile = recorder.stop().unwrap();

        for profile in [Profile::read(&trace).unwrap(), profile] {
            assert_eq!(total_with(&profile, "rows", "operation", None), 7);
            assert_eq!(total_with(&profile, "syncs", "operation", Some("export")), 2);
            assert_eq!(total_with(&profile, "operations", "outcome", None), 2);
            assert_between(
                "latency",
                profile.total("latency").unwrap(),
                ms(302),
                took[0] + took[1],
            );
            for (sample, value) in [samples(&profile, "rows"), samples(&profile, "held")].concat() {
                match value {
                    1 | 2 => assert_bucket(&sample, "latency", ms(2), took[0]),
                    100 | 200 => assert_bucket(&sample, "latency", ms(300), took[1]),
                    _ => assert_eq!((value, sample.labels().len()), (7, 0)),
                }
            }
        }
    });
}

#[test]
fn only_a_recorder_with_latency_gets_the_labels_and_its_filter_sees_them() {
    isolated(|| {
        let plain = StackRecorder::builder().register(&ROWS).symbolize(false).start().unwrap();
        let slow = Subscription::new(&ROWS).filter(|_, labels| {
            matches!(labels.get("latency"), Some(LabelValue::Number(150_000_000..)))
        });
        let filtered = StackRecorder::builder().register(Latency::default()).register(slow);
        let filtered = filtered.symbolize(false).start().unwrap();
        let operation = Operation::begin("export");
        ROWS.record([5]);
        sleep(ms(200));
        drop(operation);
        ROWS.record([1]);
        assert_eq!(total_with(&plain.stop().unwrap(), "rows", "operation", None), 6);
        assert_eq!(filtered.stop().unwrap().total("rows"), Some(5));
    });
}

#[test]
fn a_thousand_interleaved_tasks_never_get_one_anothers_latency() {
    isolated(|| {
        let (runtime, recorder) =
            (runtime(), builder().register(Await::default()).start().unwrap());
        let tasks = Vec::from_iter((0..1000_i64).map(|task| {
            let (pause, began) = (ms(1 << (task % 8)), Instant::now());
            let work = Labels::new().with("task", task).attach(async move {
                let first_poll = Instant::now();
                for _ in 0..3 {
                    ROWS.record([1]);
                    tokio::time::sleep(pause).await;
                }
                first_poll.elapsed()
            });
            let operation = Operation::track(&format!("job {}", task % 7), work);
            runtime.spawn(async move { (operation.await, began.elapsed()) })
        }));
        let times = Vec::from_iter(tasks.into_iter().map(|task| runtime.block_on(task).unwrap()));
        let profile = recorder.stop().unwrap();
        assert_eq!((profile.total("operations"), profile.total("rows")), (Some(1000), Some(3000)));
        let waits = samples(&profile, "await");
        assert!(waits.len() >= 1000);
        for (sample, _) in [samples(&profile, "rows"), waits].concat() {
            let task = number(&sample, "task").unwrap();
            assert_eq!(text(&sample, "operation"), Some(&*format!("job {}", task % 7)));
            assert_bucket(&sample, "latency", times[task as usize].0, times[task as usize].1);
        }
    });
}

#[test]
fn work_that_is_handed_on_with_the_labels_stays_in_the_operation() {
    isolated(|| {
        let (runtime, recorder) = (runtime(), builder().start().unwrap());
        let mut inherited = Labels::new();
        let took = timed(|| {
            let _operation = Operation::begin("order");
            inherited = Labels::current().with("step", "mail");
            runtime
                .block_on(runtime.spawn(inherited.clone().attach(async { ROWS.record([1]) })))
                .unwrap();
            std::thread::spawn(|| ROWS.record([10])).join().unwrap();
            sleep(ms(20));
        });
        std::thread::spawn(move || {
            let scope = inherited.enter();
            drop(inherited);
            ROWS.record([100]);
            drop(scope);
            ROWS.record([1000]);
        })
        .join()
        .unwrap();
        let profile = recorder.stop().unwrap();
        let inside = profile.filter(|sample| text(&sample, "operation") == Some("order"));
        assert_eq!((inside.total("rows"), inside.total("operations")), (Some(101), Some(1)));
        samples(&inside, "rows")
            .iter()
            .for_each(|(it, _)| assert_bucket(it, "latency", ms(20), took));
    });
}

#[test]
fn a_nested_operation_has_its_own_labels_and_those_of_the_outermost() {
    isolated(|| {
        let recorder = builder().start().unwrap();
        let mut inner = Duration::ZERO;
        let outer = timed(|| {
            let _request = Operation::begin("request");
            let _middle = Operation::begin("transaction");
            inner = timed(|| {
                let _query = Operation::begin("query");
                ROWS.record([1]);
                sleep(ms(2));
            });
            sleep(ms(150));
        });
        let profile = recorder.stop().unwrap();
        let [(sample, _)] = samples(&profile, "rows")[..] else { panic!("{profile}") };
        assert_eq!(
            [text(&sample, "operation"), text(&sample, "outer_operation")],
            [Some("query"), Some("request")]
        );
        assert_bucket(&sample, "latency", ms(2), inner);
        assert_bucket(&sample, "outer_latency", ms(152), outer);
        assert_eq!(total_with(&profile, "operations", "outer_operation", Some("request")), 2);
        assert_eq!(profile.slower_than("150ms".parse().unwrap()).unwrap().total("rows"), Some(1));
    });
}

#[test]
fn entering_an_operation_again_hides_no_nested_one_however_deep() {
    isolated(|| {
        let recorder = builder().start().unwrap();
        let request = Operation::begin("request");
        let labels = Labels::current();
        let query = Operation::begin("query");
        let scopes = [(); 20].map(|()| labels.enter());
        ROWS.record([1]);
        drop((scopes, query));
        ROWS.record([10]);
        drop(request);
        let profile = recorder.stop().unwrap();
        assert_eq!(
            ["query", "request"].map(|it| total_with(&profile, "rows", "operation", Some(it))),
            [1, 10]
        );
    });
}

#[test]
fn a_payload_may_end_the_operation_that_its_record_is_in() {
    struct Ends(std::cell::Cell<Option<Operation>>);
    impl stack_recorder::Payload<'_> for Ends {
        fn write(&self, _: &mut stack_recorder::PayloadWriter<'_>) {
            drop(self.0.take());
            // This takes the first one's cell, if that is free.
            drop(Operation::begin("second"));
        }
        fn read(_: &[u8]) -> Option<Self> {
            None
        }
    }
    isolated(|| {
        let recorder = builder().raw_samples(10).start().unwrap();
        ROWS.sample([1]).unwrap().record_with(&Ends(Some(Operation::begin("first")).into()));
        assert_eq!(total_with(&recorder.stop().unwrap(), "rows", "operation", Some("first")), 1);
    });
}

#[test]
fn an_operation_that_begins_before_the_last_one_ends_is_no_part_of_it() {
    isolated(|| {
        let recorder = builder().memory_limit(16 << 20).start().unwrap();
        let mut operation = Operation::begin("even");
        for step in 1..=100_000 {
            operation = Operation::begin(["even", "odd"][step % 2]);
            if step % 1000 < 2 {
                ROWS.record([1 + 1000 * (step as i64 % 2)]);
            }
            if step % 5000 == 0 {
                recorder.snapshot().unwrap();
            }
        }
        drop(operation);
        ROWS.record([5]);
        let profile = recorder.stop().unwrap();
        let rows = [Some("even"), Some("odd"), None]
            .map(|name| total_with(&profile, "rows", "operation", name));
        assert_eq!((rows, profile.warnings()), ([100, 100_100, 5], &[][..]));
        assert_eq!(total_with(&profile, "operations", "outer_operation", None), 100_001);
    });
}

#[test]
fn a_dropped_future_and_a_panic_are_cancelled_and_keep_their_samples() {
    isolated(|| {
        let (runtime, recorder) =
            (runtime(), builder().register(Await::default()).start().unwrap());
        let took = timed(|| {
            let hangs = Operation::track("call", std::future::pending::<()>());
            runtime.block_on(async { tokio::time::timeout(ms(50), hangs).await }).unwrap_err();
        });
        std::panic::catch_unwind(|| {
            let _operation = Operation::begin("job");
            ROWS.record([3]);
            panic!("planted");
        })
        .unwrap_err();
        let cancelled =
            recorder.stop().unwrap().filter(|it| text(&it, "outcome") == Some("cancelled"));
        assert_eq!((cancelled.total("operations"), cancelled.total("rows")), (Some(2), Some(3)));
        assert_between(
            "await",
            total_with(&cancelled, "await", "operation", Some("call")),
            ms(1),
            took,
        );
    });
}

#[test]
fn the_slowest_keep_their_ids_and_start_times_until_a_take() {
    isolated(|| {
        let (recorder, mut runs) = (builder().start().unwrap(), Vec::new());
        for run in 0..200 {
            let began = SystemTime::now();
            let operation =
                Operation::begin("job").with_id(&format!("run {run} {}", "é".repeat(50)));
            sleep(ms(if run % 70 == 5 { 200 + run } else { 0 }));
            drop(operation);
            runs.push((began, began.elapsed().unwrap()));
        }
        let profile = recorder.take().unwrap();
        let mut found =
            Vec::from_iter(samples(&profile, "slowest").iter().map(|(sample, latency)| {
                let run: usize =
                    text(sample, "id").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
                assert_between("latency", *latency, ms(200), runs[run].1);
                let began = runs[run].0.duration_since(SystemTime::UNIX_EPOCH).unwrap();
                assert_between(
                    "start",
                    number(sample, "start_time").unwrap(),
                    began - ms(50),
                    began + ms(50),
                );
                run
            }));
        found.sort();
        assert_eq!(found, [5, 75, 145]);
        drop(Operation::begin("job").with_id("quick"));
        let next = recorder.stop().unwrap();
        assert_eq!(
            Vec::from_iter(samples(&next, "slowest").iter().map(|it| text(&it.0, "id"))),
            [Some("quick")]
        );
    });
}

#[test]
fn names_that_differ_with_each_operation_are_bounded_and_lose_no_count() {
    isolated(|| {
        let recorder = builder().start().unwrap();
        (0..9000).for_each(|user| drop(Operation::begin(&format!("GET /users/{user}"))));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.total("operations"), Some(9000));
        assert_eq!(total_with(&profile, "operations", "operation", Some("[other]")), 9000 - 8192);
        assert!(
            profile.warnings()[0].contains("name each by its route"),
            "{:?}",
            profile.warnings()
        );
    });
}

#[test]
fn operations_are_counted_at_the_memory_limit() {
    isolated(|| {
        let recorder = builder().memory_limit(2 << 20).start().unwrap();
        let open = Vec::from_iter(
            (0..20_000).map(|_| Operation::track("job", async { ROWS.record([1]) })),
        );
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        open.into_iter().for_each(|job| runtime.block_on(job));
        let profile = recorder.stop().unwrap();
        assert_eq!(
            (profile.total("operations"), profile.total("rows")),
            (Some(20_000), Some(20_000))
        );
        assert!(!profile.warnings().is_empty());
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_forked_child_sees_its_own_operations_alone() {
    isolated(|| {
        let _recorder = builder().start().unwrap();
        let _of_the_parent = Operation::track("parent", async {});
        let inherited = Operation::begin("inherited");
        // SAFETY: the child takes no lock that another thread of this test may hold.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let recorder = builder().start().unwrap();
            ROWS.record([1]);
            drop(inherited);
            ROWS.record([2]);
            let profile = recorder.stop().unwrap();
            let found =
                (profile.total("operations"), total_with(&profile, "rows", "operation", None));
            // SAFETY: it only ends the child.
            unsafe { libc::_exit(i32::from(found != (Some(1), 2))) };
        }
        let mut status = -1;
        // SAFETY: `status` is writable.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_sampler_files_a_running_and_a_blocked_thread_under_each_operation() {
    isolated(|| {
        let sources = builder().register(stack_recorder::Wall::default());
        let recorder = sources.register(stack_recorder::Cpu::default()).start().unwrap();
        // The same stack each time, so that only the operation tells the sleeps apart.
        let took = [("first", 200), ("second", 400)].map(|(name, time)| {
            timed(|| {
                let _operation = Operation::begin(name);
                sleep(ms(time));
            })
        });
        let operation = Operation::begin("busy");
        spin(ms(400));
        drop(operation);
        let profile = recorder.stop().unwrap();
        for (name, took) in ["first", "second"].into_iter().zip(took) {
            let wall = total_with(&profile, "wall", "operation", Some(name));
            assert_between(name, wall, took.saturating_sub(ms(90)), took + ms(90));
        }
        let (busy, all) =
            (total_with(&profile, "cpu", "operation", Some("busy")), profile.total("cpu").unwrap());
        assert!(busy > all / 2, "{busy} of {all}");
    });
}

#[test]
#[ignore = "takes minutes unless it is optimized"]
fn ten_million_operations_take_flat_memory() {
    isolated(|| memory_stays_flat(10_000_000));
}

fn memory_stays_flat(operations: i64) {
    let recorder = builder().start().unwrap();
    let run = |count| {
        for _ in 0..count {
            let _operation = Operation::begin("request");
            ROWS.record([1]);
        }
        recorder.snapshot().unwrap();
    };
    // An unrolled loop would have a stack for each step.
    let steps = |steps| (0..std::hint::black_box(steps)).for_each(|_| run(operations / 20));
    // The first steps have met the buckets, and a flood's backlog.
    steps(4);
    let before = resident_bytes();
    steps(16);
    let grown = resident_bytes().saturating_sub(before);
    let profile = recorder.stop().unwrap();
    assert_eq!([profile.total("operations"), profile.total("rows")], [Some(operations); 2]);
    // A cell alone takes 128 bytes, so a leak would be far more.
    assert!(grown < 12 * operations as usize, "grew by {grown} bytes");
    assert!(profile.samples().len() < 1000, "{} samples", profile.samples().len());
}

#[test]
#[ignore = "needs Go"]
fn go_tool_pprof_selects_by_latency() {
    isolated(|| {
        let recorder = builder().start().unwrap();
        for (rows, time) in [(3, 0), (40, 1100)] {
            let _operation = Operation::begin("export");
            ROWS.record([rows]);
            sleep(ms(time));
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        recorder.stop().unwrap().write_pprof(file.path()).unwrap();
        let top =
            go_pprof(&["-top", "-sample_index=rows", "-tagfocus", "latency=1000ms:"], file.path());
        assert!(top.contains("accounting for 40, 93.02% of 43 total"), "{top}");
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu", not(stack_recorder_portable)))]
fn what_a_threads_first_operation_allocates_is_not_the_programs() {
    use stack_recorder::{Await, Heap};
    use std::task::{Context, Waker};

    #[inline(never)]
    fn first_request() {
        let request = std::pin::pin!(Operation::track("first", async {
            std::hint::black_box(Box::new([0u8; 100]));
        }));
        assert!(request.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
    isolated(|| {
        let sources = builder().register(Await::default()).register(Heap::exact());
        let recorder = sources.symbolize(true).start().unwrap();
        std::thread::spawn(first_request).join().unwrap();
        assert_eq!(total_under(&recorder.stop().unwrap(), "alloc_space", "::first_request"), 100);
    });
}
