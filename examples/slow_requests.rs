//! One request in 200 to a shop is slow, and its ordinary profile shows nothing wrong.
//!
//! `cargo run --release --features axum --example slow_requests`

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Path;
use axum::http::Request;
use axum::routing::get;
use stack_recorder::format::SlowReport;
use stack_recorder::{Await, Contention, Cpu, Latency, OperationLayer, StackRecorder};
use tower_service::Service;

const STALL: Duration = Duration::from_millis(60);

static PRICES: Mutex<u32> = Mutex::new(1250);

#[inline(always)]
fn work_for(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        (0..500_u32).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// Most of the CPU time goes here, in slow and quick requests alike.
#[inline(never)]
fn render_page() {
    work_for(Duration::from_millis(1));
}

/// The first planted problem: now and then a request pays for everybody's index.
#[inline(never)]
fn rebuild_index() {
    work_for(STALL);
}

/// The second: a background job reads a slow file with the prices locked.
#[inline(never)]
fn reload_prices(has_begun: mpsc::Sender<()>) {
    let mut prices = PRICES.lock().unwrap();
    drop(has_begun);
    std::thread::sleep(STALL);
    *prices += 1;
}

/// The third: some items are not in the cache.
async fn ask_supplier() {
    tokio::time::sleep(STALL).await;
}

async fn item(Path(id): Path<u32>) -> String {
    match id % 600 {
        100 => rebuild_index(),
        500 => ask_supplier().await,
        _ => {}
    }
    let price = *PRICES.lock().unwrap();
    render_page();
    format!("item {id} costs {price}")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut builder = StackRecorder::builder().register(Latency::default());
    if cfg!(target_os = "linux") {
        builder = builder.register(Cpu::default());
    }
    let recorder = builder.register(Contention::default()).register(Await::default()).start()?;
    let mut app = axum::Router::new().route("/items/{id}", get(item)).layer(OperationLayer::new());

    for id in 0..2400 {
        if id % 600 == 300 {
            let (has_begun, begun) = mpsc::channel();
            std::thread::spawn(|| reload_prices(has_begun));
            let _ = begun.recv();
        }
        let request =
            Request::get(format!("/items/{id}")).header("x-request-id", format!("r-{id}"));
        tokio::spawn(app.call(request.body(Body::empty())?)).await??;
    }

    let profile = recorder.stop()?;
    profile.write_pprof("slow_requests.pb.gz")?;
    println!("{}", SlowReport::new(&profile)?);
    println!("That is what `stackrec slow slow_requests.pb.gz` prints. Try also:");
    println!("  stackrec top slow_requests.pb.gz -t cpu");
    println!("  stackrec top slow_requests.pb.gz -t cpu --slower-than 40ms");
    Ok(())
}
