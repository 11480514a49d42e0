//! Where tasks are stuck, for a recorder that was there and for an operator who comes late.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::sleep;

use stack_recorder::serve::{PprofService, Sources};
use stack_recorder::{Await, Labels, Operation, Tasks};
use tokio::sync::{Notify, mpsc};

use crate::support::isolated;
use crate::*;

static NEVER: Notify = Notify::const_new();
static STARTED: AtomicUsize = AtomicUsize::new(0);

async fn leaked() {
    STARTED.fetch_add(1, SeqCst);
    NEVER.notified().await;
}

async fn read_request(requests: &mut mpsc::Receiver<()>) {
    requests.recv().await;
}

async fn forgotten() {
    STARTED.fetch_add(1, SeqCst);
    std::future::pending::<()>().await;
}

fn wait_for_tasks(count: usize) {
    wait_until("the tasks have started", || STARTED.load(SeqCst) == count);
    sleep(ms(200));
}

/// Keeps tasks findable, and records nothing.
fn serving() -> PprofService {
    PprofService::new(Sources::none().register(Await::default()).register(Tasks::default()))
        .unwrap()
}

#[test]
fn each_leaked_task_is_counted_and_a_select_counts_once_with_each_branch() {
    isolated(|| {
        let runtime = runtime();
        let recorder = builder().register(Tasks::default()).symbolize(true).start().unwrap();
        let began = Instant::now();
        for _ in 0..240 {
            runtime.spawn(Operation::track(
                "poll",
                Labels::new().with("tenant", "acme").attach(leaked()),
            ));
        }
        let (_sender, mut requests) = mpsc::channel(1);
        runtime.spawn(Await::track(async move {
            tokio::select! { _ = leaked() => {}, _ = read_request(&mut requests) => {} }
        }));
        runtime.block_on(runtime.spawn(Await::track(tokio::task::yield_now()))).unwrap();
        wait_for_tasks(241);

        let profile = recorder.take().unwrap();
        let [tasks, branches] = ["tasks", "task_branches"];
        assert_eq!([profile.total(tasks), profile.total(branches)], [Some(241), Some(242)]);
        assert_eq!([tasks, branches].map(|it| total_under(&profile, it, "::leaked")), [240, 241]);
        assert_eq!(total_under(&profile, branches, "::read_request"), 1);
        assert_eq!(total_with(&profile, tasks, "tenant", Some("acme")), 240);
        samples(&profile, tasks)
            .iter()
            .for_each(|(it, _)| assert_bucket(it, "waited", ms(100), began.elapsed()));
        let text = Tasks::text(&profile).unwrap();
        println!("{text}");
        let [total, many, one] = Vec::from_iter(text.split("\n\n"))[..] else {
            panic!("three parts")
        };
        assert_eq!(total, "241 tasks");
        assert!(
            many.starts_with("240 tasks, for ")
                && many.contains("waiting, operation=poll, tenant=acme\n")
        );
        assert!(
            ["1 task, for", "branch 2:", "::leaked", "::read_request"]
                .iter()
                .all(|it| one.contains(it))
        );
        assert_eq!(recorder.stop().unwrap().total(tasks), Some(241));
    });
}

#[test]
fn tasks_that_were_stuck_before_anybody_asked_are_seen_with_their_age() {
    isolated(|| {
        assert!(Tasks::dump().unwrap_err().to_string().contains("control::listen"));
        let (_service, runtime, began) = (serving(), runtime(), Instant::now());
        (0..1000).for_each(|_| drop(runtime.spawn(Await::track(leaked()))));
        (0..7).for_each(|_| drop(runtime.spawn(Operation::track("job", forgotten()))));
        wait_for_tasks(1007);

        // The second recorder finds them as the first has left them.
        for _ in 0..2 {
            let profile = StackRecorder::builder()
                .register(Tasks::default())
                .start()
                .unwrap()
                .stop()
                .unwrap();
            let found = ["::leaked", "::forgotten", "Notified"]
                .map(|it| total_under(&profile, "tasks", it));
            assert_eq!((profile.total("tasks"), found), (Some(1007), [1000, 7, 1000]), "{profile}");
            for (sample, _) in samples(&profile, "tasks") {
                assert_bucket(&sample, "waited", ms(100), began.elapsed() + ms(10));
            }
        }
        assert!(Tasks::dump().unwrap().starts_with("1007 tasks\n"));
    });
}

#[test]
fn a_late_await_profile_has_the_time_since_its_start_and_the_tasks_still_wake() {
    isolated(|| {
        let (_service, runtime) = (serving(), runtime());
        let tasks = Vec::from_iter((0..1000).map(|_| runtime.spawn(Await::track(leaked()))));
        runtime.spawn(Await::track(forgotten()));
        wait_for_tasks(1001);
        let began = Instant::now();
        let recorder =
            StackRecorder::builder().register(Await::default()).symbolize(false).start().unwrap();
        sleep(ms(1000));
        let mut profile = recorder.stop().unwrap();
        let took = began.elapsed();
        profile.symbolize();
        assert_between("leaked", total_under(&profile, "await", "::leaked") / 1000, ms(700), took);
        assert_between("forgotten", total_under(&profile, "await", "::forgotten"), ms(1000), took);
        NEVER.notify_waiters();
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    });
}

#[test]
fn a_late_await_profile_has_the_time_before_the_executor_polls_or_drops_a_task() {
    isolated(|| {
        let _service = serving();
        let context = &mut Context::from_waker(Waker::noop());
        let (mut polled, mut dropped) =
            (Box::pin(Await::track(leaked())), Box::pin(Await::track(forgotten())));
        assert!(
            polled.as_mut().poll(context).is_pending()
                && dropped.as_mut().poll(context).is_pending()
        );
        sleep(ms(200));
        let began = Instant::now();
        let recorder =
            StackRecorder::builder().register(Await::default()).symbolize(false).start().unwrap();
        sleep(ms(300));
        assert!(polled.as_mut().poll(context).is_pending());
        drop(dropped);
        let mut profile = recorder.stop().unwrap();
        let took = began.elapsed();
        profile.symbolize();
        for function in ["Notified", "::forgotten"] {
            assert_between(function, total_under(&profile, "await", function), ms(300), took);
        }
    });
}

#[derive(Default)]
struct Executor(AtomicUsize);

impl Wake for Executor {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_findable_task_keeps_its_executors_waker_no_longer_than_the_future_does() {
    isolated(|| {
        let _service = serving();
        let kept = std::sync::Mutex::new(Vec::new());
        let mut task = pin!(Await::track(std::future::poll_fn(|context| {
            kept.lock().unwrap().push(context.waker().clone());
            Poll::<()>::Pending
        })));
        let executors = [Arc::new(Executor::default()), Arc::default()];
        for executor in [&executors[0], &executors[0], &executors[1]] {
            let waker = Waker::from(executor.clone());
            assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
        let state =
            || executors.each_ref().map(|it| (it.0.load(SeqCst), Arc::strong_count(it) > 1));
        // Nothing polls it, so the dump can only name its type.
        let dump = Tasks::dump().unwrap();
        assert!(
            dump.starts_with("1 task\n")
                && dump.contains("[not polled]")
                && dump.contains("PollFn"),
            "{dump}"
        );
        assert_eq!(state(), [(0, true), (1, true)]);
        let [first, second, third] = std::mem::take(&mut *kept.lock().unwrap()).try_into().unwrap();
        first.wake();
        drop(third);
        assert_eq!(state(), [(1, true), (1, false)]);
        second.wake();
        assert_eq!(state(), [(2, false), (1, false)]);
    });
}

#[test]
fn no_wake_is_lost_while_recorders_come_and_go() {
    isolated(|| {
        let (_service, runtime) = (serving(), runtime());
        let pairs = Vec::from_iter((0..4).map(|_| {
            let ((ask, mut questions), (answer, mut answers)) =
                (mpsc::channel(1), mpsc::channel(1));
            runtime.spawn(Await::track(async move {
                while let Some(number) = questions.recv().await {
                    answer.send(number).await.unwrap();
                }
            }));
            runtime.spawn(Await::track(async move {
                while STARTED.load(SeqCst) == 0 {
                    let trip = async { (ask.send(7).await.unwrap(), answers.recv().await).1 };
                    assert_eq!(
                        tokio::spawn(Operation::track("new", async { 7 })).await.ok(),
                        trip.await
                    );
                }
            }))
        }));
        for _ in 0..30 {
            let builder = builder().register(Await::default()).register(Tasks::default());
            let tasks = builder.start().unwrap().stop().unwrap().total("tasks").unwrap();
            assert!(tasks > 0 && tasks < 64, "{tasks}");
            sleep(ms(2));
        }
        STARTED.store(1, SeqCst);
        pairs.into_iter().for_each(|pair| runtime.block_on(pair).unwrap());
    });
}
