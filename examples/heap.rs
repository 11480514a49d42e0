//! A web server's memory keeps growing. Which code holds it, and which merely churns?
//!
//! `cargo run --release --example heap`

use std::collections::HashMap;
use std::hint::black_box;

use stack_recorder::{Heap, StackRecorder};

/// Allocates the most by far, and is innocent of the growth: it frees all of it.
#[inline(never)]
fn render(request: u64) -> usize {
    let mut page = Vec::with_capacity(16 << 10);
    page.extend_from_slice(&request.to_le_bytes());
    black_box(page).len()
}

/// The planted problem: sessions are never evicted.
#[inline(never)]
fn remember(sessions: &mut HashMap<u64, Vec<u8>>, request: u64) {
    sessions.insert(request, vec![0; 2048]);
}

fn main() -> Result<(), stack_recorder::Error> {
    let recorder = StackRecorder::builder()
        .register(Heap::default())
        .default_sample_type("inuse_space")
        .start()?;

    let mut sessions = HashMap::new();
    for request in 0..50_000 {
        remember(&mut sessions, request);
        black_box(render(request));
    }

    let profile = recorder.stop()?;
    println!("{profile}");
    profile.write_pprof("heap.pb.gz")?;
    println!(
        "`render` tops alloc_space, but `remember` holds the memory, in {} sessions.",
        sessions.len()
    );
    println!("Next: stackrec view heap.pb.gz");
    Ok(())
}
