//! Time goes to the name that its thread had at the time.

use stack_recorder::{Cpu, Wall};

use super::*;
use crate::seconds;
use crate::support::isolated;

fn rename(thread: libc::pthread_t, name: &std::ffi::CStr) {
    // SAFETY: the thread lives, and the name is short enough.
    assert_eq!(unsafe { libc::pthread_setname_np(thread, name.as_ptr()) }, 0);
}

#[test]
fn a_thread_that_renames_itself_runs_and_waits_under_each_name() {
    isolated(|| {
        let recorder = recorder_of(Wall::default()).register(Cpu::default()).start().unwrap();
        let names = [c"first", c"second", c"third"];
        let (worker, _) = spawn("worker", move || {
            thread::sleep(ms(1100));
            names.map(|name| {
                let began = Instant::now();
                // SAFETY: it has no conditions.
                rename(unsafe { libc::pthread_self() }, name);
                thread::sleep(ms(300));
                burn(ms(200));
                began.elapsed().as_secs_f64()
            })
        });
        let truths = worker.join().unwrap();
        let profile = recorder.stop().unwrap();
        for (name, truth) in names.into_iter().zip(truths) {
            let named = profile.filter_by_thread(name.to_str().unwrap());
            assert_near("cpu", seconds(&named, "cpu"), 0.2, 0.04);
            assert_near("wall", seconds(&named, "wall"), truth, 0.25 * truth);
        }
    });
}

#[test]
fn a_thread_that_is_named_by_its_parent_while_it_sleeps_takes_that_name() {
    use std::os::unix::thread::JoinHandleExt;

    isolated(|| {
        let recorder = recorder_of(Wall::default()).start().unwrap();
        let (sleeper, _) = spawn("unnamed", rest_for_ever);
        thread::sleep(ms(50));
        rename(sleeper.as_pthread_t() as _, c"named");
        thread::sleep(ms(1500));
        let named = recorder.stop().unwrap().filter_by_thread("named");
        assert!(seconds(&named, "wall") > 0.9, "{named}");
    });
}
