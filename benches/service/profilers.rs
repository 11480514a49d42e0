//! The service's main thread, which switches profilers as it is told to, and reads the clocks.

use std::time::Duration;

use stack_recorder::serve::{Continuous, Pyroscope};
use stack_recorder::{
    Await, Builder, Contention, Cpu, FlightRecorder, Heap, Kind, Latency, StackRecorder, Unit, Wall,
};

use crate::measure::{process_cpu, thread_cpu};
use crate::shop::Shop;

pub const PUSH_INTERVAL: Duration = Duration::from_secs(10);

static UNUSED: Kind<1> = Kind::new("unused", [("unused", Unit::Count)]);

/// The name of each source, and a sample type that it must have recorded after a turn.
const SOURCES: [(&str, Option<&str>); 7] = [
    ("wall", Some("wall")),
    ("cpu", Some("cpu")),
    ("contention", None),
    ("heap", Some("alloc_space")),
    ("await", Some("await")),
    ("latency", Some("operations")),
    ("flight", None),
];

/// Whether this is a *set*: the names of some sources, joined by `+`.
pub fn is_set(word: &str) -> bool {
    word.split('+').all(|name| SOURCES.iter().any(|(known, _)| *known == name))
}

fn builder(set: &str) -> Builder {
    set.split('+').fold(StackRecorder::builder(), |builder, name| match name {
        "wall" => builder.register(Wall::default()),
        "cpu" => builder.register(Cpu::default()),
        "contention" => builder.register(Contention::default()),
        "heap" => builder.register(Heap::default()),
        "await" => builder.register(Await::default()),
        "latency" => builder.register(Latency::default()),
        "flight" => builder.flight_recorder(FlightRecorder::new(Duration::from_secs(10))),
        other => panic!("no source {other:?}"),
    })
}

/// A turn that recorded nothing would look cheap.
fn stop_and_check(recorder: StackRecorder, set: &str) {
    let profile = recorder.stop().unwrap();
    for (name, sample_type) in SOURCES {
        if let Some(sample_type) = sample_type.filter(|_| set.split('+').any(|it| it == name)) {
            assert!(profile.total(sample_type) > Some(0), "no {sample_type}: {profile}");
        }
    }
}

fn pprof_rs() -> pprof::ProfilerGuard<'static> {
    let builder = pprof::ProfilerGuardBuilder::default().frequency(100);
    // As its README advises, against deadlocks.
    builder.blocklist(&["libc", "libgcc", "pthread", "vdso"]).build().unwrap()
}

/// Prints the service's address. Then obeys each line of its input, and answers with the CPU seconds
/// so far of the workers, of this thread, and of all other threads.
pub fn obey(shop: &Shop, pyroscope: &str) {
    println!("{}", shop.address);
    let (mut keeper, mut ours, mut theirs, mut pushed) = (None, None, None, None);
    for command in std::io::stdin().lines() {
        let command = command.unwrap();
        let (verb, set) = command.split_once(' ').unwrap_or((&command, ""));
        match verb {
            "read" => {}
            // The last recorder to stop frees the unwinder's tables, which a real run builds only
            // once. This one records nothing, and keeps them from turn to turn.
            "keep-tables" => {
                keeper = Some(StackRecorder::builder().register(&UNUSED).start().unwrap());
            }
            "ours" => ours = Some((builder(set).symbolize(false).start().unwrap(), set.to_owned())),
            "pprof-rs" => theirs = Some(pprof_rs()),
            "push" => {
                drop(keeper.take());
                let (recorder, sink) = (builder(set).start(), Pyroscope::new(pyroscope, "shop"));
                pushed = Some(Continuous::start(recorder.unwrap(), PUSH_INTERVAL, sink.unwrap()));
            }
            "stop" => {
                if let Some((recorder, set)) = ours.take() {
                    stop_and_check(recorder, &set);
                }
                drop(theirs.take());
                if let Some(continuous) = pushed.take() {
                    continuous.unwrap().stop(PUSH_INTERVAL).unwrap();
                }
            }
            other => panic!("no command {other:?}"),
        }
        let (workers, own) = (shop.workers_cpu(), thread_cpu());
        println!("{workers} {own} {}", process_cpu() - workers - own);
    }
}
