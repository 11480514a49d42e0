//! The hooks find their real functions without disturbing the dynamic loader.

use super::*;

const LIBRARY: [&str; 3] = ["-DLIBRARY", "-shared", "-fPIC"];

#[test]
#[ignore = "needs GCC's sanitizers"]
fn a_program_whose_allocator_is_a_sanitizers_is_recorded() {
    let folder = folder();
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak"] {
        folder.compile("peak.c", "sanitized", &[sanitizer, "-static-libasan"]);
        let plain = folder.outcome(&["./sanitized"]);
        let (recorded, errors) = (folder.record(&[], &["./sanitized"]), folder.read("errors"));
        assert_eq!(recorded, plain, "{sanitizer}\n{errors}");
        // That is the program's own leak, so none of our memory is taken for one.
        assert!(errors.contains(" 8388608 byte(s) leaked in 1 allocation(s)"), "{errors}");
        assert!(folder.profile().total("wall") > Some(0), "{sanitizer}");
    }
}

#[test]
fn a_failed_dlsym_in_a_constructor_does_no_harm_and_keeps_its_message() {
    let folder = folder();
    for style in ["-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv"] {
        folder.compile("loader.c", "early.so", &[&LIBRARY[..], &["-DOPERATORS", style]].concat());
        folder.compile("loader.c", "loader", &["-Wl,--no-as-needed", "./early.so"]);
        let said = folder.outcome(&["./loader"]).out;
        assert_eq!(said, "after the first calls: an error\nin main: an error\n");
        folder.record_unchanged(&["./loader"]);
    }
}

#[test]
fn the_first_new_may_be_in_a_library_that_is_closed_again() {
    let folder = folder();
    folder.compile("loader.c", "first.so", &[&LIBRARY[..], &["-DOPERATORS"]].concat());
    folder.compile("loader.c", "second.so", &[&LIBRARY[..], &["-DOPERATORS", "-O1"]].concat());
    folder.compile("loader.c", "loader", &[]);
    folder.record_unchanged(&["./loader", "./first.so", "./second.so"]);
}
