//! Stacks in and under signal handlers.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libc::{SA_ONSTACK, SIGUSR1, SIGUSR2, siginfo_t};

use crate::fixture::{self, Guarded, raise};
use crate::oracle::{self, HITS, TRUNCATED, assert_exact_repeatedly, check};
use crate::support::isolated;

extern "C" fn check_in_handler(_: i32, _: *mut siginfo_t, _: *mut c_void) {
    check();
    black_box(());
}

#[test]
fn through_nested_handlers_on_either_stack() {
    extern "C" fn raise_another(_: i32, _: *mut siginfo_t, _: *mut c_void) {
        check();
        raise(SIGUSR2);
    }
    isolated(|| {
        Guarded::new(256 << 10).into_alternate_stack();
        for (outer, inner) in [(0, 0), (0, SA_ONSTACK), (SA_ONSTACK, SA_ONSTACK)] {
            oracle::handle(SIGUSR1, outer, raise_another);
            oracle::handle(SIGUSR2, inner, check_in_handler);
            assert_exact_repeatedly(|| raise(SIGUSR1));
        }
    });
}

#[test]
fn on_the_main_thread() {
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn check_and_tell(_: i32, _: *mut siginfo_t, _: *mut c_void) {
        check();
        DONE.store(true, SeqCst);
    }
    isolated(|| {
        oracle::handle(SIGUSR1, 0, check_and_tell);
        assert_exact_repeatedly(|| {
            // The handler allocates, so the main thread must have gone to sleep first.
            while !std::fs::read_to_string("/proc/self/status").unwrap().contains("State:\tS")
                && unsafe { libc::gettid() != libc::getpid() }
            {
                std::thread::yield_now();
            }
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), SIGUSR1) };
            while !DONE.swap(false, SeqCst) {
                std::thread::yield_now();
            }
        });
    });
}

pub extern "C" fn record_interrupted(_: i32, _: *mut siginfo_t, context: *mut c_void) {
    unsafe { HITS.record_interrupted(context, [1]) };
}

#[test]
fn from_inside_a_record_that_a_signal_interrupts() {
    use std::os::unix::thread::JoinHandleExt;
    use std::sync::atomic::AtomicUsize;

    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn record_and_count(_: i32, _: *mut siginfo_t, context: *mut c_void) {
        unsafe { HITS.record_interrupted(context, [1]) };
        HANDLED.fetch_add(1, SeqCst);
    }
    isolated(|| {
        oracle::handle(SIGUSR1, 0, record_and_count);
        let recorder = oracle::start();
        let (tell, told) = std::sync::mpsc::channel();
        let worker = std::thread::spawn(move || {
            tell.send(oracle::root()).unwrap();
            while HANDLED.load(SeqCst) < 200 {
                HITS.record([1]);
            }
            unsafe { libc::signal(SIGUSR1, libc::SIG_IGN) };
        });
        let root = told.recv().unwrap();
        while !worker.is_finished() {
            unsafe { libc::pthread_kill(worker.as_pthread_t() as _, SIGUSR1) };
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        for stack in oracle::counts(&recorder.stop().unwrap(), 0).keys() {
            assert_eq!(stack.last(), Some(&root), "{stack:x?}");
        }
    });
}

#[test]
fn first_records_fit_beside_the_signal_frame_on_a_small_alternate_stack() {
    /// Of 8 KiB, this leaves 3.5 for the kernel's signal frame and 2 for the handler itself.
    const BUDGET: usize = 2560;
    const PAINT: u8 = 0xa5;

    extern "C" fn idle(_: i32, _: *mut siginfo_t, _: *mut c_void) {}
    extern "C" fn record_here(_: i32, _: *mut siginfo_t, _: *mut c_void) {
        HITS.record([1]);
    }
    extern "C-unwind" fn raise_signal() {
        raise(SIGUSR1);
    }
    isolated(|| {
        let realigned = fixture::frames(&["-Wl,--build-id=none"]).function(c"realigned");
        let used_by = |handler| {
            fixture::handle(SIGUSR1, SA_ONSTACK, handler);
            let on_new_thread = move || {
                let stack = Guarded::new(64 << 10).into_alternate_stack();
                stack.fill(PAINT);
                realigned(raise_signal, 100);
                black_box(&stack).iter().skip_while(|&&byte| byte == PAINT).count()
            };
            std::thread::spawn(on_new_thread).join().unwrap()
        };
        let recorder = oracle::start();
        let signal_frame = used_by(idle);
        for sandboxed in [false, true] {
            if sandboxed {
                crate::hosts::deny(&[libc::SYS_process_vm_readv]);
            }
            for handler in [record_here, record_interrupted] {
                let used = used_by(handler) - signal_frame;
                println!("{used} bytes beside a signal frame of {signal_frame}");
                assert!(used <= BUDGET, "a record used {used} bytes of {BUDGET}");
            }
        }
        let stacks = oracle::counts(&recorder.stop().unwrap(), 0);
        assert_eq!(stacks.values().sum::<i64>(), 4);
        assert!(stacks.keys().all(|stack| !stack.contains(&TRUNCATED)), "{stacks:x?}");
    });
}
