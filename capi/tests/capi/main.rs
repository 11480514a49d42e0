//! The C API as C and C++ programs use it, once it is installed.
#![cfg(target_os = "linux")]

#[path = "../../../tests/support/mod.rs"]
mod support;

#[allow(unused, reason = "only its guard against panics is tested from Rust")]
#[path = "../../src/status.rs"]
mod status;

mod api;
mod examples;
mod header;
mod no_hooks;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use stack_recorder::Profile;
use support::run;

const CAPI: &str = env!("CARGO_MANIFEST_DIR");
const HEADER: &str = include_str!("../../include/stack_recorder.h");
const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"];

/// Where the libraries that Cargo built for these tests are installed.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("capi-prefix");
    let built = std::env::current_exe().unwrap().with_file_name("");
    let _ = std::fs::remove_dir_all(&prefix);
    run(Command::new(format!("{CAPI}/install"))
        .arg("--prefix")
        .arg(&prefix)
        .arg("--from")
        .arg(built));
    prefix
});

/// A compiled program, in a folder of its own.
struct Program(tempfile::TempDir);

impl Program {
    /// Links with the shared library.
    fn new(source: &str, flags: &[&str]) -> Self {
        let [include, lib] = ["include", "lib"].map(|name| PREFIX.join(name).display().to_string());
        let linking = ["-I", &include, "-L", &lib, "-lstack_recorder", "-pthread"];
        Self::with_only(source, &[flags, &linking].concat())
    }

    fn of_text(code: &str, flags: &[&str]) -> Self {
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, code).unwrap();
        Self::new(file.path().to_str().unwrap(), flags)
    }

    fn with_only(source: &str, flags: &[&str]) -> Self {
        let program = Self(tempfile::tempdir().unwrap());
        let (compiler, standard) =
            if source.ends_with(".cpp") { ("c++", "-std=c++11") } else { ("cc", "-std=c99") };
        let mut command = Command::new(compiler);
        command.args([standard, "-g", "-o", "program"]).arg(Path::new(CAPI).join(source));
        run(command.args(flags).current_dir(&program.0));
        program
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env("LD_LIBRARY_PATH", PREFIX.join("lib"));
        command
    }

    fn run(&self) -> String {
        run(&mut self.command("./program"))
    }

    fn profile(&self, name: &str) -> Profile {
        Profile::read(self.0.path().join(name)).unwrap()
    }
}

/// Each stack that has some of a sample type, leaf first, with its value. The largest comes first.
fn stacks(profile: &Profile, sample_type: &str) -> Vec<(Vec<String>, i64)> {
    let index = profile.sample_type_index(sample_type).unwrap();
    let stacks = profile.samples().map(|sample| {
        (sample.frames().map(|frame| frame.name().into_owned()).collect(), sample.values()[index])
    });
    let mut stacks: Vec<_> = stacks.filter(|(_, value)| *value != 0).collect();
    stacks.sort_by_key(|(_, value)| -value);
    stacks
}

/// The fraction of a sample type that is under a function.
fn share(profile: &Profile, sample_type: &str, function: &str) -> f64 {
    let under = profile.filter_by_frame(|frame| frame.name() == function);
    under.total(sample_type).unwrap() as f64 / profile.total(sample_type).unwrap() as f64
}
