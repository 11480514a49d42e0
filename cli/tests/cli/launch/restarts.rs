//! Recording stops and starts anew for some calls, and the live heap must not show it.

use super::*;

const CALLS: [&str; 7] = [
    "exec",
    "exec after the main thread",
    "exec on two threads",
    "search",
    "setns",
    "unshare",
    "signals",
];

fn assert_exact(profile: &Profile, call: &str) {
    let sizes = |of| ["freed", "leaked"].map(|function| under(profile, of, function) / MEBIBYTE);
    assert_eq!([sizes("alloc_space"), sizes("inuse_space")], [[4, 4], [0, 4]], "{call}: {profile}");
    assert_eq!(sizes("peak_space"), [2, 4], "{call}: {profile}");
    // A program that takes every signal is told that it has no `wall` or `cpu`.
    assert!(profile.warnings().is_empty() || call == "signals", "{call}: {profile}");
}

#[test]
fn a_block_that_is_freed_after_a_restart_is_no_leak_and_one_that_is_not_is() {
    let folder = folder();
    folder.compile("restarts.c", "restarts", &[]);
    for call in CALLS {
        let profile = folder.record_unchanged(&["./restarts", call]);
        assert_exact(&profile, call);
        // The later trace must cancel the earlier one's very samples.
        assert!(profile.samples().all(|it| it.values().iter().all(|&value| value >= 0)), "{call}");
    }
    folder.record(&["--kinds", "heap", "-o", "heap.pftrace"], &["./restarts", "exec"]);
    assert_exact(&Profile::read(folder.path("heap.pftrace")).unwrap(), "exec, as a trace");
}
