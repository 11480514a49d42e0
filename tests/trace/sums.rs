//! A trace holds what its recorder's own profiles do, however the values came.

use std::time::Duration;

use stack_recorder::LabelValue;
use stack_recorder::expert::Draft;
use stack_recorder::format::Reader;
use stack_recorder::{
    Kind, Markers, Profile, Sampling, Source, Stack, StackRecorder, Subscription, Unit,
};

use crate::support::isolated;
use crate::*;

static QUERIES: Kind<1> = Kind::new("queries", [("rows", Unit::Other("rows"))]);
static SAMPLED: Kind<2> = Kind::new("sampled", [("calls", Unit::Count), ("size", Unit::Bytes)]);
static BACKLOG: Kind<1> = Kind::new("backlog", [("backlog", Unit::Count)]);

struct Backlog(i64);

impl Source for Backlog {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(&BACKLOG)]
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0 += 5;
        draft.add(&BACKLOG, &Stack::capture(), [self.0]);
        draft.warn("the backlog is growing");
    }
}

#[inline(never)]
fn recurse(depth: u32) {
    if depth == 0 {
        save(9)
    } else {
        recurse(depth - 1)
    }
    std::hint::black_box(());
}

fn work(round: i64) {
    for size in 0..300 {
        under("tenant", ["acme", "zenith"][size as usize % 2], || save(size));
        SAMPLED.record([1, size * 10]);
    }
    under("round", round, || log_line(-40));
    under("hidden", "yes", || SAMPLED.record([1, 1 << 30]));
    WRITES.record_at(&Stack::default(), [1, 77]);
    recurse(80);
    for sql in ["SELECT 1", "PING", "SELECT 2"] {
        QUERIES.sample([3]).unwrap().record_with(&sql.as_bytes());
    }
    Markers::instant("round");
    let (_span, _wait, _open) = (Markers::span("nap"), WAITS.time(), OPEN.hold([4]));
    OPEN.hold_keyed(round as u64, [round + 1]);
    OPEN.release(round as u64 / 2 + 1);
    pause(25);
}

fn everything(thread_labels: bool) -> (Profile, Profile) {
    let queries = Subscription::new(&QUERIES).interpreter(|record| match record.payload() {
        Some::<&[u8]>(b"PING") | None => record.discard(),
        Some(sql) => {
            record.push_frame(&String::from_utf8_lossy(sql));
            record.set_value(0, sql.len() as i64);
        }
    });
    let sampled = Subscription::new(&SAMPLED).sampling(Sampling::by_weight(1, 4096));
    let sampled = sampled.filter(|_, labels| labels.get("hidden").is_none());
    let builder = builder().register(queries).register(sampled).register(Backlog(0));
    let builder = builder.register(Markers::default()).flush_interval(Duration::from_millis(5));
    let (recorder, trace) =
        start(builder.max_depth(60).thread_labels(thread_labels).symbolize(true));
    let _unfinished = WAITS.time();
    for round in 0..4 {
        on_thread("worker", move || work(round));
        work(round + 4);
    }
    let own = recorder.stop().unwrap();

    let mut pprof = Vec::new();
    trace.read(Reader::new()).write_pprof_to(&mut pprof).unwrap();
    (own, Reader::new().read_from("converted", &pprof[..]).unwrap())
}

#[test]
fn a_trace_converted_to_pprof_equals_the_recorders_own_sums() {
    isolated(|| {
        for thread_labels in [false, true] {
            let (own, converted) = everything(thread_labels);
            assert!(own.totals().iter().all(|&total| total > 0), "{own:?}");
            for leaf in ["[lost]", "SELECT 2", "::save"] {
                assert!(at_leaf(&own, "writes", leaf) + at_leaf(&own, "rows", leaf) > 0, "{leaf}");
            }
            assert_eq!(converted.sample_types(), own.sample_types());
            assert_eq!(converted.totals(), own.totals());
            assert_eq!(sums(&converted), sums(&own));
            assert_eq!(converted.default_sample_type_index(), own.default_sample_type_index());
            assert_eq!(converted.mappings()[0], own.mappings()[0]);
            assert_eq!(converted.start_time(), own.start_time());
            // The unfinished wait is read a moment after the profile's time ends.
            let longer_by = converted.duration().checked_sub(own.duration());
            assert!(longer_by.is_some_and(|by| by < Duration::from_secs(1)), "{longer_by:?}");
            assert_eq!(converted.warnings(), own.warnings());
        }
    });
}

#[test]
fn a_trace_spans_all_takes_and_ends_with_the_last_levels() {
    isolated(|| {
        let (recorder, trace) = start(builder().register(Backlog(0)));
        let (_first, second) = (OPEN.hold([1]), OPEN.hold([2]));
        save(10);
        assert_eq!(recorder.take().unwrap().totals(), [1, 10, 0, 0, 3, 5]);
        save(20);
        recorder.snapshot().unwrap();
        recorder.flush().unwrap();
        assert_eq!(trace.read(Reader::new()).totals(), [2, 30, 0, 0, 3, 10]);
        drop(second);
        assert_eq!(recorder.stop().unwrap().totals(), [1, 20, 0, 0, 1, 15]);
        assert_eq!(trace.read(Reader::new()).totals(), [2, 30, 0, 0, 1, 15]);
    });
}

#[test]
fn values_that_find_the_logs_and_tables_full_are_in_the_trace_too() {
    isolated(|| {
        let (recorder, trace) = start(builder().memory_limit(256 << 10));
        for number in 0..30_000 {
            under("request", number / 4, || save(3));
        }
        let (own, read) = (recorder.stop().unwrap(), trace.read(Reader::new()));
        assert!(warns(&read, "lost their detail"), "{read:?}");
        assert_eq!(own.total("written"), Some(90_000));
        assert_eq!(read.totals(), own.totals());
    });
}

#[test]
fn what_the_writer_forgets_to_save_memory_is_defined_again() {
    isolated(|| {
        let (recorder, trace) = start(builder().memory_limit(8 << 20));
        let name = |number: i64| format!("{:0500}", number % 700);
        for number in 0..1400 {
            let (name, event) = (name(number), WRITES.sample([1, number]).unwrap());
            event.labels(&[("name", name.as_str().into())]).record_with(&name.as_bytes());
            if number % 100 == 0 {
                recorder.take().unwrap();
                recorder.flush().unwrap();
            }
        }
        drop(recorder);
        let definitions = trace.bytes().windows(500).filter(|at| *at == name(1).as_bytes()).count();
        assert_eq!(definitions, 4, "as a label and as a payload, twice each");
        let read = trace.read(Reader::new().raw_samples(true));
        assert_eq!((read.samples().len(), read.raw_samples().len()), (700, 1400), "{read:?}");
        for raw in read.raw_samples() {
            let name = name(raw.values()[1]);
            assert_eq!(raw.label("name"), Some(LabelValue::Text(&name)));
            assert_eq!(raw.payload(), name.as_bytes());
        }
    });
}

#[test]
fn raw_samples_come_back_with_their_moments_threads_and_payloads() {
    isolated(|| {
        let (recorder, trace) = start(builder().raw_samples(100));
        on_thread("early", || save(1));
        pause(2);
        let event = WAITS.sample([1, 5]).unwrap().lasting(Duration::from_millis(1));
        event.labels(&[("empty", "".into()), ("zero", 0.into())]).record_with(&&b"\xff\0"[..]);
        on_thread("late", || save(i64::MIN));
        let (own, read) = (recorder.stop().unwrap(), trace.read(Reader::new().raw_samples(true)));
        let all = |profile: &Profile| {
            let raw = profile.raw_samples();
            Vec::from_iter(raw.map(|raw| {
                format!("{raw:?} {:?} {:?} {:?}", raw.thread_name(), raw.cpu(), raw.payload())
            }))
        };
        assert_eq!(all(&own).len(), 3);
        assert_eq!(all(&read), all(&own));
    });
}

#[test]
fn two_recorders_each_stream_their_own_time() {
    isolated(|| {
        let (first, first_trace) = start(builder());
        save(1);
        let (second, second_trace) =
            start(StackRecorder::builder().register(&WRITES).symbolize(false));
        save(10);
        drop(first);
        save(100);
        drop(second);
        assert_eq!(first_trace.read(Reader::new()).total("written"), Some(11));
        assert_eq!(second_trace.read(Reader::new()).total("written"), Some(110));
        assert_eq!(second_trace.read(Reader::new()).warnings(), [""; 0]);
    });
}

#[test]
fn a_sample_on_a_known_stack_takes_at_most_forty_bytes() {
    isolated(|| {
        let (recorder, trace) = start(builder());
        (0..10_000).for_each(|_| save(4096));
        drop(recorder);
        let each = trace.bytes().len() as f64 / 10_000.0;
        assert!(each <= 40.0, "{each} bytes");
        assert_eq!(trace.read(Reader::new().raw_samples(true)).raw_samples().len(), 10_000);
    });
}
