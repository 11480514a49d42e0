//! A process that exits without stopping its recorder.

use std::path::Path;

use stack_recorder::Subscription;

use crate::recovery::Child;
use crate::support::isolated;
use crate::*;

/// Nothing reaches this trace unless somebody asks.
fn never_flushed(path: &Path) -> Builder {
    builder().flush_interval(Duration::MAX).trace_file(path)
}

/// Runs `program` in a child that must exit with status 7, and reads the trace that it leaves.
fn trace_of(program: impl FnOnce(&Path)) -> Profile {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.pftrace");
    assert_eq!(Child::fork(|| program(&path)).status(), 7);
    Profile::read(&path).unwrap()
}

#[test]
fn exit_writes_the_end_of_the_trace() {
    isolated(|| {
        let read = trace_of(|path| {
            let _recorder = never_flushed(path).start().unwrap();
            std::thread::spawn(|| {
                loop {
                    log_line(0);
                    pause(1);
                }
            });
            (0..1000).for_each(|_| save(2));
            let _open = OPEN.hold([3]);
            std::process::exit(7);
        });
        assert_eq!((read.total("written"), read.total("open")), (Some(2000), Some(3)));
        assert_eq!(read.warnings(), [""; 0]);
    });
}

#[test]
fn a_later_exit_handler_can_still_record_and_stop() {
    static RECORDER: Mutex<Option<StackRecorder>> = Mutex::new(None);
    extern "C" fn stop() {
        save(30);
        let own = RECORDER.lock().unwrap().take().unwrap().stop().unwrap();
        assert_eq!(own.total("written"), Some(34));
    }
    isolated(|| {
        let read = trace_of(|path| {
            // SAFETY: the handler is a function of this program.
            unsafe { libc::atexit(stop) };
            *RECORDER.lock().unwrap() = Some(never_flushed(path).start().unwrap());
            save(4);
            std::process::exit(7);
        });
        assert!(read.total("written") == Some(34) && read.warnings().is_empty(), "{read:?}");
    });
}

#[test]
fn a_child_that_exits_leaves_its_parents_trace_alone() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.pftrace");
        let recorder = never_flushed(&path).start().unwrap();
        recorder.flush().unwrap();
        let before = std::fs::read(&path).unwrap();
        save(5);
        assert_eq!(Child::fork(|| std::process::exit(7)).status(), 7);
        assert_eq!(std::fs::read(&path).unwrap(), before);
        drop(recorder);
        assert_eq!(Profile::read(&path).unwrap().total("written"), Some(5));
    });
}

#[test]
fn exit_gives_up_on_a_lock_that_it_holds_and_a_second_exit_does_not_change_the_status() {
    static LOCK: Mutex<()> = Mutex::new(());
    isolated(|| {
        let child = Child::fork(|| {
            let _held = LOCK.lock();
            let (tell, told) = std::sync::mpsc::channel();
            // Sums are read only on request, so the filter is first called during the exit.
            let stuck = move |_: &_, _: &_| tell.send(()).is_ok() && LOCK.lock().is_ok();
            let builder = StackRecorder::builder().register(Subscription::new(&OPEN).filter(stuck));
            let builder = builder.flush_interval(Duration::MAX);
            let _recorder = builder.trace_file("/dev/null").start().unwrap();
            let _open = OPEN.hold([1]);
            std::thread::spawn(move || {
                told.recv().unwrap();
                // SAFETY: the library's handler holds this thread up until the process has ended.
                unsafe { libc::exit(8) }
            });
            std::process::exit(7);
        });
        assert_eq!(child.status(), 7);
    });
}
