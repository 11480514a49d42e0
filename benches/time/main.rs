//! What `Wall`, `Cpu` and `Await` cost, beside pprof-rs and gperftools' profiler.
//!
//! `cargo bench --bench time -- [busy] [idle] [await]`

#[path = "../measure/mod.rs"]
mod measure;
#[cfg(tuned)]
mod peers;
#[cfg(tuned)]
mod threads;

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use measure::{at_most, heading, interleaved, is_wanted, nanoseconds_each};
use stack_recorder::{Await, StackRecorder};

fn main() {
    #[cfg(tuned)]
    {
        if threads::run_case() {
            return;
        }
        threads::report();
    }
    if is_wanted("await") {
        report_await();
    }
}

/// Nanoseconds for each poll, through a pointer as an executor does it.
fn poll(count: usize, future: impl Future<Output = ()>) -> f64 {
    let mut future: Pin<&mut dyn Future<Output = ()>> = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    nanoseconds_each(count, |_| _ = black_box(black_box(future.as_mut()).poll(&mut context)))
}

fn report_await() {
    // One whole wait: the waker is taken, and woken, and the future polled again.
    let waits = || {
        poll_fn(|context| {
            black_box(context.waker().clone()).wake();
            Poll::Pending
        })
    };
    let [bare, off, on] = interleaved(
        9,
        [
            &mut || poll(5_000_000, waits()),
            &mut || poll(5_000_000, Await::track(waits())),
            &mut || {
                let _recorder = StackRecorder::builder().register(Await::default()).start();
                poll(50_000, Await::track(waits()))
            },
        ],
    );
    heading(&["Await::track", "Added to a poll, ns", "Target"]);
    println!("| Not registered | {} |", at_most(off - bare, 2.0));
    println!("| Registered, with a wait and a wake | {:.0} | |", on - bare);
}
