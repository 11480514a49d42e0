//! Operations that are still open when a profile or a trace is made.

use std::thread::sleep;
use std::time::Instant;

use stack_recorder::{Operation, Subscription};

use crate::support::isolated;
use crate::*;

fn running(profile: &Profile) -> Profile {
    profile.filter(|sample| text(&sample, "outcome") == Some("running"))
}

#[test]
fn a_hung_operation_shows_with_its_age_and_a_snapshot_changes_nothing() {
    isolated(|| {
        let (recorder, stopped) = (builder().start().unwrap(), builder().start().unwrap());
        let (began, operation) = (Instant::now(), Operation::begin("import").with_id("A-17"));
        ROWS.record([4]);
        sleep(ms(100));
        for profile in [recorder.snapshot().unwrap(), stopped.stop().unwrap()] {
            let hung = running(&profile);
            assert_eq!([hung.total("operations"), hung.total("rows")], [Some(1), Some(4)]);
            assert_between("age", hung.total("latency").unwrap(), ms(100), began.elapsed());
            assert_bucket(&samples(&hung, "rows")[0].0, "latency", ms(100), began.elapsed());
            assert_eq!(text(&samples(&hung, "slowest")[0].0, "id"), Some("A-17"));
        }
        sleep(ms(200));
        let least = ms(300);
        drop(operation);
        let (most, profile) = (began.elapsed(), recorder.stop().unwrap());
        assert_eq!(running(&profile).samples().len(), 0);
        assert_eq!([profile.total("operations"), profile.total("rows")], [Some(1), Some(4)]);
        assert_between("latency", profile.total("latency").unwrap(), least, most);
        assert_bucket(&samples(&profile, "rows")[0].0, "latency", least, most);
    });
}

#[test]
fn takes_and_the_trace_add_up_to_what_another_recorder_sees_whole() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("t.pftrace");
        let whole = builder().start().unwrap();
        let recorder = builder().trace_file(&trace).flush_interval(ms(5)).start().unwrap();
        let mut sums = [0; 3];
        let totals = |profile: &Profile| {
            ["operations", "latency", "rows"].map(|it| profile.total(it).unwrap())
        };
        std::thread::scope(|scope| {
            let workers = [1, 2, 3].map(|seed| {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    for _ in 0..40 {
                        let _request = Operation::begin("request");
                        for _ in 0..3 {
                            let _query = random.bool().then(|| Operation::begin("query"));
                            ROWS.record([1]);
                            sleep(Duration::from_micros(random.u64(..4000)));
                        }
                    }
                })
            });
            while !workers.iter().all(|worker| worker.is_finished()) {
                recorder.flush().unwrap();
                whole.snapshot().unwrap();
                let taken = totals(&recorder.take().unwrap());
                sums = [0, 1, 2].map(|at| sums[at] + taken[at]);
            }
        });
        let (last, whole) = (totals(&recorder.stop().unwrap()), whole.stop().unwrap());
        assert_eq!((whole.total("rows"), running(&whole).samples().len()), (Some(360), 0));
        assert_eq!([0, 1, 2].map(|at| sums[at] + last[at]), totals(&whole));
        assert_eq!(totals(&Profile::read(&trace).unwrap()), totals(&whole));
    });
}

#[test]
fn a_trace_has_a_hung_operation_and_its_samples_without_being_ended() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let trace = folder.path().join("t.pftrace");
        let recorder = builder().trace_file(&trace).flush_interval(ms(20)).start().unwrap();
        let operation = Operation::begin("import");
        ROWS.record([4]);
        wait_until("the trace has the operation", || {
            let hung = Profile::read(&trace).map(|profile| running(&profile));
            hung.is_ok_and(|hung| {
                [hung.total("operations"), hung.total("rows")] == [Some(1), Some(4)]
            })
        });
        drop(operation);
        assert_eq!(total_with(&recorder.stop().unwrap(), "rows", "outcome", None), 4);
        let trace = Profile::read(&trace).unwrap();
        assert_eq!([trace.total("operations"), trace.total("rows")], [Some(1), Some(4)]);
        assert_eq!(running(&trace).total("operations"), Some(0));
    });
}

#[test]
fn an_interpreter_gets_each_record_of_an_open_operation_once() {
    isolated(|| {
        let doubled =
            Subscription::new(&ROWS).interpreter(|it| it.set_value(0, 2 * it.values()[0]));
        let builder = StackRecorder::builder().register(Latency::default()).register(doubled);
        let recorder = builder.symbolize(false).start().unwrap();
        let operation = Operation::begin("import");
        ROWS.record([4]);
        assert_eq!(recorder.snapshot().unwrap().total("rows"), Some(8));
        ROWS.record([1]);
        drop(operation);
        assert_eq!(total_with(&recorder.stop().unwrap(), "rows", "operation", Some("import")), 10);
    });
}

#[test]
fn a_long_operation_takes_room_for_its_stacks_and_not_for_its_records() {
    isolated(|| {
        let recorder = builder().memory_limit(8 << 20).start().unwrap();
        let operation = Operation::begin("batch");
        for _ in 0..200 {
            (0..100).for_each(|_| ROWS.record([1]));
            recorder.snapshot().unwrap();
        }
        drop(operation);
        let profile = recorder.stop().unwrap();
        assert_eq!(
            (total_with(&profile, "rows", "outcome", None), profile.warnings()),
            (20_000, &[][..])
        );
    });
}

#[test]
fn an_operation_that_was_taken_counts_once_even_if_no_log_has_room() {
    isolated(|| {
        // The logs' share of this is less than one chunk.
        let recorder = builder().memory_limit(400 << 10).start().unwrap();
        let (began, operation) = (Instant::now(), Operation::begin("import"));
        sleep(ms(300));
        let taken = recorder.take().unwrap().total("latency").unwrap();
        drop(operation);
        let (took, last) = (began.elapsed(), recorder.stop().unwrap());
        assert!(taken > 0 && !last.warnings().is_empty(), "{taken} {last}");
        assert_eq!(last.total("operations"), Some(1));
        assert_between("latency", taken + last.total("latency").unwrap(), ms(300), took);
    });
}

#[test]
fn another_recorders_raw_samples_do_not_fill_the_room_for_open_operations() {
    isolated(|| {
        let _other = StackRecorder::builder()
            .register(&ROWS)
            .raw_samples(1)
            .symbolize(false)
            .start()
            .unwrap();
        let recorder = builder().memory_limit(8 << 20).start().unwrap();
        let operation = Operation::begin("batch");
        (0..5000).for_each(|_| ROWS.record([1]));
        recorder.snapshot().unwrap();
        drop(operation);
        assert_eq!(total_with(&recorder.stop().unwrap(), "rows", "outcome", None), 5000);
    });
}
