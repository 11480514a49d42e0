//! A hand-written mutex gets a contention profile from one `record` in its slow path.
//!
//! The planted problem: `checkout` needs the cart only for a moment, but waits for it behind a
//! report that keeps it for 200 ms.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use stack_recorder::{Error, Kind, StackRecorder, Unit};

static STALLS: Kind<2> =
    Kind::new("stalls", [("stalls", Unit::Count), ("stalled", Unit::Nanoseconds)]);

struct Mutex(AtomicBool);

impl Mutex {
    fn lock(&self) {
        if self.0.swap(true, Acquire) {
            self.lock_slow();
        }
    }

    #[cold]
    fn lock_slow(&self) {
        let began = Instant::now();
        while self.0.load(Relaxed) || self.0.swap(true, Acquire) {
            thread::sleep(Duration::from_micros(100));
        }
        STALLS.record([1, began.elapsed().as_nanos() as i64]);
    }

    fn unlock(&self) {
        self.0.store(false, Release);
    }
}

fn checkout(cart: &Mutex) {
    cart.lock();
    cart.unlock();
}

fn main() -> Result<(), Error> {
    let recorder = StackRecorder::builder().register(&STALLS).start()?;

    let cart = Mutex(AtomicBool::new(false));
    cart.lock();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| checkout(&cart));
        }
        thread::sleep(Duration::from_millis(200));
        cart.unlock();
    });

    let profile = recorder.stop()?;
    profile.write_pprof("own_mutex.pb.gz")?;
    println!("{profile}");
    println!("To see who called it: go tool pprof -traces own_mutex.pb.gz");
    Ok(())
}
