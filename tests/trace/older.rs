//! A new trace never destroys an older one, and never shares a file with another writer.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use crate::recovery::{Child, kill_in_a_wait};
use crate::support::isolated;
use crate::*;

fn record(path: &Path, bytes: i64) -> Profile {
    let recorder = builder().trace_file(path).start().unwrap();
    save(bytes);
    recorder.stop().unwrap()
}

/// Each trace in the folder as `NAME=TOTAL`, by name.
fn traces_in(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap().flatten();
    let files = files.filter(|entry| entry.file_type().unwrap().is_file());
    let mut traces = Vec::from_iter(files.map(|entry| {
        let total = Profile::read(entry.path()).unwrap().total("written").unwrap();
        format!("{}={total}", entry.file_name().display())
    }));
    traces.sort();
    traces
}

#[test]
fn a_crash_loop_keeps_the_first_crash_and_the_latest_runs() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        kill_in_a_wait(&path);
        record(&path, 1);
        assert_eq!(traces_in(folder.path()), ["a.old1.pftrace=7000", "a.pftrace=1"]);
        (2..=20).for_each(|run| drop(record(&path, run)));
        let kept = ["old1.pftrace=19", "old2.pftrace=18", "old3.pftrace=17", "old4.pftrace=16"];
        let kept = kept.into_iter().chain(["old5.pftrace=7000", "pftrace=20"]);
        assert_eq!(traces_in(folder.path()), Vec::from_iter(kept.map(|end| format!("a.{end}"))));
    });
}

#[test]
fn long_runs_push_out_the_oldest() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a");
        for run in 1..=8 {
            record(&path, run);
            let an_hour_on = SystemTime::now() + Duration::from_secs(3600);
            File::open(&path).unwrap().set_modified(an_hour_on).unwrap();
        }
        // Where a file's age is unknown, every run counts as brief.
        let last = if path.metadata().unwrap().created().is_ok() { "a.old5=3" } else { "a.old5=1" };
        let kept = ["a.old1=7", "a.old2=6", "a.old3=5", "a.old4=4", last, "a=8"];
        assert_eq!(traces_in(folder.path()), kept);
    });
}

#[test]
fn a_second_writer_gets_a_file_of_its_own_even_through_a_link() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let [path, link] = ["a.pftrace", "link"].map(|name| folder.path().join(name));
        symlink("a.pftrace", &link).unwrap();
        record(&link, 100);
        let first = builder().trace_file(&link).start().unwrap();
        save(1);
        let second = builder().trace_file(&path).start().unwrap();
        save(2);
        Child::fork(|| drop(record(&link, 40))).wait();
        let (first, second) = (first.stop().unwrap(), second.stop().unwrap());
        assert!(first.warnings().is_empty() && warns(&second, "a.writer2.pftrace"), "{second:?}");
        let expected =
            ["a.old1.pftrace=100", "a.pftrace=3", "a.writer2.pftrace=2", "a.writer3.pftrace=40"];
        assert_eq!(traces_in(folder.path()), expected);
        assert!(link.is_symlink());
    });
}

#[test]
fn processes_that_start_at_once_lose_nothing() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.pftrace");
        let children = [1, 2, 3, 4, 5, 6].map(|run| Child::fork(|| drop(record(&path, run))));
        children.into_iter().for_each(|child| _ = child.wait());
        let traces = traces_in(folder.path());
        let mut totals = Vec::from_iter(traces.iter().map(|it| it.split_once('=').unwrap().1));
        totals.sort();
        assert_eq!(totals, ["1", "2", "3", "4", "5", "6"], "{traces:?}");
    });
}

#[test]
fn a_pipe_takes_one_writer_and_the_null_device_any_number() {
    isolated(|| {
        let (reader, writer) = io::pipe().unwrap();
        let path = format!("/dev/fd/{}", writer.as_raw_fd());
        let first = builder().trace_file(&path).start().unwrap();
        let error = builder().trace_file(&path).start().unwrap_err();
        assert!(error.to_string().contains("a path of its own"), "{error}");
        assert_eq!(error.kind(), stack_recorder::ErrorKind::InUse);
        save(3);
        drop((first, writer));
        assert_eq!(Reader::new().read_from("the pipe", reader).unwrap().total("written"), Some(3));

        let both = [(); 2].map(|()| builder().trace_file("/dev/null").start().unwrap());
        assert!(both.into_iter().all(|recorder| recorder.stop().unwrap().warnings().is_empty()));
    });
}

#[test]
fn a_file_that_is_named_by_a_descriptor_is_appended_to() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let file = File::create(folder.path().join("out")).unwrap();
        let path = format!("/dev/fd/{}", file.as_raw_fd());
        [5, 6].into_iter().for_each(|bytes| drop(record(path.as_ref(), bytes)));
        assert_eq!(traces_in(folder.path()), ["out=11"]);
    });
}

#[test]
fn a_file_that_cannot_be_kept_is_left_alone() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        // The name has no room for a tag.
        let path = folder.path().join("a".repeat(255));
        record(&path, 9);
        let profile = record(&path, 4);
        assert_eq!(profile.total("written"), Some(4));
        assert!(profile.warnings().iter().any(|line| line.contains("move it away")), "{profile}");
        assert_eq!(Profile::read(&path).unwrap().total("written"), Some(9));
    });
}
