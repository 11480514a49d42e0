//! A bank's deposits are slow, though each takes the lock for a moment only. Who holds them up?
//!
//! `cargo run --release --example contention`

use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

use stack_recorder::{Contention, StackRecorder};

static BALANCES: Mutex<[u64; 64]> = Mutex::new([0; 64]);

/// Does nearly all of the waiting, and is innocent.
#[inline(never)]
fn deposit(account: usize) {
    BALANCES.lock().unwrap()[account % 64] += 1;
}

/// The planted problem: it writes to disk under the lock, where a copy would have done.
#[inline(never)]
fn checkpoint() {
    let balances = BALANCES.lock().unwrap();
    write_to_disk(&*balances);
}

fn write_to_disk(_balances: &[u64]) {
    sleep(Duration::from_millis(30));
}

fn main() -> Result<(), stack_recorder::Error> {
    let recorder = StackRecorder::builder().register(Contention::default()).start()?;

    scope(|scope| {
        scope.spawn(|| {
            for _ in 0..10 {
                sleep(Duration::from_millis(20));
                checkpoint();
            }
        });
        for _ in 0..4 {
            scope.spawn(|| {
                for account in 0..400 {
                    deposit(account);
                    sleep(Duration::from_micros(500));
                }
            });
        }
    });

    let profile = recorder.stop()?;
    println!("{profile}");
    profile.write_pprof("contention.pb.gz")?;
    println!("`deposit` does the waiting (wait), and `checkpoint` is the cause (delay).");
    println!("Next: stackrec view contention.pb.gz");
    Ok(())
}
