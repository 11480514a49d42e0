//! `--itimer`, for where the kernel does not tell where threads are blocked.

use super::*;

fn assert_nap_is_seen(profile: &Profile) {
    let napped = under(profile, "wall", "nap");
    assert!((800_000_000..5_000_000_000).contains(&napped), "{napped} ns: {profile}");
}

#[test]
fn with_itimer_sleeps_last_their_time_and_the_timer_ends_at_exec() {
    let folder = folder();
    folder.compile("itimer.c", "itimer", &[]);
    let plain = folder.outcome(&["./itimer"]);
    assert!(plain.status.success() && plain.out.lines().all(|line| line.ends_with(": 0 0 1")));
    assert_eq!(folder.record(&["--itimer"], &["./itimer"]), plain);
    assert_nap_is_seen(&folder.profile());
}

#[test]
fn with_itimer_a_program_keeps_its_own_alarms_and_the_other_kinds() {
    let folder = folder();
    folder.compile("itimer.c", "itimer", &[]);
    for usage in ["handler", "alarm"] {
        let command = ["./itimer", usage];
        assert_eq!(folder.record(&["--itimer"], &command), folder.outcome(&command), "{usage}");
        assert!(folder.profile().total("cpu").is_some());
    }
    folder.record(&["--itimer"], &["./itimer", "handler"]);
    let warnings = folder.profile().warnings().concat();
    assert!(warnings.contains("without wall: the program itself uses SIGALRM"), "{warnings}");
}

#[test]
fn with_itimer_cancelling_a_timer_does_not_restart_the_recorder() {
    let folder = folder();
    folder.compile("itimer.c", "itimer", &[]);
    let command = ["./itimer", "cancel"];
    assert_eq!(folder.record(&["--itimer"], &command), folder.outcome(&command));
    assert_nap_is_seen(&folder.profile());
}

#[test]
#[ignore = "needs root, and gVisor's runsc"]
fn under_gvisor_the_warning_names_an_option_that_works() {
    let folder = folder();
    folder.compile("itimer.c", "itimer", &[]);
    let record = |option| {
        let sandbox = ["runsc", "--root=runsc", "--network=none", "do", "--force-overlay=false"];
        let command = [STACKREC, "record", INSIDE, option, "--", "./itimer"];
        let outcome = folder.outcome(&[&sandbox[..], &command].concat());
        assert!(outcome.status.success(), "{outcome:?}\n{}", folder.read("errors"));
        assert!(!outcome.out.contains(": -1"), "{outcome:?}");
        folder.profile()
    };
    let profile = record("--kinds=wall,heap");
    let warnings = profile.warnings().concat();
    assert!(warnings.contains("gVisor") && warnings.contains("record --itimer"), "{warnings}");
    assert!(profile.total("alloc_space").is_some());
    assert_nap_is_seen(&record("--itimer"));
}
