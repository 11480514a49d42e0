//! `record --pid` on a daemon that has outlived its recorded command.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::shell::{status_of, wait_until};
use super::*;

#[test]
fn short_lived_children_of_a_daemon_are_recorded_from_their_start() {
    let folder = folder();
    folder.compile("daemon.c", "daemon", &[]);
    for output in ["stackrec.pb.gz", "all.pftrace"] {
        let mut command = folder.command(&[STACKREC, "record", INSIDE, "--", "./daemon"]);
        let mut first = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut orders = first.stdin.take().unwrap();
        let mut answers = BufReader::new(first.stdout.take().unwrap()).lines();
        let id = answers.next().unwrap().unwrap();
        assert!(status_of(&mut first).success());
        assert_eq!(folder.profile().warnings(), [""; 0]);

        let attach = [STACKREC, "record", "--pid", &id, "--kinds", "heap", "-o", output];
        let mut second = folder.command(&attach).spawn().unwrap();
        // The library's own thread runs only while the daemon is being recorded.
        let threads = || fs::read_dir(format!("/proc/{id}/task")).unwrap().map(Result::unwrap);
        let name = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("comm"));
        let has_thread = |wanted| threads().any(|it| name(it).is_ok_and(|name| name == wanted));
        wait_until(|| has_thread("stackrec-client\n") && has_thread("stackrec\n"));
        for order in *b"ccxc" {
            orders.write_all(&[order]).unwrap();
            answers.next().unwrap().unwrap();
        }
        drop(orders);
        assert!(status_of(&mut second).success(), "{}", folder.read("errors"));

        let profile = Profile::read(folder.path(output)).unwrap();
        let blocks = ["in_child", "in_grandchild", "after_exec", "in_daemon"]
            .map(|function| under(&profile, "alloc_space", function) / MEBIBYTE);
        assert_eq!(blocks, [3, 3, 3, 1], "{output}: {}", folder.read("errors"));
        if output.ends_with(".pb.gz") {
            assert_eq!(under(&profile, "inuse_space", "in_daemon"), 0);
        }
    }
}
