//! Which of the futures that a task has polled get the time of a wait.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::thread::sleep;
use std::time::Instant;

use stack_recorder::{Await, Labels, profile::Label};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{
    SEVERAL, first_leaf, noop, one_thread_runtime, poll_and_wait, second_leaf, share, start,
    timed_sleep,
};
use crate::support::isolated;
use crate::{assert_between, in_state, inside, ms, seconds};

async fn stuck_query(reply: &mut oneshot::Receiver<()>) {
    reply.await.unwrap();
}

async fn next_message(inbox: &mut mpsc::UnboundedReceiver<()>) {
    inbox.recv().await.unwrap();
}

#[test]
fn a_sleep_that_has_finished_gets_nothing_of_the_next_wait() {
    isolated(|| {
        let (runtime, recorder) = (one_thread_runtime(), start());
        let ((_reply, receiver), (slept, has_slept)) = (oneshot::channel(), oneshot::channel());
        runtime.spawn(Await::track(async {
            timed_sleep(10).await;
            slept.send(()).unwrap();
            first_leaf(receiver).await;
        }));
        runtime.block_on(has_slept).unwrap();
        recorder.take().unwrap();
        sleep(ms(50));
        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "first_leaf"), 1.0, "{profile}");
        assert_eq!(share(&profile, "await_branches", "timed_sleep"), 0.0, "{profile}");
    });
}

#[test]
fn a_future_that_times_out_shows_with_the_time_that_it_hung() {
    isolated(|| {
        let (runtime, recorder) = (one_thread_runtime(), start());
        let ((_reply, mut receiver), began) = (oneshot::channel(), Instant::now());
        runtime.block_on(Await::track(async {
            for _ in 0..3 {
                timeout(ms(100), stuck_query(&mut receiver)).await.unwrap_err();
            }
        }));
        let (took, profile) = (began.elapsed(), recorder.stop().unwrap());
        assert_between("the task", seconds(&profile, "await"), ms(150), took);
        assert_eq!(share(&profile, "await_branches", "stuck_query"), 1.0, "{profile}");
    });
}

#[test]
fn a_slow_branch_beside_a_ticking_one_shows_with_all_of_its_time() {
    isolated(|| {
        let recorder = start();
        let ((tick, mut ticks), (reply, receiver)) =
            (mpsc::unbounded_channel(), oneshot::channel());
        let mut task = pin!(Await::track(async {
            let mut slow = pin!(first_leaf(receiver));
            loop {
                tokio::select! { () = &mut slow => break, () = next_message(&mut ticks) => {} }
            }
        }));
        for _ in 0..5 {
            poll_and_wait(task.as_mut(), 10);
            tick.send(()).unwrap();
        }
        poll_and_wait(task.as_mut(), 10);
        reply.send(()).unwrap();
        assert!(task.poll(&mut noop()).is_ready());

        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await_branches", "first_leaf"), 1.0, "{profile}");
        let ticking = in_state(&inside(&profile, "next_message"), "waiting");
        assert!(seconds(&ticking, "await") >= 0.05, "{profile}");
    });
}

#[test]
fn each_branch_of_a_join_shows_with_its_own_time_and_the_task_counts_once() {
    isolated(|| {
        let recorder = start();
        let ((first, one), (second, two)) = (oneshot::channel(), oneshot::channel());
        let mut task =
            pin!(Await::track(async { tokio::join!(first_leaf(one), second_leaf(two)) }));
        for reply in [first, second] {
            poll_and_wait(task.as_mut(), 30);
            reply.send(()).unwrap();
        }
        assert!(task.poll(&mut noop()).is_ready());

        let profile = recorder.stop().unwrap();
        let first = inside(&profile, "first_leaf");
        assert!(seconds(&first, "await") >= 0.03, "{profile}");
        assert_eq!(first.total("await_branches"), first.total("await"));
        assert_eq!(share(&profile, "await_branches", "second_leaf"), 1.0, "{profile}");
        assert!(share(&profile, "await", "second_leaf") < 1.0, "{profile}");
    });
}

#[test]
fn a_cancelled_task_is_charged_to_the_frames_and_labels_that_its_branches_share() {
    async fn either(one: oneshot::Receiver<()>, two: oneshot::Receiver<()>) {
        let side = |name| Labels::new().with("side", name);
        let (one, two) = (side("a").attach(first_leaf(one)), side("b").attach(second_leaf(two)));
        tokio::select! { () = one => {}, () = two => {} }
    }
    isolated(|| {
        let recorder = start();
        let ((_first, one), (_second, two)) = (oneshot::channel(), oneshot::channel());
        let task = Labels::new().with("tenant", "acme").attach(Await::track(either(one, two)));
        poll_and_wait(Box::pin(task).as_mut(), 20);

        let profile = recorder.stop().unwrap().filter_by_label(Label::text("tenant", "acme"));
        for (function, of_task) in
            [(SEVERAL, 1.0), ("either", 1.0), ("first_leaf", 0.0), ("second_leaf", 0.0)]
        {
            assert_eq!(share(&profile, "await", function), of_task, "{function}: {profile}");
        }
        assert_eq!(share(&profile, "await_branches", "first_leaf"), 1.0, "{profile}");
        assert!(inside(&profile, SEVERAL).samples().all(|sample| sample.label("side").is_none()));
    });
}

#[test]
fn a_stale_waker_of_a_dropped_future_gets_nothing_when_it_wakes_the_task() {
    // The channel's waker is from the poll in which the task moved on, or from the one before.
    isolated(|| {
        for is_polled_last in [false, true] {
            let recorder = start();
            let (message, mut inbox) = mpsc::unbounded_channel();
            let ((go_on, one), (reply, two)) = (oneshot::channel(), oneshot::channel());
            let mut task = pin!(Await::track(async {
                let (message, go_on) = (next_message(&mut inbox), first_leaf(one));
                match is_polled_last {
                    true => tokio::select! { biased; () = message => {}, () = go_on => {} },
                    false => tokio::select! { biased; () = go_on => {}, () = message => {} },
                }
                second_leaf(two).await;
            }));
            poll_and_wait(task.as_mut(), 0);
            go_on.send(()).unwrap();
            poll_and_wait(task.as_mut(), 0);
            recorder.take().unwrap();
            sleep(ms(20));
            message.send(()).unwrap();
            recorder.snapshot().unwrap();
            poll_and_wait(task.as_mut(), 20);
            reply.send(()).unwrap();
            let profile = recorder.stop().unwrap();
            assert_eq!(share(&profile, "await", "second_leaf"), 1.0, "{profile}");
        }
    });
}

#[test]
fn a_future_that_takes_the_waker_only_once_keeps_its_waits() {
    #[inline(never)]
    fn take_once(kept: &mut Option<std::task::Waker>, waker: &std::task::Waker) -> Poll<()> {
        kept.get_or_insert_with(|| waker.clone());
        Poll::Pending
    }
    isolated(|| {
        let (recorder, mut kept) = (start(), None);
        let mut task = pin!(Await::track(poll_fn(|context| take_once(&mut kept, context.waker()))));
        (0..3).for_each(|_| poll_and_wait(task.as_mut(), 10));
        let profile = recorder.stop().unwrap();
        assert_eq!(share(&profile, "await", "take_once"), 1.0, "{profile}");
    });
}

#[test]
fn a_task_that_nothing_can_wake_says_so() {
    isolated(|| {
        let (recorder, kept) = (start(), Cell::new(None));
        let mut dropped_in_poll = pin!(Await::track(async {
            drop(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
            pending::<()>().await;
        }));
        let mut dropped_later = pin!(Await::track(poll_fn(|context| {
            kept.set(Some(context.waker().clone()));
            Poll::<()>::Pending
        })));
        poll_and_wait(dropped_in_poll.as_mut(), 0);
        poll_and_wait(dropped_later.as_mut(), 0);
        kept.take();
        recorder.take().unwrap();
        sleep(ms(20));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.samples().len(), 2, "{profile}");
        assert_eq!(share(&profile, "await", "[no waker]"), 1.0, "{profile}");
    });
}
