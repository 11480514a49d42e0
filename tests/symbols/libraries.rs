//! C and C++ libraries on this machine: built in many ways, unloaded, replaced and stripped.

use std::fs;
use std::process::Command;

use tempfile::tempdir;

use crate::library::{Library, addresses, build, full_frames, symbolized};
use crate::support::{isolated, run};
use crate::{assert_warns, fixture, frames_in, mapping, place, split, start};

#[test]
fn c_frames_have_files_lines_and_inlined_calls() {
    isolated(|| {
        for flag in ["-gdwarf-4", "-gdwarf-5", "-gz", "-gsplit-dwarf", "-Wl,--build-id=none"] {
            let folder = tempdir().unwrap();
            let library = Library::load(&build(folder.path(), "one", &[flag]));
            let recorder = start();
            library.call("one");
            let profile = recorder.stop().unwrap();
            assert_eq!(frames_in(&profile, "libone.so"), full_frames("one"), "{flag}");
            let mapping = mapping(&profile, "libone.so");
            assert!(mapping.has_functions && mapping.has_line_numbers && mapping.has_inline_frames);
            assert_eq!(profile.warnings(), [""; 0]);
        }
    });
}

#[test]
fn a_symbol_table_alone_gives_names_and_claims_no_lines() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let profile = symbolized(addresses(&build(folder.path(), "one", &["-g0"]), "one"));
        assert_eq!(frames_in(&profile, "libone.so"), ["one_hidden", "one_entry"]);
        let mapping = mapping(&profile, "libone.so");
        assert!(mapping.has_functions && !mapping.has_filenames && !mapping.has_line_numbers);
    });
}

#[test]
#[ignore = "needs g++"]
fn cpp_names_are_demangled() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let path = folder.path().join("libcpp.so");
        let flags = ["-shared", "-fPIC", "-O3", "-g", "-Wl,--build-id", "-o"];
        run(Command::new("g++").args(flags).args([&path, &fixture("library.cpp")]));
        let frames = frames_in(&symbolized(addresses(&path, "cpp")), "libcpp.so");
        assert_eq!(
            frames[0],
            format!("shop::Cart<int>::add {} inlined", place("library.cpp", "add"))
        );
        assert!(frames[1].starts_with("shop::checkout /"), "{frames:#?}");
    });
}

#[test]
fn libraries_that_took_turns_at_one_address_keep_their_own_names() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let paths = ["one", "two"].map(|prefix| (prefix, build(folder.path(), prefix, &[])));
        let recorder = start();
        for (prefix, path) in &paths {
            let library = Library::load(path);
            library.call(prefix);
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(frames_in(&profile, "libone.so"), full_frames("one"));
        assert_eq!(frames_in(&profile, "libtwo.so"), full_frames("two"));
    });
}

#[test]
#[ignore = "needs glibc 2.35"]
fn libraries_that_differ_only_in_private_names_and_paths_are_told_apart() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let builds = ["aaa", "bbb"].map(|private| {
            let flags = [&format!("-Done_hidden={private}"), "-g0", "-Wl,--build-id=none"];
            let path = folder.path().join(private);
            fs::rename(build(folder.path(), "one", &flags), &path).unwrap();
            (private, path)
        });
        let recorder = start();
        builds.iter().cycle().take(4).for_each(|(_, path)| Library::load(path).call("one"));
        let profile = recorder.stop().unwrap();
        for (private, _) in builds {
            assert_eq!(frames_in(&profile, private), [private, "one_entry"]);
        }
    });
}

#[test]
fn a_library_replaced_while_loaded_never_gets_the_new_names() {
    isolated(|| {
        for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
            let folder = tempdir().unwrap();
            let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let _loaded = Library::load(&old);
            let profile = addresses(&old, "old");
            fs::rename(new, old).unwrap();

            let profile = symbolized(profile);
            let any_mapping =
                fs::read_dir("/proc/self/map_files").unwrap().next().unwrap().unwrap();
            if fs::File::open(any_mapping.path()).is_ok() {
                assert_eq!(frames_in(&profile, "libold.so"), full_frames("old"), "{flag}");
            } else {
                assert_eq!(frames_in(&profile, "libold.so"), ["?", "old_entry"], "{flag}");
                assert_warns(&profile, &["libold.so", "lacks function names"]);
            }
        }
    });
}

#[test]
fn a_library_unloaded_and_then_replaced_or_deleted_names_only_its_exports() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[]));
        let profile = addresses(&old, "old");
        let check = |reason| {
            let profile = symbolized(profile.clone());
            assert_eq!(frames_in(&profile, "libold.so"), ["?", "old_entry"]);
            assert!(!mapping(&profile, "libold.so").has_functions);
            assert_warns(
                &profile,
                &["libold.so", &mapping(&profile, "libold.so").build_id, reason],
            );
        };
        fs::rename(new, &old).unwrap();
        check("another build");
        fs::remove_file(&old).unwrap();
        check("missing");
    });
}

#[test]
fn a_stripped_library_names_its_exports_and_nothing_near_them() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let profile = symbolized(addresses(&build(folder.path(), "one", &["-s"]), "one"));
        assert_eq!(frames_in(&profile, "libone.so"), ["?", "one_entry"]);
        assert!(!mapping(&profile, "libone.so").has_functions);
    });
}

#[test]
#[ignore = "needs strip and objcopy"]
fn a_debug_link_is_followed_unless_it_is_stale() {
    isolated(|| {
        for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
            let folder = tempdir().unwrap();
            let [one, two] = ["one", "two"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let debug = folder.path().join("one.debug");
            split(&one, &debug);
            run(Command::new("objcopy").arg("--add-gnu-debuglink").args([&debug, &one]));
            let profile = addresses(&one, "one");
            let frames = || frames_in(&symbolized(profile.clone()), "libone.so");
            assert_eq!(frames(), full_frames("one"), "{flag}");

            split(&two, &folder.path().join("two.debug"));
            fs::create_dir(folder.path().join(".debug")).unwrap();
            fs::rename(&debug, folder.path().join(".debug/one.debug")).unwrap();
            fs::rename(folder.path().join("two.debug"), &debug).unwrap();
            assert_eq!(frames(), full_frames("one"), "{flag}");
            fs::remove_dir_all(folder.path().join(".debug")).unwrap();
            assert_eq!(frames(), ["?", "one_entry"], "{flag}");
        }
    });
}

#[test]
#[ignore = "needs dwp and dwz"]
fn dwarf_that_was_packed_or_shared_is_found() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let packed = build(folder.path(), "packed", &["-gdwarf-4", "-gsplit-dwarf"]);
        run(Command::new("dwp").current_dir(&folder).arg("-e").arg(&packed));
        fs::remove_file(folder.path().join("libpacked.so-library.dwo")).unwrap();
        assert_eq!(
            frames_in(&symbolized(addresses(&packed, "packed")), "libpacked.so"),
            full_frames("packed")
        );

        let shared = build(folder.path(), "shared", &[]);
        fs::copy(&shared, folder.path().join("twin.so")).unwrap();
        run(Command::new("dwz").current_dir(&folder).args([
            "-m",
            "common",
            "libshared.so",
            "twin.so",
        ]));
        assert!(folder.path().join("common").exists());
        assert_eq!(
            frames_in(&symbolized(addresses(&shared, "shared")), "libshared.so"),
            full_frames("shared")
        );
    });
}
