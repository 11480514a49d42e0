//! The modules of the frames that are found from a remembered stack.

use std::ffi::CString;
use std::process::Command;

use super::{RememberedStack, Return, frame_of, modules};

#[path = "../../../../tests/support/mod.rs"]
mod support;

#[test]
fn a_frame_is_of_the_library_that_is_loaded_and_not_of_the_newest_at_its_address() {
    support::isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        for name in ["a", "b"] {
            let code = format!("int {name}; int function(void) {{ return {name}; }}");
            std::fs::write(folder.path().join("plugin.c"), code).unwrap();
            let arguments = ["-shared", "-fPIC", "plugin.c", "-o", name];
            support::run(Command::new("cc").current_dir(&folder).args(arguments));
        }
        let mut earlier = None;
        for name in ["a", "b", "a"] {
            let path = CString::new(folder.path().join(name).to_str().unwrap()).unwrap();
            // SAFETY: the names are C strings, and the library runs no code of its own.
            let (library, address) = unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                (library, libc::dlsym(library, c"function".as_ptr()) as usize + 1)
            };
            modules::refresh();
            let frame = frame_of(Return { address, slot: 0 });
            let module = modules::known(frame.module().unwrap()).unwrap();
            assert!(module.path().ends_with(name), "{name} was taken for {:?}", module.path());
            assert!(module.has_frames());
            assert!(RememberedStack::are_loaded(&[frame]));
            if let Some(earlier) = earlier.replace(frame) {
                assert!(!RememberedStack::are_loaded(&[frame, earlier]));
            }
            // SAFETY: nothing of the library is in use.
            unsafe { libc::dlclose(library) };
        }
    });
}
