//! Recognizes the programs that cannot be recorded from inside. In those this library stays idle, and
//! `stackrec`, whose `record/launch/program.rs` has the same list, samples them from outside.

use std::ffi::c_char;

use crate::modules;

/// What is wrong with this program, to follow its name in a sentence.
pub fn reason() -> Option<&'static str> {
    // SAFETY: this runs among the first constructors, and reaches only modules that were loaded at the
    // start.
    let mut modules = unsafe { modules::all() };
    let (program, libraries) = (modules.next()?, Vec::from_iter(modules));
    let is_in_library = |name| libraries.iter().any(|library| library.defines(name));
    if program.defines("__tsan_init") || is_in_library("__tsan_init") {
        Some("is built with ThreadSanitizer, which would report races in the profiler")
    } else if is_in_library("__asan_init") {
        Some("has AddressSanitizer as a shared library: link it with -static-libasan")
    } else {
        (!program.needs_libraries()).then_some("does not use the C library")
    }
}

/// As a shared library, AddressSanitizer refuses to start behind another, which might hide calls from
/// it. This library passes every call on.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}
