//! What is left of a process that never stopped its recorder.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use stack_recorder::LabelValue;
use stack_recorder::format::Reader;
use stack_recorder::{Markers, Profile};

use crate::support::isolated;
use crate::*;

/// A forked child, which is killed and reaped when this drops.
pub struct Child(pub i32);

impl Child {
    pub fn fork(body: impl FnOnce()) -> Self {
        // SAFETY: the tests that call this run alone, so no other thread holds a lock.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) };
        }
        assert!(pid > 0);
        Self(pid)
    }

    /// Waits for it to exit by itself, and gives its ID.
    pub fn wait(self) -> i32 {
        let pid = std::mem::ManuallyDrop::new(self).0;
        // SAFETY: the child is ours, and no status is asked for.
        unsafe { libc::waitpid(pid, std::ptr::null_mut(), 0) }
    }

    /// Waits for it to exit by itself, and gives its exit status.
    pub fn status(self) -> i32 {
        let mut status = 0;
        // SAFETY: the child is ours, and `status` is writable.
        wait_until(
            "the child exits",
            || unsafe { libc::waitpid(self.0, &mut status, libc::WNOHANG) } != 0,
        );
        std::mem::forget(self);
        assert!(libc::WIFEXITED(status), "the child died of signal {}", libc::WTERMSIG(status));
        libc::WEXITSTATUS(status)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the child is ours, and has not been reaped.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        Self(self.0).wait();
    }
}

#[inline(never)]
fn wait_for_ever() {
    let (_span, _wait) = (Markers::span("for ever"), WAITS.time());
    pause(120_000);
}

/// Leaves the trace of a process that saved 1,000 times, and was killed after 300 ms in a wait.
pub fn kill_in_a_wait(path: &Path) {
    let _child = Child::fork(|| {
        let builder = builder().register(Markers::default()).symbolize(true);
        let _recorder = builder.trace_file(path).start().unwrap();
        (0..1000).for_each(|_| save(7));
        let _open = OPEN.hold([2]);
        wait_for_ever();
    });
    let waited = || Profile::read(path).ok()?.total("stalled");
    wait_until("the wait is in the file", || waited() > Some(300_000_000));
}

#[test]
fn after_kill_9_the_file_has_all_up_to_the_last_flush() {
    isolated(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        kill_in_a_wait(file.path());
        let mut read = Profile::read(file.path()).unwrap();
        assert!(warns(&read, "ends at its last flush"), "{read:?}");
        assert_eq!(at_leaf(&read, "written", "::save"), 0, "nothing is named while streaming");
        read.symbolize();
        assert_eq!(at_leaf(&read, "written", "::save"), 7000);
        assert_eq!(at_leaf(&read, "stalls", "wait_for_ever"), 1);
        let waited = Duration::from_nanos(at_leaf(&read, "stalled", "wait_for_ever") as u64);
        assert!(waited > Duration::from_millis(300), "{waited:?}");
        assert_eq!(read.total("open"), Some(2));

        let (input, mut named) = (File::open(file.path()).unwrap(), Vec::new());
        Reader::new().copy_trace("killed", input, &mut named, Profile::symbolize).unwrap();
        assert_eq!(sums(&Reader::new().read_from("named", &named[..]).unwrap()), sums(&read));
    });
}

/// The traces of two children that flushed and called `_exit`, having saved 10 and 20 bytes, with
/// their process IDs.
pub fn two_processes(folder: &Path) -> [(i32, Vec<u8>); 2] {
    [10, 20].map(|bytes| {
        let path = folder.join(format!("{bytes}.pftrace"));
        let child = Child::fork(|| {
            let builder = builder().flush_interval(Duration::from_secs(3600)).include_args(true);
            let recorder = builder.trace_file(&path).start().unwrap();
            save(bytes);
            on_thread("helper", || log_line(1));
            recorder.flush().unwrap();
            std::mem::forget(recorder);
        });
        (child.wait(), std::fs::read(path).unwrap())
    })
}

#[test]
fn traces_of_several_processes_join_into_one() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let (parent, parent_trace) = start(builder().include_args(true));
        let [(first, one), (second, two)] = two_processes(folder.path());
        save(5);
        drop(parent);
        assert_eq!(parent_trace.read(Reader::new()).total("written"), Some(5));

        let by_process = |profile: &Profile| {
            [std::process::id() as i32, first, second].map(|pid| {
                let id = Some(LabelValue::Number(pid.into()));
                profile.filter(|sample| sample.label("process_id") == id).total("written").unwrap()
            })
        };
        let joined = [&parent_trace.bytes()[..], &one, &two].concat();
        let read = |reader: Reader| reader.read_from("joined", &joined[..]).unwrap();
        assert_eq!(by_process(&read(Reader::new())), [5, 11, 21]);
        assert_eq!(by_process(&read(Reader::new().main_thread_only(true))), [0, 10, 20]);
        let in_order = read(Reader::new().raw_samples(true));
        let in_order = Vec::from_iter(in_order.raw_samples().map(|raw| raw.values()[1]));
        assert_eq!(in_order, [10, 1, 20, 1, 5]);

        let program = std::env::current_exe().unwrap();
        let name = format!("{} --exact", program.file_name().unwrap().display());
        let named = read(Reader::new().process_labels(1));
        assert!(
            named.samples().all(|at| at.label("process_name") == Some(LabelValue::Text(&name)))
        );

        // One that is cut would swallow the start of the next, unless it is copied.
        let mut copied = Vec::new();
        for trace in [&one[..one.len() - 3], &two] {
            Reader::new().copy_trace("child", trace, &mut copied, Profile::symbolize).unwrap();
        }
        let copied = Reader::new().read_from("copied", &copied[..]).unwrap();
        assert_eq!(by_process(&copied), [0, 11, 21]);
        assert_eq!(at_leaf(&copied, "written", "::save"), 30);
    });
}
