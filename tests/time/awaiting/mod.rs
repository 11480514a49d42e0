//! `Await` on tokio, and on an executor of a few lines whose every step the test controls.

mod branches;
mod busy;
mod snapshots;
mod timeouts;

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::sleep;
use std::time::{Duration, Instant};

use stack_recorder::{Await, Labels, Profile, StackRecorder, profile::Label};
use tokio::sync::oneshot;

use crate::support::{example, isolated, run};
use crate::{assert_between, in_state, inside, ms, seconds};

fn start() -> StackRecorder {
    StackRecorder::builder().register(Await::default()).start().unwrap()
}

async fn timed_sleep(millis: u64) -> Duration {
    let began = Instant::now();
    tokio::time::sleep(ms(millis)).await;
    began.elapsed()
}

async fn long_wait() -> Duration {
    timed_sleep(300).await
}

async fn short_wait() -> Duration {
    timed_sleep(100).await
}

async fn first_leaf(reply: oneshot::Receiver<()>) {
    reply.await.unwrap();
}

async fn second_leaf(reply: oneshot::Receiver<()>) {
    reply.await.unwrap();
}

#[derive(Default)]
struct Executor(AtomicUsize);

impl Wake for Executor {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn noop() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

const SEVERAL: &str = "[one of several branches]";

/// Polls a future that must not finish, and then leaves it waiting for this long.
#[track_caller]
fn poll_and_wait(future: std::pin::Pin<&mut impl Future>, millis: u64) {
    assert!(future.poll(&mut noop()).is_pending());
    sleep(ms(millis));
}

fn one_thread_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

/// The part of all waiting in `await` that this sample type has inside the function.
fn share(profile: &Profile, sample_type: &str, function: &str) -> f64 {
    let waiting = in_state(profile, "waiting");
    assert!(seconds(&waiting, "await") > 0.0, "{profile}");
    seconds(&inside(&waiting, function), sample_type) / seconds(&waiting, "await")
}

#[test]
fn a_tokio_task_shows_its_waits_at_their_functions() {
    isolated(|| {
        let (runtime, recorder) = (tokio::runtime::Runtime::new().unwrap(), start());
        let mut task = Box::pin(Await::track(async { (long_wait().await, short_wait().await) }));
        let mut polling = Duration::ZERO;
        let timed = poll_fn(move |context| {
            let began = Instant::now();
            let poll = task.as_mut().poll(context);
            polling += began.elapsed();
            poll.map(|waits| (waits, polling))
        });
        let task = runtime.spawn(Labels::new().with("tenant", "acme").attach(timed));
        let ((long, short), polling) = runtime.block_on(task).unwrap();
        let profile = recorder.stop().unwrap().filter_by_label(Label::text("tenant", "acme"));
        // A sleep begins inside a poll, whose time is not counted.
        for (function, asked, took) in [("long_wait", 300, long), ("short_wait", 100, short)] {
            let found = seconds(&inside(&profile, function), "await");
            assert_between(function, found, ms(asked).saturating_sub(polling), took);
        }
    });
}

#[test]
fn the_leaf_that_wakes_is_charged_and_the_time_until_the_poll_is_told_apart() {
    isolated(|| {
        let recorder = start();
        let ((_first, one), (second, two)) = (oneshot::channel(), oneshot::channel());
        let mut task = pin!(Await::track(async {
            tokio::select! { biased; () = first_leaf(one) => {}, () = second_leaf(two) => {} }
        }));
        let began = Instant::now();
        assert!(task.as_mut().poll(&mut noop()).is_pending());
        sleep(ms(200));
        let woken = Instant::now();
        second.send(()).unwrap();
        let waiting = began.elapsed();
        sleep(ms(100));
        assert!(task.poll(&mut noop()).is_ready());
        let scheduled = woken.elapsed();
        sleep(ms(100));

        let profile = recorder.stop().unwrap();
        let second = inside(&profile, "second_leaf");
        assert_eq!(second.total("await"), profile.total("await"));
        for (state, least, most) in [("waiting", 200, waiting), ("scheduled", 100, scheduled)] {
            assert_between(state, seconds(&in_state(&second, state), "await"), ms(least), most);
        }
    });
}

#[test]
fn a_pending_task_is_in_each_recorders_own_period_until_it_is_cancelled() {
    isolated(|| {
        let builder = || StackRecorder::builder().register(Await::default()).symbolize(false);
        let early = builder().start().unwrap();
        let (_reply, receiver) = oneshot::channel();
        // Wrapped twice, and counted once.
        let mut task = Box::pin(Await::track(Await::track(first_leaf(receiver))));
        let began = Instant::now();
        assert!(task.as_mut().poll(&mut noop()).is_pending());
        sleep(ms(150));
        let (late_began, late) = (Instant::now(), builder().start().unwrap());
        sleep(ms(150));
        let found = seconds(&late.stop().unwrap(), "await");
        assert_between("late", found, ms(150), late_began.elapsed());
        let taken = Instant::now();
        let found = seconds(&early.take().unwrap(), "await");
        assert_between("early", found, ms(300), began.elapsed());

        sleep(ms(100));
        drop(task);
        let until_cancelled = taken.elapsed();
        sleep(ms(200));
        let mut last = early.stop().unwrap();
        last.symbolize();
        let found = seconds(&inside(&last, "first_leaf"), "await");
        assert_between("cancelled", found, ms(100), until_cancelled);
    });
}

#[test]
fn stacks_start_at_the_future_that_took_the_waker() {
    fn keep_waker(context: &mut Context<'_>) -> Poll<()> {
        std::mem::forget(context.waker().clone());
        Poll::Pending
    }
    fn wake_at_once(context: &mut Context<'_>) -> Poll<()> {
        context.waker().wake_by_ref();
        Poll::Pending
    }
    isolated(|| {
        let recorder = start();
        let mut keeps = pin!(Await::track(poll_fn(keep_waker)));
        let mut yields = pin!(Await::track(poll_fn(wake_at_once)));
        let mut never = pin!(Await::track(pending::<()>()));
        let polls = [keeps.as_mut().poll(&mut noop()), yields.as_mut().poll(&mut noop())];
        assert_eq!((polls, never.as_mut().poll(&mut noop())), ([Poll::Pending; 2], Poll::Pending));
        sleep(ms(10));

        let profile = recorder.stop().unwrap();
        let mut leaves: Vec<_> = (profile.samples())
            .map(|sample| {
                let leaf = sample.frames().next().unwrap().name();
                format!("{} {}", leaf.rsplit("::").next().unwrap(), sample.label("state").unwrap())
            })
            .collect();
        leaves.sort();
        assert_eq!(leaves, ["[no waker] waiting", "keep_waker waiting", "wake_at_once scheduled"]);
    });
}

#[test]
fn wakes_pass_through_and_no_waker_is_kept_whether_or_not_a_recorder_runs() {
    isolated(|| {
        let (executor, kept) = (Arc::new(Executor::default()), std::cell::Cell::new(None));
        let mut task = pin!(Await::track(poll_fn(|context| {
            kept.set(Some(context.waker().clone()));
            Poll::<()>::Pending
        })));
        let mut recorder = None;
        for (round, is_recording) in [false, true, true, false, true].into_iter().enumerate() {
            let waker = Waker::from(executor.clone());
            assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            drop(waker);
            recorder = is_recording.then(|| recorder.take().unwrap_or_else(start));
            kept.take().unwrap().wake();
            assert_eq!((executor.0.load(Relaxed), Arc::strong_count(&executor)), (round + 1, 1));
        }
    });
}

/// A future that wakes the waker which it replaces, as async-io's sockets do.
#[inline(never)]
fn wake_the_replaced(kept: &mut Option<Waker>, context: &mut Context<'_>) -> Poll<()> {
    kept.take_if(|old| !old.will_wake(context.waker())).into_iter().for_each(Waker::wake);
    if kept.is_none() {
        *kept = Some(context.waker().clone());
    }
    Poll::Pending
}

#[test]
fn a_future_that_wakes_the_waker_it_replaces_is_not_polled_forever() {
    isolated(|| {
        let (recorder, executor) = (start(), Arc::new(Executor::default()));
        let (waker, mut kept) = (Waker::from(executor.clone()), None);
        let mut task = Box::pin(Await::track(poll_fn(move |it| wake_the_replaced(&mut kept, it))));
        // Each round is a wake by something else, such as a timer beside the socket.
        for _ in 0..3 {
            let is_quiet = |_: &usize| {
                assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
                executor.0.swap(0, Relaxed) == 0
            };
            assert!((0..4).find(is_quiet).is_some());
            sleep(ms(50));
        }
        let waiting = in_state(&recorder.stop().unwrap(), "waiting");
        assert!(seconds(&inside(&waiting, "wake_the_replaced"), "await") >= 0.15, "{waiting}");
        drop((task, waker));
        assert_eq!(Arc::strong_count(&executor), 1);
    });
}

#[test]
fn a_branch_beside_a_future_that_wakes_what_it_replaces_keeps_its_own_waits() {
    isolated(|| {
        let (executor, mut kept) = (Arc::new(Executor::default()), None);
        let (waker, (reply, receiver)) = (Waker::from(executor.clone()), oneshot::channel());
        let recorder = start();
        let mut task = pin!(Await::track(async {
            let socket = poll_fn(move |it| wake_the_replaced(&mut kept, it));
            tokio::select! { biased; () = socket => {}, () = second_leaf(receiver) => {} }
        }));
        let mut is_quiet = |_: &usize| {
            assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            executor.0.swap(0, Relaxed) == 0
        };
        assert!(is_quiet(&0) && (0..5).find(is_quiet).is_some());
        recorder.take().unwrap();
        sleep(ms(50));
        reply.send(()).unwrap();

        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "second_leaf"), 1.0, "{profile}");
        assert_eq!(share(&profile, "await_branches", "wake_the_replaced"), 1.0, "{profile}");
    });
}

#[test]
#[cfg(tuned)]
fn a_child_forked_during_a_flush_can_poll_and_drop_its_tasks() {
    isolated(|| {
        let builder = StackRecorder::builder().register(Await::default()).symbolize(false);
        let recorder = builder.trace_writer(std::io::sink()).flush_interval(ms(1)).start().unwrap();
        let mut tasks = Vec::from_iter((0..500).map(|_| Box::pin(Await::track(pending::<()>()))));
        tasks.iter_mut().for_each(|task| assert!(task.as_mut().poll(&mut noop()).is_pending()));
        for _ in 0..50 {
            let in_child = || {
                // SAFETY: an alarm touches no memory.
                unsafe { libc::alarm(30) };
                tasks.drain(..).for_each(|mut task| _ = task.as_mut().poll(&mut noop()));
            };
            assert_eq!(crate::linux::in_forked_child(in_child), 0);
        }
        drop(recorder);
    });
}

#[test]
fn the_tokio_example_finds_its_pool_and_its_timeout() {
    let folder = tempfile::tempdir().unwrap();
    let output = run(std::process::Command::new(example("tokio_tasks")).current_dir(&folder));
    let column = |step: &str, word: usize| -> u64 {
        let line = output.lines().find(|line| line.starts_with(step)).unwrap();
        line.split_whitespace().nth(word).unwrap().parse().unwrap()
    };
    let millis = |step| column(step, 1);
    assert!(millis("recommend") >= 1800 && column("recommend", 3) >= 1800, "{output}");
    assert!(millis("run_query") >= 900, "{output}");
    assert!(millis("get_connection") > 2 * millis("run_query"), "{output}");
}
