//! The service's main thread, which switches profilers as it is told to, and reads the clocks.

use std::time::Duration;

use stack_recorder::serve::{Continuous, Pyroscope};
use stack_recorder::{Await, Builder, Contention, Cpu, Heap, Kind, StackRecorder, Unit, Wall};

use crate::measure::{process_cpu, thread_cpu};
use crate::shop::Shop;

pub const PUSH_INTERVAL: Duration = Duration::from_secs(10);

static UNUSED: Kind<1> = Kind::new("unused", [("unused", Unit::Count)]);

fn everything() -> Builder {
    let builder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
    builder.register(Contention::default()).register(Heap::default()).register(Await::default())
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
        match &*command.unwrap() {
            "read" => {}
            // The last recorder to stop frees the unwinder's tables, which a real run builds only
            // once. This one records nothing, and keeps them from turn to turn.
            "keep tables" => {
                keeper = Some(StackRecorder::builder().register(&UNUSED).start().unwrap());
            }
            "ours" => ours = Some(everything().symbolize(false).start().unwrap()),
            "pprof-rs" => theirs = Some(pprof_rs()),
            "push" => {
                drop(keeper.take());
                let (recorder, sink) = (everything().start(), Pyroscope::new(pyroscope, "shop"));
                pushed = Some(Continuous::start(recorder.unwrap(), PUSH_INTERVAL, sink.unwrap()));
            }
            "stop" => {
                if let Some(recorder) = ours.take() {
                    // A turn that recorded nothing would look cheap.
                    let profile = recorder.stop().unwrap();
                    for sample_type in ["wall", "cpu", "alloc_space", "await"] {
                        assert!(
                            profile.total(sample_type) > Some(0),
                            "no {sample_type}: {profile}"
                        );
                    }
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
