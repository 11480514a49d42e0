//! The profiler's files stay out of the program's table of descriptors, and the program's out of ours.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use stack_recorder::expert::OwnThread;
use stack_recorder::{Source, Subscription};

use crate::descriptors::*;
use crate::recovery::Child;
use crate::support::isolated;
use crate::*;

fn survive_a_daemons_start() -> Profile {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.pftrace");
    let recorder = builder().trace_file(&path).start().unwrap();
    save(1);
    recorder.flush().unwrap();
    let data = take_every_number();
    save(2);
    let own = recorder.stop().unwrap();
    assert_untouched(&data);
    assert_eq!(own.total("written"), Some(3));
    let read = Profile::read(&path).unwrap();
    assert_eq!(read.total("written"), Some(if warns(&own, "incomplete") { 1 } else { 3 }));
    own
}

#[test]
fn a_trace_goes_on_after_the_program_closes_and_reuses_every_descriptor() {
    isolated(|| assert_eq!(survive_a_daemons_start().warnings(), [""; 0]));
}

#[test]
fn no_round_of_a_dup2_loop_is_harmed() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let recordings = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for named in [false, false, false, true] {
                    let builder = builder().trace_file(folder.path().join("app.pftrace"));
                    let recorder = builder.thread_labels(true).symbolize(named).start().unwrap();
                    save(1);
                    recorder.flush().unwrap();
                    assert_eq!(recorder.stop().unwrap().total("written"), Some(1));
                    recordings.fetch_add(1, SeqCst);
                }
            });
            let deadline = Instant::now() + Duration::from_secs(60);
            let is_enough = || recordings.load(SeqCst) == 4 || Instant::now() > deadline;
            assert_eq!(harmed_rounds_of_dup2(is_enough), 0);
        });
    });
}

fn keep_nothing_of_the_programs() {
    let folder = tempfile::tempdir().unwrap();
    let lock_file = || File::create(folder.path().join("lock")).unwrap();
    // SAFETY: the descriptor is open.
    let flock =
        |file: &File| unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) };
    let ((mut reader, writer), locked) = (io::pipe().unwrap(), lock_file());
    let record_locked = tempfile::tempfile().unwrap();
    // SAFETY: the descriptor is open.
    let lockf = |command| unsafe { libc::lockf(record_locked.as_raw_fd(), command, 0) };
    assert_eq!((flock(&locked), lockf(libc::F_TLOCK)), (0, 0));

    let before = open_descriptors();
    let _recorder = builder().trace_file(folder.path().join("app.pftrace")).start().unwrap();
    assert_eq!(open_descriptors(), before, "a child would inherit the difference");

    drop((writer, locked));
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    assert_eq!(flock(&lock_file()), 0, "a lock that the program gave up is still held");
    let is_held = Child::fork(|| std::process::exit((lockf(libc::F_TEST) != 0).into())).status();
    assert_eq!(is_held, 1, "a lock that the program holds was released");
}

#[test]
fn the_programs_pipes_and_locks_stay_its_own() {
    isolated(keep_nothing_of_the_programs);
}

#[test]
fn users_code_on_our_threads_has_the_programs_descriptors() {
    /// Writes a letter to a pipe of the program's, each time that it is called.
    #[derive(Clone)]
    struct Witness(Arc<io::PipeWriter>);
    impl Witness {
        fn sign(&self, letter: u8) {
            (&*self.0).write_all(&[letter]).unwrap();
        }
    }
    impl Write for Witness {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.sign(b'w');
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    impl Source for Witness {
        fn subscriptions(&self) -> Vec<Subscription> {
            let (filter, interpreter) = (self.clone(), self.clone());
            let subscription = Subscription::new(&WRITES).filter(move |_, _| {
                filter.sign(b'f');
                true
            });
            vec![subscription.interpreter(move |_| interpreter.sign(b'i'))]
        }
        fn before_flush(&mut self) {
            self.sign(b'h');
        }
    }
    isolated(|| {
        let (reader, writer) = io::pipe().unwrap();
        let witness = Witness(Arc::new(writer));
        let builder = StackRecorder::builder().register(witness.clone()).symbolize(false);
        let _recorder = builder.trace_writer(witness).start().unwrap();
        save(1);
        let (mut missing, mut letters) = (b"fhiw".to_vec(), io::BufReader::new(reader).bytes());
        while !missing.is_empty() {
            let letter = letters.next().unwrap().unwrap();
            missing.retain(|&other| other != letter);
        }
        std::mem::forget(letters);
    });
}

#[test]
fn a_path_can_name_one_of_the_programs_descriptors() {
    isolated(|| {
        for folder in ["/proc/self/fd", "/dev/fd", "/proc/thread-self/fd"] {
            let (reader, writer) = io::pipe().unwrap();
            let path = format!("{folder}/{}", writer.as_raw_fd());
            let recorder = builder().trace_file(path).start().unwrap();
            drop(writer);
            save(4);
            drop(recorder);
            assert_eq!(Reader::new().read_from(folder, reader).unwrap().total("written"), Some(4));
        }
    });
}

#[test]
fn a_thread_with_its_own_table_starts_empty_and_shares_it_with_its_children() {
    isolated(|| {
        let (before, _file) = (thread_count(), File::open("/dev/null").unwrap());
        let count = || fs::read_dir("/proc/thread-self/fd").unwrap().count();
        let parent = move || {
            // The three standard numbers are taken, and so is one for the listing.
            assert_eq!(count(), 4);
            let _kept = File::open("/dev/null").unwrap();
            let child = move || assert!(OwnThread::has_own_descriptors() && count() == 5);
            OwnThread::spawn("child", child).and_then(OwnThread::join).unwrap();
        };
        // SAFETY: the thread opens all that it uses.
        let thread = unsafe { OwnThread::spawn_with_own_descriptors("parent", parent) };
        thread.and_then(OwnThread::join).unwrap();
        assert!(!OwnThread::has_own_descriptors());
        assert_eq!(thread_count(), before);
    });
}

/// Makes these system calls fail, as a container's seccomp profile does. Gives false under an
/// emulator, which takes no filters.
fn refuse(calls: &[libc::c_long]) -> bool {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel only reads the filter, which binds this thread and those that it starts.
    let is_on = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0
    };
    assert!(is_on || std::env::var_os("TEST_EMULATOR").is_some());
    is_on
}

#[test]
fn a_kernel_without_close_range_is_as_safe() {
    isolated(|| {
        refuse(&[libc::SYS_close_range]);
        keep_nothing_of_the_programs();
        assert_eq!(survive_a_daemons_start().warnings(), [""; 0]);
    });
}

#[test]
fn without_a_table_a_closed_trace_ends_with_a_warning_and_harms_nothing() {
    isolated(|| {
        let before = thread_count();
        if refuse(&[libc::SYS_close_range, libc::SYS_unshare]) {
            let own = survive_a_daemons_start();
            assert!(warns(&own, "the program closed its descriptor"), "{own:?}");
            assert_eq!(thread_count(), before);
        }
    });
}
