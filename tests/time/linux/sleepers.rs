//! Among hundreds of idle threads, which the sampler watches as a group, each keeps its own time.

use std::sync::mpsc::Sender;

use stack_recorder::{Cpu, Labels, Wall, profile::Label};

use super::wall::assert_typically_near;
use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

#[inline(never)]
fn first_wait(time: Duration) {
    thread::sleep(time);
    black_box(line!());
}

#[inline(never)]
fn first_burst() {
    burn(ms(60));
    black_box(1);
}

#[inline(never)]
fn second_burst() {
    burn(ms(20));
    black_box(2);
}

fn spawn_idle_threads(count: usize) {
    (0..count).for_each(|_| _ = spawn("idle", rest_for_ever));
}

/// Starts a thread that waits for a message before it runs `body`.
fn spawn_waiting(name: &str, body: fn()) -> Sender<()> {
    let (go, wait) = std::sync::mpsc::channel();
    spawn_blocked(name, move || wait.recv().map_or((), |()| body()));
    go
}

#[test]
fn a_sleeper_that_wakes_only_to_sleep_elsewhere_is_followed_with_its_labels() {
    isolated(|| {
        spawn_idle_threads(300);
        let _hot = Hot::start("hot");
        let (tell, told) = std::sync::mpsc::channel();
        let recorder = recorder_of(Wall::default()).register(Cpu::default()).symbolize(false);
        let recorder = recorder.start().unwrap();
        // A thread counts from the last round before it started, and an unoptimized start is slow.
        thread::sleep(ms(300));
        for number in 0..9 {
            let tell = tell.clone();
            spawn(&format!("mover-{number}"), move || {
                let began = Instant::now();
                first_wait(ms(3500 + 110 * number));
                tell.send((number, began.elapsed().as_secs_f64())).unwrap();
                let _scope = Labels::new().with("step", "second").enter();
                rest_for_ever();
            });
        }
        let truths = Vec::from_iter(told.iter().take(9));
        thread::sleep(ms(500));
        let mut profile = recorder.stop().unwrap();
        profile.symbolize();

        let first = inside(&profile, "::first_wait");
        let of = |profile: &Profile, number| {
            seconds(&profile.filter_by_thread(&format!("mover-{number}")), "wall")
        };
        let waits = truths.iter().map(|&(number, truth)| (of(&first, number), truth));
        assert_typically_near("the first wait", waits, 0.035);
        let second = profile.filter_by_label(Label::text("step", "second"));
        for (number, _) in truths {
            assert!(of(&second, number) > 0.25, "{number}: {second}");
        }
        let idle = seconds(&profile.filter_by_thread("idle"), "wall") / 300.0;
        assert_elapsed("idle", idle, ms(5100), &profile);
    });
}

#[test]
fn a_sleepers_cpu_time_counts_once_and_the_threads_that_it_starts_are_found() {
    isolated(|| {
        spawn_idle_threads(300);
        let (go, wait) = std::sync::mpsc::channel();
        let (sleeper, _) = spawn("sleeper", move || {
            wait.recv().unwrap();
            burn(ms(300));
            (0..5).for_each(|_| spawn("child", || burn(ms(60))).0.join().unwrap());
        });
        let profile = cpu::checked_against_rusage(Cpu::default(), || {
            // The first growth of the unseen CPU time is recorded after a second.
            thread::sleep(ms(900));
            go.send(()).unwrap();
            sleeper.join().unwrap();
        });
        for name in ["sleeper", "child"] {
            assert_near(name, seconds(&profile.filter_by_thread(name), "cpu"), 0.3, 0.06);
        }
    });
}

#[test]
fn a_burst_that_is_over_before_it_is_noticed_has_its_own_stack() {
    fn stay() {
        first_burst();
        thread::sleep(ms(400));
        second_burst();
        rest_for_ever();
    }

    isolated(|| {
        spawn_idle_threads(1000);
        let workers = [("stays", stay as fn()), ("ends", first_burst)];
        let waiting = workers.repeat(5).into_iter().map(|(name, body)| spawn_waiting(name, body));
        let waiting = Vec::from_iter(waiting);
        let recorder = recorder_of(Wall::default()).register(Cpu::default()).symbolize(false);
        let recorder = recorder.start().unwrap();
        for go in waiting {
            thread::sleep(ms(130));
            go.send(()).unwrap();
        }
        thread::sleep(ms(700));
        let mut profile = recorder.stop().unwrap();
        profile.symbolize();

        let first = inside(&profile, "::first_burst");
        let found = ["stays", "ends"]
            .map(|name| ["cpu", "wall"].map(|kind| seconds(&first.filter_by_thread(name), kind)));
        // Of 0.3 s, each burst leaves the time after its last sample to the next one.
        assert!(found.as_flattened().iter().all(|&time| time > 0.21), "{found:.3?}");
    });
}

#[test]
fn a_thread_that_replaces_a_sleeper_counts_from_then() {
    static GATE: std::sync::RwLock<()> = std::sync::RwLock::new(());

    /// The number of threads stays the same.
    fn at_once() {
        thread::spawn(|| drop(GATE.read()));
    }

    /// The sampler sees the successor at once, and the sleeper ends later.
    fn after_a_while() {
        at_once();
        thread::sleep(ms(40));
    }

    isolated(|| {
        spawn_idle_threads(1000);
        for (name, hand_over, overlap) in
            [("quick", at_once as fn(), 0.0), ("slow", after_a_while, 0.04)]
        {
            // With this many threads `stop` takes a while, and each counts until some moment in it.
            // So the truth is the time of a thread that ends with the successors, before `stop`.
            let gate = GATE.write().unwrap();
            spawn_blocked("witness", || drop(GATE.read()));
            // The successor inherits the name.
            let names = Vec::from_iter((0..9).map(|number| format!("{name}-{number}")));
            let waiting = Vec::from_iter(names.iter().map(|name| spawn_waiting(name, hand_over)));
            let recorder = recorder_of(Wall::default()).symbolize(false).start().unwrap();
            for go in waiting {
                thread::sleep(ms(130));
                go.send(()).unwrap();
            }
            thread::sleep(ms(300));
            drop(gate);
            thread::sleep(ms(300));
            let profile = recorder.stop().unwrap();
            let of = |name: &str| seconds(&profile.filter_by_thread(name), "wall");
            let truth = of("witness") + overlap;
            assert_typically_near(name, names.iter().map(|name| (of(name), truth)), 0.025);
        }
    });
}
