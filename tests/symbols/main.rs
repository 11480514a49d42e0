//! Names, files and lines of real programs and libraries, through the real recorder.
#![cfg(target_os = "linux")]

mod cache;
#[cfg(not(stack_recorder_portable))]
mod deleted;
mod elsewhere;
mod formats;
mod go;
mod hooks;
mod libraries;
mod library;
mod process;
mod programs;
mod stripped;
#[path = "../support/mod.rs"]
mod support;
mod tasks;

use std::path::{Path, PathBuf};
use std::process::Command;

use stack_recorder::profile::Mapping;
use stack_recorder::{Builder, Kind, Profile, StackRecorder, Unit};

static EVENTS: Kind<1> = Kind::new("events", [("events", Unit::Count)]);

/// Short stacks do not reach the C library, whose debug file takes long to decompress.
fn shallow() -> Builder {
    StackRecorder::builder().register(&EVENTS).max_depth(5)
}

fn start() -> StackRecorder {
    shallow().start().unwrap()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/symbols/fixtures").join(name)
}

/// `FILE:LINE` of the line in a fixture that ends in the comment `in FUNCTION`.
fn place(file: &str, function: &str) -> String {
    let (text, comment) =
        (std::fs::read_to_string(fixture(file)).unwrap(), format!("// in {function}"));
    let line = text.lines().position(|line| line.ends_with(&comment)).unwrap() + 1;
    format!("{}:{line}", fixture(file).display())
}

/// The frames that lie in the file of this name, sample by sample and leaf first, each as
/// `FUNCTION FILE:LINE inlined` without the parts that do not apply. An unnamed one is `?`.
fn frames_in(profile: &Profile, file_name: &str) -> Vec<String> {
    let frames = profile.samples().flat_map(|sample| sample.frames());
    frames
        .filter(|frame| frame.location().mapping().is_some_and(|m| m.file_name() == file_name))
        .map(|frame| {
            let source = frame.source();
            let mut text =
                if source.function.is_empty() { "?" } else { source.function }.to_owned();
            if source.line > 0 {
                text += &format!(" {}:{}", source.file, source.line);
            }
            text + if frame.is_inlined() { " inlined" } else { "" }
        })
        .collect()
}

fn mapping<'a>(profile: &'a Profile, file_name: &str) -> &'a Mapping {
    let found = profile.mappings().iter().find(|mapping| mapping.file_name() == file_name);
    found.unwrap_or_else(|| panic!("no {file_name} in {:#?}", profile.mappings()))
}

#[track_caller]
fn assert_warns(profile: &Profile, words: &[&str]) {
    let has_all = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(profile.warnings().iter().any(has_all), "no {words:?} in {:#?}", profile.warnings());
}

/// Strips `binary`, and leaves what was removed in the file `debug`.
fn split(binary: &Path, debug: &Path) {
    support::run(Command::new("objcopy").arg("--only-keep-debug").args([binary, debug]));
    support::run(Command::new("strip").arg(binary));
}
