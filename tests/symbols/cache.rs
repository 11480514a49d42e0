//! What a running recorder remembers from one lookup for the next, and when it must forget.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::time::Duration;

use stack_recorder::profile::Mapping;
use stack_recorder::{Profile, StackRecorder};
use tempfile::tempdir;

use crate::library::{Library, addresses, build, full_frames, symbolized};
use crate::support::isolated;
use crate::{EVENTS, frames_in, mapping, start};

/// Nothing is remembered of a file that has only just been written.
fn let_files_settle() {
    std::thread::sleep(Duration::from_millis(50));
}

/// Whether any thread opens or reads `path` during `work`.
fn is_read(path: &Path, work: impl FnOnce()) -> bool {
    let path = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: the descriptor is new, and the path is a C string.
    let mut events = unsafe {
        let events = libc::inotify_init1(libc::IN_NONBLOCK);
        assert!(
            libc::inotify_add_watch(events, path.as_ptr(), libc::IN_OPEN | libc::IN_ACCESS) > 0
        );
        File::from_raw_fd(events)
    };
    work();
    events.read(&mut [0; 4096]).is_ok()
}

/// A profile with a sample at each of these offsets in the mapping.
fn profile_at(mapping: &Mapping, offsets: impl IntoIterator<Item = u64>) -> Profile {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("events", [("events", "count")]).unwrap();
    let id = builder.add_mapping(mapping.clone());
    for offset in offsets {
        let stack = [builder.add_location(Some(id), mapping.start + offset, &[])];
        builder.add_sample(kind, &[1], &stack, &[]).unwrap();
    }
    builder.build()
}

/// The profile's addresses in this file, as if another process had loaded it `shift` bytes higher.
fn moved(profile: &Profile, file_name: &str, shift: u64) -> Profile {
    let old = mapping(profile, file_name);
    let code = old.start + shift..old.limit + shift;
    let inside = profile.locations().filter(|at| at.mapping() == Some(old));
    let new = Mapping::new(&old.path, code, old.file_offset, &old.build_id);
    profile_at(&new, inside.map(|at| at.address() - old.start))
}

#[test]
fn known_addresses_are_named_without_their_file_until_the_last_stop() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let path = build(folder.path(), "one", &[]);
        let library = Library::load(&path);
        let_files_settle();
        let take = |recorder: &StackRecorder| {
            library.call("one");
            is_read(&path, || {
                assert_eq!(frames_in(&recorder.take().unwrap(), "libone.so"), full_frames("one"));
            })
        };
        let first = start();
        assert_eq!([take(&first), take(&first)], [true, false]);
        let second = start();
        drop(first);
        assert!(!take(&second), "recorders share the names");
        drop(second);
        assert!(take(&start()), "the names are kept after the last stop");
    });
}

#[test]
fn a_build_that_is_loaded_elsewhere_has_the_same_names() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let path = build(folder.path(), "one", &[]);
        let (profile, _recorder) = (addresses(&path, "one"), start());
        let_files_settle();
        for shift in [0, 0x1000, 0x7000_0000] {
            let was_read = is_read(&path, || {
                let named = symbolized(moved(&profile, "libone.so", shift));
                assert_eq!(frames_in(&named, "libone.so"), full_frames("one"));
            });
            assert_eq!(was_read, shift == 0);
        }
    });
}

#[test]
fn a_file_that_is_rewritten_is_read_again_even_under_the_same_build_id() {
    isolated(|| {
        for flag in ["-Wl,--build-id=none", "-Wl,--build-id=0x0123456789abcdef"] {
            let folder = tempdir().unwrap();
            let [old, new] = ["old", "new"].map(|prefix| build(folder.path(), prefix, &[flag]));
            let profile = moved(&addresses(&old, "old"), "libold.so", 0x7000_0000);
            let (frames, _recorder) =
                (|| frames_in(&symbolized(profile.clone()), "libold.so"), start());
            let_files_settle();
            assert_eq!(frames(), full_frames("old"), "{flag}");
            fs::copy(new, old).unwrap();
            assert_eq!(frames(), full_frames("new"), "{flag}");
        }
    });
}

#[test]
fn debug_information_that_appears_later_is_used() {
    isolated(|| {
        let folder = tempdir().unwrap();
        let path = build(folder.path(), "one", &["-gsplit-dwarf"]);
        let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let split = files.into_iter().find(|it| it.extension() == Some("dwo".as_ref())).unwrap();
        fs::rename(&split, folder.path().join("away")).unwrap();
        let (profile, _recorder) = (addresses(&path, "one"), start());
        let profile = moved(&profile, "libone.so", 0);
        let frames = || frames_in(&symbolized(profile.clone()), "libone.so");
        let_files_settle();
        assert_eq!(frames().len(), 2, "the inlined call is unknown");
        fs::rename(folder.path().join("away"), &split).unwrap();
        assert_eq!(frames(), full_frames("one"));
    });
}

/// Where the system has the C library's debug file, that is compressed.
#[test]
fn addresses_that_come_a_few_at_a_time_get_the_names_of_one_whole_lookup() {
    let lines = |profile: Profile| {
        let profile = symbolized(profile);
        // A set, because trimming our own frames from a leaf adds a location after the others.
        BTreeSet::from_iter(profile.locations().map(|at| {
            let lines = at.lines().map(|it| format!("{} {}:{}", it.system_name, it.file, it.line));
            (at.address(), Vec::from_iter(lines))
        }))
    };
    isolated(|| {
        let deep = || StackRecorder::builder().register(&EVENTS).symbolize(false).start().unwrap();
        let recorder = deep();
        EVENTS.record([1]);
        for mapping in recorder.stop().unwrap().mappings() {
            let step = (mapping.limit - mapping.start) / 100;
            let offsets = |round: u64| (0..20).map(move |index| (5 * index + round) * step + 7);
            let whole = lines(profile_at(mapping, (0..5).flat_map(offsets)));
            let _recorder = deep();
            let in_parts = (0..5).flat_map(|round| lines(profile_at(mapping, offsets(round))));
            assert_eq!(BTreeSet::from_iter(in_parts), whole, "{}", mapping.path);
        }
    });
}
