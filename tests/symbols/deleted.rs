//! Libraries whose files are deleted, replaced or oddly named, for a process without privileges.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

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

#[test]
fn a_rebuilt_plugin_without_a_build_id_is_never_named_from_the_other_build() {
    without_privileges(|| {
        let (folder, saved) = (tempdir().unwrap(), tempdir().unwrap());
        let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[BUILD_IDS[1]]));
        let library = Library::load(&old);
        let recorder = shallow().symbolize(false).start().unwrap();
        library.call("old");
        drop(library);
        fs::rename(new, &old).unwrap();
        Library::load(&old).call("new");
        save_deleted_files(saved.path());

        let mut profile = recorder.stop().unwrap();
        symbolize_from_saved_files(&mut profile, saved.path());
        let mut frames = frames_in(&profile, "libold.so");
        if frames.iter().all(|frame| frame == "?") {
            assert_warns(&profile, &["libold.so", "took turns"]);
            assert!(mapping(&profile, "libold.so").has_functions, "it is left to be guessed");
        } else {
            // The second build came to another address, and is still in place.
            frames.retain(|frame| frame != "?");
            assert_eq!(frames, full_frames("old"));
            assert_eq!(frames_in(&profile, "libold.so").len(), frames.len() + 2);
        }
    });
}

#[test]
fn builds_that_differ_only_in_a_private_name_and_share_a_path_get_no_names() {
    without_privileges(|| {
        let [first, second, saved] = [(); 3].map(|()| tempdir().unwrap());
        let [old, new] = [(&first, "aaa"), (&second, "bbb")].map(|(folder, private)| {
            build(folder.path(), "one", &[&format!("-Done_hidden={private}"), "-g0", BUILD_IDS[1]])
        });
        let library = Library::load(&old);
        let recorder = shallow().symbolize(false).start().unwrap();
        library.call("one");
        drop(library);
        fs::rename(new, &old).unwrap();
        Library::load(&old).call("one");
        save_deleted_files(saved.path());

        let mut elsewhere = recorder.snapshot().unwrap();
        let here = symbolized(elsewhere.clone());
        symbolize_from_saved_files(&mut elsewhere, saved.path());
        for profile in [here, elsewhere] {
            let frames = frames_in(&profile, "libone.so");
            // If the second build came to another address, it has frames and names of its own.
            let is_apart = frames.len() == 4;
            assert!(is_apart || frames == ["?", "?"], "{frames:?}");
            assert_warns(&profile, &["libone.so", "took turns"]);
        }
    });
}

#[test]
fn libraries_whose_first_pages_are_alike_keep_their_own_exports() {
    without_privileges(|| {
        let folder = tempdir().unwrap();
        // So many symbols push the table of names out of the first page.
        let padding: String = (0..300).map(|n| format!("int padding{n};\n")).collect();
        fs::write(folder.path().join("padding.h"), padding).unwrap();
        let one = build(folder.path(), "one", &[BUILD_IDS[1], "-s", "-include", "padding.h"]);
        let mut bytes = fs::read(&one).unwrap();
        let name = bytes.windows(9).position(|it| it == b"one_entry").unwrap();
        assert!(name >= 4096, "the name is in the first page, at {name}");
        bytes[name..name + 3].copy_from_slice(b"two");
        let two = folder.path().join("libtwo.so");
        fs::write(&two, bytes).unwrap();

        let (_seen_first, library) = (Library::load(&two), Library::load(&one));
        drop(folder);
        let recorder = start();
        library.call("one");
        assert_eq!(frames_in(&recorder.stop().unwrap(), "libone.so"), ["?", "one_entry"]);
    });
}

/// Waits until the process's threads have this many files open at or under `path`.
#[track_caller]
fn wait_for_open_files(path: &Path, expected: usize) {
    let (path, deadline) = (path.canonicalize().unwrap(), Instant::now() + Duration::from_secs(20));
    loop {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let links = threads.flat_map(|it| fs::read_dir(it.path().join("fd"))).flatten().flatten();
        let files = links.flat_map(|link| fs::read_link(link.path()));
        let open: HashSet<_> = files.filter(|file| file.starts_with(&path)).collect();
        if open.len() == expected {
            return;
        }
        assert!(Instant::now() < deadline, "expected {expected} files, but found {open:#?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Loads copies of a library that has no build ID, so that each counts as a file of its own.
fn load_copies(folder: &Path, count: usize) -> Vec<Library> {
    let original = build(folder, "many", &[BUILD_IDS[1]]);
    let load = |n| {
        let copy = folder.join(format!("{n}.so"));
        fs::copy(&original, &copy).unwrap();
        Library::load(&copy)
    };
    (0..count).map(load).collect()
}

#[test]
fn the_files_of_unloaded_libraries_are_closed_except_sixteen_that_have_samples() {
    without_privileges(|| {
        let [sampled, idle] = [(); 2].map(|()| tempdir().unwrap());
        let libraries = [load_copies(sampled.path(), 30), load_copies(idle.path(), 3)];
        let _recorder = shallow().symbolize(false).start().unwrap();
        libraries[0].iter().for_each(|library| library.call("many"));
        wait_for_open_files(sampled.path(), 30);
        drop(libraries);
        wait_for_open_files(sampled.path(), 16);
        wait_for_open_files(idle.path(), 0);
    });
}

#[test]
fn a_library_that_is_loaded_again_has_its_file_kept() {
    without_privileges(|| {
        let [folder, others] = [(); 2].map(|()| tempdir().unwrap());
        let path = build(folder.path(), "one", &[]);
        crate::library::addresses(&path, "one");

        // It comes back at the same address, under a recorder that has never seen it loaded.
        let recorder = start();
        let library = Library::load(&path);
        wait_for_open_files(&path, 1);

        // It comes back at another address, and then many other libraries are unloaded.
        drop(library);
        let copies = load_copies(others.path(), 20);
        let library = Library::load(&path);
        copies.iter().for_each(|copy| copy.call("many"));
        wait_for_open_files(others.path(), 20);
        drop(copies);
        wait_for_open_files(others.path(), 16);
        fs::remove_file(&path).unwrap();
        library.call("one");
        assert_eq!(frames_in(&recorder.stop().unwrap(), "libone.so"), full_frames("one"));
    });
}
