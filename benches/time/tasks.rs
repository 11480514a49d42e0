//! What `Await` costs tokio tasks that do nothing but wake each other.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use stack_recorder::{Await, StackRecorder};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::measure::{heading, interleaved, nanoseconds_each, process_cpu};

const ROUNDS: usize = 31;
const TRIPS: usize = 20_000;

#[derive(Clone, Copy)]
enum Case {
    /// Two tasks pass a number back and forth.
    Channel,
    /// The same, but the server also waits for a signal to stop.
    Select,
    /// Each trip is to a new task, which waits once.
    NewTask,
}

fn spawn(is_tracked: bool, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    if is_tracked { tokio::spawn(Await::track(task)) } else { tokio::spawn(task) }
}

async fn run(case: Case, is_tracked: bool) {
    let ((ask, mut questions), (answer, mut answers)) = (mpsc::channel(1), mpsc::channel(1));
    let client = async move {
        for number in 0..TRIPS {
            ask.send(number).await.unwrap();
            assert_eq!(answers.recv().await, Some(number));
        }
    };
    let (_stop, mut stop) = oneshot::channel::<()>();
    let server = match case {
        Case::Channel => spawn(is_tracked, async move {
            while let Some(number) = questions.recv().await {
                answer.send(number).await.unwrap();
            }
        }),
        Case::Select => spawn(is_tracked, async move {
            loop {
                tokio::select! {
                    _ = &mut stop => break,
                    question = questions.recv() => match question {
                        Some(number) => answer.send(number).await.unwrap(),
                        None => break,
                    },
                }
            }
        }),
        Case::NewTask => return spawn(is_tracked, call_new_tasks(is_tracked)).await.unwrap(),
    };
    spawn(is_tracked, client).await.unwrap();
    server.await.unwrap();
}

async fn call_new_tasks(is_tracked: bool) {
    for _ in 0..TRIPS {
        let (ready, is_ready) = oneshot::channel();
        spawn(is_tracked, async move {
            let (go, may_go) = oneshot::channel();
            ready.send(go).unwrap();
            may_go.await.unwrap();
        });
        is_ready.await.unwrap().send(()).unwrap();
    }
}

/// Nanoseconds of the process's CPU for each round trip.
fn round_trip(runtime: &Runtime, case: Case, is_tracked: bool) -> f64 {
    let began = process_cpu();
    runtime.block_on(run(case, is_tracked));
    (process_cpu() - began) * 1e9 / TRIPS as f64
}

/// Nanoseconds for each poll, through a pointer as an executor does it.
fn poll(future: impl Future<Output = ()>) -> f64 {
    let mut future: Pin<&mut dyn Future<Output = ()>> = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    nanoseconds_each(1_000_000, |_| _ = black_box(black_box(future.as_mut()).poll(&mut context)))
}

pub fn report() {
    let waits = || {
        poll_fn(|context| {
            black_box(context.waker().clone()).wake();
            Poll::Pending
        })
    };
    let [bare, off] =
        interleaved(ROUNDS, [&mut || poll(waits()), &mut || poll(Await::track(waits()))]);
    println!("\nWithout a recorder, `Await::track` adds {:.1} ns to a poll.", off - bare);

    heading(&["A round trip", "Runtime", "Tracked, ns", "Untracked, ns", "Ratio"]);
    let recorder =
        StackRecorder::builder().register(Await::default()).symbolize(false).start().unwrap();
    let runtimes = [
        ("One thread", Builder::new_current_thread().build().unwrap()),
        ("Two workers", Builder::new_multi_thread().worker_threads(2).build().unwrap()),
    ];
    for (name, case) in [
        ("On two channels", Case::Channel),
        ("The same, to a `select!` loop", Case::Select),
        ("To a new task", Case::NewTask),
    ] {
        for (threads, runtime) in &runtimes {
            let [tracked, bare] = interleaved(
                ROUNDS,
                [&mut || round_trip(runtime, case, true), &mut || round_trip(runtime, case, false)],
            );
            println!("| {name} | {threads} | {tracked:.0} | {bare:.0} | {:.2} |", tracked / bare);
            assert!(recorder.take().unwrap().total("await") > Some(0));
        }
    }
}
