//! The service. A request takes a shared lock, allocates, and formats some JSON.

use std::collections::HashMap;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use serde_json::json;
use stack_recorder::serve::{Continuous, Pyroscope};
use stack_recorder::sync::Mutex;
use stack_recorder::{Allocator, Contention, Cpu, Heap, StackRecorder, Wall};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(std::alloc::System);

pub const PROFILERS: [&str; 3] = ["None", "Wall, Cpu, Contention and Heap", "pprof-rs (CPU only)"];

/// A process runs for a third of the time, so this is just under ten seconds of its load.
const INTERVAL: Duration = Duration::from_secs(29);

static VIEWS: Mutex<Option<HashMap<u32, u64>>> = Mutex::new(None);

async fn order(Path(id): Path<u32>) -> String {
    let views = {
        let mut views = VIEWS.lock();
        let count = views.get_or_insert_default().entry(id).or_default();
        *count += 1;
        *count
    };
    let items = (0..4).map(|n| json!({"name": format!("teapot {n}"), "cents": 1250 * n}));
    json!({"id": id, "views": views, "items": Vec::from_iter(items)}).to_string()
}

fn push_to(url: &str) -> Result<Continuous, stack_recorder::Error> {
    let builder = StackRecorder::builder().register(Wall::default()).register(Cpu::default());
    let recorder = builder.register(Contention::default()).register(Heap::default()).start()?;
    Continuous::start(recorder, INTERVAL, Pyroscope::new(url, "shop")?)
}

/// Its reports get their names, and are neither encoded nor sent.
fn run_pprof_rs() {
    loop {
        let builder = pprof::ProfilerGuardBuilder::default().frequency(100);
        // As its README advises, against deadlocks.
        let guard = builder.blocklist(&["libc", "libgcc", "pthread", "vdso"]).build().unwrap();
        std::thread::sleep(INTERVAL);
        assert!(!guard.report().build().unwrap().data.is_empty());
    }
}

/// Prints its address, and serves until it is killed.
#[tokio::main(worker_threads = 2)]
pub async fn serve(profiler: &str, pyroscope: &str) {
    let _ours = (profiler == PROFILERS[1]).then(|| push_to(pyroscope).unwrap());
    let _theirs = (profiler == PROFILERS[2]).then(|| std::thread::spawn(run_pprof_rs));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    axum::serve(listener, Router::new().route("/orders/{id}", get(order))).await.unwrap();
}
