//! Whatever a process does to itself, it behaves as it would without us, and leaves its profile.

use super::*;

/// Runs each scenario of `lives.c`, which must leave a block allocated in `before`, and `after`
/// bytes in `after`.
fn live(lives: &[&str], after: i64, check: impl Fn(&str, &Profile)) {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    for life in lives {
        let profile = folder.record_unchanged(&["./lives", life]);
        let blocks = ["before", "after"].map(|function| under(&profile, "alloc_space", function));
        assert_eq!(blocks, [MEBIBYTE, after], "{life}: {}", folder.read("errors"));
        check(life, &profile);
    }
}

fn is_whole(life: &str, profile: &Profile) {
    assert_eq!(profile.warnings(), [""; 0], "{life}");
}

#[test]
fn an_abrupt_exit_loses_nothing() {
    live(&["_exit", "quick_exit", "_exit in a handler"], 0, is_whole);
}

#[test]
fn a_crash_or_a_kill_leaves_the_profile_up_to_the_last_flush() {
    live(&["crash", "kill"], 0, |life, profile| {
        assert!(under(profile, "wall", "main") > 1_000_000_000, "{life}: {profile}");
        assert!(profile.warnings()[0].contains("ends at its last flush"), "{life}: {profile}");
    });
}

/// Any one of the ten may get too little of a busy machine to flush.
#[test]
fn a_process_that_is_killed_just_after_starting_leaves_samples() {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    let profile = folder.record_unchanged(&["./lives", "brief children"]);
    assert!(under(&profile, "alloc_space", "after") >= 3 * MEBIBYTE, "{profile}");
}

#[test]
fn a_process_ends_with_its_last_thread() {
    live(&["end of the main thread"], MEBIBYTE, is_whole);
}

#[test]
fn restarts_after_the_main_thread_has_ended_leave_no_threads_behind() {
    live(&["restarts after the main thread"], MEBIBYTE, is_whole);
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn a_process_ends_with_its_last_thread_under_an_outer_proc_and_under_none() {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    for life in ["long after the main thread", "end of the main thread after chroot"] {
        let command = ["unshare", "-Urpf", "--kill-child", "./lives", life];
        let plain = folder.outcome(&command);
        assert!(plain.status.success(), "{life}: {plain:?}");
        assert_eq!(folder.record(&["--kinds", "all"], &command), plain, "{life}");
        assert!(under(&folder.profile(), "alloc_space", "after") >= MEBIBYTE, "{life}");
    }
}

#[test]
fn the_program_has_its_descriptors_to_itself() {
    live(&["close"], MEBIBYTE, is_whole);
}

/// Without root, these calls fail in the same way with and without us.
#[test]
fn a_process_may_drop_its_privileges_or_enter_a_namespace() {
    let lives = ["setuid", "setuid and exec", "keep capabilities", "chroot", "unshare"];
    live(&lives, MEBIBYTE, |_, _| ());
}

#[test]
fn a_program_that_handles_every_signal_receives_none_of_ours_and_is_still_sampled() {
    let lives = [
        "default signals",
        "ignore signals, and then not",
        "signals in a child of vfork",
        "handle signals",
        "block signals",
    ];
    live(&lives, MEBIBYTE, |life, profile| {
        is_whole(life, profile);
        assert!(under(profile, "cpu", "spin") > 100_000_000, "{life}: {profile}");
    });
}

#[test]
fn children_are_followed_and_labelled() {
    live(&["fork", "vfork", "posix_spawn"], MEBIBYTE, |life, profile| {
        is_whole(life, profile);
        assert_eq!(label_values(profile, "process_id").len(), 2, "{life}");
    });
}

#[test]
fn a_process_is_followed_through_every_form_of_exec() {
    live(&["execl", "execlp", "execle", "fexecve", "failed exec"], MEBIBYTE, |life, profile| {
        is_whole(life, profile);
        assert_eq!(label_values(profile, "process_id").len(), 1, "{life}");
    });
}
