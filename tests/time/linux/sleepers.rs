//! Among hundreds of idle threads, which the sampler watches as a group, each keeps its own time.

use stack_recorder::{Cpu, Labels, Wall, profile::Label};

use super::wall::assert_typically_near;
use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

#[inline(never)]
fn first_wait(time: Duration) {
    thread::sleep(time);
    black_box(());
}

fn spawn_idle_threads() {
    (0..300).for_each(|_| _ = spawn("idle", rest_for_ever));
}

#[test]
fn a_sleeper_that_wakes_only_to_sleep_elsewhere_is_followed_with_its_labels() {
    isolated(|| {
        spawn_idle_threads();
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
        spawn_idle_threads();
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
