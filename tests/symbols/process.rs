//! This process: the vDSO, the system's debug files, and the memory that symbolizing takes.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use stack_recorder::StackRecorder;

use crate::support::{isolated, resident_bytes};
use crate::{EVENTS, frames_in, mapping, start};

#[test]
#[cfg(target_arch = "x86_64")]
fn the_vdso_has_names() {
    extern "C" fn on_tick(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passed this context.
        unsafe { EVENTS.record_interrupted(context, [1]) };
    }
    isolated(|| {
        let recorder = start();
        let tick = libc::timeval { tv_sec: 0, tv_usec: 1000 };
        // SAFETY: the structures are valid, and the handler may run in any context.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_tick as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut());
            let timer = libc::itimerval { it_interval: tick, it_value: tick };
            libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut());
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        while !frames_in(&recorder.take().unwrap(), "[vdso]").contains(&"time".to_owned()) {
            assert!(Instant::now() < deadline, "no sample in the vDSO's `time`");
            for _ in 0..30_000_000 {
                // SAFETY: null is allowed.
                unsafe { libc::time(std::ptr::null_mut()) };
            }
        }
    });
}

#[test]
#[ignore = "needs the C library's debug files (libc6-dbg)"]
fn the_system_s_debug_files_are_found_by_build_id() {
    isolated(|| {
        let recorder = StackRecorder::builder().register(&EVENTS).start().unwrap();
        std::thread::spawn(|| EVENTS.record([1])).join().unwrap();
        let profile = recorder.stop().unwrap();
        let frames = frames_in(&profile, "libc.so.6");
        assert!(
            frames[0].starts_with("start_thread ") && frames[0].contains("pthread_create.c:"),
            "{frames:#?}"
        );
        assert!(mapping(&profile, "libc.so.6").has_line_numbers);
    });
}

/// The bytes that `malloc` has given out and not got back.
#[cfg(target_env = "gnu")]
fn allocated_bytes() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let counters = unsafe { libc::mallinfo() };
    (counters.uordblks + counters.hblkhd) as usize
}

#[test]
#[cfg(target_env = "gnu")]
fn memory_and_descriptors_level_off_over_two_hundred_takes() {
    isolated(|| {
        let recorder = start();
        let use_after = |takes| {
            for _ in 0..takes {
                EVENTS.record([1]);
                let profile = recorder.take().unwrap();
                let leaf = profile.samples().next().unwrap().frames().next().unwrap();
                assert_eq!(i64::from(line!()) - 3, leaf.source().line);
            }
            let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
            (resident_bytes(), allocated_bytes(), descriptors)
        };
        let (before, early, late) = (use_after(0), use_after(10), use_after(190));
        println!(
            "resident, allocated, descriptors: {before:?}, after 10 takes {early:?}, after 200 {late:?}"
        );
        assert!(late.0 < before.0 + (12 << 20) && late.1 < early.1 + (1 << 20));
        assert_eq!(late.2, early.2);
    });
}
