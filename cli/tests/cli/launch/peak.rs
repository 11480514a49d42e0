//! The heap's peak and its rate.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::shell::{status_of, wait_until};
use super::*;

/// What `many` holds at the peak.
const SMALL_BYTES: i64 = 20_000 * 4000;

const EXACT: [&str; 4] = ["--kinds", "heap", "--heap-rate", "exact"];

fn compiled() -> Folder {
    let folder = folder();
    folder.compile("peak.c", "peak", &[]);
    folder
}

fn assert_peak(profile: &Profile, small_bytes_error: i64) {
    let [before, spike, after, many] =
        ["before", "spike", "after", "many"].map(|function| under(profile, "peak_space", function));
    assert_eq!([before, spike, after], [8 * MEBIBYTE, 300 * MEBIBYTE, 0], "{profile}");
    assert!((many - SMALL_BYTES).abs() <= small_bytes_error, "{many} is not {SMALL_BYTES}");
}

/// Five standard errors.
fn error_at(mean: i64) -> i64 {
    5 * (SMALL_BYTES * mean).isqrt()
}

#[test]
fn the_peak_is_as_exact_as_the_rate_even_in_a_process_that_is_killed() {
    let folder = compiled();
    folder.record(&EXACT, &["./peak"]);
    assert_peak(&folder.profile(), 0);
    folder.record(&["--kinds", "all", "--heap-rate", "16KiB"], &["./peak"]);
    assert_peak(&folder.profile(), error_at(16 << 10));
    assert_ne!(under(&folder.profile(), "alloc_objects", "many"), 0);
    folder.record(&["--kinds", "heap", "-o", "killed.pftrace"], &["./peak", "killed"]);
    assert_peak(&Profile::read(folder.path("killed.pftrace")).unwrap(), error_at(512 << 10));
    folder.record(&["--kinds", "heap"], &["./peak", "killed"]);
    assert_peak(&folder.profile(), error_at(512 << 10));
}

#[test]
fn of_several_processes_the_largest_peak_is_printed_and_all_are_saved() {
    let folder = compiled();
    folder.record(&[&EXACT[..], &["--iterations", "2"]].concat(), &["./peak"]);
    let errors = folder.read("errors");
    for text in
        ["peak_space: 384 MiB in process ", " (peak), the largest of 2\n", "peak_space 384 MiB"]
    {
        assert!(errors.contains(text), "{errors}");
    }
    assert_eq!(under(&folder.profile(), "peak_space", "spike"), 600 * MEBIBYTE);
}

#[test]
fn a_running_process_gets_the_rate_and_has_one_peak_however_often_it_pauses() {
    let folder = compiled();
    let mut command = folder.command(&[STACKREC, "record", INSIDE, "--", "./peak", "wait"]);
    let mut first = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let input = first.stdin.take().unwrap();
    let id = BufReader::new(first.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(status_of(&mut first).success());

    let attach = [&[STACKREC, "record", "--pid", &id], &EXACT[..]].concat();
    let mut second = folder.command(&attach).spawn().unwrap();
    // The library's own thread runs only while the process is being recorded.
    let threads = || fs::read_dir(format!("/proc/{id}/task")).unwrap().map(Result::unwrap);
    let name = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm"));
    let has_thread = |wanted| threads().any(|it| name(it).is_ok_and(|name| name == wanted));
    wait_until(|| has_thread("stackrec-client\n") && has_thread("stackrec\n"));
    drop(input);
    assert!(status_of(&mut second).success(), "{}", folder.read("errors"));
    assert_peak(&folder.profile(), 0);
}

#[test]
fn a_bad_rate_is_refused_with_the_cure() {
    let folder = folder();
    for (options, cure) in [
        (["--kinds=heap", "--heap-rate=0"], "give exact, or a size"),
        (["--kinds=heap", "--heap-rate=often"], "such as 64KiB"),
        (["--kinds=wall", "--heap-rate=exact"], "add --kinds heap"),
    ] {
        assert_eq!(folder.record(&options, &["true"]).status.code(), Some(2));
        assert!(folder.read("errors").contains(cure), "{}", folder.read("errors"));
    }
}

#[test]
#[ignore = "needs heaptrack and python3"]
fn the_peak_of_python_is_within_sampling_error_of_heaptrack_s() {
    let folder = folder();
    let script = "a = [bytes(1000 + i % 3000) for i in range(40000)]; del a; b = bytes(20 << 20)";
    let python = ["/usr/bin/python3", "-c", script];
    folder.outcome(&[&["heaptrack", "-o", "peer"], &python[..]].concat());
    let print = "heaptrack_print -f peer.* --flamegraph-cost-type peak -F stacks";
    assert!(folder.outcome(&["sh", "-c", print]).status.success(), "{}", folder.read("errors"));
    let bytes_of = |line: &str| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap();
    let peer: i64 = folder.read("stacks").lines().map(bytes_of).sum();

    for (rate, mean) in [("exact", 0), ("512KiB", 512 << 10)] {
        folder.record(&["--kinds", "heap", "--heap-rate", rate], &python);
        let ours = folder.profile().total("peak_space").unwrap();
        println!("{rate}: {ours} bytes, and {peer} by heaptrack");
        // heaptrack brings libstdc++ into the process, and counts that library's emergency pool.
        assert!((ours - peer).abs() <= 5 * (peer * mean).isqrt() + (128 << 10), "{ours}, {peer}");
    }
}
