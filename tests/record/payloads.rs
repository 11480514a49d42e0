use std::sync::mpsc;

use stack_recorder::{Labels, Payload, PayloadWriter, Record, Sampling, Subscription};

use super::*;
use crate::support::isolated;

struct Query<'a> {
    rows: i64,
    sql: &'a str,
}

impl<'a> Payload<'a> for Query<'a> {
    fn write(&self, out: &mut PayloadWriter<'_>) {
        assert!(self.sql != "panic while writing");
        out.put(&self.rows.to_le_bytes());
        out.put(self.sql.as_bytes());
    }

    fn read(bytes: &'a [u8]) -> Option<Self> {
        let (rows, sql) = bytes.split_first_chunk()?;
        Some(Self { rows: i64::from_le_bytes(*rows), sql: str::from_utf8(sql).ok()? })
    }
}

fn query(sql: &str, rows: i64) {
    if let Some(event) = EVENTS.sample([1, 1]) {
        event.record_with(&Query { rows, sql });
    }
}

fn interpreted(interpret: impl FnMut(&mut Record<'_>) + Send + 'static) -> Builder {
    StackRecorder::builder()
        .register(Subscription::new(&EVENTS).interpreter(interpret))
        .symbolize(false)
}

fn by_statement(record: &mut Record<'_>) {
    let query: Query = record.payload().unwrap();
    match query.sql {
        "PING" => record.discard(),
        "CRASH" => std::panic::resume_unwind(Box::new(())),
        sql => {
            record.set_value(1, query.rows);
            record.set_label("verb", &sql[..6]);
            record.push_frame("database");
            record.push_frame(sql);
        }
    }
}

#[test]
fn an_interpreter_sets_values_labels_and_frames_for_its_own_recorder() {
    isolated(|| {
        let (recorder, plain) =
            (interpreted(by_statement).start().unwrap(), unnamed().start().unwrap());
        let _scope = Labels::new().with("tenant", "a").enter();
        for (sql, rows) in [("SELECT 1", 10), ("SELECT 1", 20), ("DELETE 2", 5), ("PING", 99)] {
            query(sql, rows);
        }
        let profile = recorder.take().unwrap();
        assert_eq!(by_leaf(&profile), map([("SELECT 1", 30), ("DELETE 2", 5)]));
        assert_eq!(by_label(&profile, "verb"), map([("SELECT", 30), ("DELETE", 5)]));
        assert_eq!(by_label(&profile, "tenant"), map([("a", 35)]));
        let frames: Vec<_> = profile.samples().next().unwrap().frames().collect();
        assert!(frames[1].name() == "database" && frames.len() > 5);
        assert_eq!(plain.stop().unwrap().totals(), [4, 4]);
    });
}

#[test]
fn pushed_frames_sit_right_on_the_caller() {
    isolated(|| {
        let recorder = interpreted(by_statement).symbolize(true).start().unwrap();
        query("SELECT 1", 10);
        let profile = recorder.stop().unwrap();
        let names = Vec::from_iter(profile.samples().next().unwrap().frames().map(|it| it.name()));
        assert_eq!(names[..3], ["SELECT 1", "database", "record::payloads::query"]);
    });
}

#[test]
fn values_that_an_interpreter_sets_are_scaled_too() {
    isolated(|| {
        let sampled =
            Subscription::new(&EVENTS).sampling(Sampling::one_in(16)).interpreter(by_statement);
        let recorder = StackRecorder::builder().register(sampled).symbolize(false).start().unwrap();
        (0..10_000).for_each(|_| query("SELECT 1", 7));
        let totals = recorder.stop().unwrap().totals();
        assert!(totals[0] > 5_000 && totals[1] == totals[0] * 7, "{totals:?}");
    });
}

#[test]
fn a_payload_from_a_signal_handler_comes_back_byte_for_byte() {
    fn pattern() -> [u8; PayloadWriter::LIMIT] {
        std::array::from_fn(|at| (at * 7 + at / 256) as u8)
    }
    static PATTERN: std::sync::LazyLock<[u8; PayloadWriter::LIMIT]> =
        std::sync::LazyLock::new(pattern);
    static LEN: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

    extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        let len = LEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        EVENTS.sample([1, 0]).unwrap().record_with(&&PATTERN[..len]);
    }
    isolated(|| {
        handle(libc::SIGUSR1, on_signal);
        let expected: Vec<_> = (0..=PATTERN.len()).map(|len| PATTERN[..len].to_vec()).collect();
        let (send, received) = mpsc::channel();
        let keep = move |record: &mut Record<'_>| {
            send.send(record.payload::<&[u8]>().unwrap().to_vec()).unwrap()
        };
        let recorder = interpreted(keep).start().unwrap();
        expected.iter().for_each(|_| raise(libc::SIGUSR1));
        assert_eq!(recorder.stop().unwrap().warnings(), [""; 0]);
        assert_eq!(received.iter().collect::<Vec<_>>(), expected);
    });
}

#[test]
fn an_oversized_payload_is_cut_and_counted() {
    isolated(|| {
        let measure = |record: &mut Record<'_>| {
            record.set_value(1, record.payload::<Query>().unwrap().sql.len() as i64)
        };
        let recorder = interpreted(measure).start().unwrap();
        query(&"x".repeat(100_000), 0);
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [1, 1024 - 8]);
        assert_warns(&profile, "events: 1 payloads were cut");
    });
}

#[test]
fn panics_cost_only_their_own_records() {
    isolated(|| {
        let recorder = interpreted(by_statement).start().unwrap();
        for _ in 0..10 {
            std::panic::catch_unwind(|| query("panic while writing", 0)).unwrap_err();
            query("CRASH", 1000);
            query("SELECT 1", 100);
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [20, 1010]);
        assert_warns(
            &profile,
            "events: 10 records are shown as recorded because the interpreter panicked",
        );
    });
}

#[test]
fn a_stuck_interpreter_holds_up_no_other_kind_and_loses_no_values() {
    static OTHER: Kind<1> = Kind::new("other", [("other", Unit::Count)]);
    isolated(|| {
        let stuck = interpreted(|_| {
            loop {
                std::thread::park();
            }
        });
        let other = Subscription::new(&OTHER).interpreter(|record| record.set_value(0, 5));
        let recorder = stuck.register(other).memory_limit(4 << 20).start().unwrap();
        OTHER.record([1]);
        (0..50_000).for_each(|_| query("SELECT 1", 100));
        let (first, last) = (recorder.take().unwrap(), recorder.stop().unwrap());
        assert_eq!(first.total("other"), Some(5));
        assert_warns(&first, "left for the next profile");
        assert_warns(&last, "the interpreter was too slow");
        assert_eq!(first.totals()[0] + last.totals()[0], 50_000);
    });
}
