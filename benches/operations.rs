//! What an operation costs, and what keeping tasks findable adds to a poll.
//!
//! `cargo bench --features http --bench operations`

mod measure;

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use measure::{heading, interleaved, nanoseconds_each, process_cpu};
use stack_recorder::serve::{PprofService, Sources};
use stack_recorder::{Await, FlightRecorder, Kind, Latency, Operation, StackRecorder, Unit};

const ROUNDS: usize = 15;
const CALLS: usize = 300_000;

static ROWS: Kind<1> = Kind::new("rows", [("rows", Unit::Count)]);

fn begin_and_end() {
    drop(black_box(Operation::begin(black_box("GET /orders/{id}"))));
}

/// The peer: what a program does that times its requests itself, before it stores anything.
fn two_instants() -> f64 {
    nanoseconds_each(CALLS, |_| _ = black_box(black_box(Instant::now()).elapsed()))
}

/// The nanoseconds of each call in every thread, the collector's included.
fn with_collector(recorder: &StackRecorder, threads: usize, call: fn()) -> f64 {
    let began = process_cpu();
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(|| (0..CALLS).for_each(|_| call()))));
    });
    let profile = recorder.take().unwrap();
    let time = process_cpu() - began;
    assert!(profile.warnings().is_empty(), "{:?}", profile.warnings());
    assert_eq!(profile.total("operations"), Some((threads * CALLS) as i64));
    time * 1e9 / (threads * CALLS) as f64
}

fn operations() {
    heading(&["Beginning and ending an operation", "ns", "Two `Instant`s, ns", "Ratio"]);
    let row = |name: &str, ours: &mut dyn FnMut() -> f64| {
        let [ours, peer] = interleaved(ROUNDS, [ours, &mut two_instants]);
        println!("| {name} | {ours:.1} | {peer:.1} | {:.2} |", ours / peer);
    };
    row("Without `Latency`", &mut || nanoseconds_each(CALLS, |_| begin_and_end()));
    let builder =
        || StackRecorder::builder().register(Latency::default()).register(&ROWS).symbolize(false);
    let recorder = builder().start().unwrap();
    row("With it", &mut || with_collector(&recorder, 1, begin_and_end));
    row("On two threads", &mut || with_collector(&recorder, 2, begin_and_end));
    let with_record = || {
        let _operation = Operation::begin(black_box("GET /orders/{id}"));
        ROWS.record([1]);
    };
    row("With a record inside", &mut || with_collector(&recorder, 1, with_record));
    drop(recorder);
    let recorder =
        builder().flight_recorder(FlightRecorder::new(Duration::from_secs(10))).start().unwrap();
    row("With a flight recorder", &mut || with_collector(&recorder, 1, begin_and_end));
}

/// Counts its clones with an atomic, as every executor's waker does.
struct Executor;

impl Wake for Executor {
    fn wake(self: Arc<Self>) {}
}

/// Nanoseconds for each poll, with the clone of the waker in it and the wake after it.
fn wait(is_tracked: bool) -> f64 {
    let kept = std::cell::Cell::new(None);
    let waits = || {
        poll_fn(|context| {
            kept.set(Some(context.waker().clone()));
            Poll::<()>::Pending
        })
    };
    let (tracked, bare) = (pin!(Await::track(waits())), pin!(waits()));
    let mut future: Pin<&mut dyn Future<Output = ()>> = if is_tracked { tracked } else { bare };
    let waker = Waker::from(Arc::new(Executor));
    nanoseconds_each(CALLS, |_| {
        _ = black_box(black_box(future.as_mut()).poll(&mut Context::from_waker(&waker)));
        black_box(kept.take()).unwrap().wake();
    })
}

fn findable() {
    heading(&["A poll that waits, and its wake", "Tracked, ns", "Untracked, ns", "Added, ns"]);
    let row = |name: &str| {
        let [tracked, bare] = interleaved(ROUNDS, [&mut || wait(true), &mut || wait(false)]);
        println!("| {name} | {tracked:.1} | {bare:.1} | {:.1} |", tracked - bare);
    };
    row("Nothing serves profiles");
    let _service = PprofService::new(Sources::none().register(Await::default())).unwrap();
    row("Tasks are findable");
    let _recorder =
        StackRecorder::builder().register(Await::default()).symbolize(false).start().unwrap();
    row("`Await` is on");
}

fn main() {
    operations();
    findable();
}
