//! The program runs as it would without the sources.

use std::io::{Error, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use stack_recorder::{Cpu, Threads, Wall};

use super::*;
use crate::in_state;
use crate::support::isolated;
use crate::{inside, seconds};

/// 1 kHz, except under an emulator, where unoptimized samples would then leave the program no time.
fn short_interval() -> Duration {
    ms(if std::env::var_os("TEST_EMULATOR").is_some() { 10 } else { 1 })
}

/// The default sources, sampling fast.
fn fast() -> Builder {
    let wall = recorder_of(Wall::default().interval(short_interval())).symbolize(false);
    wall.register(Cpu::default().interval(short_interval())).register(Threads::default())
}

fn epoll_wait(millis: i32) -> i32 {
    // SAFETY: the descriptor is ours, and there is room for the one event.
    unsafe {
        let epoll = libc::epoll_create1(0);
        let result = libc::epoll_wait(epoll, &mut std::mem::zeroed(), 1, millis);
        libc::close(epoll);
        result
    }
}

/// How many of the raw blocking calls fail with `EINTR`, between bursts of work.
pub fn interrupted_calls(recorder: &StackRecorder, time: Duration) -> usize {
    let calls: [fn(&UnixStream) -> isize; 4] = [
        // SAFETY: no descriptors are given.
        |_| unsafe { libc::poll(std::ptr::null_mut(), 0, 1) as isize },
        |_| epoll_wait(1) as isize,
        // SAFETY: the time is readable, and the rest is not asked for.
        |_| unsafe {
            let time = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
            libc::nanosleep(&time, std::ptr::null_mut()) as isize
        },
        // SAFETY: there is room for the one byte.
        |socket| unsafe { libc::read(socket.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) },
    ];
    let end = Instant::now() + time;
    let callers = calls.map(|call| {
        thread::spawn(move || {
            let (socket, _peer) = UnixStream::pair().unwrap();
            socket.set_read_timeout(Some(ms(1))).unwrap();
            let mut interrupted = 0;
            while Instant::now() < end {
                burn(Duration::from_micros(300));
                let has_failed = call(&socket) < 0;
                let error = Error::last_os_error().kind();
                interrupted += usize::from(has_failed && error == ErrorKind::Interrupted);
            }
            interrupted
        })
    });
    while Instant::now() < end {
        recorder.snapshot().unwrap();
        thread::sleep(ms(50));
    }
    callers.into_iter().map(|caller| caller.join().unwrap()).sum()
}

#[test]
fn no_blocking_call_is_interrupted() {
    isolated(|| {
        let recorder = fast().start().unwrap();
        assert_eq!(interrupted_calls(&recorder, ms(1500)), 0);

        let (mut socket, _peer) = UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(ms(100))).unwrap();
        let sleeps = usage(libc::RUSAGE_THREAD).ru_nvcsw;
        assert_eq!(socket.read_exact(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(usage(libc::RUSAGE_THREAD).ru_nvcsw - sleeps, 1, "the timeout began again");
        let mut profile = recorder.stop().unwrap();
        profile.symbolize();
        assert!(seconds(&inside(&profile, "burn"), "cpu") > 0.0, "the timers never fired");

        // The same calls do notice a sampler that signals them.
        let recorder = recorder_of(Wall::itimer()).symbolize(false).start().unwrap();
        assert!(interrupted_calls(&recorder, ms(300)) > 0);
    });
}

#[test]
fn five_hundred_idle_threads_get_their_time_and_are_never_woken() {
    isolated(|| {
        let ids: Vec<_> = (0..500).map(|_| spawn("idle", || epoll_wait(-1)).1 as i32).collect();
        let clocks = || ids.iter().map(|id| clock(!id << 3 | 6)).sum::<Duration>();
        let mut before = Duration::ZERO;
        while std::mem::replace(&mut before, clocks()) != before {
            thread::sleep(ms(200));
        }
        let builder = recorder_of(Wall::default()).register(Cpu::default());
        let recorder = builder.register(Threads::default()).symbolize(false).start().unwrap();
        thread::sleep(ms(5000));
        let profile = recorder.stop().unwrap().filter_by_thread("idle");
        assert_eq!(clocks(), before);
        assert_eq!((profile.total("cpu"), profile.total("threads")), (Some(0), Some(500)));
        assert_elapsed("each", seconds(&profile, "wall") / 500.0, ms(5000), &profile);
    });
}

#[test]
fn errno_never_changes() {
    isolated(|| {
        let itimer = recorder_of(Wall::itimer().interval(short_interval())).symbolize(false);
        for builder in [fast(), itimer] {
            let recorder = builder.start().unwrap();
            // Threads that end give the handler that forwards `SIGALRM` a call that fails.
            let churn = thread::spawn(|| {
                (0..20).for_each(|_| thread::spawn(|| thread::sleep(ms(12))).join().unwrap());
            });
            // SAFETY: `errno` is this thread's own.
            unsafe {
                let errno = libc::__errno_location();
                errno.write_volatile(12345);
                while !churn.is_finished() {
                    assert_eq!(errno.read_volatile(), 12345);
                }
            }
            assert!(
                with_stacks(&in_state(&recorder.stop().unwrap(), "running")).total("wall")
                    > Some(0)
            );
        }
    });
}

#[test]
fn a_thousand_starts_and_stops_leave_no_thread_timer_descriptor_or_handler() {
    isolated(|| {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        let state = || {
            // Only kernels that can checkpoint have the list of timers.
            let timers = std::fs::read_to_string("/proc/self/timers").unwrap_or_default();
            // SAFETY: cancelling an alarm that should not exist touches no memory.
            let alarm = unsafe { libc::alarm(0) };
            (count("/proc/self/task"), count("/proc/self/fd"), timers, alarm, all_actions())
        };
        spawn_blocked("idle", rest_for_ever);
        let before = state();
        for cycle in 0..1000 {
            let wall = if cycle % 4 == 0 { Wall::itimer() } else { Wall::default() };
            let builder = recorder_of(wall.interval(Duration::from_micros(500)));
            drop(builder.register(Cpu::default()).start().unwrap());
        }
        assert_eq!(state(), before);
    });
}

#[test]
fn a_program_that_picks_its_own_descriptor_numbers_is_never_harmed() {
    isolated(|| {
        // Threads that keep waking make the sampler open files at every round.
        for _ in 0..4 {
            spawn("restless", || {
                loop {
                    thread::sleep(ms(1));
                }
            });
        }
        let file = tempfile::tempfile().unwrap();
        let recorder = fast().start().unwrap();
        // SAFETY: no other thread of this process uses the lowest free descriptor.
        unsafe {
            let lowest = libc::dup(file.as_raw_fd());
            for round in 0..100_000 {
                libc::close(lowest);
                assert_eq!(libc::dup2(file.as_raw_fd(), lowest), lowest, "round {round}");
                black_box([0u8; 4096]);
                assert_eq!(libc::write(lowest, c"x".as_ptr().cast(), 1), 1, "round {round}");
            }
        }
        assert_eq!(recorder.stop().unwrap().warnings(), [""; 0]);
    });
}

#[test]
fn exec_without_fork_inherits_nothing_that_kills() {
    isolated(|| {
        for run in 0..200 {
            let status = in_forked_child(|| {
                let _recorder = fast().start().unwrap();
                if run % 10 == 0 {
                    // The signal is pending when the new program unblocks it.
                    block_all_signals();
                    burn(ms(10));
                }
                burn(Duration::from_micros(run * 10));
                panic!("{}", Command::new("true").exec());
            });
            assert_eq!(status, 0, "run {run}");
        }
    });
}

#[test]
fn a_large_process_forks_under_fast_timers_at_the_usual_cost() {
    isolated(|| {
        let memory = black_box(vec![1u8; 1 << 30]);
        // By the CPU time of the quickest of three. A fork that each signal restarts never ends.
        let cost = || {
            let fork = |_| {
                let before = clock(libc::CLOCK_THREAD_CPUTIME_ID);
                assert_eq!(in_forked_child(|| {}), 0);
                clock(libc::CLOCK_THREAD_CPUTIME_ID) - before
            };
            (0..3).map(fork).min().unwrap()
        };
        let usual = cost();
        for builder in [fast(), recorder_of(Wall::itimer().interval(ms(1))).symbolize(false)] {
            let _recorder = builder.start().unwrap();
            let sampled = cost();
            assert!(sampled < 3 * usual + ms(20), "{sampled:?} against {usual:?}");
        }
        drop(memory);
    });
}

#[test]
fn a_forked_child_and_its_parent_each_profile_only_themselves() {
    #[inline(never)]
    fn in_parent() {
        burn(ms(100));
        black_box(line!());
    }
    #[inline(never)]
    fn in_child() {
        burn(ms(100));
        // An optimizer would merge two functions with the same code.
        black_box(1);
    }
    let check = |recorder: StackRecorder, own, other| {
        let mut profile = recorder.stop().unwrap();
        profile.symbolize();
        assert_near(own, seconds(&inside(&profile, own), "cpu"), 0.1, 0.03);
        assert_eq!(inside(&profile, other).samples().len(), 0);
    };
    isolated(|| {
        let recorder = fast().start().unwrap();
        in_parent();
        let status = in_forked_child(|| {
            let recorder = fast().start().unwrap();
            in_child();
            check(recorder, "::in_child", "::in_parent");
        });
        assert_eq!(status, 0);
        check(recorder, "::in_parent", "::in_child");
    });
}

#[test]
fn an_alarm_still_ends_a_forked_child() {
    isolated(|| {
        let _recorder = recorder_of(Wall::itimer()).start().unwrap();
        // SAFETY: raising a signal touches no memory.
        let status = in_forked_child(|| _ = unsafe { libc::raise(libc::SIGALRM) });
        assert_eq!(status, libc::SIGALRM);
    });
}
