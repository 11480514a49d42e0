//! The forms that compilers and linkers give debug info, and what they leave of dropped code.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use crate::library::{addresses, build, full_frames, symbolized};
use crate::support::{isolated, run};
use crate::{assert_warns, fixture, frames_in};

#[track_caller]
fn assert_frames(library: &Path, expected: &[String], case: &str) {
    let profile = symbolized(addresses(library, "one"));
    assert_eq!(frames_in(&profile, "libone.so"), expected, "{case}");
    assert_eq!(profile.warnings(), [""; 0], "{case}");
}

/// Each item of `builds` is a list of flags for the compiler.
fn assert_full_frames_from(builds: &[&str]) {
    for flags in builds {
        let folder = tempdir().unwrap();
        let library = build(folder.path(), "one", &flags.split(' ').collect::<Vec<_>>());
        assert_frames(&library, &full_frames("one"), flags);
    }
}

/// Links dropped code before the live code, in the same unit, and beside code without DWARF.
fn assert_dropped_code_is_ignored(flags: &str) {
    let dropped = fixture("dropped.c");
    let dropped = dropped.to_str().unwrap();
    let gc = ["-ffunction-sections", "-Wl,--gc-sections"].into_iter().chain(flags.split(' '));
    let gc: Vec<_> = gc.collect();
    let folder = tempdir().unwrap();
    let build_with = |more: &[&str]| build(folder.path(), "one", &[&gc, more].concat());

    run(Command::new("cc")
        .current_dir(&folder)
        .args(["-c", "-fPIC", "-O2", "-g", dropped])
        .args(&gc));
    assert_frames(&build_with(&["dropped.o"]), &full_frames("one"), &format!("{flags}, apart"));
    let together = build_with(&["-include", dropped]);
    assert_frames(&together, &full_frames("one"), &format!("{flags}, in one unit"));
    let bare = ["one_hidden", "one_entry"].map(String::from);
    assert_frames(&build_with(&["-g0", "dropped.o"]), &bare, &format!("{flags}, without DWARF"));
}

#[test]
fn the_dwarf_of_dropped_functions_names_no_live_code() {
    isolated(|| ["-gdwarf-4", "-gdwarf-5"].into_iter().for_each(assert_dropped_code_is_ignored));
}

#[test]
#[ignore = "needs gold and lld"]
fn each_linker_s_tombstones_are_recognized() {
    isolated(|| {
        for flags in [
            "-fuse-ld=gold -gdwarf-4",
            "-fuse-ld=gold -gdwarf-5",
            "-fuse-ld=gold -gsplit-dwarf",
            "-fuse-ld=lld -gdwarf-4",
            "-fuse-ld=lld -gdwarf-5",
            "-fuse-ld=lld -Wl,-z,dead-reloc-in-nonalloc=.debug_*=0xffffffffffffffff",
        ] {
            assert_dropped_code_is_ignored(flags);
        }
    });
}

#[test]
fn each_version_of_dwarf_is_read() {
    isolated(|| assert_full_frames_from(&["-gdwarf-2", "-gdwarf-3", "-gdwarf-4 -gsplit-dwarf"]));
}

#[test]
fn sections_that_are_compressed_in_gnu_s_older_way_are_read() {
    isolated(|| assert_full_frames_from(&["-Wl,--compress-debug-sections=zlib-gnu"]));
}

#[test]
#[ignore = "needs gcc 11 and binutils 2.40"]
fn the_rarer_forms_of_gcc_and_binutils_are_read() {
    isolated(|| {
        assert_full_frames_from(&[
            "-gdwarf64",
            "-g1",
            "-g3",
            "-flto",
            "-gno-as-loc-support",
            "-gdwarf-4 -fdebug-types-section",
            "-gdwarf-5 -fdebug-types-section -gsplit-dwarf -include stdio.h -fno-eliminate-unused-debug-types",
            "-gz=zlib-gnu -gsplit-dwarf",
            "-gz=zlib -gsplit-dwarf",
            "-Wl,--compress-debug-sections=zlib-gabi",
            "-Wl,--compress-debug-sections=zstd",
        ]);
    });
}

#[test]
fn split_dwarf_is_found_after_its_folder_has_moved() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let [before, after] = ["before", "after"].map(|name| folder.path().join(name));
        fs::create_dir(&before).unwrap();
        build(&before, "one", &["-gsplit-dwarf"]);
        fs::rename(before, &after).unwrap();
        assert_frames(&after.join("libone.so"), &full_frames("one"), "moved");
    });
}

#[test]
#[ignore = "needs dwz 0.14"]
fn dwarf_that_was_shared_in_the_standard_way_is_found() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let library = build(folder.path(), "one", &["-gdwarf-5"]);
        fs::copy(&library, folder.path().join("twin.so")).unwrap();
        let arguments = ["--dwarf-5", "-m", "common", "libone.so", "twin.so"];
        run(Command::new("dwz").current_dir(&folder).args(arguments));
        assert!(folder.path().join("common").exists());
        assert_frames(&library, &full_frames("one"), "dwz");
    });
}

#[test]
#[ignore = "needs nm, objcopy, strip and xz"]
fn the_compressed_symbols_in_a_stripped_file_are_read() {
    // The steps of Fedora's packaging: keep the functions that are not exported, and link to a debug
    // file that is not installed. Newer releases compress in blocks.
    const STEPS: &str = r#"
        objcopy --only-keep-debug libone.so libone.debug
        nm -D libone.so --format=posix --defined-only | cut -d' ' -f1 | sort >exported
        nm libone.debug --format=posix --defined-only | grep '^[^ ]* [TtD] ' | cut -d' ' -f1 | sort >all
        comm -13 exported all >kept
        objcopy -S --remove-section .gdb_index --remove-section .comment --keep-symbols=kept libone.debug mini
        xz $0 mini
        strip libone.so
        objcopy --add-gnu-debuglink=libone.debug --add-section .gnu_debugdata=mini.xz libone.so
        mv libone.debug away"#;
    isolated(|| {
        for xz_flags in ["-6", "--threads=2 --block-size=1024"] {
            let folder = tempdir().unwrap();
            let library = build(folder.path(), "one", &[]);
            run(Command::new("sh").current_dir(&folder).args(["-ec", STEPS, xz_flags]));
            assert_frames(&library, &["one_hidden", "one_entry"].map(String::from), xz_flags);
            fs::rename(folder.path().join("away"), folder.path().join("libone.debug")).unwrap();
            assert_frames(&library, &full_frames("one"), "with the debug file");
        }
    });
}

#[test]
#[cfg(target_pointer_width = "64")]
fn section_headers_that_point_at_the_same_bytes_are_refused() {
    const HEADER: usize = 64;
    const COUNT_FIELD: std::ops::Range<usize> = 60..62;
    isolated(|| {
        let folder = tempdir().unwrap();
        let library = build(folder.path(), "one", &[]);
        // The section headers end the file. Each is listed a second time.
        let mut bytes = fs::read(&library).unwrap();
        let count = u16::from_ne_bytes(bytes[COUNT_FIELD].try_into().unwrap());
        bytes.extend_from_within(bytes.len() - usize::from(count) * HEADER..);
        bytes[COUNT_FIELD].copy_from_slice(&(2 * count).to_ne_bytes());
        fs::write(&library, bytes).unwrap();

        let profile = symbolized(addresses(&library, "one"));
        assert_eq!(frames_in(&profile, "libone.so"), ["one_hidden", "one_entry"]);
        assert_warns(&profile, &["libone.so", "overlap"]);
    });
}
