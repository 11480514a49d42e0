//! A source outside this crate declares its hook, and another process symbolizes its files.

use std::process::Command;

use stack_recorder::Profile;
use tempfile::tempdir;

use crate::programs::build_fixture;
use crate::support::run;

#[test]
fn a_declared_hook_and_its_layers_are_dropped_wherever_the_names_are_looked_up() {
    let folder = tempdir().unwrap();
    let remap = format!("--remap-path-prefix={}/tests/symbols=moved", env!("CARGO_MANIFEST_DIR"));
    let lines = ["debuginfo=line-tables-only", "opt-level=3", &remap];
    for options in [&["debuginfo=2"][..], &lines] {
        let program = build_fixture("hooks.rs", folder.path(), options);
        let files = ["hooks.pb.gz", "hooks.pftrace"].map(|name| folder.path().join(name));
        run(Command::new(&program).args(&files));
        for file in files {
            let mut profile = Profile::read(&file).unwrap();
            let rules = format!("{:?}", profile.frame_rules());
            assert!(
                !rules.contains(env!("CARGO_MANIFEST_DIR")) && !rules.contains("\"/"),
                "{rules}"
            );
            profile.symbolize_from(&program).unwrap();
            let leaves = [0, 1].map(|column| {
                let sample = profile.samples().find(|sample| sample.values()[column] == 1).unwrap();
                sample.frames().next().unwrap().name()
            });
            let allocator = "<hooks::Pool as core::alloc::global::GlobalAlloc>::alloc";
            assert_eq!(leaves, ["hooks::load", allocator], "{options:?} {file:?}");
            assert_eq!((profile.totals(), profile.comments().len() <= 1), (vec![1, 1], true));
        }
    }
}
