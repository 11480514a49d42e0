//! The service. A request takes a shared lock, awaits another task, allocates, and formats some JSON.

use std::collections::HashMap;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use serde_json::json;
use stack_recorder::sync::Mutex;
use stack_recorder::{Allocator, Await, Operation};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::measure::seconds;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::new(std::alloc::System);

const WORKERS: usize = 2;

static VIEWS: Mutex<Option<HashMap<u32, u64>>> = Mutex::new(None);

/// Asks how many of an item are in stock.
type Stock = mpsc::Sender<(u32, oneshot::Sender<u32>)>;

async fn order(stock: Stock, id: u32) -> String {
    let views = {
        let mut views = VIEWS.lock();
        let count = views.get_or_insert_default().entry(id).or_default();
        *count += 1;
        *count
    };
    let (reply, answer) = oneshot::channel();
    stock.send((id, reply)).await.unwrap();
    let left = answer.await.unwrap();
    let items = (0..4).map(|n| json!({"name": format!("teapot {n}"), "cents": 1250 * n}));
    json!({"id": id, "views": views, "left": left, "items": Vec::from_iter(items)}).to_string()
}

pub struct Shop {
    pub address: SocketAddr,
    /// The CPU clock of each worker.
    clocks: Vec<libc::clockid_t>,
    _runtime: Runtime,
}

impl Shop {
    pub fn workers_cpu(&self) -> f64 {
        self.clocks.iter().copied().map(seconds).sum()
    }
}

pub fn start() -> Shop {
    let (send_clock, clocks) = std::sync::mpsc::channel();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(WORKERS).enable_all().on_thread_start(move || {
        let mut clock = 0;
        // SAFETY: the thread is this one, and `clock` is writable.
        assert_eq!(unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) }, 0);
        send_clock.send(clock).unwrap();
    });
    let runtime = builder.build().unwrap();

    let (stock, mut questions): (Stock, _) = mpsc::channel(64);
    runtime.spawn(Await::track(async move {
        while let Some((id, reply)) = questions.recv().await {
            let _ = reply.send(id % 7);
        }
    }));
    let handler = |State(stock), Path(id)| Operation::track("GET /orders/{id}", order(stock, id));
    let app = Router::new().route("/orders/{id}", get(handler)).with_state(stock);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, app).into_future());
    Shop { address, clocks: clocks.iter().take(WORKERS).collect(), _runtime: runtime }
}
