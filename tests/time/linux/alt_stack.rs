//! Samples beside the program's own handlers, on small alternate stacks.

use stack_recorder::{Cpu, Wall};

use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

/// Uses over 2 KiB of stack, and most of its thread's time.
#[inline(never)]
extern "C" fn hungry_handler(_: i32) {
    black_box(&mut [1u8; 2048]);
    let end = clock(libc::CLOCK_THREAD_CPUTIME_ID) + ms(10);
    while clock(libc::CLOCK_THREAD_CPUTIME_ID) < end {}
}

fn action_on_alt_stack(new: Option<extern "C" fn(i32)>) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and the handler has the plain signature.
    unsafe {
        let (mut action, mut old): (libc::sigaction, _) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (new.map_or(0, |it| it as usize), libc::SA_ONSTACK);
        libc::sigaction(libc::SIGUSR1, new.map_or(std::ptr::null(), |_| &action), &mut old);
        old
    }
}

#[inline(never)]
fn raise_for_half_a_second() {
    for _ in 0..50 {
        // SAFETY: the signal has a handler.
        unsafe { libc::raise(libc::SIGUSR1) };
    }
}

/// Gives the calling thread an alternate stack above a guard page. It is never freed.
fn set_alt_stack(size: usize) {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and stays.
    unsafe {
        let guard = libc::mmap(std::ptr::null_mut(), 4096 + size, access, flags, -1, 0);
        libc::mprotect(guard, 4096, libc::PROT_NONE);
        let stack = libc::stack_t { ss_sp: guard.byte_add(4096), ss_flags: 0, ss_size: size };
        assert_eq!(libc::sigaltstack(&stack, std::ptr::null_mut()), 0);
    }
}

fn signal_frame_size() -> usize {
    // SAFETY: `getauxval` has no effects.
    (unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize).max(libc::MINSIGSTKSZ)
}

/// With AMX, Rust's stack holds one signal frame and no such handler, even without us.
fn rusts_stack_holds_the_handler() -> bool {
    signal_frame_size() < 4096
}

fn start(wall: Wall) -> StackRecorder {
    recorder_of(wall.interval(ms(2))).register(Cpu::default()).start().unwrap()
}

fn assert_handler_is_sampled(recorder: StackRecorder) {
    let profile = recorder.stop().unwrap();
    assert!(seconds(&inside(&profile, "hungry_handler"), "cpu") > 0.3, "{profile}");
}

#[test]
fn a_stack_heavy_handler_survives_and_is_sampled_on_the_thread_that_starts() {
    isolated(|| {
        let recorder = start(Wall::default());
        action_on_alt_stack(Some(hungry_handler));
        raise_for_half_a_second();
        assert_handler_is_sampled(recorder);
    });
}

#[test]
fn a_stack_heavy_handler_survives_and_is_sampled_on_a_thread_that_enters_it_at_once() {
    isolated(|| {
        for _ in (0..3).filter(|_| rusts_stack_holds_the_handler()) {
            let recorder = start(Wall::default());
            action_on_alt_stack(Some(hungry_handler));
            thread::spawn(raise_for_half_a_second).join().unwrap();
            assert_handler_is_sampled(recorder);
        }
    });
}

#[test]
fn a_stack_heavy_handler_survives_on_a_stack_of_the_programs_own_which_stays_its_own() {
    isolated(|| {
        action_on_alt_stack(Some(hungry_handler));
        for wall in [Wall::default(), Wall::itimer()] {
            let size = signal_frame_size() + 3584;
            let (go, wait) = std::sync::mpsc::sync_channel(0);
            let (worker, _) = spawn("worker", move || {
                set_alt_stack(size);
                wait.recv().unwrap();
                raise_for_half_a_second();
                // SAFETY: zeros are a valid stack, and it is writable.
                unsafe {
                    let mut stack: libc::stack_t = std::mem::zeroed();
                    libc::sigaltstack(std::ptr::null(), &mut stack);
                    stack.ss_size
                }
            });
            let recorder = start(wall);
            go.send(()).unwrap();
            assert_eq!(worker.join().unwrap(), size);
            let profile = recorder.stop().unwrap();
            assert!(seconds(&inside(&profile, "raise_for_half"), "cpu") > 0.4, "{profile}");
            let mask = action_on_alt_stack(None).sa_mask;
            // SAFETY: the set is valid.
            assert!((1..32).all(|signal| unsafe { libc::sigismember(&mask, signal) } == 0));
        }
    });
}

#[test]
fn a_stack_of_just_one_signal_frame_is_sampled() {
    isolated(|| {
        let recorder = start(Wall::default());
        let job = || {
            set_alt_stack(signal_frame_size());
            burn(ms(300));
        };
        spawn("cramped", job).0.join().unwrap();
        let profile = recorder.stop().unwrap();
        assert_near("cpu", seconds(&inside(&profile, "burn"), "cpu"), 0.3, 0.03);
    });
}

#[test]
fn a_stack_that_the_program_unmaps_by_its_reported_address_harms_nothing() {
    isolated(|| {
        let recorder = start(Wall::default());
        for _ in 0..10 {
            thread::spawn(|| {
                // Just like Rust's, so it is replaced.
                set_alt_stack(signal_frame_size().max(libc::SIGSTKSZ));
                burn(ms(30));
                // SAFETY: the stack is turned off before it is unmapped.
                unsafe {
                    let (mut off, mut old): (libc::stack_t, libc::stack_t) = std::mem::zeroed();
                    off.ss_flags = libc::SS_DISABLE;
                    libc::sigaltstack(&off, &mut old);
                    libc::munmap(old.ss_sp, old.ss_size);
                }
            })
            .join()
            .unwrap();
        }
        assert!(seconds(&inside(&recorder.stop().unwrap(), "burn"), "cpu") > 0.2);
    });
}

#[test]
fn the_larger_stacks_go_with_their_threads() {
    let mapped = || {
        let sizes = std::fs::read_to_string("/proc/self/statm").unwrap();
        sizes.split(' ').next().unwrap().parse::<usize>().unwrap() * 4096
    };
    isolated(|| {
        let sample_threads = |count| {
            for _ in 0..count {
                // Starting a recorder gives a thread its larger stack.
                let job = || drop(recorder_of(Cpu::default()).start().unwrap());
                thread::spawn(job).join().unwrap();
            }
            mapped()
        };
        // The allocator reserves address space for each of the first threads that overlap.
        let growth = (0..5).map(|_| {
            let before = sample_threads(1);
            sample_threads(40).saturating_sub(before)
        });
        let least = growth.min().unwrap();
        assert!(least < 1 << 20, "{least} bytes more after 40 threads");
    });
}
