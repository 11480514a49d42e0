//! What the rest of the process may be doing meanwhile.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use stack_recorder::Heap;

use super::*;

/// Repeats each load on a thread of its own while `main` runs.
fn under_loads(loads: &[&(dyn Fn() + Sync)], main: impl FnOnce()) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        unsafe { libc::_exit(1) }
    }));
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for load in loads {
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    load();
                }
            });
        }
        main();
        is_over.store(true, Relaxed);
    });
}

#[test]
fn a_thousand_starts_and_stops_harm_no_thread_that_is_in_a_hook() {
    isolated(|| {
        let folder = Folder::new();
        let library = Library::open(&folder.library("libtest.so", &[FULL_RELRO]), RTLD_NOW);
        let [probe, allocate] = [c"probe", c"allocate"].map(|name| library.function::<c_int>(name));
        let (slot, shared) = (library.slot(), Mutex::new(()));
        let contend = || {
            let _guard = shared.lock();
            assert_eq!((probe(), allocate()), (ETIMEDOUT, 0));
        };
        let mut copied = 0;
        under_loads(&[&contend, &contend, &contend], || {
            for _ in 0..1000 {
                let builder = StackRecorder::builder().register(Contention::exact());
                let recorder = builder.register(Heap::default()).symbolize(false).start().unwrap();
                copied = library.slot();
                recorder.stop().unwrap();
                assert!(copied != slot && library.slot() == slot);
            }
        });
        // A hook's address stays good.
        let lock: extern "C" fn(&mut libc::pthread_mutex_t) -> c_int =
            unsafe { std::mem::transmute(copied) };
        let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        assert_eq!(lock(&mut mutex), 0);
        assert_eq!(unsafe { libc::pthread_mutex_trylock(&mut mutex) }, libc::EBUSY);
    });
}

#[test]
fn memory_that_has_taken_a_closed_librarys_place_is_left_alone() {
    /// As many as the library spans.
    const WORDS: usize = 2560;

    isolated(|| {
        let folder = Folder::new();
        let path = folder.library("libtest.so", &[FULL_RELRO]);
        let original = libc::pthread_mutex_lock as *const () as usize;
        let load_and_replace = || unsafe {
            let library = Library::open(&path, RTLD_NOW);
            let base = *library.0.cast::<*mut c_void>();
            std::thread::sleep(Duration::from_micros(fastrand::u64(..500)));
            drop(library);
            let (access, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let words = libc::mmap(base, 8 * WORDS, access, flags, -1, 0).cast::<usize>();
            // A write that expects the original function would succeed here.
            for round in 0..4 {
                for word in (0..WORDS).map(|index| words.add(index)) {
                    assert!(round == 0 || word.read_volatile() == original);
                    word.write_volatile(original);
                }
            }
            libc::munmap(words.cast(), 8 * WORDS);
        };
        under_loads(&[&load_and_replace], || (0..200).for_each(|_| drop(start())));
    });
}

#[test]
fn a_child_that_is_forked_during_a_pass_can_use_the_loader_and_record() {
    isolated(|| {
        let folder = Folder::new();
        let library = Library::open(&folder.library("libtest0.so", &[FULL_RELRO]), RTLD_NOW);
        let (later, slot) = (folder.library("libtest1.so", &[]), library.slot());
        under_loads(&[&|| drop(start())], || {
            for _ in 0..40 {
                let child = unsafe { libc::fork() };
                if child == 0 {
                    unsafe { libc::alarm(60) };
                    assert_eq!(library.probe(), ETIMEDOUT);
                    let recorder = start();
                    let statuses = [library.probe(), Library::open(&later, RTLD_LAZY).probe()];
                    assert_eq!((statuses, probes(&recorder.stop().unwrap())), ([ETIMEDOUT; 2], 2));
                    assert_eq!(library.slot(), slot);
                    unsafe { libc::_exit(0) };
                }
                let mut status = 0;
                assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
                assert_eq!(status, 0);
            }
        });
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn a_thread_that_keeps_the_loaders_lock_only_delays_the_plugins() {
    static STEPS: Barrier = Barrier::new(2);

    extern "C" fn park(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        STEPS.wait();
        STEPS.wait();
        1
    }
    isolated(|| {
        let folder = Folder::new();
        let library = Library::open(&folder.library("libtest.so", &[]), RTLD_NOW);
        let slot = library.slot();
        std::thread::spawn(|| unsafe { libc::dl_iterate_phdr(Some(park), std::ptr::null_mut()) });
        STEPS.wait();
        drop(start());
        let recorder = start();
        let warnings = recorder.snapshot().unwrap().warnings().concat();
        assert!(warnings.contains("some libraries") && warnings.contains("dl_iterate_phdr"));
        assert_eq!((library.slot(), library.probe()), (slot, ETIMEDOUT));
        STEPS.wait();
        while library.slot() == slot {
            std::thread::sleep(Duration::from_millis(10));
        }
        recorder.stop().unwrap();
        assert_eq!(library.slot(), slot);
    });
}

#[test]
fn a_thread_can_be_cancelled_while_it_waits_for_a_condition() {
    isolated(|| {
        let (folder, recorder) = (Folder::new(), start());
        let library = Library::open(&folder.library("libtest.so", &[]), RTLD_LAZY);
        assert_eq!(library.function::<c_int>(c"cancel_sleeper")(), 0);
        assert_eq!(probes(&recorder.stop().unwrap()), 0);
    });
}

/// Makes `mprotect` of a single page fail. Threads' stacks are larger.
fn refuse_to_protect_a_page() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_mprotect as u32, 3),
        // The second argument.
        step(BPF_LD | BPF_W | BPF_ABS, 24, 0),
        step(BPF_JMP | BPF_JEQ, unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn a_sandbox_that_refuses_mprotect_gives_a_warning() {
    isolated(|| {
        let folder = Folder::new();
        let library = Library::open(&folder.library("libtest.so", &[FULL_RELRO]), RTLD_NOW);
        let slot = library.slot();
        refuse_to_protect_a_page();
        let recorder = start();
        assert_eq!((library.slot(), library.probe()), (slot, ETIMEDOUT));
        let warnings = recorder.stop().unwrap().warnings().concat();
        assert!(warnings.contains("covers only") && warnings.contains("refuses"), "{warnings}");
    });
}
