//! Libraries whose files are deleted, replaced or oddly named, for a process without privileges.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;

use stack_recorder::Profile;
use stack_recorder::expert::{save_deleted_files, symbolize_from_saved_files};
use tempfile::tempdir;

use crate::library::{Library, build, full_frames, symbolized};
use crate::support::isolated;
use crate::{assert_warns, frames_in, mapping, shallow, start};

const BUILD_IDS: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];

/// Runs a test in a child that cannot follow the links in `/proc/self/map_files`, even as root.
fn without_privileges(test: impl FnOnce()) {
    isolated(|| {
        const VERSION_3: u32 = 0x2008_0522;
        // SAFETY: this version has a header of two words, and reads two sets of three.
        let outcome = unsafe { libc::syscall(libc::SYS_capset, &mut [VERSION_3, 0], &[0_u32; 6]) };
        assert_eq!(outcome, 0);
        test();
    });
}

#[test]
fn a_library_replaced_while_a_recorder_runs_keeps_all_its_names() {
    without_privileges(|| {
        for flag in BUILD_IDS {
            let folder = tempdir().unwrap();
            let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let library = Library::load(&old);
            let recorder = start();
            fs::rename(new, old).unwrap();
            library.call("old");
            drop(library);
            let profile = recorder.stop().unwrap();
            assert_eq!(frames_in(&profile, "libold.so"), full_frames("old"), "{flag}");
            assert_eq!(profile.warnings(), [""; 0]);
        }
    });
}

#[test]
fn a_library_that_was_gone_before_it_could_be_opened_names_its_exports() {
    without_privileges(|| {
        for flag in BUILD_IDS.into_iter().chain(["-Wl,--hash-style=sysv"]) {
            let folder = tempdir().unwrap();
            let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let library = Library::load(&old);
            fs::rename(new, old).unwrap();
            let recorder = start();
            library.call("old");
            drop(library);
            let profile = recorder.stop().unwrap();
            assert_eq!(frames_in(&profile, "libold.so"), ["?", "old_entry"], "{flag}");
            assert_warns(&profile, &["libold.so", "lacks function names"]);
        }
    });
}

#[test]
fn a_library_from_a_memfd_has_all_its_names() {
    without_privileges(|| {
        for flag in BUILD_IDS {
            let folder = tempdir().unwrap();
            // SAFETY: the name is a C string, and the new descriptor is nobody else's.
            let mut memfd = unsafe { File::from_raw_fd(libc::memfd_create(c"one".as_ptr(), 0)) };
            memfd.write_all(&fs::read(build(folder.path(), "one", &[flag])).unwrap()).unwrap();
            drop(folder);
            let recorder = start();
            let library = Library::load(format!("/proc/self/fd/{}", memfd.as_raw_fd()).as_ref());
            library.call("one");
            let profile = recorder.stop().unwrap();
            assert_eq!(frames_in(&profile, "memfd:one"), full_frames("one"), "{flag}");
        }
    });
}

#[test]
fn a_plugin_that_is_loaded_run_unloaded_and_deleted_at_once_is_named() {
    without_privileges(|| {
        let folder = tempdir().unwrap();
        let path = build(folder.path(), "one", &[]);
        let recorder = start();
        Library::load(&path).call("one");
        drop(folder);
        // Its private function has a name too, if the file happened to be opened in time.
        let frames = frames_in(&recorder.stop().unwrap(), "libone.so");
        assert!(frames == ["?", "one_entry"] || frames == full_frames("one"), "{frames:?}");
    });
}

#[test]
fn only_files_that_are_gone_are_saved_for_another_process() {
    without_privileges(|| {
        for flag in BUILD_IDS {
            let (folder, saved) = (tempdir().unwrap(), tempdir().unwrap());
            let [one, two] = ["one", "two"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let libraries = [Library::load(&one), Library::load(&two)];
            let recorder = shallow().symbolize(false).start().unwrap();
            libraries[0].call("one");
            libraries[1].call("two");
            fs::remove_file(one).unwrap();
            save_deleted_files(saved.path());

            let mut profile = recorder.stop().unwrap();
            symbolize_from_saved_files(&mut profile, saved.path());
            assert_eq!(frames_in(&profile, "libone.so"), full_frames("one"), "{flag}");
            assert_eq!(frames_in(&profile, "libtwo.so"), ["?", "?"], "{flag}");
        }
    });
}

#[test]
fn any_bytes_in_a_path_come_back_from_a_pprof_file_and_a_trace() {
    without_privileges(|| {
        let names: [&[u8]; 5] =
            [b"a b", b"a\nb", b"x (deleted)", b"caf\xe9", "\u{FFFD}E9".as_bytes()];
        for (name, flag) in names.into_iter().flat_map(|name| BUILD_IDS.map(|flag| (name, flag))) {
            let (folder, name) = (tempdir().unwrap(), OsStr::from_bytes(name));
            let path = folder.path().canonicalize().unwrap().join(name);
            // Before glibc 2.35, a copy of the last library would be taken for it.
            let unique = &format!("-Wl,-soname,{}", folder.path().display());
            fs::rename(build(folder.path(), "one", &[flag, unique]), &path).unwrap();
            let [pprof, trace] = ["p.pb.gz", "p.pftrace"].map(|file| folder.path().join(file));
            let recorder = shallow().symbolize(false).trace_file(&trace).start().unwrap();
            Library::load(&path).call("one");
            recorder.stop().unwrap().write_pprof(&pprof).unwrap();

            for file in [pprof, trace] {
                let profile = symbolized(Profile::read(&file).unwrap());
                let found = profile.mappings().iter().find(|mapping| mapping.file() == path);
                let file_name =
                    found.unwrap_or_else(|| panic!("no {name:?} in {file:?}")).file_name();
                assert_eq!(frames_in(&profile, file_name), full_frames("one"), "{name:?} {flag}");
                assert!(mapping(&profile, file_name).has_line_numbers);
            }
        }
    });
}
