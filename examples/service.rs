//! A shop's orders are slow now and then, and it cannot be restarted to find out why.
//!
//! `cargo run --release --features http,control,pyroscope --example service [PORT]`
//!
//! With `PYROSCOPE_URL` set, it also pushes there every ten seconds.

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use stack_recorder::serve::{Continuous, PprofService, Pyroscope, Sources};
use stack_recorder::sync::{Mutex, named_mutex};
use stack_recorder::{Allocator, Contention, Cpu, Heap, Kind, StackRecorder, Unit};

#[global_allocator]
static ALLOCATOR: Allocator<std::alloc::System> = Allocator::new(std::alloc::System);

static ORDERS: Kind<1> = Kind::new("orders", [("orders", Unit::Count)]);

static STOCK: Mutex<Vec<String>> = named_mutex("stock", Vec::new());

#[inline(never)]
fn place_order() -> String {
    ORDERS.record([1]);
    STOCK.lock().pop().unwrap_or_else(|| "sold out".into())
}

/// The planted problem: it waits for the supplier with the stock locked.
#[inline(never)]
fn restock() {
    let mut stock = STOCK.lock();
    std::thread::sleep(Duration::from_millis(40));
    stock.resize(1000, "teapot".repeat(200));
}

fn every(milliseconds: u64, job: fn()) {
    std::thread::spawn(move || {
        loop {
            job();
            std::thread::sleep(Duration::from_millis(milliseconds));
        }
    });
}

fn push_to(url: &str) -> Result<Continuous, stack_recorder::Error> {
    let builder = StackRecorder::builder().register(Cpu::default()).register(Heap::default());
    let recorder = builder.register(Contention::default()).register(&ORDERS).start()?;
    Continuous::start(recorder, Duration::from_secs(10), Pyroscope::new(url, "shop")?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sources = Sources::default().register(&ORDERS);
    #[cfg(target_os = "linux")]
    let _reachable = stack_recorder::serve::control::listen(sources.clone())?;
    let _pushing = std::env::var("PYROSCOPE_URL").ok().map(|url| push_to(&url)).transpose()?;
    let app = Router::new()
        .route("/orders", post(async || place_order()))
        .nest_service("/debug/pprof", PprofService::new(sources)?);

    // The supplier, and some customers.
    every(200, restock);
    every(2, || drop(place_order()));

    let port = std::env::args().nth(1).map_or(Ok(6060), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let pprof = format!("http://{}/debug/pprof", listener.local_addr()?);
    println!("Open {pprof}/ in a browser. Who makes the orders wait? Try:");
    println!("  go tool pprof -top {pprof}/mutex");
    println!("  stackrec top {pprof}/mutex");
    println!(
        "  stackrec record --pid {} --kinds wall,contention --time-limit 5s",
        std::process::id()
    );
    Ok(axum::serve(listener, app).await?)
}
