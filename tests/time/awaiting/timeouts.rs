//! A timeout's time goes to the future that timed out, and other timers keep theirs.

use std::future::pending;
use std::time::{Duration, Instant};

use stack_recorder::{Await, Profile, StackRecorder};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::{SEVERAL, first_leaf, second_leaf, share, start};
use crate::support::isolated;
use crate::{assert_between, in_state, ms, seconds};

const NEVER: Duration = Duration::from_secs(3600);
const LIMIT: Duration = Duration::from_millis(50);

/// Runs a task that waits for timers alone. Tokio looks at those only between polls, so each of them
/// is waited for however slow the machine is.
fn run(task: impl Future) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(Await::track(task));
}

/// Also checks that the task's time counts once.
fn profile_of(task: impl Future) -> Profile {
    let (recorder, began) = (start(), Instant::now());
    run(task);
    let (took, profile) = (began.elapsed(), recorder.stop().unwrap());
    assert_between("the task", seconds(&profile, "await"), ms(0), took);
    profile
}

#[track_caller]
fn assert_all_in(profile: &Profile, function: &str) {
    assert_eq!(share(profile, "await", function), 1.0, "{function}: {profile}");
    assert_eq!(share(profile, "await", "branches"), 0.0, "{profile}");
}

async fn hung_sleep() {
    sleep(NEVER).await;
}

async fn slow_query() {
    sleep(LIMIT).await;
}

#[test]
fn a_channel_a_lock_a_socket_and_a_sleep_get_the_time_that_they_hung() {
    async fn hung_channel(inbox: &mut mpsc::Receiver<()>) {
        inbox.recv().await;
    }
    async fn hung_lock(lock: &Mutex<()>) {
        drop(lock.lock().await);
    }
    async fn hung_socket(socket: std::net::TcpStream) {
        TcpStream::from_std(socket).unwrap().read_u8().await.unwrap();
    }
    isolated(|| {
        let (_sender, mut inbox) = mpsc::channel(1);
        let task = async { timeout(LIMIT, hung_channel(&mut inbox)).await };
        assert_all_in(&profile_of(task), "hung_channel");

        let lock = Mutex::new(());
        let _held = lock.try_lock().unwrap();
        assert_all_in(&profile_of(async { timeout(LIMIT, hung_lock(&lock)).await }), "hung_lock");

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();
        let task = async { timeout(LIMIT, hung_socket(socket)).await };
        assert_all_in(&profile_of(task), "hung_socket");

        assert_all_in(&profile_of(async { timeout(LIMIT, hung_sleep()).await }), "hung_sleep");
    });
}

#[test]
fn nested_timeouts_give_the_time_to_the_innermost_future_whichever_fires() {
    isolated(|| {
        for (outer, inner) in [(LIMIT, NEVER), (NEVER, LIMIT)] {
            let task = async { timeout(outer, timeout(inner, hung_sleep())).await };
            assert_all_in(&profile_of(task), "hung_sleep");
        }
    });
}

#[test]
fn a_timeout_in_a_loop_gives_every_round_to_its_future() {
    async fn next_message(inbox: &mut mpsc::Receiver<()>) {
        inbox.recv().await;
    }
    isolated(|| {
        let (_sender, mut inbox) = mpsc::channel(1);
        let profile = profile_of(async {
            for _ in 0..5 {
                timeout(ms(10), next_message(&mut inbox)).await.unwrap_err();
            }
        });
        assert_all_in(&profile, "next_message");
    });
}

#[test]
fn a_future_that_hangs_at_its_second_step_shows_there() {
    isolated(|| {
        let steps = async {
            tokio::task::yield_now().await;
            hung_sleep().await;
        };
        let profile = profile_of(async { timeout(LIMIT, steps).await });
        let hung = share(&profile, "await_branches", "hung_sleep");
        assert_eq!(share(&profile, "await", "hung_sleep"), hung, "{profile}");
    });
}

#[test]
fn a_branch_beside_a_timeout_gets_nothing_and_several_inside_it_share_the_time() {
    async fn both(one: oneshot::Receiver<()>) {
        tokio::join!(second_leaf(one), hung_sleep());
    }
    isolated(|| {
        let (_stop, stop) = oneshot::channel();
        let profile = profile_of(async {
            tokio::select! { biased; () = first_leaf(stop) => {}, _ = timeout(LIMIT, hung_sleep()) => {} }
        });
        assert_all_in(&profile, "hung_sleep");

        let (_reply, reply) = oneshot::channel();
        let profile = profile_of(async { timeout(LIMIT, both(reply)).await });
        for (function, of_task) in [(SEVERAL, 1.0), ("::both", 1.0), ("hung_sleep", 0.0)] {
            assert_eq!(share(&profile, "await", function), of_task, "{function}: {profile}");
        }
    });
}

#[test]
fn a_sleep_that_is_no_deadline_keeps_its_time() {
    isolated(|| {
        let ((_one, stop), (_two, mut bare)) = (oneshot::channel(), oneshot::channel::<()>());
        let profile = profile_of(async {
            tokio::select! { biased; () = first_leaf(stop) => {}, () = slow_query() => {} }
            tokio::select! { biased; _ = &mut bare => {}, () = slow_query() => {} }
            let either = async {
                tokio::select! { biased; _ = &mut bare => {}, () = slow_query() => {} }
            };
            timeout(NEVER, either).await.unwrap();
            timeout(NEVER, slow_query()).await.unwrap();
        });
        assert_all_in(&profile, "slow_query");

        let profile = profile_of(async {
            for _ in 0..3 {
                tokio::select! { biased; _ = &mut bare => {}, () = sleep(ms(10)) => {} }
            }
        });
        assert_all_in(&profile, "Sleep");
    });
}

#[test]
fn a_future_that_takes_no_waker_leaves_the_time_at_its_timeout() {
    async fn no_waker() {
        pending::<()>().await;
    }
    isolated(|| {
        let (_stop, stop) = oneshot::channel();
        let profile = profile_of(async {
            timeout(LIMIT, no_waker()).await.unwrap_err();
            tokio::select! { biased; () = first_leaf(stop) => {}, _ = timeout(LIMIT, no_waker()) => {} }
        });
        assert_all_in(&profile, "Timeout");
        assert_all_in(&profile, "Sleep");
    });
}

#[test]
fn a_timeout_reads_the_same_in_a_trace_and_after_snapshots() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let builder = || StackRecorder::builder().register(Await::default()).symbolize(false);
        let traced = builder().trace_file(&path).flush_interval(ms(10)).start().unwrap();
        let other = builder().start().unwrap();
        std::thread::scope(|scope| {
            let task = scope.spawn(|| run(async { timeout(ms(200), hung_sleep()).await }));
            while !task.is_finished() {
                other.snapshot().unwrap();
                std::thread::sleep(ms(10));
            }
        });
        let profiles = [traced.stop(), other.stop(), Profile::read(&path)];
        let waits = profiles.map(|profile| {
            let mut profile = profile.unwrap();
            profile.symbolize();
            assert_all_in(&profile, "hung_sleep");
            in_state(&profile, "waiting").total("await")
        });
        assert_eq!(waits, [waits[0]; 3]);
    });
}

#[test]
fn a_depth_that_holds_each_branch_is_enough() {
    isolated(|| {
        let task = || async { timeout(LIMIT, hung_sleep()).await };
        let builder = || StackRecorder::builder().register(Await::default());
        let (deep, mut shallow) = (builder().symbolize(false).start().unwrap(), None);
        for _ in 0..2 {
            run(task());
            let profile = deep.take().unwrap();
            let branches = profile.samples().filter(|sample| sample.values()[0] > 0);
            let depth = branches.map(|sample| sample.frames().count()).max().unwrap();
            shallow.get_or_insert_with(|| builder().max_depth(depth).start().unwrap());
        }
        let profile = shallow.unwrap().stop().unwrap();
        assert_all_in(&profile, "hung_sleep");
        assert_eq!(share(&profile, "await", "[truncated]"), 0.0, "{profile}");
    });
}
