//! Sharing signals with the program.

use std::sync::atomic::AtomicUsize;
use std::sync::mpsc;

use stack_recorder::ErrorKind::{InUse, InvalidInput};
use stack_recorder::{Cpu, Threads, Wall};

use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

static CALLS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn programs(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
    CALLS.fetch_add(1, Relaxed);
}

/// Starts a recorder, and gives the one signal whose action that changed.
fn start_and_find_signal(builder: Builder) -> (StackRecorder, i32) {
    let before = all_actions();
    let recorder = builder.start().unwrap();
    let changed: Vec<_> =
        (0..before.len()).filter(|&signal| action_of(signal as i32) != before[signal]).collect();
    assert_eq!(changed.len(), 1, "{changed:?}");
    (recorder, changed[0] as i32)
}

#[test]
fn a_signal_that_is_taken_is_passed_over_or_refused() {
    isolated(|| {
        let (_, favourite) = start_and_find_signal(recorder_of(Cpu::default()));
        handle(favourite, programs);
        let (recorder, next) = start_and_find_signal(recorder_of(Cpu::default()));
        burn(ms(50));
        assert!(inside(&recorder.stop().unwrap(), "burn").total("cpu") > Some(0));
        assert_ne!(next, favourite);
        assert!(start_error(InUse, Cpu::default().signal(favourite)).contains("already handles"));

        (libc::SIGRTMIN()..=libc::SIGRTMAX()).for_each(|signal| handle(signal, programs));
        handle(libc::SIGWINCH, programs);
        assert!(start_error(InUse, Wall::default()).contains("every real-time signal"));
        let named = recorder_of(Wall::default().signal(libc::SIGPROF)).register(Cpu::default());
        let (_recorder, signal) = start_and_find_signal(named);
        assert_eq!(signal, libc::SIGPROF);
        assert!(
            start_error(InvalidInput, Threads::default().signal(libc::SIGUSR1))
                .contains("both named")
        );
        assert_eq!(CALLS.load(Relaxed), 0);
    });
}

#[test]
fn signals_that_cannot_serve_are_refused() {
    isolated(|| {
        for signal in [i32::MIN, -1, 0, libc::SIGKILL, libc::SIGSEGV, libc::SIGCHLD, 32, 65] {
            assert!(
                start_error(InvalidInput, Cpu::default().signal(signal)).contains("cannot be used"),
                "{signal}"
            );
        }
    });
}

#[test]
fn the_programs_alarm_and_its_handler_are_not_taken_over() {
    isolated(|| {
        // SAFETY: an alarm touches no memory.
        let alarm = |seconds| unsafe { libc::alarm(seconds) };
        alarm(1000);
        assert!(start_error(InUse, Wall::itimer()).contains("has set ITIMER_REAL"));
        assert!(alarm(0) > 900);

        spawn_blocked("idle", rest_for_ever);
        let recorder = recorder_of(Wall::itimer()).start().unwrap();
        alarm(1000);
        thread::sleep(ms(400));
        let profile = recorder.stop().unwrap();
        assert!(alarm(0) > 900);
        assert!(profile.warnings().iter().any(|line| line.contains("took over SIGALRM")));
        let unsampled = inside(&profile.filter_by_thread("idle"), "[not sampled]");
        assert_elapsed("unsampled", seconds(&unsampled, "wall"), ms(380), &profile);

        handle(libc::SIGALRM, programs);
        assert!(start_error(InUse, Wall::itimer()).contains("handles or ignores SIGALRM"));
    });
}

#[test]
fn a_handler_installed_later_keeps_its_signal_and_may_call_ours_with_nothing() {
    isolated(|| {
        let (recorder, signal) = start_and_find_signal(recorder_of(Cpu::default()));
        // SAFETY: the action is a handler with `SA_SIGINFO`.
        let ours = unsafe { std::mem::transmute::<usize, Handler>(action_of(signal)) };
        handle(signal, programs);
        ours(signal, std::ptr::null_mut(), std::ptr::null_mut());
        let warned = recorder.take().unwrap();
        assert!(
            warned.warnings().iter().any(|line| line.contains("took over the sampling signal"))
        );

        let calls = CALLS.load(Relaxed);
        burn(ms(200));
        let profile = recorder.stop().unwrap();
        assert!(seconds(&inside(&profile, "burn"), "cpu") > 0.1, "{profile}");
        assert_eq!((CALLS.load(Relaxed), action_of(signal)), (calls, programs as Handler as usize));
    });
}

#[test]
fn a_signal_that_is_reset_before_a_timer_fires_gets_its_handler_back() {
    isolated(|| {
        let slow = recorder_of(Cpu::default().interval(ms(10_000)));
        let (recorder, signal) = start_and_find_signal(slow);
        // Every timer fires once at its start, and libtest's own thread stays asleep.
        burn(ms(50));
        let ours = action_of(signal);
        // SAFETY: the default action is always valid.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        for _ in 0..3 {
            recorder.take().unwrap();
            assert_eq!(action_of(signal), ours);
            burn(ms(20));
        }
    });
}

fn set_every_action(action: libc::sighandler_t) {
    for signal in (1..=libc::SIGRTMAX()).filter(|&signal| signal != libc::SIGCHLD) {
        // SAFETY: both actions are always valid.
        unsafe { libc::signal(signal, action) };
    }
}

#[test]
fn resetting_every_signal_kills_nothing_and_sampling_goes_on() {
    let preparations: [fn(); 3] = [
        || {},
        || set_every_action(libc::SIG_IGN),
        // As Go does, or a second copy of the library.
        || handle(libc::SIGURG, programs),
    ];
    isolated(|| {
        for (case, prepare) in preparations.into_iter().enumerate() {
            let status = in_forked_child(|| {
                // SAFETY: it touches no memory. Without a terminal, SIGWINCH is free to use.
                unsafe { libc::setsid() };
                prepare();
                let recorder =
                    recorder_of(Wall::default()).register(Cpu::default().interval(ms(1)));
                let recorder = recorder.start().unwrap();
                for _ in 0..20 {
                    set_every_action(libc::SIG_DFL);
                    burn(ms(10));
                }
                thread::sleep(ms(50));
                recorder.take().unwrap();
                burn(ms(100));
                let profile = recorder.stop().unwrap();
                assert!(seconds(&inside(&profile, "burn"), "cpu") > 0.08, "{profile}");
                assert_eq!((profile.warnings().len(), CALLS.load(Relaxed)), (0, 0), "{profile}");
            });
            assert_eq!(status, 0, "case {case}");
        }
    });
}

/// A timer stops for good if it expires while the signal is reset, and so may the one that replaces it.
#[test]
fn sampling_goes_on_after_a_timer_and_its_replacement_have_stopped() {
    #[inline(never)]
    fn afterwards() {
        burn(ms(200));
        black_box(line!());
    }
    isolated(|| {
        let recorder = recorder_of(Cpu::default()).start().unwrap();
        for _ in 0..6000 {
            burn(Duration::from_micros(100));
            for timer in 0..32 {
                // SAFETY: zeros are the times that stop a timer, and the old ones are not asked for.
                unsafe {
                    let stopped: libc::itimerspec = std::mem::zeroed();
                    libc::syscall(libc::SYS_timer_settime, timer, 0, &stopped, 0_usize);
                }
            }
        }
        burn(ms(500));
        afterwards();
        let profile = recorder.stop().unwrap();
        assert_near("cpu", seconds(&inside(&profile, "afterwards"), "cpu"), 0.2, 0.05);
    });
}

#[test]
fn sampling_goes_on_after_the_signal_is_reset_and_restored_between_two_rounds() {
    #[inline(never)]
    fn afterwards() {
        burn(ms(200));
        black_box(line!());
    }
    isolated(|| {
        let (recorder, signal) = start_and_find_signal(fast_cpu());
        for _ in 0..20 {
            // SAFETY: zeros are the default action, and the other is the one that was there.
            unsafe {
                let (default, mut ours) = std::mem::zeroed();
                libc::sigaction(signal, &default, &mut ours);
                burn(ms(3));
                libc::sigaction(signal, &ours, std::ptr::null_mut());
            }
            burn(ms(30));
            thread::sleep(ms(1));
        }
        burn(ms(500));
        afterwards();
        let profile = recorder.stop().unwrap();
        assert_near("cpu", seconds(&inside(&profile, "afterwards"), "cpu"), 0.2, 0.03);
    });
}

#[test]
fn a_program_that_uses_sigurg_gets_all_of_its_own_and_none_of_ours() {
    isolated(|| {
        handle(libc::SIGURG, programs);
        let recorder = fast_cpu().start().unwrap();
        for _ in 0..200 {
            burn(ms(1));
            // SAFETY: the signal has a handler.
            unsafe { libc::raise(libc::SIGURG) };
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(CALLS.load(Relaxed), 200);
        assert!(seconds(&inside(&profile, "burn"), "cpu") > 0.15, "{profile}");
    });
}

#[test]
fn an_ignored_signal_is_given_back_ignored() {
    isolated(|| {
        set_every_action(libc::SIG_IGN);
        let (recorder, signal) = start_and_find_signal(fast_cpu());
        drop(recorder);
        assert_eq!((signal, action_of(signal)), (libc::SIGURG, libc::SIG_IGN));
    });
}

#[test]
fn a_signal_that_is_blocked_until_after_stop_is_harmless() {
    isolated(|| {
        for wall in [Wall::default(), Wall::itimer()].into_iter().cycle().take(10) {
            let (tell, told) = mpsc::channel();
            let (go, wait) = mpsc::channel();
            let (thread, _) = spawn("late", move || {
                wait.recv().unwrap();
                block_all_signals();
                burn(ms(15));
                tell.send(()).unwrap();
                wait.recv().unwrap();
                set_all_signals(libc::SIG_UNBLOCK);
            });
            let recorder = recorder_of(wall.interval(ms(1))).start().unwrap();
            go.send(()).unwrap();
            told.recv().unwrap();
            drop(recorder);
            go.send(()).unwrap();
            thread.join().unwrap();
        }
    });
}

/// Runs `body` with the mask that the kernel gives a thread for the signal's handler, as if the
/// thread had lost its processor there.
fn as_if_in_handler(signal: i32, body: impl FnOnce()) {
    // SAFETY: zeros are a valid action, and both it and the old set are writable.
    unsafe {
        let (mut action, mut before): (libc::sigaction, u64) = (std::mem::zeroed(), 0);
        libc::sigaction(signal, std::ptr::null(), &mut action);
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &action.sa_mask, &mut before, 8);
        body();
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &before, 0usize, 8);
    }
}

#[test]
fn our_own_handler_does_not_make_a_thread_seem_to_block_the_signal() {
    #[inline(never)]
    fn afterwards() {
        burn(ms(150));
        black_box(line!());
    }
    isolated(|| {
        // The mask is read as a thread is found, again soon after, and when its timer is overdue.
        for (before, within) in [(0, 0), (30, 0), (30, 50)] {
            let (recorder, signal) = start_and_find_signal(fast_cpu().symbolize(false));
            let job = || {
                burn(ms(before));
                as_if_in_handler(signal, || {
                    burn(ms(within));
                    drop(recorder.snapshot().unwrap());
                });
                afterwards();
            };
            thread::scope(|scope| scope.spawn(job).join().unwrap());
            let mut profile = recorder.stop().unwrap();
            profile.symbolize();
            assert!(inside(&profile, "[signals blocked]").samples().next().is_none(), "{profile}");
            assert!(seconds(&inside(&profile, "afterwards"), "cpu") > 0.05, "{profile}");
        }
    });
}

#[test]
fn a_dump_waits_for_a_thread_to_leave_our_handler() {
    isolated(|| {
        let (_recorder, signal) = start_and_find_signal(recorder_of(Threads::default()));
        let (tell, told) = mpsc::channel();
        spawn("held", move || {
            as_if_in_handler(signal, || {
                tell.send(()).unwrap();
                spin(ms(200));
            });
            hot_loop(&AtomicBool::new(true));
        });
        told.recv().unwrap();
        let dump = Threads::dump().unwrap();
        assert!(dump.contains("hot_loop") && !dump.contains("[signals blocked]"), "{dump}");
    });
}

#[test]
fn a_thread_that_waits_for_every_signal_gets_none_of_ours() {
    isolated(|| {
        let (go, wait) = mpsc::sync_channel(0);
        let (thread, _) = spawn("sigwait", move || {
            block_all_signals();
            wait.iter().for_each(drop);
            let round = |_| {
                burn(ms(5));
                let time = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
                // SAFETY: the set is writable, the time readable, and no details are asked for.
                unsafe {
                    let mut all = std::mem::zeroed();
                    libc::sigfillset(&mut all);
                    libc::sigtimedwait(&all, std::ptr::null_mut(), &time)
                }
            };
            (0..40).map(round).max()
        });
        go.send(()).unwrap();
        let _recorder = fast_cpu().start().unwrap();
        drop(go);
        assert_eq!(thread.join().unwrap(), Some(-1));
    });
}

fn fast_cpu() -> Builder {
    recorder_of(Cpu::default().interval(ms(1)))
}

#[test]
fn a_sample_that_interrupts_a_handler_on_the_alternate_stack_does_not_overflow_it() {
    extern "C" fn slow(_: i32) {
        let end = clock(libc::CLOCK_THREAD_CPUTIME_ID) + ms(30);
        while clock(libc::CLOCK_THREAD_CPUTIME_ID) < end {}
    }
    isolated(|| {
        // Two of the kernel's frames, and more and more room beside them.
        // SAFETY: `getauxval` has no effects.
        let frame =
            (unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize).max(libc::MINSIGSTKSZ);
        let recorder = fast_cpu().symbolize(false).start().unwrap();
        for room in (1024..6000).step_by(256) {
            let (margin, size) = (8192, 2 * frame + room);
            let memory = vec![0xa5u8; margin + size].leak();
            // SAFETY: the stack is never freed, and the handler has the plain signature.
            unsafe {
                let ss_sp = memory[margin..].as_mut_ptr().cast();
                libc::sigaltstack(
                    &libc::stack_t { ss_sp, ss_flags: 0, ss_size: size },
                    std::ptr::null_mut(),
                );
                let mut action: libc::sigaction = std::mem::zeroed();
                (action.sa_sigaction, action.sa_flags) =
                    (slow as extern "C" fn(i32) as usize, libc::SA_ONSTACK);
                libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
                libc::raise(libc::SIGUSR1);
            }
            assert!(
                memory[..margin].iter().all(|&byte| byte == 0xa5),
                "overflow with {room} bytes"
            );
        }
        burn(ms(50));
        let profile = recorder.stop().unwrap();
        assert!(seconds(&profile, "cpu") > 0.55 && seconds(&with_stacks(&profile), "cpu") > 0.0);
    });
}
