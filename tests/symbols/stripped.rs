//! Functions without names, and files that can be reached only through a descriptor.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::{GroupBy, Mapping};
use stack_recorder_profile::internal::symbols::{FunctionRanges, symbolize_from_open_files};
use tempfile::tempdir;

use crate::library::{addresses, build, full_frames, symbolized};
use crate::support::{isolated, run};
use crate::{assert_warns, frames_in, mapping, split};

/// The addresses of a function, as `nm` knows them.
fn range_of(file: &Path, function: &str) -> std::ops::Range<u64> {
    let symbols = run(Command::new("nm").arg("-S").arg(file));
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}"))).unwrap();
    let mut numbers = line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap());
    let start = numbers.next().unwrap();
    start..start + numbers.next().unwrap()
}

/// A profile whose program is `mapping`, with a sample at each of these offsets in its file.
fn samples_at(mapping: &Mapping, offsets: &[u64]) -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let id = builder.add_mapping(mapping.clone());
    for offset in offsets {
        let stack =
            [builder.add_location(Some(id), mapping.start + offset - mapping.file_offset, &[])];
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    }
    builder.build()
}

fn rows(profile: &Profile, by: GroupBy<'_>) -> Vec<String> {
    let rows = profile.top("samples", by).unwrap();
    rows.iter().map(|row| format!("{} {}", row.name, row.flat)).collect()
}

fn through_pprof(profile: &Profile, folder: &Path) -> Profile {
    profile.write_pprof(folder.join("profile.pb.gz")).unwrap();
    Profile::read(folder.join("profile.pb.gz")).unwrap()
}

#[test]
#[ignore = "needs nm, objcopy and strip"]
fn addresses_are_grouped_by_function_until_they_get_names() {
    isolated(|| {
        let folder = tempdir().unwrap();
        // GNU ld gives code the same address as its offset.
        let library = build(folder.path(), "one", &["-fuse-ld=bfd"]);
        let (start, debug) = (range_of(&library, "one_hidden").start, folder.path().join("debug"));
        let recorded = addresses(&library, "one");
        split(&library, &debug);
        let profile =
            symbolized(samples_at(mapping(&recorded, "libone.so"), &[start + 1, start + 4]));

        let mut merged = Profile::default();
        merged.merge(&through_pprof(&profile, folder.path())).unwrap();
        fs::remove_file(&library).unwrap();
        for mut profile in [profile, symbolized(merged)] {
            assert_eq!(rows(&profile, GroupBy::Function), [format!("libone.so+{start:#x} 2")]);
            let singly = [1, 4].map(|offset| format!("libone.so+{:#x} 1", start + offset));
            assert_eq!(rows(&profile, GroupBy::Line), singly);
            let mut folded = Vec::new();
            profile.write_folded_to(&mut folded).unwrap();
            assert_eq!(folded, format!("libone.so+{start:#x} 2\n").as_bytes());
            assert!(profile.locations().all(|location| location.lines().len() == 0));
            assert_warns(&profile, &["libone.so", "is stripped"]);

            profile.symbolize_from(&debug).unwrap();
            let outermost = profile.locations().map(|at| at.lines().last().unwrap().function);
            assert_eq!(Vec::from_iter(outermost), ["one_hidden"; 2]);
            assert_eq!(profile.warnings(), [""; 0]);
        }
    });
}

#[test]
#[ignore = "needs nm"]
fn the_unwind_table_gives_the_ranges_of_the_symbol_table() {
    for flag in ["-Wl,--eh-frame-hdr", "-Wl,--no-eh-frame-hdr"] {
        let folder = tempdir().unwrap();
        let library = build(folder.path(), "one", &[flag]);
        let (elf, hidden) = (fs::read(&library).unwrap(), range_of(&library, "one_hidden"));
        let ranges = FunctionRanges::find(&elf).unwrap();
        for address in [hidden.start, hidden.end - 1] {
            assert_eq!(ranges.function_at(address), Some(hidden.clone()), "{flag}");
        }
        assert_ne!(ranges.function_at(hidden.end), Some(hidden), "{flag}");
        assert_eq!([0, u64::MAX].map(|address| ranges.function_at(address)), [None, None]);
    }
}

#[test]
fn a_file_that_is_held_open_wins_over_the_one_at_its_path() {
    isolated(|| {
        let bare = ["?", "one_entry"].map(String::from);
        for (flags, expected) in [
            (&["-Wl,--build-id"][..], &full_frames("one")[..]),
            (&["-Wl,--build-id=none"], &full_frames("one")),
            (&["-Wl,--build-id", "-s"], &bare),
            (&["-Wl,--build-id=none", "-s"], &bare),
        ] {
            let folder = tempdir().unwrap();
            let library = build(folder.path(), "one", flags);
            let (mut profile, file) = (addresses(&library, "one"), File::open(&library).unwrap());
            fs::rename(build(folder.path(), "two", &flags[..1]), &library).unwrap();
            let file_of = |mapping: &Mapping| (mapping.file() == library).then_some(&file);
            symbolize_from_open_files(&mut profile, file_of);

            let profile = symbolized(through_pprof(&profile, folder.path()));
            assert_eq!(frames_in(&profile, "libone.so"), expected, "{flags:?}");
            assert_eq!(profile.warnings(), [""; 0], "{flags:?}");
        }
    });
}

#[test]
fn a_held_file_is_not_missed_for_addresses_outside_any_function() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let library = build(folder.path(), "one", &["-s"]);
        let (recorded, file) = (addresses(&library, "one"), File::open(&library).unwrap());
        fs::remove_file(&library).unwrap();
        let mapping = mapping(&recorded, "libone.so");
        let mut profile = samples_at(mapping, &[mapping.file_offset]);
        symbolize_from_open_files(&mut profile, |_| Some(&file));

        let profile = symbolized(through_pprof(&profile, folder.path()));
        assert_eq!(rows(&profile, GroupBy::Function), ["[libone.so] 1"]);
        assert_eq!(profile.warnings().len(), 1, "{:?}", profile.warnings());
        assert_warns(&profile, &["libone.so", "is stripped"]);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs objdump and GNU ld"]
fn a_stub_is_named_after_the_function_that_it_calls() {
    let (folder, source) =
        (tempdir().unwrap(), "int far(void); int near(void) { return far() + 1; }");
    let (input, library) = (folder.path().join("a.c"), folder.path().join("a.so"));
    fs::write(&input, source).unwrap();
    for flag in ["-Wl,-z,lazy", "-Wl,-z,ibtplt"] {
        run(Command::new("cc")
            .args(["-shared", "-fPIC", "-fuse-ld=bfd", "-Wl,--build-id=none,-s", flag, "-o"])
            .args([&library, &input]));
        let listing = run(Command::new("objdump").arg("-d").arg(&library));
        let stubs = Vec::from_iter(
            listing.lines().filter_map(|line| line.strip_suffix("@plt>:")?.split_once(" <")),
        );
        assert!(stubs.iter().any(|stub| stub.1 == "far"), "{listing}");
        let size = fs::metadata(&library).unwrap().len();
        let mapping = Mapping::new(library.to_str().unwrap(), 1 << 30..(1 << 30) + size, 0, "");
        for (address, name) in stubs {
            let profile =
                symbolized(samples_at(&mapping, &[u64::from_str_radix(address, 16).unwrap() + 5]));
            assert_eq!(rows(&profile, GroupBy::Function), [format!("{name}@plt 1")], "{flag}");
        }
    }
}
