//! Tasks that wait so often that they recognize their `.await`s, and keep sums of their own.
//! Short-lived futures do the like, by taking over the state of one that has ended.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::thread::sleep;
use std::time::{Duration, Instant};

use stack_recorder::{Await, Labels, Profile, StackRecorder, profile::Label};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Executor, first_leaf, noop, one_thread_runtime, poll_and_wait, share, start};
use crate::support::isolated;
use crate::{assert_between, in_state, inside, ms, seconds};

/// Where a waiting task has left its waker.
type Mailbox = Cell<Option<Waker>>;

fn start_unnamed() -> StackRecorder {
    StackRecorder::builder().register(Await::default()).symbolize(false).start().unwrap()
}

/// Waits once.
async fn turn(mailbox: &Mailbox) {
    let mut has_waited = false;
    let wait = |context: &mut Context<'_>| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        mailbox.set(Some(context.waker().clone()));
        Poll::Pending
    };
    poll_fn(wait).await;
}

// These have the same leaf at the same depth, so only one return address tells them apart.
async fn step_a(mailbox: &Mailbox) {
    turn(mailbox).await;
}

async fn step_b(mailbox: &Mailbox) {
    turn(mailbox).await;
}

async fn step_c(mailbox: &Mailbox) {
    turn(mailbox).await;
}

const STEPS: [&str; 3] = ["step_a", "step_b", "step_c"];

/// Waits at the step that `next` names, for ever.
async fn steps(next: &Cell<usize>, mailbox: &Mailbox) {
    loop {
        match next.get() {
            0 => step_a(mailbox).await,
            1 => step_b(mailbox).await,
            _ => step_c(mailbox).await,
        }
    }
}

/// Returns how long it really took.
fn spin(time: Duration) -> Duration {
    let began = Instant::now();
    while began.elapsed() < time {}
    began.elapsed()
}

#[inline(never)]
fn poll_once(task: Pin<&mut impl Future>) {
    assert!(task.poll(&mut noop()).is_pending());
}

#[test]
fn each_await_of_a_busy_task_gets_its_own_time_whatever_the_pattern() {
    isolated(|| {
        let mut random = fastrand::Rng::with_seed(1);
        // Periodic patterns, one of them in step with the learning of points, and a random one.
        for period in [3, 16, 0] {
            let (next, mailbox, recorder) = (Cell::new(0), Mailbox::default(), start());
            let mut task = Box::pin(Await::track(steps(&next, &mailbox)));
            let (mut waiting, mut scheduled) = ([ms(0); 3], [ms(0); 3]);
            let (began, mut spun) = (Instant::now(), ms(0));
            for round in 0..1000_usize {
                let step = round.checked_rem(period).map_or(random.usize(..3), |step| step.min(2));
                next.set(step);
                poll_once(task.as_mut());
                waiting[step] += spin(Duration::from_micros([100, 40, 5][step]));
                mailbox.take().unwrap().wake();
                scheduled[step] += spin(Duration::from_micros([5, 20, 40][step]));
            }
            drop(task);
            waiting.iter().chain(&scheduled).for_each(|&time| spun += time);
            let (rest, profile) = (began.elapsed() - spun, recorder.stop().unwrap());
            for (state, truth) in [("waiting", waiting), ("scheduled", scheduled)] {
                for (step, truth) in STEPS.into_iter().zip(truth) {
                    let found = seconds(&in_state(&inside(&profile, step), state), "await");
                    assert_between(&format!("{step} {state} {period}"), found, truth, truth + rest);
                }
            }
        }
    });
}

#[test]
fn each_await_of_short_lived_futures_gets_its_own_time_and_labels_and_a_late_recorder_has_none() {
    // With the steps, these make more stacks than a reused task remembers.
    const TENANTS: [&str; 4] = ["a", "b", "c", "d"];
    isolated(|| {
        let (next, mailbox, recorder) = (Cell::new(0), Mailbox::default(), start());
        let (mut random, mut truth) = (fastrand::Rng::with_seed(1), [[(ms(0), ms(0)); 3]; 4]);
        for _ in 0..1000 {
            let (tenant, step) = (random.usize(..4), random.usize(..3));
            let _labels = Labels::new().with("tenant", TENANTS[tenant]).enter();
            next.set(step);
            let mut task = Box::pin(Await::track(steps(&next, &mailbox)));
            let (began, (least, most)) = (Instant::now(), &mut truth[tenant][step]);
            poll_once(task.as_mut());
            *least += spin(Duration::from_micros([100, 40, 5][step]));
            mailbox.take().unwrap().wake();
            drop(task);
            *most += began.elapsed();
            // No future exists, so this is nobody's wait.
            spin(Duration::from_micros(100));
        }
        assert_eq!(start_unnamed().stop().unwrap().total("await"), Some(0));
        let profile = recorder.stop().unwrap();
        for (tenant, truth) in TENANTS.into_iter().zip(truth) {
            for (step, (least, most)) in STEPS.into_iter().zip(truth) {
                let own = inside(&profile, step).filter_by_label(Label::text("tenant", tenant));
                let found = seconds(&in_state(&own, "waiting"), "await");
                assert_between(&format!("{tenant} {step}"), found, least, most);
                assert_between(&format!("all {step}"), seconds(&own, "await"), least, most);
            }
        }
    });
}

#[test]
fn a_waker_that_outlives_its_future_wakes_its_own_executor_and_ends_no_wait_of_the_next_future() {
    isolated(|| {
        // The waker is that of a task's first future, or of a later one.
        for earlier_futures in [0, 3] {
            let (next, mailbox, recorder) = (Cell::new(0), Mailbox::default(), start());
            let executor = Arc::new(Executor::default());
            for _ in 0..=earlier_futures {
                drop(mailbox.take());
                let task = pin!(Await::track(steps(&next, &mailbox)));
                let waker = Waker::from(executor.clone());
                assert!(task.poll(&mut Context::from_waker(&waker)).is_pending());
                if executor.0.load(Relaxed) < earlier_futures {
                    mailbox.take().unwrap().wake();
                }
            }
            let left_behind = mailbox.take().unwrap();
            next.set(1);
            let mut task = pin!(Await::track(steps(&next, &mailbox)));
            let began = Instant::now();
            poll_once(task.as_mut());
            left_behind.wake();
            sleep(ms(20));
            let own = inside(&recorder.stop().unwrap(), "step_b");
            let waited = seconds(&in_state(&own, "waiting"), "await");
            assert_between("the next future", waited, ms(20), began.elapsed());
            assert_eq!(seconds(&in_state(&own, "scheduled"), "await"), 0.0);
            let wakes = executor.0.load(Relaxed);
            assert_eq!((wakes, Arc::strong_count(&executor)), (earlier_futures + 1, 1));
        }
    });
}

#[test]
fn short_lived_futures_that_end_on_other_threads_lose_no_time_to_takes() {
    isolated(|| {
        let (recorder, untouched) = (start_unnamed(), start_unnamed());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let client = || async {
            let mut least = ms(0);
            for _ in 0..300 {
                let (ready, is_ready) = oneshot::channel();
                let (reply, receiver) = oneshot::channel();
                let (mut request, mut ready) = (Box::pin(Await::track(receiver)), Some(ready));
                let request = tokio::spawn(poll_fn(move |context| {
                    let poll = request.as_mut().poll(context);
                    ready.take().into_iter().for_each(|ready| ready.send(()).unwrap());
                    poll
                }));
                is_ready.await.unwrap();
                least += spin(Duration::from_micros(100));
                reply.send(()).unwrap();
                request.await.unwrap().unwrap();
            }
            least
        };
        let (began, mut taken) = (Instant::now(), 0);
        let clients = [(); 2].map(|()| runtime.spawn(client()));
        while !clients.iter().all(|client| client.is_finished()) {
            taken += recorder.take().unwrap().total("await").unwrap();
            sleep(ms(1));
        }
        let least = clients.into_iter().map(|client| runtime.block_on(client).unwrap()).sum();
        taken += recorder.stop().unwrap().total("await").unwrap();
        assert_eq!(untouched.stop().unwrap().total("await"), Some(taken));
        assert_between("the futures", taken as f64 / 1e9, least, 2 * began.elapsed());
    });
}

#[test]
fn a_long_wait_or_a_hang_after_many_short_waits_is_at_its_own_await_with_its_own_labels() {
    isolated(|| {
        let (next, mailbox, recorder) = (Cell::new(0), Mailbox::default(), start_unnamed());
        let mut task = pin!(Await::track(steps(&next, &mailbox)));
        // The busy await itself, one that is new, and the busy one for another tenant.
        for (step, tenant) in [(0, "usual"), (1, "usual"), (0, "rare")] {
            let waits = std::iter::repeat_n((0, "usual"), 1000).chain([(step, tenant)]);
            for (step, tenant) in waits {
                mailbox.take().into_iter().for_each(Waker::wake);
                next.set(step);
                let _labels = Labels::new().with("tenant", tenant).enter();
                poll_once(task.as_mut());
            }
            let began = Instant::now();
            recorder.take().unwrap();
            sleep(ms(20));
            let hung = recorder.take().unwrap();
            sleep(ms(20));
            mailbox.take().unwrap().wake();
            for mut profile in [hung, recorder.take().unwrap()] {
                profile.symbolize();
                let own =
                    inside(&profile, STEPS[step]).filter_by_label(Label::text("tenant", tenant));
                assert_eq!(own.total("await"), profile.total("await"), "{profile}");
                let waited = seconds(&in_state(&own, "waiting"), "await");
                assert_between(tenant, waited, ms(20), began.elapsed());
            }
        }
    });
}

#[test]
fn a_busy_task_that_takes_the_profile_itself_has_its_time_there_and_a_late_recorder_has_none() {
    isolated(|| {
        let (mailbox, recorder, profiles) = (Mailbox::default(), start(), RefCell::new(None));
        let mut task = pin!(Await::track(async {
            for _ in 0..500 {
                step_a(&mailbox).await;
            }
            let late = start_unnamed();
            profiles.replace(Some((recorder.stop().unwrap(), late.stop().unwrap())));
        }));
        let (began, mut waited) = (Instant::now(), ms(0));
        while task.as_mut().poll(&mut noop()).is_pending() {
            waited += spin(Duration::from_micros(50));
            mailbox.take().unwrap().wake();
        }
        let (own, late) = profiles.take().unwrap();
        assert_between("own", seconds(&inside(&own, "step_a"), "await"), waited, began.elapsed());
        assert_eq!(late.total("await"), Some(0));
    });
}

#[test]
fn a_busy_loop_with_a_timeout_gives_the_timers_wakes_to_the_future() {
    async fn next_message(inbox: &mut mpsc::Receiver<()>) {
        inbox.recv().await;
    }
    isolated(|| {
        let (runtime, recorder) = (one_thread_runtime(), start());
        let (_sender, mut inbox) = mpsc::channel(1);
        runtime.block_on(Await::track(async {
            for _ in 0..80 {
                timeout(ms(1), next_message(&mut inbox)).await.unwrap_err();
            }
        }));
        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "next_message"), 1.0, "{profile}");
        assert_eq!(share(&profile, "await_branches", "next_message"), 1.0, "{profile}");
    });
}

#[test]
fn tasks_that_wake_each_other_across_threads_lose_no_time_to_takes_and_leave_no_waker() {
    isolated(|| {
        let (recorder, untouched) = (start_unnamed(), start_unnamed());
        let (executor, is_done) = (Arc::new(Executor::default()), AtomicBool::new(false));
        let (send, wakers) = std::sync::mpsc::channel::<Waker>();
        let (began, mut profiles) = (Instant::now(), Vec::<Profile>::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for (number, waker) in wakers.into_iter().enumerate() {
                    match number % 4 {
                        0 => drop(waker),
                        1 => [waker.clone(), waker].into_iter().take(1).for_each(Waker::wake),
                        2 => waker.wake_by_ref(),
                        _ => waker.wake(),
                    }
                }
            });
            scope.spawn(|| {
                let waker = Waker::from(executor.clone());
                for _ in 0..20 {
                    let mut task = pin!(Await::track(poll_fn(|context| {
                        send.send(context.waker().clone()).unwrap();
                        Poll::<()>::Pending
                    })));
                    (0..500).for_each(|_| _ = task.as_mut().poll(&mut Context::from_waker(&waker)));
                }
                drop(send);
                is_done.store(true, Relaxed);
            });
            while !is_done.load(Relaxed) {
                profiles.push(recorder.take().unwrap());
            }
        });
        let took = began.elapsed();
        profiles.push(recorder.stop().unwrap());
        let taken: i64 = profiles.iter().map(|profile| profile.total("await").unwrap()).sum();
        assert_eq!(untouched.stop().unwrap().total("await"), Some(taken));
        assert_between("the tasks", taken as f64 / 1e9, Duration::from_micros(1), took);
        assert_eq!((executor.0.load(Relaxed), Arc::strong_count(&executor)), (7500, 1));
    });
}

#[test]
fn a_waker_that_another_thread_clones_during_the_poll_is_a_branch() {
    #[inline(never)]
    fn clone_elsewhere(waker: &Waker) -> Waker {
        std::hint::black_box(waker.clone())
    }
    isolated(|| {
        let (recorder, mailbox) = (start(), Mailbox::default());
        let task = Await::track(poll_fn(|context| {
            let waker = context.waker();
            mailbox.set(std::thread::scope(|it| it.spawn(|| clone_elsewhere(waker)).join().ok()));
            Poll::<()>::Pending
        }));
        poll_and_wait(pin!(task), 10);
        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "clone_elsewhere"), 1.0, "{profile}");
    });
}

#[test]
fn a_task_that_panics_keeps_its_waits_and_holds_up_no_profile() {
    isolated(|| {
        let (recorder, (reply, receiver)) = (start(), oneshot::channel());
        let mut task = pin!(Await::track(first_leaf(receiver)));
        poll_and_wait(task.as_mut(), 10);
        drop(reply);
        catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(&mut noop()))).unwrap_err();
        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "first_leaf"), 1.0, "{profile}");
    });
}

#[test]
fn a_task_that_yields_and_then_panics_is_not_scheduled() {
    isolated(|| {
        let recorder = start_unnamed();
        let mut task = pin!(Await::track(poll_fn(|context| -> Poll<()> {
            context.waker().wake_by_ref();
            panic!("after the yield");
        })));
        catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(&mut noop()))).unwrap_err();
        assert_eq!(recorder.stop().unwrap().total("await"), Some(0));
    });
}
