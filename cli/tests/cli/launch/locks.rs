//! pthread's lock functions return what they would without us, and the holders are named.

use super::*;

#[test]
fn every_kind_of_lock_returns_what_it_would_unrecorded_and_a_failed_lock_is_no_wait() {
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
fn a_holder_in_this_process_is_not_called_absent_when_its_lock_has_no_place() {
    let folder = folder();
    folder.compile("collision.c", "collision", &[]);
    let profile = folder.record_unchanged(&["./collision"]);
    assert_eq!(under(&profile, "delay", "[holder in another process]"), 0, "{profile}");
    // One of the nine waits has no holder, which shows that the locks did collide.
    let each = profile.total("wait").unwrap() as f64 / 9.0;
    assert_near(under(&profile, "delay", "main"), 8.0 * each, 0.1);
    assert_near(under(&profile, "delay", "[holder not seen]"), each, 0.6);
}

/// The holders' stacks inside `contend`, leaf first. The waiters' own unlocks are on other threads.
fn charged_stacks(folder: &Folder, program: &str) -> Vec<String> {
    assert!(folder.record(&["--kinds", "contention"], &[program]).status.success());
    let profile = folder.profile();
    let column = profile.sample_type_index("delay").unwrap();
    let charged = profile.samples().filter(|sample| sample.values()[column] > 0);
    let stacks = charged.filter_map(|sample| {
        let names = Vec::from_iter(sample.frames().map(|frame| frame.name()));
        Some(names[..names.iter().position(|name| name == "contend")?].join(" < "))
    });
    Vec::from_iter(BTreeSet::from_iter(stacks))
}

#[test]
fn a_function_that_locked_and_returned_is_not_made_the_caller_of_the_one_that_unlocks() {
    let folder = folder();
    for flags in [&["-O2"][..], &["-O2", "-fno-omit-frame-pointer"], &["-O2", "-shared", "-fPIC"]] {
        if flags.contains(&"-shared") {
            // Here the functions call each other through the PLT.
            folder.compile("handoffs.c", "handoffs.so", flags);
            let link = ["./handoffs.so", "-o", "handoffs"];
            support::run(Command::new("cc").args(link).current_dir(&folder.0));
        } else {
            folder.compile("handoffs.c", "handoffs", flags);
        }
        let expected = [
            "commit < by_one_pointer_large",
            "commit < by_one_pointer_small",
            "commit < by_one_pointer_wary",
            "commit < by_two_calls",
            "commit < by_two_pointers",
            "commit < dispatch < by_dispatch",
            "hold_large < by_tail_call",
        ];
        assert_eq!(charged_stacks(&folder, "./handoffs"), expected, "{flags:?}");
    }
}

#[test]
fn a_holder_is_named_though_its_unlock_is_a_tail_call() {
    let folder = folder();
    for frames in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        folder.compile("holders.c", "holders", &["-O2", frames]);
        let expected = [
            "give < hold_by_wrappers",
            "give_by_jump < hold_without_jump",
            "hold_after_try",
            "hold_around_others",
            "hold_in_chain",
            "hold_mutex",
            "hold_recursively",
            "hold_to_read",
            "hold_to_write",
            "hold_with_large_frame",
        ];
        assert_eq!(charged_stacks(&folder, "./holders"), expected, "{frames}");
    }
}
