//! Hosts that hold the loader's lock, use libgcc's unwinder, or refuse system calls.

use std::ffi::c_void;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use stack_recorder::StackRecorder;

use crate::fixture;
use crate::oracle::{self, HITS, TRUNCATED, check, record};
use crate::support::isolated;

/// Makes these calls fail with `EPERM`, on this thread and those that it starts.
pub fn deny(calls: &[libc::c_long]) {
    filter(calls, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32);
}

fn filter(calls: &[libc::c_long], action: u32) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32));
        steps.push(step(libc::BPF_RET, 0, action));
    }
    steps.push(step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

fn assert_exact_without(calls: &[libc::c_long]) {
    let realigned = fixture::frames(&[]).function(c"realigned");
    deny(calls);
    oracle::assert_exact_repeatedly(|| realigned(check, 100));
}

#[test]
fn without_process_vm_readv() {
    isolated(|| assert_exact_without(&[libc::SYS_process_vm_readv]));
}

#[test]
fn without_proc_or_any_other_file() {
    isolated(|| assert_exact_without(&[libc::SYS_openat, crate::arch::READLINK]));
}

#[test]
fn a_walk_that_meets_a_new_library_looks_up_no_path() {
    isolated(|| {
        let built = fixture::build("frames.c", "libframes.so", &[]);
        let recorder = oracle::start();
        let walk = || {
            let with_alloca = built.open().function(c"with_alloca");
            let lookups = [libc::SYS_faccessat, libc::SYS_statx, libc::SYS_newfstatat];
            filter(&lookups, libc::SECCOMP_RET_KILL_PROCESS);
            with_alloca(record, 16);
        };
        std::thread::scope(|scope| scope.spawn(walk).join().unwrap());
        let profile = recorder.stop().unwrap();
        assert!(profile.mappings().iter().any(|mapping| mapping.file_name() == "libframes.so"));
    });
}

#[test]
fn without_a_private_table_a_lock_survives_on_the_descriptor_that_a_library_came_from() {
    isolated(|| {
        let mut built = fixture::build("frames.c", "libframes.so", &[]);
        let source = File::open(&built.path).unwrap();
        let name = format!("/proc/self/fd/{}", source.as_raw_fd());
        let path = std::mem::replace(&mut built.path, name.into());
        let with_alloca = built.open().function(c"with_alloca");
        fs::remove_file(&path).unwrap();

        let database = path.with_file_name("database");
        fs::write(&database, [0; 100]).unwrap();
        let database = File::options().read(true).write(true).open(database).unwrap();
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = libc::F_WRLCK as _;
        unsafe {
            assert!(libc::dup2(database.as_raw_fd(), source.as_raw_fd()) >= 0);
            assert_eq!(libc::fcntl(database.as_raw_fd(), libc::F_SETLK, &lock), 0);
        }

        deny(&[libc::SYS_close_range, libc::SYS_unshare]);
        let recorder = StackRecorder::builder().register(&HITS).max_depth(4).start().unwrap();
        with_alloca(hit, 16);
        let profile = recorder.stop().unwrap();
        assert!(profile.mappings().iter().any(|mapping| mapping.file_name() == "libframes.so"));
        // This kind of query sees the process's own lock as a conflict.
        assert_eq!(unsafe { libc::fcntl(database.as_raw_fd(), libc::F_OFD_GETLK, &mut lock) }, 0);
        assert_eq!(i32::from(lock.l_type), libc::F_WRLCK, "the lock was released");
    });

    extern "C-unwind" fn hit() {
        HITS.record([1]);
    }
}

#[test]
fn without_any_read_that_can_fail_the_leaf_is_kept() {
    isolated(|| {
        deny(&[libc::SYS_process_vm_readv, libc::SYS_pipe2]);
        let recorder = oracle::start();
        record();
        let stacks = oracle::counts(&recorder.stop().unwrap(), 1);
        oracle::assert_same(&stacks, &[(vec![TRUNCATED], 1)].into());
    });
}

#[test]
fn a_thread_parked_inside_dl_iterate_phdr_stops_neither_us_nor_a_forked_child() {
    static PARKED: Barrier = Barrier::new(2);
    unsafe extern "C" fn park(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> i32 {
        PARKED.wait();
        PARKED.wait();
        1
    }
    isolated(|| {
        let (realigned, root) = (fixture::frames(&[]).function(c"realigned"), oracle::root());
        let records_whole_stack = || {
            let recorder = oracle::start();
            realigned(record, 100);
            let stacks = oracle::counts(&recorder.stop().unwrap(), 0);
            stacks.keys().map(|stack| stack.last()).eq([Some(&root)])
        };
        let parked = std::thread::spawn(|| unsafe {
            libc::dl_iterate_phdr(Some(park), std::ptr::null_mut())
        });
        PARKED.wait();
        let in_parent = records_whole_stack();
        let mut status = -1;
        match unsafe { libc::fork() } {
            0 => unsafe {
                libc::alarm(60);
                libc::_exit(i32::from(!records_whole_stack()))
            },
            child => unsafe { libc::waitpid(child, &mut status, 0) },
        };
        PARKED.wait();
        parked.join().unwrap();
        assert_eq!((in_parent, status), (true, 0));
    });
}

/// Once a JIT has registered a frame, libgcc's unwinder takes a lock, so a handler that used it would
/// deadlock with the panic that it interrupted.
#[test]
fn samples_in_mid_panic_with_a_jit_frame_registered() {
    const SAMPLES: i64 = 3000;
    static TAKEN: AtomicI64 = AtomicI64::new(0);
    static STOP: AtomicBool = AtomicBool::new(false);

    extern "C" fn sample(_: i32, _: *mut libc::siginfo_t, context: *mut c_void) {
        unsafe { HITS.record_interrupted(context, [1]) };
        TAKEN.fetch_add(1, SeqCst);
    }
    fn panic_and_catch() {
        while !STOP.load(SeqCst) {
            let caught = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(())));
            assert!(caught.is_err());
        }
    }
    isolated(|| {
        use std::os::unix::thread::JoinHandleExt;

        fixture::register_a_jit_frame();
        fixture::handle(libc::SIGUSR1, libc::SA_ONSTACK, sample);
        let recorder = oracle::start();
        let threads: Vec<_> = (0..16).map(|_| std::thread::spawn(panic_and_catch)).collect();
        while TAKEN.load(SeqCst) < SAMPLES {
            for thread in &threads {
                unsafe { libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGUSR1) };
            }
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        STOP.store(true, SeqCst);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        let (stacks, taken) = (oracle::counts(&recorder.stop().unwrap(), 0), TAKEN.load(SeqCst));
        assert_eq!(stacks.values().sum::<i64>(), taken);
        // The few instructions that jump to a landing pad have no rules that anyone could follow.
        let root = oracle::root();
        let whole = stacks.iter().filter(|(stack, _)| stack.last() == Some(&root));
        let whole: i64 = whole.map(|(_, count)| count).sum();
        println!("{whole} of {taken} stacks are whole");
        assert!(whole * 100 >= taken * 95, "{whole} of {taken} stacks are whole");
    });
}
