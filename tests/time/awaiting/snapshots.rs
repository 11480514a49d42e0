//! A wait with several branches, under snapshots, takes, traces and other recorders.

use std::collections::BTreeMap;
use std::path::Path;
use std::pin::{Pin, pin};
use std::thread::sleep;
use std::time::{Duration, Instant};

use stack_recorder::format::Reader;
use stack_recorder::{Await, Builder, Profile, StackRecorder};
use tokio::sync::oneshot;

use super::{SEVERAL, first_leaf, noop, poll_and_wait, second_leaf, share};
use crate::support::isolated;
use crate::{assert_between, in_state, inside, ms, seconds};

fn builder() -> Builder {
    StackRecorder::builder().register(Await::default()).symbolize(false)
}

/// Only the test flushes it.
fn traced(path: &Path) -> StackRecorder {
    builder().trace_file(path).flush_interval(Duration::from_secs(3600)).start().unwrap()
}

fn named(mut profile: Profile) -> Profile {
    profile.symbolize();
    profile
}

/// A task that waits for `first_leaf` and `second_leaf`, and the senders that end them.
fn either() -> (impl Future<Output = ()>, [oneshot::Sender<()>; 2]) {
    let ((first, one), (second, two)) = (oneshot::channel(), oneshot::channel());
    let task = Await::track(async {
        tokio::select! { biased; () = first_leaf(one) => {}, () = second_leaf(two) => {} }
    });
    (task, [first, second])
}

fn finish(task: Pin<&mut impl Future>, reply: oneshot::Sender<()>) {
    reply.send(()).unwrap();
    assert!(task.poll(&mut noop()).is_ready());
}

/// The values of each stack and state.
fn sums<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> BTreeMap<String, [i64; 2]> {
    let mut sums = BTreeMap::<_, [i64; 2]>::new();
    for sample in profiles.into_iter().flat_map(Profile::samples) {
        let frames = Vec::from_iter(sample.frames().map(|frame| frame.name()));
        let sum = sums.entry(format!("{frames:?} {:?}", sample.label("state"))).or_default();
        sum.iter_mut().zip(sample.values()).for_each(|(sum, value)| *sum += value);
    }
    sums
}

#[test]
fn snapshots_flushes_and_other_recorders_do_not_change_a_finished_wait() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let (recorder, other) = (traced(&path), builder().start().unwrap());
        let (task, [_first, second]) = either();
        let (mut task, began) = (pin!(task), Instant::now());
        poll_and_wait(task.as_mut(), 20);
        let observers: [&dyn Fn(); 4] = [
            &|| recorder.flush().unwrap(),
            &|| drop(recorder.snapshot()),
            &|| drop(other.take()),
            &|| drop(builder().start()),
        ];
        for observe in observers.iter().cycle().take(8) {
            observe();
            sleep(ms(10));
        }
        finish(task, second);
        let took = began.elapsed();

        let own = named(recorder.stop().unwrap());
        assert_between("the task", seconds(&own, "await"), ms(100), took);
        assert_eq!(share(&own, "await", "second_leaf"), 1.0, "{own}");
        assert_eq!(share(&own, "await_branches", "first_leaf"), 1.0, "{own}");
        assert_eq!(share(&own, "await_branches", "second_leaf"), 1.0, "{own}");

        let read = named(Reader::new().raw_samples(true).read(&path).unwrap());
        assert_eq!(sums([&read]), sums([&own]));
        assert!(read.raw_samples().all(|raw| raw.values().iter().all(|&value| value >= 0)));
        // A range that ends before the wait does has no trace of the flushes either.
        let early = named(Reader::new().time_range(ms(0)..own.duration() / 2).read(&path).unwrap());
        assert_eq!(inside(&early, SEVERAL).samples().len(), 0, "{early}");
    });
}

#[test]
fn an_unfinished_wait_is_given_to_no_branch() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let (recorder, (task, _senders)) = (traced(&path), either());
        let (mut task, began) = (pin!(task), Instant::now());
        poll_and_wait(task.as_mut(), 20);
        recorder.flush().unwrap();
        sleep(ms(20));
        recorder.flush().unwrap();
        // All that a killed process would leave.
        let killed = Profile::read(&path).unwrap();
        let profiles = [killed, recorder.snapshot().unwrap(), recorder.stop().unwrap()];
        let took = began.elapsed();

        for profile in profiles.map(named) {
            assert_between("the task", seconds(&profile, "await"), ms(40), took);
            assert_eq!(share(&profile, "await", SEVERAL), 1.0, "{profile}");
            for branch in ["first_leaf", "second_leaf"] {
                assert_eq!(share(&profile, "await", branch), 0.0, "{profile}");
                assert_eq!(share(&profile, "await_branches", branch), 1.0, "{profile}");
            }
        }
    });
}

#[test]
fn takes_add_up_to_the_wait_and_to_the_trace_and_a_late_recorder_gets_only_its_own_time() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let (recorder, untouched) = (traced(&path), builder().start().unwrap());
        let (task, [_first, second]) = either();
        let mut task = pin!(task);
        poll_and_wait(task.as_mut(), 50);
        recorder.flush().unwrap();
        let taken = recorder.take().unwrap();
        let (late_began, late) = (Instant::now(), builder().start().unwrap());
        sleep(ms(20));
        recorder.flush().unwrap();
        finish(task, second);
        let late_took = late_began.elapsed();

        let [taken, rest, untouched, late] =
            [Ok(taken), recorder.stop(), untouched.stop(), late.stop()]
                .map(|it| named(it.unwrap()));
        assert_eq!(share(&taken, "await", SEVERAL), 1.0, "{taken}");
        for profile in [&rest, &untouched, &late] {
            assert_eq!(share(profile, "await", "second_leaf"), 1.0, "{profile}");
        }
        let waited = |profile| in_state(profile, "waiting").total("await").unwrap();
        assert_eq!(waited(&taken) + waited(&rest), waited(&untouched));
        assert_between("late", seconds(&late, "await"), ms(20), late_took);
        assert_eq!(sums([&named(Profile::read(&path).unwrap())]), sums([&taken, &rest]));
    });
}

#[test]
fn no_time_is_lost_or_doubled_when_wakes_race_with_takes_and_flushes() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let (recorder, untouched) = (traced(&path), builder().start().unwrap());
        let mut profiles = Vec::new();
        std::thread::scope(|scope| {
            let tasks = scope.spawn(|| {
                for _ in 0..200 {
                    let (task, [_first, second]) = either();
                    let mut task = pin!(task);
                    poll_and_wait(task.as_mut(), 1);
                    finish(task, second);
                }
            });
            while !tasks.is_finished() {
                recorder.flush().unwrap();
                profiles.push(recorder.take().unwrap());
            }
        });
        profiles.push(recorder.stop().unwrap());
        let untouched = named(untouched.stop().unwrap());
        let taken: i64 = profiles.iter().map(|profile| profile.total("await").unwrap()).sum();
        assert_eq!(untouched.total("await"), Some(taken));
        assert_eq!(Profile::read(&path).unwrap().total("await"), Some(taken));
        assert_eq!(share(&untouched, "await", "second_leaf"), 1.0, "{untouched}");
    });
}
