//! Checkpoints: snapshots, takes, flushes and other recorders do not move time to other stacks,
//! however often they come, and even during long system calls.

use stack_recorder::{Cpu, Wall};

use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

#[inline(never)]
fn in_user_code() {
    burn(ms(10));
    black_box(line!());
}

/// One system call that keeps the processor for many ticks. A signal must wait until it returns.
#[inline(never)]
fn in_kernel(bytes: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    // SAFETY: the mapping is new, and nothing uses it.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_WRITE, flags, -1, 0);
        assert_eq!(libc::munmap(start, bytes), 0);
    }
}

/// The seconds of CPU time and of wall-clock time that a call takes.
fn timed(call: impl FnOnce()) -> [f64; 2] {
    let clocks = [libc::CLOCK_THREAD_CPUTIME_ID, libc::CLOCK_MONOTONIC];
    let before = clocks.map(clock);
    call();
    [0, 1].map(|at| (clock(clocks[at]) - before[at]).as_secs_f64())
}

/// Runs both functions in turn while another thread keeps calling `observe`, and checks the sum of
/// the profiles.
fn check_long_calls(builder: Builder, observe: impl Fn(&StackRecorder) -> Option<Profile>) {
    // SAFETY: this only turns off huge pages, with which the call would be short.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0) };
    let recorder = builder.register(Cpu::default()).symbolize(false).start().unwrap();
    let (worker, _) = spawn("worker", || {
        let (mut kernel, mut all, mut calls) = ([0.0; 2], [0.0; 2], 0.0);
        while kernel[0] < 1.5 {
            let (first, second) = (timed(in_user_code), timed(|| in_kernel(160 << 20)));
            calls += 1.0;
            kernel = [0, 1].map(|at| kernel[at] + second[at]);
            all = [0, 1].map(|at| all[at] + first[at] + second[at]);
        }
        // Nobody knows when a thread ended, so its wall time stops at its last poll. The long call holds
        // the process's memory map, which can hold the sampler up too, so it must not come last.
        let last = timed(|| (0..10).for_each(|_| in_user_code()));
        (kernel, [0, 1].map(|at| all[at] + last[at]), calls)
    });
    let mut profiles = Vec::new();
    while !worker.is_finished() {
        profiles.extend(observe(&recorder));
        thread::sleep(ms(7));
    }
    let (kernel, all, calls) = worker.join().unwrap();
    let mut profile = recorder.stop().unwrap();
    profiles.iter().for_each(|taken| profile.merge(taken).unwrap());
    let mut profile = profile.filter_by_thread("worker");
    profile.symbolize();
    for (at, sample_type) in ["cpu", "wall"].into_iter().enumerate() {
        let found = seconds(&inside(&profile, "::in_kernel"), sample_type);
        // The sample that ends a call also gets the wall time from the sample before up to the call. That is
        // half an interval, which counts for more where the calls are quick.
        let tolerance = 0.1 * kernel[at] + if sample_type == "wall" { 0.005 * calls } else { 0.0 };
        assert_near(sample_type, found, kernel[at], tolerance);
        assert_near(
            &format!("all {sample_type}"),
            seconds(&profile, sample_type),
            all[at],
            0.05 * all[at],
        );
    }
}

#[test]
fn a_long_system_call_keeps_its_time_when_a_trace_is_flushed() {
    isolated(|| {
        let builder = recorder_of(Wall::default()).trace_writer(std::io::sink());
        check_long_calls(builder.flush_interval(ms(1)), |_| None);
    });
}

#[test]
fn a_long_system_call_keeps_its_time_through_snapshots() {
    let observe = |recorder: &StackRecorder| recorder.snapshot().map(|_| None).unwrap();
    isolated(|| check_long_calls(recorder_of(Wall::default()), observe));
}

#[test]
fn a_long_system_call_keeps_its_time_through_snapshots_by_itimer() {
    let observe = |recorder: &StackRecorder| recorder.snapshot().map(|_| None).unwrap();
    isolated(|| check_long_calls(recorder_of(Wall::itimer()), observe));
}

#[test]
fn a_long_system_call_keeps_its_time_through_takes() {
    let observe = |recorder: &StackRecorder| {
        thread::sleep(ms(30));
        Some(recorder.take().unwrap())
    };
    isolated(|| check_long_calls(recorder_of(Wall::default()), observe));
}

fn other_recorder() -> StackRecorder {
    recorder_of(Wall::default()).register(Cpu::default()).symbolize(false).start().unwrap()
}

#[test]
fn a_long_system_call_keeps_its_time_as_other_recorders_come_and_go() {
    isolated(|| {
        check_long_calls(recorder_of(Wall::default()), |_| {
            // The brief recorder gets none of the call's earlier time.
            let began = Instant::now();
            let brief = other_recorder().stop().unwrap().filter_by_thread("worker");
            let most = began.elapsed().as_secs_f64();
            assert!(seconds(&brief, "wall").max(seconds(&brief, "cpu")) <= most, "{most}: {brief}");
            None
        });
    });
}

#[test]
fn checkpoints_in_step_with_a_threads_work_move_none_of_its_time() {
    #[inline(never)]
    fn after_looking() {
        burn(ms(7));
        black_box(line!());
    }
    isolated(|| {
        let (recorder, other) = (other_recorder(), other_recorder());
        let mut truth = 0.0;
        for _ in 0..250 {
            in_user_code();
            drop((recorder.snapshot().unwrap(), other.take().unwrap()));
            truth += timed(after_looking)[0];
        }
        let mut profile = recorder.stop().unwrap();
        profile.symbolize();
        assert_near(
            "cpu",
            seconds(&inside(&profile, "::after_looking"), "cpu"),
            truth,
            0.2 * truth,
        );
    });
}

#[test]
fn a_trace_that_ends_at_exit_has_all_the_time() {
    extern "C" fn dump() {
        assert!(stack_recorder::Threads::dump().unwrap().contains("idle"));
    }
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let (path, began) = (folder.path().join("exit.pftrace"), Instant::now());
        let status = in_forked_child(|| {
            spawn_blocked("idle", rest_for_ever);
            let builder = recorder_of(Wall::default().interval(ms(1000))).symbolize(false);
            let builder = builder.register(Cpu::default().interval(ms(1000)));
            let _recorder = builder.trace_file(&path).start().unwrap();
            // SAFETY: the function is never unloaded.
            unsafe { libc::atexit(dump) };
            burn(ms(40));
            std::process::exit(0);
        });
        assert_eq!(status, 0);
        let trace = Profile::read(&path).unwrap();
        assert_between("cpu", seconds(&trace, "cpu"), ms(40), began.elapsed());
        assert_between(
            "wall",
            seconds(&trace.filter_by_thread("idle"), "wall"),
            ms(40),
            began.elapsed(),
        );
    });
}

#[test]
fn a_snapshot_has_all_the_time_so_far_and_none_twice() {
    isolated(|| {
        spawn_blocked("idle", rest_for_ever);
        let _hot = Hot::start("hot");
        let outer = Instant::now();
        let recorder = other_recorder();
        let inner = Instant::now();
        for _ in 0..40 {
            thread::sleep(ms(23));
            let least = inner.elapsed();
            let snapshot = recorder.snapshot().unwrap();
            for name in ["idle", "hot"] {
                let found = seconds(&snapshot.filter_by_thread(name), "wall");
                assert_between(name, found, least, outer.elapsed());
            }
        }
    });
}
