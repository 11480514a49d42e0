//! `Continuous` with a closure and with a folder.

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use stack_recorder::serve::{Continuous, Folder, Sink, SinkError};
use stack_recorder::{Kind, Labels, Profile, StackRecorder, Unit};

use crate::descriptors::harmed_rounds_of_dup2;
use crate::support::isolated;
use crate::{
    INTERVAL, ORDERS, TIMEOUT, capture_log, orders_recorder, own_threads, take_orders, wait_until,
};

/// A sink that shows each profile to the test, and waits to be told what to answer.
fn scripted_sink() -> (impl Sink, mpsc::Receiver<Profile>, mpsc::Sender<Result<(), SinkError>>) {
    let ((show, shown), (tell, told)) = (mpsc::channel(), mpsc::channel());
    let sink = move |profile: &Profile| {
        let _ = show.send(profile.clone());
        told.recv().unwrap_or(Ok(()))
    };
    (sink, shown, tell)
}

#[test]
fn intervals_behind_a_stuck_sink_merge_with_sums_added_and_levels_not() {
    static OPEN: Kind<1> = Kind::new("open", [("open", Unit::Count)]);
    isolated(|| {
        let (sink, shown, tell) = scripted_sink();
        let recorder = StackRecorder::builder().register(&ORDERS).register(&OPEN).start().unwrap();
        let _held = OPEN.hold([5]);
        take_orders(1);
        let profiling = Continuous::start(recorder, INTERVAL, sink).unwrap();
        assert_eq!(shown.recv().unwrap().totals(), [1, 10, 5]);
        for _ in 0..10 {
            take_orders(2);
            std::thread::sleep(INTERVAL);
        }
        tell.send(Err(SinkError::temporary("busy"))).unwrap();
        assert_eq!(shown.recv().unwrap().totals(), [1, 10, 5]);
        tell.send(Ok(())).unwrap();
        assert_eq!(shown.recv().unwrap().totals(), [20, 200, 5]);

        take_orders(300);
        drop(tell);
        profiling.stop(TIMEOUT).unwrap();
        assert_eq!(shown.iter().map(|profile| profile.totals()[0]).sum::<i64>(), 300);
        assert_eq!(own_threads(), [""; 0]);
    });
}

#[test]
fn an_outage_stays_within_the_memory_limit_and_keeps_the_total() {
    isolated(|| {
        let (log, (sink, shown, tell)) = (capture_log(), scripted_sink());
        let builder = StackRecorder::builder().register(&ORDERS).memory_limit(1 << 20);
        let profiling = Continuous::start(builder.start().unwrap(), INTERVAL, sink).unwrap();
        shown.recv().unwrap();
        for number in 0..50_000 {
            let _scope = Labels::new().with("order", &*number.to_string()).enter();
            take_orders(1);
        }
        drop(tell);
        profiling.stop(TIMEOUT).unwrap();
        let profiles = Vec::from_iter(shown);
        assert_eq!(profiles.iter().map(|profile| profile.totals()[0]).sum::<i64>(), 50_000);
        assert!(profiles.iter().all(|profile| profile.samples().len() < 10_000));
        assert!(log.lock().unwrap().contains("memory"), "{log:?}");
    });
}

#[test]
fn stop_gives_up_on_a_sink_that_never_returns() {
    isolated(|| {
        let (sink, shown, _tell) = scripted_sink();
        let profiling = Continuous::start(orders_recorder(), INTERVAL, sink).unwrap();
        shown.recv().unwrap();
        let error = profiling.stop(Duration::from_millis(200)).unwrap_err().to_string();
        assert!(error.contains("not sent within 200ms"), "{error}");
        wait_until("the recorder has stopped all the same", || !ORDERS.is_enabled());
    });
}

#[test]
fn a_panic_in_the_sink_costs_one_profile_and_a_drop_sends_the_last() {
    isolated(|| {
        let (log, (send, sent)) = (capture_log(), mpsc::channel());
        let sink = move |profile: &Profile| {
            assert_ne!(profile.total("orders"), Some(13), "this panic is part of the test");
            Ok(send.send(profile.totals()[0])?)
        };
        let recorder = orders_recorder();
        take_orders(13);
        let profiling = Continuous::start(recorder, INTERVAL, sink).unwrap();
        wait_until("the panic is logged", || log.lock().unwrap().contains("the sink panicked"));
        take_orders(7);
        drop(profiling);
        assert_eq!(sent.iter().sum::<i64>(), 7);

        let hasty =
            Continuous::start(orders_recorder(), Duration::ZERO, scripted_sink().0).unwrap_err();
        assert!(hasty.to_string().contains("at least 10ms"), "{hasty}");
    });
}

#[test]
fn a_folder_keeps_the_newest_by_count_and_size() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path().join("a/b");
    let folder = Folder::new(&path).unwrap();
    let send = |mut folder: Folder, second: u64| {
        let mut builder = Profile::builder();
        builder.add_kind("orders", [("orders", "count")]).unwrap();
        builder.set_start_time(SystemTime::UNIX_EPOCH + Duration::from_secs(second));
        folder.send(&builder.build()).unwrap();
    };
    let kept = || {
        let paths = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
        let starts = paths.filter_map(|path| Profile::read(path).ok()?.start_time());
        let seconds = starts.map(|start| start.duration_since(SystemTime::UNIX_EPOCH).unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(seconds.map(|time| time.as_secs())))
    };
    fs::write(path.join("profile-of-mine.pb.gz"), "mine").unwrap();
    (8..13).for_each(|second| send(folder.clone().max_files(4), second));
    assert_eq!(kept(), [9, 10, 11, 12]);

    let newest = format!("profile-19700101T000012.000000Z-{}.pb.gz", std::process::id());
    let size = fs::metadata(path.join(newest)).unwrap().len();
    send(folder.clone().max_bytes(size * 5 / 2), 13);
    assert_eq!(kept(), [12, 13]);
    send(folder.max_bytes(1), 14);
    assert_eq!(kept(), [14]);
    assert!(Folder::new(path.join("profile-of-mine.pb.gz")).is_err());
}

#[test]
fn a_folder_and_its_names_take_none_of_the_programs_descriptors() {
    isolated(|| {
        let (folder, (tell, told)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let mut files = Folder::new(folder.path()).unwrap().max_files(2);
        let sink = move |profile: &Profile| files.send(profile).map(|()| _ = tell.send(()));
        let recorder = StackRecorder::builder().register(&ORDERS).start().unwrap();
        take_orders(1);
        let _profiling = Continuous::start(recorder, INTERVAL, sink).unwrap();
        let mut written = 0;
        let is_enough = || {
            written += told.try_iter().count();
            written >= 5
        };
        assert_eq!(harmed_rounds_of_dup2(is_enough), 0);
    });
}

/// Runs `program` in a forked child, and gives the status with which it exits.
fn exit_status_of(program: impl FnOnce()) -> Option<i32> {
    let mut status = 0;
    // SAFETY: the tests that call this run alone, the child never returns, and `status` is writable.
    unsafe {
        match libc::fork() {
            0 => {
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(program));
                libc::_exit(1);
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
}

#[test]
fn exit_sends_the_open_interval_and_a_childs_exit_does_not() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let status = exit_status_of(|| {
            let sink = Folder::new(folder.path()).unwrap();
            let _profiling = Continuous::start(orders_recorder(), Duration::MAX, sink).unwrap();
            take_orders(3);
            assert_eq!(exit_status_of(|| std::process::exit(6)), Some(6));
            take_orders(4);
            std::process::exit(7);
        });
        let files = fs::read_dir(folder.path()).unwrap().flatten();
        let totals = files.map(|file| Profile::read(file.path()).unwrap().totals()[0]);
        assert_eq!((status, Vec::from_iter(totals)), (Some(7), vec![7]));
    });
}

#[test]
fn exit_gives_up_on_a_sink_that_needs_a_lock_that_it_holds() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    isolated(|| {
        let status = exit_status_of(|| {
            let _held = LOCK.lock();
            let sink = |_: &Profile| LOCK.lock().map(drop).map_err(SinkError::permanent);
            let _profiling = Continuous::start(orders_recorder(), Duration::MAX, sink).unwrap();
            std::process::exit(7);
        });
        assert_eq!(status, Some(7));
    });
}
