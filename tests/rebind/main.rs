//! The rebinding of imports, seen through `Contention` and the pthread locks of `library.c`.
#![cfg(tuned)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the tests call C as its manual says")]

mod hazards;
mod hosts;
mod slots;
#[path = "../support/mod.rs"]
mod support;

use std::ffi::{CStr, CString, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use libc::{ETIMEDOUT, RTLD_LAZY, RTLD_NOW};
use stack_recorder::{Contention, Profile, StackRecorder};
use support::isolated;

const FULL_RELRO: &str = "-Wl,-z,relro,-z,now";

/// A temporary folder for what a test compiles.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn compile(&self, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        // A cross compiler, perhaps with flags.
        let compiler = std::env::var("TEST_CC").unwrap_or("cc".into());
        let mut words = compiler.split_whitespace();
        let mut cc = Command::new(words.next().unwrap());
        cc.args(words).arg(format!("{}/tests/rebind/{source}", env!("CARGO_MANIFEST_DIR")));
        cc.args(["-O2", "-pthread", "-o", output]).args(flags).arg("-ldl");
        support::run(cc.current_dir(self.path()));
        self.path().join(output)
    }

    fn library(&self, name: &str, flags: &[&str]) -> PathBuf {
        self.compile("library.c", name, &[&["-shared", "-fPIC", "-Wl,--build-id"], flags].concat())
    }
}

struct Library(*mut c_void);

impl Library {
    fn open(path: &Path, flags: c_int) -> Self {
        let name = CString::new(path.to_str().unwrap()).unwrap();
        let handle = unsafe { libc::dlopen(name.as_ptr(), flags) };
        assert!(!handle.is_null(), "cannot load {path:?}");
        Self(handle)
    }

    fn address(&self, name: &CStr) -> *mut c_void {
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        assert!(!address.is_null(), "no {name:?}");
        address
    }

    fn function<R>(&self, name: &CStr) -> extern "C" fn() -> R {
        unsafe { std::mem::transmute_copy(&self.address(name)) }
    }

    fn probe(&self) -> c_int {
        self.function(c"probe")()
    }

    /// What its GOT has for `pthread_mutex_lock`.
    fn slot(&self) -> usize {
        self.function(c"lock_address")()
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        assert_eq!(unsafe { libc::dlclose(self.0) }, 0);
    }
}

fn start() -> StackRecorder {
    StackRecorder::builder().register(Contention::exact()).symbolize(false).start().unwrap()
}

/// The waits whose stacks pass through a library of the tests.
fn probes(profile: &Profile) -> i64 {
    let index = profile.sample_type_index("waits").unwrap();
    let in_library = profile.samples().filter(|sample| {
        let mut files = sample.locations().filter_map(|at| Some(at.mapping()?.file_name()));
        files.any(|file| file.starts_with("libtest"))
    });
    in_library.map(|sample| sample.values()[index]).sum()
}

/// Checks the profile of one of the library's `contend_for_…` functions.
#[track_caller]
fn assert_five_waiters(mut profile: Profile, holder: &str, measured: i64) {
    profile.symbolize();
    for (sample_type, leaf) in [("delay", holder), ("wait", "waiter")] {
        let index = profile.sample_type_index(sample_type).unwrap();
        let at_leaf = profile.samples().filter(|it| it.frames().next().unwrap().name() == leaf);
        let recorded: i64 = at_leaf.map(|sample| sample.values()[index]).sum();
        assert!(
            (recorded - measured).abs() <= measured / 20,
            "{sample_type} at {leaf}: {recorded}, but measured {measured}\n{profile}"
        );
    }
    assert_eq!(probes(&profile), 5);
}
