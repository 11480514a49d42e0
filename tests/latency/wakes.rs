//! Whose fault a task's wait was: `await_delay` and `blocking`.

use std::sync::Arc;

use stack_recorder::{Await, Operation};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};

use crate::support::isolated;
use crate::*;

fn start() -> StackRecorder {
    builder().register(Await::default()).symbolize(true).start().unwrap()
}

async fn slow_holder(guard: OwnedMutexGuard<()>) {
    tokio::time::sleep(ms(400)).await;
    drop(guard);
    std::hint::black_box(());
}

async fn brief_visitor(lock: Arc<Mutex<()>>) -> Duration {
    let began = Instant::now();
    let _guard = lock.lock().await;
    began.elapsed()
}

#[test]
fn the_holder_of_an_async_lock_is_charged_for_its_whole_queue() {
    isolated(|| {
        let (runtime, recorder, lock) = (runtime(), start(), Arc::new(Mutex::new(())));
        let guard = lock.clone().try_lock_owned().unwrap();
        let waiters =
            [(); 5].map(|()| runtime.spawn(Operation::track("visit", brief_visitor(lock.clone()))));
        runtime.spawn(Await::track(slow_holder(guard)));
        let waited: Duration =
            waiters.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
        let profile = recorder.stop().unwrap().filter(|it| text(&it, "operation") == Some("visit"));
        let holder = total_under(&profile, "await_delay", "::slow_holder");
        assert_between("the holder", holder, waited.mul_f64(0.8), waited);
        let (heaviest, _) =
            samples(&profile, "await_delay").into_iter().max_by_key(|it| it.1).unwrap();
        assert!(heaviest.frames().next().unwrap().name().contains("slow_holder"), "{heaviest:?}");
    });
}

async fn slow_sender(sender: mpsc::Sender<()>) {
    for _ in 0..4 {
        tokio::time::sleep(ms(100)).await;
        sender.send(()).await.unwrap();
    }
}

#[test]
fn a_slow_sender_is_named_and_timers_and_sockets_do_not_drown_it() {
    isolated(|| {
        let (runtime, recorder) = (runtime(), start());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let accepted =
            runtime.spawn(Await::track(async move { listener.accept().await.map(drop) }));
        let sleepers = Vec::from_iter(
            (0..50)
                .map(|_| runtime.spawn(Await::track(async { tokio::time::sleep(ms(300)).await }))),
        );
        let joiner =
            runtime.spawn(Await::track(async { tokio::spawn(tokio::time::sleep(ms(300))).await }));
        let (sender, mut receiver) = mpsc::channel(4);
        let receiving = runtime.spawn(Await::track(async move {
            let began = Instant::now();
            tokio::spawn(Await::track(slow_sender(sender)));
            while receiver.recv().await.is_some() {}
            began.elapsed()
        }));
        let waited = runtime.block_on(receiving).unwrap();
        std::net::TcpStream::connect(address).unwrap();
        runtime.block_on(accepted).unwrap().unwrap();
        runtime.block_on(joiner).unwrap().unwrap();
        sleepers.into_iter().for_each(|task| runtime.block_on(task).unwrap());

        let profile = recorder.stop().unwrap();
        println!("{profile}");
        assert_between(
            "the sender",
            total_under(&profile, "await_delay", "::slow_sender"),
            waited.mul_f64(0.7),
            waited,
        );
        assert_between("all", profile.total("await_delay").unwrap(), ms(280), waited);
    });
}

#[inline(never)]
fn read_config() {
    std::thread::sleep(ms(400));
    std::hint::black_box(1);
}

#[inline(never)]
fn hash_password() {
    spin(ms(400));
    std::hint::black_box(2);
}

#[test]
fn a_poll_that_blocks_is_reported_where_it_blocked() {
    isolated(|| {
        let (runtime, recorder) = (runtime(), start());
        let login = Operation::track("login", async {
            tokio::time::sleep(ms(200)).await;
            let times = [timed(read_config), timed(hash_password)];
            tokio::task::yield_now().await;
            times
        });
        let began = Instant::now();
        let times = runtime.block_on(runtime.spawn(login)).unwrap();
        let took = began.elapsed();
        let profile = recorder.stop().unwrap().filter(|it| text(&it, "operation") == Some("login"));
        assert!(matches!(profile.total("blocking_polls"), Some(1 | 2)), "{profile}");
        assert_between(
            "blocking",
            profile.total("blocking").unwrap(),
            times[0] + times[1],
            took - ms(190),
        );
        if cfg!(target_os = "linux") {
            for (function, time) in ["::read_config", "::hash_password"].into_iter().zip(times) {
                assert_between(
                    function,
                    total_under(&profile, "blocking", function),
                    time / 2,
                    time + ms(200),
                );
            }
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_poll_that_never_returns_is_reported_meanwhile() {
    isolated(|| {
        let (runtime, recorder, (release, released)) =
            (runtime(), start(), std::sync::mpsc::channel::<()>());
        runtime.spawn(Await::track(async move { released.recv() }));
        wait_until("the poll is seen", || {
            let profile = recorder.snapshot().unwrap();
            profile.total("blocking_polls") == Some(1)
                && total_under(&profile, "blocking", "recv") > 0
        });
        drop((release, runtime));
        assert_eq!(recorder.stop().unwrap().total("blocking_polls"), Some(1));
    });
}
