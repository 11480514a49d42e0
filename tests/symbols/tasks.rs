//! Async functions in optimized builds, which inline them.

use std::process::Command;

use stack_recorder::Profile;
use tempfile::tempdir;

use crate::programs::build_fixture;
use crate::support::run;
use crate::{assert_warns, place};

fn profile_with(option: &str) -> Profile {
    let folder = tempdir().unwrap();
    let program = build_fixture("tasks.rs", folder.path(), &["opt-level=3", option]);
    let file = folder.path().join("tasks.pb.gz");
    run(Command::new(&program).arg(&file));
    let mut profile = Profile::read(file).unwrap();
    profile.symbolize_from(program).unwrap();
    profile
}

#[test]
fn line_tables_tell_async_functions_apart_and_keep_the_frames_that_branches_share() {
    let profile = profile_with("debuginfo=line-tables-only");
    let waited = profile.total("await").unwrap();
    for branch in ["shutdown", "query"] {
        let place = place("tasks.rs", branch);
        let end = &place[place.rfind("/fixtures/").unwrap()..];
        let inside = profile.filter_by_frame(|frame| {
            frame.name().starts_with("{async_fn#0} at ") && frame.name().ends_with(end)
        });
        assert_eq!(inside.totals()[..2], [waited, 0], "{branch}: {profile}");
    }
    // The two branches are inlined into it, so they have no address in it in common.
    let in_handle = profile.filter_by_frame(|frame| {
        format!("{}:{}", frame.source().file, frame.source().line) == place("tasks.rs", "handle")
    });
    assert_eq!(in_handle.totals()[..2], [2 * waited, waited], "{profile}");
    assert_eq!(profile.warnings(), [""; 0]);
}

#[test]
fn a_build_without_debug_information_gets_the_cargo_line() {
    // With the second, the standard library still has its debug information.
    for option in ["strip=debuginfo", "debuginfo=0"] {
        assert_warns(&profile_with(option), &["debug = \"limited\"", "[profile.release]"]);
    }
}
