//! The built-in sources in a trace.

use std::process::Command;
use std::time::{Duration, Instant};

use stack_recorder::format::Reader;
use stack_recorder::sync::Mutex;
use stack_recorder::{
    Await, Contention, Cpu, Heap, Markers, Source, StackRecorder, Subscription, Threads, Timeline,
    Wall,
};

use crate::in_perfetto::query;
use crate::support::{example, isolated, run};
use crate::*;

#[test]
fn every_source_is_in_the_trace_as_in_the_profile_and_a_flush_has_waits_so_far() {
    static LOCK: Mutex<()> = Mutex::new(());
    isolated(|| {
        let builder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
        let builder = builder.register(Contention::default()).register(Threads::default());
        let builder = builder.register(Await::default()).flush_interval(Duration::from_secs(3600));
        let (recorder, trace) = start(builder.symbolize(false).thread_labels(true));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.spawn(Await::track(async { tokio::time::sleep(Duration::from_secs(3600)).await }));
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(5)).await });
        let guard = LOCK.lock();
        let waiter = std::thread::spawn(|| drop(LOCK.lock()));
        let began = Instant::now();
        wait_until("the waits are in the trace", || {
            while began.elapsed() < Duration::from_millis(100) {}
            recorder.flush().unwrap();
            let read = trace.read(Reader::new());
            ["wall", "cpu", "wait", "await"].iter().all(|name| read.total(name) > Some(50_000_000))
                || (0..5_000_000).fold(false, |never, _| std::hint::black_box(never))
        });
        drop(guard);
        waiter.join().unwrap();

        let (own, read) = (recorder.stop().unwrap(), trace.read(Reader::new().raw_samples(true)));
        let until_await = own.sample_type_index("await").unwrap();
        assert!(own.totals()[..=until_await].iter().all(|&total| total > 0), "{own:?}");
        assert_eq!(sums(&read), sums(&own));
        assert!(read.raw_samples().any(|raw| raw.kind() == "cpu" && raw.cpu().is_some()));
    });
}

#[test]
fn a_timeline_goes_from_a_subscription_to_the_profile_and_the_trace_whatever_the_name() {
    static NOT_WALL: Kind<1> = Kind::new("wall", [("wall", Unit::Nanoseconds)]);
    static NOT_MARKERS: Kind<1> = Kind::new("markers", [("markers", Unit::Count)]);
    isolated(|| {
        let timeline = Timeline::default().markers().title_label("file");
        let builder = StackRecorder::builder().register(&NOT_WALL).register(&NOT_MARKERS);
        let own = Subscription::new(&WRITES).timeline(timeline.clone());
        let (recorder, trace) = start(builder.register(own).symbolize(false));
        under("file", "a.log", || save(1));
        under("marker", "a name", || NOT_MARKERS.record([1]));
        for profile in [recorder.stop().unwrap(), trace.read(Reader::new())] {
            let found = ["writes", "wall", "markers"].map(|kind| profile.timeline(kind));
            assert_eq!(found, [&timeline, &Timeline::default(), &Timeline::default()]);
        }
        // Field 23 of a track event is its title.
        let has_instant = |title| {
            let field = wire::bytes(23, title);
            trace.bytes().windows(field.len()).any(|window| window == field)
        };
        assert_eq!(["a.log", "a name", "markers"].map(has_instant), [true, false, false]);
    });
}

#[test]
fn the_built_in_sources_declare_their_timelines() {
    isolated(|| {
        // Only their subscriptions are registered, so that nothing has to start.
        let sources: [&dyn Source; 5] = [
            &Wall::default(),
            &Cpu::default(),
            &Await::default(),
            &Heap::default(),
            &Markers::default(),
        ];
        let subscriptions = sources.iter().flat_map(|source| source.subscriptions());
        let builder = subscriptions.fold(StackRecorder::builder(), Builder::register);
        let profile = builder.symbolize(false).start().unwrap().stop().unwrap();
        let wait = || Timeline::default().join_spans().state_label("state");
        for (kind, expected) in [
            ("wall", wait().running_time("wall")),
            ("cpu", Timeline::default().running_time("cpu")),
            ("await", wait().provisional_spans()),
            ("allocations", Timeline::default().payload_label("bytes")),
            ("markers", Timeline::default().markers().title_label("marker")),
        ] {
            assert_eq!(profile.timeline(kind), &expected, "{kind}");
        }
    });
}

#[test]
fn the_example_finds_the_cause_of_its_stall() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(Command::new(example("rare_stall")).current_dir(&folder));
    assert!(output.contains("write_to_disk") && !output.contains("handle"), "{output}");
}

#[test]
#[ignore = "needs ../shared/perfetto-sql, with node and pip"]
fn perfetto_shows_a_lock_wait_and_a_blocked_stretch_as_one_span_each() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new(example("rare_stall")).current_dir(&folder));
    // The stall lasts 300 ms, and its pieces 200 at most. Short sleeps may look like a long one.
    let [long, requests] = query(
        &folder.path().join("rare_stall.pftrace"),
        [
            "select slice.name, count(distinct utid) from slice
             join thread_track on thread_track.id = track_id join thread using (utid)
             where dur > 230e6 and thread.name = 'worker' and slice.name not like '%sleep'
             group by 1 order by 1",
            "select count(*), min(dur) > 0 from slice where name = 'request'",
        ],
    );
    assert_eq!(long, ["lock_wait|3", "request|3", "wall: blocked in futex|3"]);
    assert_eq!(requests, ["1500|1"]);
}
