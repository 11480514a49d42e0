//! Builds, loads and calls the fixture libraries.

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use stack_recorder::Profile;

use crate::{EVENTS, fixture, place, shallow, support};

/// Compiles `library.c` to `folder/libPREFIX.so`.
pub fn build(folder: &Path, prefix: &str, flags: &[&str]) -> PathBuf {
    let path = folder.join(format!("lib{prefix}.so"));
    let mut cc = Command::new("cc");
    cc.current_dir(folder).args(["-shared", "-fPIC", "-O2", "-g", "-Wl,--build-id"]).args(flags);
    support::run(
        cc.arg(format!("-DPREFIX={prefix}")).arg(fixture("library.c")).arg("-o").arg(&path),
    );
    path
}

/// The library's frames, with all that debug info can tell.
pub fn full_frames(prefix: &str) -> [String; 3] {
    [("inlined", " inlined"), ("hidden", ""), ("entry", "")]
        .map(|(name, mark)| format!("{prefix}_{name} {}{mark}", place("library.c", name)))
}

/// A loaded library, which is unloaded when dropped.
pub struct Library(*mut c_void);

impl Library {
    pub fn load(path: &Path) -> Self {
        let name = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
        // SAFETY: the name is a C string, and the fixtures run no code when loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "cannot load {path:?}");
        Self(handle)
    }

    /// Records one sample from within `PREFIX_entry`.
    pub fn call(&self, prefix: &str) {
        extern "C" fn record() {
            EVENTS.record([1]);
        }
        let name = CString::new(format!("{prefix}_entry")).unwrap();
        // SAFETY: the library is loaded, and each fixture's entry has this type.
        let entry: Option<extern "C" fn(extern "C" fn())> =
            unsafe { std::mem::transmute(libc::dlsym(self.0, name.as_ptr())) };
        entry.unwrap()(record);
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: nothing of the library is in use.
        unsafe { libc::dlclose(self.0) };
    }
}

/// An unsymbolized profile of one call into the library, which is unloaded afterwards.
pub fn addresses(path: &Path, prefix: &str) -> Profile {
    let library = Library::load(path);
    let recorder = shallow().symbolize(false).start().unwrap();
    library.call(prefix);
    recorder.stop().unwrap()
}

pub fn symbolized(mut profile: Profile) -> Profile {
    profile.symbolize();
    profile
}
