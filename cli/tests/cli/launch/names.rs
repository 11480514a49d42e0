//! Names for code whose file is brief, deleted or oddly named. They are looked up after the command
//! has ended.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use stack_recorder::Profile;

use super::{MEBIBYTE, folder, sum};
use crate::Folder;

fn built(flags: &[&str]) -> Folder {
    let folder = folder();
    folder.compile("plugin.c", "plugin.so", &[&["-shared", "-fPIC"], flags].concat());
    folder.compile("plugin_host.c", "host", &[&["-ldl"], flags].concat());
    folder
}

fn record(folder: &Folder, fate: &str) -> Profile {
    let outcome = folder.record(&["--kinds", "heap"], &["./host", fate]);
    assert!(outcome.status.success(), "{}", folder.read("errors"));
    folder.profile()
}

/// Each of these functions has left one block, with a stack that reaches `main`.
#[track_caller]
fn assert_named(profile: &Profile, functions: &[&str]) {
    for function in functions {
        let bytes = sum(profile, "inuse_space", |sample| {
            let mut names = sample.frames().map(|frame| frame.name());
            names.next().is_some_and(|leaf| leaf == *function) && names.any(|name| name == "main")
        });
        assert_eq!(bytes / MEBIBYTE, 32, "{function}\n{profile}");
    }
}

const ALL: [&str; 4] = ["plugin_constructor", "plugin_exported", "plugin_private", "host_private"];

#[test]
fn a_plugin_that_is_unloaded_at_once_has_whole_stacks_from_its_constructor_on() {
    assert_named(&record(&built(&[]), "brief"), &ALL);
}

#[test]
fn plugins_that_are_unlinked_or_come_from_a_memfd_are_symbolized() {
    assert_named(&record(&built(&[]), "unlinked"), &["plugin_exported"]);
    assert_named(&record(&built(&[]), "memfd"), &ALL);
}

#[test]
fn a_program_that_is_replaced_while_it_runs_is_symbolized() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        assert_named(&record(&built(&[flag]), "replaced"), &["host_private"]);
    }
}

#[test]
fn a_program_whose_path_is_not_utf8_is_symbolized() {
    let folder = built(&[]);
    let odd = folder.0.path().join(OsStr::from_bytes(b"caf\xe9\n (deleted)"));
    fs::rename(folder.path("host"), &odd).unwrap();
    symlink(&odd, folder.path("host")).unwrap();
    assert_named(&record(&folder, "brief"), &ALL);
}
