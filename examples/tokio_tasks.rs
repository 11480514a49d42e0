//! Requests to an async service are slow, and its threads show nothing but an idle executor.
//! `Await` shows the tasks: they queue for a pool that has only two connections.
//! It also shows what their timeout gives up on: a call for recommendations that never answers.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use stack_recorder::{Await, StackRecorder};
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let recorder = StackRecorder::builder().register(Await::default()).start()?;
    let pool = Arc::new(Semaphore::new(2));
    let requests: Vec<_> =
        (0..20).map(|_| tokio::spawn(Await::track(handle_request(pool.clone())))).collect();
    for request in requests {
        request.await??;
    }
    let profile = recorder.stop()?;

    println!("{:<16}{:>8}{:>17}", "", "await", "await_branches");
    for step in ["check_token", "get_connection", "run_query", "recommend"] {
        let inside = profile.filter_by_frame(|frame| frame.name().contains(step));
        let millis = |sample_type| inside.total(sample_type).unwrap_or(0) / 1_000_000;
        println!("{step:<16}{:>5} ms{:>14} ms", millis("await"), millis("await_branches"));
    }
    profile.write_pprof("tokio_tasks.pb.gz")?;
    println!("\nNext: go tool pprof -http=: tokio_tasks.pb.gz");
    Ok(())
}

async fn handle_request(pool: Arc<Semaphore>) -> Result<(), AcquireError> {
    check_token().await;
    let connection = get_connection(&pool).await?;
    run_query().await;
    drop(connection);
    let _ = tokio::time::timeout(Duration::from_millis(100), recommend()).await;
    Ok(())
}

async fn check_token() {
    tokio::time::sleep(Duration::from_millis(10)).await;
}

async fn get_connection(pool: &Semaphore) -> Result<SemaphorePermit<'_>, AcquireError> {
    pool.acquire().await
}

async fn run_query() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

async fn recommend() {
    tokio::time::sleep(Duration::from_secs(3600)).await;
}
