//! A rare stall, caught in a trace. In the sums of a long run it would be a rounding error; on a
//! timeline it is a gap in every worker, with its cause right above it.
//!
//! The planted problem: now and then the cache is saved to disk while its lock is held.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use stack_recorder::LabelValue;
use stack_recorder::format::Reader;
use stack_recorder::sync::Mutex;
use stack_recorder::{Contention, Error, Markers, StackRecorder, Wall};

const TRACE: &str = "rare_stall.pftrace";

static CACHE: Mutex<Vec<u32>> = Mutex::new(Vec::new());

fn handle(request: u32) {
    let _span = Markers::span("request");
    CACHE.lock().push(request);
    thread::sleep(Duration::from_millis(2));
}

fn save_cache() {
    Markers::instant("saving the cache");
    let cache = CACHE.lock();
    write_to_disk(&cache);
}

fn write_to_disk(_entries: &[u32]) {
    thread::sleep(Duration::from_millis(300));
}

fn main() -> Result<(), Error> {
    let recorder = StackRecorder::builder()
        .register(Wall::default())
        .register(Contention::default())
        .register(Markers::default())
        .trace_file(TRACE)
        .start()?;

    thread::scope(|scope| {
        for _ in 0..3 {
            let worker = thread::Builder::new().name("worker".into());
            worker.spawn_scoped(scope, || (0..500).for_each(handle)).expect("a thread starts");
        }
        thread::sleep(Duration::from_millis(500));
        save_cache();
    });
    recorder.stop()?;

    // The longest wait says when. A trace of a process that crashed could be read just the same.
    let trace = Reader::new().raw_samples(true).read(TRACE)?;
    let waits = trace.raw_samples().filter(|raw| raw.kind() == "lock_wait");
    // A long wait is written in pieces, one at each flush, so join them up.
    let mut starts_by_end = HashMap::new();
    for piece in waits {
        let start = starts_by_end.remove(&(piece.thread_id(), piece.time()));
        let end = piece.time() + piece.duration();
        starts_by_end.insert((piece.thread_id(), end), start.unwrap_or(piece.time()));
    }
    let longest = starts_by_end.into_iter().max_by_key(|&((_, end), start)| end - start);
    let Some(((_, to), from)) = longest else { return Ok(()) };

    // What everyone else did in that time says why.
    let meanwhile = Reader::new().time_range(from..to).thread_labels(true).read(TRACE)?;
    let is_worker = Some(LabelValue::Text("worker"));
    let others = meanwhile.filter(|sample| sample.label("thread_name") != is_worker);
    println!("The workers stalled at {from:.2?}. Meanwhile:\n\n{}", others.keep_kind("wall")?);
    println!("To see it, open {TRACE} at https://ui.perfetto.dev, or run");
    println!("  stackrec view {TRACE} --time-range {}ms..{}ms", from.as_millis(), to.as_millis());
    Ok(())
}
