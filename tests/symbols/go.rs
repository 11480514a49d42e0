//! Go programs, with Go's own runtime as the oracle.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::Mapping;
use stack_recorder_profile::internal::symbols::{GoTable, build_id_of};
use tempfile::tempdir;

use crate::support::run;
use crate::{fixture, frames_in};

/// Only the linker's flags vary, since any others would have Go compile its runtime anew.
fn build(folder: &Path, linker_flags: &str) -> PathBuf {
    let (path, mut go) = (folder.join("program"), Command::new("go"));
    let is_external = linker_flags.contains("external");
    go.env("CGO_ENABLED", if is_external { "1" } else { "0" }).env("CC", "cc");
    go.args(["build", &format!("-ldflags={linker_flags}"), "-o"]).arg(&path);
    run(go.arg(fixture("program.go")));
    path
}

/// The program's stack without names, and the frames that it should get.
fn stack_of(program: &Path) -> (Profile, Vec<String>) {
    let printed = run(&mut Command::new(program));
    let lines = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let (frames, maps): (Vec<_>, Vec<_>) = lines.partition(|words| words[0] == "frame");

    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let code = maps.iter().find(|words| words[1] == "r-xp").unwrap();
    let (start, end) = code[0].split_once('-').unwrap();
    let build_id = build_id_of(&fs::File::open(program).unwrap()).unwrap();
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let mapping = Mapping::new(code[5], hex(start)..hex(end), hex(code[2]), build_id);
    let mapping = Some(builder.add_mapping(mapping));
    // The runtime makes up addresses for the callers of an inlined function.
    let real = frames.split_inclusive(|words| words[2] == "false").map(|calls| calls[0][1]);
    let stack =
        Vec::from_iter(real.map(|at| builder.add_location(mapping, at.parse().unwrap(), &[])));
    builder.add_sample(kind, &[1], &stack, &[]).unwrap();

    let describe = |words: &Vec<&str>| {
        let mark = if words[2] == "true" { " inlined" } else { "" };
        format!("{} {}:{}{mark}", words[3], words[4], words[5])
    };
    (builder.build(), frames.iter().map(describe).collect())
}

#[test]
#[ignore = "needs go and lld"]
fn a_stripped_program_has_the_frames_that_its_runtime_sees() {
    for flags in [
        "-s -w",
        "-s -w -buildmode=pie",
        "-s -w -linkmode=external",
        "-s -w -linkmode=external -buildmode=pie -extldflags=-fuse-ld=lld",
    ] {
        let folder = tempdir().unwrap();
        let program = build(folder.path(), flags);
        let (bare, expected) = stack_of(&program);
        assert!(expected[1].starts_with("main.inner") && expected[1].ends_with("inlined"));
        let (mut local, mut given) = (bare.clone(), bare);
        local.symbolize();
        given.symbolize_from(&program).unwrap();
        for profile in [local, given] {
            assert_eq!(frames_in(&profile, "program"), expected, "{flags}");
            assert_eq!(profile.warnings(), [""; 0], "{flags}");
            // With C code in it, a debug file may still add names.
            assert_eq!(profile.mappings()[0].has_functions, !flags.contains("external"), "{flags}");
        }
    }
}

#[test]
#[ignore = "needs go"]
fn the_table_tells_an_unwinder_about_frames_and_survives_damage() {
    let folder = tempdir().unwrap();
    let program = build(folder.path(), "-s -w");
    let addresses = Vec::from_iter(stack_of(&program).0.locations().map(|at| at.address()));
    let mut elf = fs::read(program).unwrap();
    let table = GoTable::find(&elf).unwrap();
    let frame_at = |address| table.frame_at(&elf, address).unwrap();

    let (leaf, root) = (frame_at(addresses[0]), frame_at(addresses[addresses.len() - 1]));
    assert_eq!((leaf.name, leaf.is_top_frame, leaf.writes_sp), ("main.report", false, false));
    assert!(leaf.sp_offset.unwrap() > 16 * 8, "the frame holds 16 addresses: {leaf:?}");
    assert_eq!(frame_at(leaf.range.start).sp_offset, Some(0));
    assert_eq!((root.name, root.is_top_frame), ("runtime.goexit", true));
    let earlier = std::iter::successors(Some(root), |it| table.frame_at(&elf, it.range.start - 1));
    let switches = Vec::from_iter(earlier.filter(|it| it.writes_sp).map(|it| it.name));
    for name in ["runtime.mcall", "runtime.morestack", "runtime.systemstack"] {
        assert!(switches.contains(&name), "no {name} in {switches:?}");
    }
    assert_eq!(table.frame_at(&elf, 0), None);

    // Damage accumulates, until little of the table is left.
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        for _ in 0..2000 {
            let at = random.usize(4096..elf.len());
            elf[at] = random.choice([0, 0x7f, 0x80, 0xff]).unwrap();
        }
        for table in GoTable::find(&elf).into_iter().chain([table]) {
            for address in (addresses[0] - 0x8000..addresses[0]).step_by(199) {
                let (frame, lines) = (table.frame_at(&elf, address), table.lines_at(&elf, address));
                assert_eq!(frame.map(|it| it.name), lines.map(|it| it[it.len() - 1].function));
            }
        }
    }
}
