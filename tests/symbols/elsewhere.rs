//! Symbolizing later, from files that the user names, and profiles that cannot be trusted.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use stack_recorder::Profile;
use stack_recorder::profile::Mapping;
use tempfile::tempdir;

use crate::library::{addresses, build, full_frames, symbolized};
use crate::support::{isolated, run};
use crate::{assert_warns, frames_in, mapping, split};

/// Only the library's part of a profile, as if its file were at `path`.
fn moved_to(profile: &Profile, path: &Path) -> Profile {
    let mut moved = mapping(profile, "libone.so").clone();
    let range = moved.start..moved.limit;
    moved.path = path.to_str().unwrap().to_owned();
    let mut builder = Profile::builder();
    let moved = builder.add_mapping(moved);
    let inside = profile.locations().map(|at| at.address()).filter(|at| range.contains(at));
    let stack: Vec<_> =
        inside.map(|address| builder.add_location(Some(moved), address, &[])).collect();
    let kind = builder.add_kind("events", [("events", "count")]).unwrap();
    builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    builder.build()
}

#[test]
fn a_folder_is_searched_by_build_id() {
    isolated(|| {
        let (folder, store) = (tempdir().unwrap(), tempdir().unwrap());
        let [one, two] = ["one", "two"].map(|prefix| build(folder.path(), prefix, &[]));
        let profile = addresses(&one, "one");
        fs::create_dir_all(store.path().join("a/b")).unwrap();
        fs::rename(&one, store.path().join("a/b/any name")).unwrap();
        fs::rename(&two, store.path().join("libone.so")).unwrap();
        fs::write(store.path().join("notes.txt"), "not a binary ".repeat(10)).unwrap();
        symlink(store.path(), store.path().join("a/loop")).unwrap();
        run(Command::new("mkfifo").arg(store.path().join("fifo")));

        let mut profile = symbolized(profile);
        assert_warns(&profile, &["libone.so", "missing"]);
        profile.symbolize_from(&store).unwrap();
        assert_eq!(frames_in(&profile, "libone.so"), full_frames("one"));
        assert_eq!(profile.warnings(), [""; 0]);
    });
}

#[test]
fn a_wrong_file_is_refused_and_changes_nothing() {
    isolated(|| {
        let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
        let same_id = "-Wl,--build-id=0x0123456789abcdef";
        let stripped = build(folder.path(), "one", &["-s", same_id]);
        let mut profile = addresses(&stripped, "one");
        let namesake = build(other.path(), "one", &["-Wl,--build-id=0xfedcba9876543210"]);
        let (text, cut) = (folder.path().join("text"), folder.path().join("cut"));
        fs::write(&text, "<html>Not found</html>".repeat(10)).unwrap();
        fs::write(&cut, &fs::read(&stripped).unwrap()[..1000]).unwrap();

        for (path, words) in [
            (&*namesake, &["fedcba9876543210", "0123456789abcdef"][..]),
            (other.path(), &["no file in it has the build ID"]),
            (&stripped, &["stripped"]),
            (&text, &["not an ELF file"]),
            (&cut, &["cut short"]),
            (&folder.path().join("absent"), &["No such file"]),
        ] {
            let error = profile.symbolize_from(path).unwrap_err().to_string();
            assert!(error.contains(path.to_str().unwrap()), "{error}");
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
            assert_eq!(frames_in(&profile, "libone.so"), ["?", "?"]);
        }
    });
}

#[test]
#[ignore = "needs lld, strip and objcopy"]
fn a_debug_file_alone_is_enough_for_each_linker_s_layout() {
    isolated(|| {
        for linker in ["-fuse-ld=bfd", "-fuse-ld=lld"] {
            for layout in ["separate-code", "noseparate-code", "max-page-size=65536"] {
                let folder = tempdir().unwrap();
                let one = build(folder.path(), "one", &[linker, "-z", layout]);
                let debug = folder.path().join("one.debug");
                split(&one, &debug);
                let mut profile = addresses(&one, "one");
                fs::remove_file(one).unwrap();
                profile.symbolize_from(&debug).unwrap();
                assert_eq!(
                    frames_in(&profile, "libone.so"),
                    full_frames("one"),
                    "{linker} {layout}"
                );
            }
        }
    });
}

#[test]
fn one_library_at_two_addresses_is_named_at_both() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let one = build(folder.path(), "one", &[]);
        let profile = moved_to(&addresses(&one, "one"), &one);
        let Mapping { path, start, limit, file_offset, build_id, .. } = &profile.mappings()[0];
        let mut builder = profile.clone().into_builder();
        let range = start - 0x10_0000..limit - 0x10_0000;
        let again = Some(builder.add_mapping(Mapping::new(path, range, *file_offset, build_id)));
        let stack = profile
            .locations()
            .map(|at| builder.add_location(again, at.address() - 0x10_0000, &[]));
        let stack: Vec<_> = stack.collect();
        let kind = builder.add_kind("events", [("events", "count")]).unwrap();
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
        let frames = frames_in(&symbolized(builder.build()), "libone.so");
        assert_eq!(frames, [full_frames("one"), full_frames("one")].concat());
    });
}

#[test]
fn a_path_that_is_no_regular_file_is_a_warning_and_not_a_hang() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let profile = addresses(&build(folder.path(), "one", &[]), "one");
        let fifo = folder.path().join("fifo\u{1b}[2J");
        run(Command::new("mkfifo").arg(&fifo));
        for path in [&fifo, Path::new("/dev/zero"), folder.path()] {
            let profile = symbolized(moved_to(&profile, path));
            assert_warns(&profile, &["not a regular file"]);
            assert!(!profile.warnings()[0].contains('\u{1b}'));
        }
        let error = profile.clone().symbolize_from(&fifo).unwrap_err().to_string();
        assert!(error.contains("not a regular file"), "{error}");
    });
}

#[test]
fn a_damaged_file_costs_names_at_most() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let one = build(folder.path(), "one", &["-z", "noseparate-code"]);
        let profile = moved_to(&addresses(&one, "one"), &one);
        let intact = fs::read(&one).unwrap();
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut whole, mut warned) = (0, 0);
        for _ in 0..1000 {
            let mut bytes = intact.clone();
            for _ in 0..rng.usize(1..30) {
                bytes[rng.usize(..intact.len())] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
            }
            fs::write(&one, bytes).unwrap();
            let profile = symbolized(profile.clone());
            assert_eq!(profile.total("events"), Some(1));
            whole += usize::from(frames_in(&profile, "libone.so") == full_frames("one"));
            warned += usize::from(!profile.warnings().is_empty());
        }
        assert!(whole > 50 && warned > 50, "{whole} whole and {warned} with a warning");
    });
}
