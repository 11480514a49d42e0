//! pthread's locks answer as they do without us, and their holders are named.

use super::*;

#[test]
fn every_kind_of_lock_gives_the_same_answers_and_a_refusal_is_no_wait() {
    let folder = folder();
    folder.compile("locks.c", "locks", &[]);
    assert!(folder.outcome(&["./locks"]).status.success());
    assert_eq!(folder.record_unchanged(&["./locks"]).total("waits"), Some(0));
}

#[test]
fn a_wait_for_another_process_is_not_blamed_on_the_waiter() {
    let folder = folder();
    folder.compile("locks.c", "locks", &[]);
    let profile = folder.record_unchanged(&["./locks", "shared"]);
    let holders = BTreeSet::from_iter(leaves(&profile, "delay").into_iter().map(|row| row.0));
    assert_eq!(Vec::from_iter(holders), ["[holder died]", "[holder in another process]"]);
    assert_near(profile.total("delay").unwrap(), profile.total("wait").unwrap() as f64, 0.05);
}

#[test]
fn a_holder_is_named_though_its_unlock_is_a_tail_call() {
    let folder = folder();
    for frames in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        folder.compile("holders.c", "holders", &["-O2", frames]);
        assert!(folder.record(&["--kinds", "contention"], &["./holders"]).status.success());
        let profile = folder.profile();
        let column = profile.sample_type_index("delay").unwrap();
        let charged = profile.samples().filter(|sample| sample.values()[column] > 0);
        // What `contend` called, leaf first. The waiters' own unlocks are on other threads.
        let stacks = charged.filter_map(|sample| {
            let names = Vec::from_iter(sample.frames().map(|frame| frame.name()));
            Some(names[..names.iter().position(|name| name == "contend")?].join(" < "))
        });
        let expected = [
            "give < hold_by_wrappers",
            "hold_after_try",
            "hold_around_others",
            "hold_in_chain",
            "hold_mutex",
            "hold_recursively",
            "hold_to_read",
            "hold_to_write",
            "hold_with_large_frame",
            "hold_without_jump",
        ];
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(stacks)), expected, "{frames}");
    }
}
