//! A Rust program, built and shipped in the ways that people do.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use stack_recorder::Profile;
use tempfile::tempdir;

use crate::support::{go_pprof, run};
use crate::{assert_warns, fixture, frames_in, library, place, split};

const SAVE: &str = "<program::store::Table as program::store::Save>::save";

fn build(folder: &Path, options: &[&str]) -> PathBuf {
    build_fixture("program.rs", folder, options)
}

/// Compiles a fixture to `folder/program`, against the library that this test was built with.
/// Each option is a whole `--flag`, or what follows `-C`.
pub fn build_fixture(source: &str, folder: &Path, options: &[&str]) -> PathBuf {
    let path = folder.join("program");
    let mut rustc = crate::support::rustc();
    rustc.arg("-Clink-arg=-Wl,--build-id");
    rustc.arg(format!("--extern=stack_recorder={}", crate::support::library().display()));
    for option in options {
        rustc.arg(if option.starts_with("--") {
            option.to_string()
        } else {
            format!("-C{option}")
        });
    }
    run(rustc.arg(fixture(source)).arg("-o").arg(&path));
    path
}

fn profile_of(program: &Path, arguments: &[&str]) -> Profile {
    let file = program.with_extension("pb.gz");
    run(Command::new(program).arg(&file).args(arguments));
    Profile::read(file).unwrap()
}

/// The caller of `record` must be the leaf. Line tables know an inlined function only as `append`.
#[track_caller]
fn assert_full_frames(profile: &Profile, append: &str) {
    let frames = frames_in(profile, "program");
    let expected =
        [(append, "append", " inlined"), (SAVE, "save", ""), ("program::main", "main", "")]
            .map(|(name, short, mark)| format!("{name} {}{mark}", place("program.rs", short)));
    assert_eq!(frames[..3], expected, "{frames:#?}");
    assert_eq!(profile.warnings(), [""; 0]);
}

#[test]
fn the_caller_of_record_is_the_leaf_under_each_kind_of_debug_info() {
    let folder = tempdir().unwrap();
    for (options, append) in [
        (&["debuginfo=2"][..], "program::store::append"),
        (&["debuginfo=1", "opt-level=3", "symbol-mangling-version=v0"], "program::store::append"),
        (&["debuginfo=line-tables-only", "opt-level=3"], "append"),
    ] {
        assert_full_frames(&profile_of(&build(folder.path(), options), &[]), append);
    }
    let bare = profile_of(&build(folder.path(), &["strip=debuginfo", "opt-level=3"]), &[]);
    assert_eq!(frames_in(&bare, "program")[..2], [SAVE, "program::main"]);
}

#[test]
fn a_program_replaced_or_deleted_while_it_runs_keeps_its_names() {
    for build_id in ["link-arg=-Wl,--build-id", "link-arg=-Wl,--build-id=none"] {
        let folder = tempdir().unwrap();
        let program = build(folder.path(), &["debuginfo=2", build_id]);
        let (spare, other) =
            (folder.path().join("spare"), library::build(folder.path(), "other", &[]));
        fs::hard_link(&program, &spare).unwrap();
        assert_full_frames(
            &profile_of(&program, &[other.to_str().unwrap()]),
            "program::store::append",
        );
        fs::rename(&spare, &program).unwrap();
        assert_full_frames(&profile_of(&program, &["delete"]), "program::store::append");
    }
}

#[test]
#[ignore = "needs go, lld, strip and objcopy"]
fn a_stripped_program_is_named_later_by_us_and_by_pprof() {
    for (linker, model) in [("bfd", "pie"), ("bfd", "static"), ("lld", "pie"), ("lld", "static")] {
        let folder = tempdir().unwrap();
        let options = [format!("link-arg=-fuse-ld={linker}"), format!("relocation-model={model}")];
        let program =
            build(folder.path(), &["debuginfo=2", "link-arg=-rdynamic", &options[0], &options[1]]);
        let (unstripped, debug) = (folder.path().join("unstripped"), folder.path().join("debug"));
        run(Command::new("cp").args([&program, &unstripped]));
        split(&program, &debug);

        let profile = profile_of(&program, &[]);
        assert_eq!(frames_in(&profile, "program")[..2], ["?", "?"], "{linker} {model}");
        assert!(!profile.mappings()[0].has_functions);
        assert_warns(&profile, &["program", "is stripped"]);

        for symbols in [&unstripped, &debug] {
            let mut profile = profile.clone();
            profile.symbolize_from(symbols).unwrap();
            assert_full_frames(&profile, "program::store::append");
        }
        let traces = go_pprof(
            &["-traces", "-lines", unstripped.to_str().unwrap()],
            &program.with_extension("pb.gz"),
        );
        let callers = traces.split_once("save ").map_or("", |(_, callers)| callers);
        assert!(callers.contains(&place("program.rs", "main")), "{linker} {model}:\n{traces}");
    }
}
