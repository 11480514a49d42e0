//! Classifies a frame as the user's code, a runtime's or the system's. A summary names the user's
//! functions, and graphs colour the three differently.
//!
//! `charge` builds the default view on that: `Profile::charges` says which frame each sample counts
//! towards, or that it is `idle`. `empty` has `SampleType::why_empty`, for a view with nothing to show.

mod charge;
mod empty;
mod idle;

use crate::profile::Frame;

/// Whose code a frame is. The variants are in order of how much such a frame says about a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    User,
    /// An executor or a lock, which says more about a thread than the system call beneath it.
    Runtime,
    System,
}

/// The path of the kernel's mapping, as perf spells it.
pub(super) const KERNEL: &str = "[kernel.kallsyms]";

const SYSTEM_CRATES: &[&str] =
    &["std", "core", "alloc", "hashbrown", "libc", "compiler_builtins", "__rustc", "__gnu_cxx"];
const RUNTIME_CRATES: &[&str] = &[
    "stack_recorder",
    "stack_recorder_core",
    "stack_recorder_profile",
    "parking_lot",
    "parking_lot_core",
    "lock_api",
    "tokio",
    "mio",
    "futures_core",
    "futures_util",
    "futures_executor",
    "crossbeam_channel",
    "crossbeam_utils",
    "crossbeam_deque",
    "crossbeam_epoch",
    "rayon",
    "rayon_core",
];
/// Prefixes of the file names of system libraries.
const SYSTEM_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "libm.so",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libstd-",
    "libsystem_",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
    "ld-linux",
    "ld-musl",
    "linux-vdso",
    "[vdso]",
    KERNEL,
];
/// Prefixes of the names in Go's scheduler, collector and locks.
const GO_RUNTIME: &[&str] = &["runtime.", "runtime/", "sync.", "sync/", "internal/sync."];
/// Prefixes of the names in the packages through which Go makes its system calls.
const GO_SYSTEM: &[&str] = &["internal/", "syscall.", "os.", "net.", "time."];
/// The prefix of the names in libuv, the event loop of Node.js and others.
const LIBUV: &str = "uv_";
/// In a statically linked program the C library has no file of its own, so its functions are
/// recognized by these prefixes and by `SYSTEM_FUNCTIONS`.
const SYSTEM_PREFIXES: &[&str] = &["__", "_int_", "pthread_", "epoll_", "clock_", "futex_"];
const SYSTEM_FUNCTIONS: &[&str] = &[
    "_start",
    "start_thread",
    "clone",
    "clone3",
    "syscall",
    "malloc",
    "calloc",
    "realloc",
    "free",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "nanosleep",
    "poll",
    "read",
    "write",
    // These stand for frames that are not known, and say less than any frame that is.
    "[truncated]",
    "[waiting for a core]",
];

pub(super) fn owner(frame: &Frame<'_>) -> Owner {
    let library = frame.location().mapping().map_or("", |mapping| mapping.file_name());
    if SYSTEM_LIBRARIES.iter().any(|system| library.starts_with(system)) {
        return Owner::System;
    }
    let source = frame.source();
    function_owner(source.function, source.file)
}

fn function_owner(name: &str, file: &str) -> Owner {
    path_owner(name).or_else(|| go_owner(name, file)).unwrap_or_else(|| bare_owner(name, file))
}

/// The owner of a function in Go's runtime or beneath it. `None` for any other function.
fn go_owner(name: &str, file: &str) -> Option<Owner> {
    let is_in = |packages: &[&str]| packages.iter().any(|package| name.starts_with(package));
    // Some routines in assembly, such as `gogo` and `memeqbody`, have no package in their names.
    let is_routine = file.ends_with(".s")
        && !name.contains('.')
        && ["runtime/", "internal/bytealg/"].iter().any(|folder| file.contains(folder));
    if !(file.is_empty() || file.ends_with(".go") || file.ends_with(".s")) {
        None
    } else if is_in(GO_RUNTIME) {
        Some(Owner::Runtime)
    } else {
        (is_in(GO_SYSTEM) || is_routine).then_some(Owner::System)
    }
}

/// The owner by the crate at the start of the name, or `None` if the name has no path. `<Type as
/// Trait>::method` is the user's if either the type or the trait is.
fn path_owner(name: &str) -> Option<Owner> {
    // An interpreter's `<module>` or `<lambda>` starts with `<` too, but is not a method.
    let implementation = name.strip_prefix('<').filter(|rest| rest.contains(">::"));
    let Some(implementation) = implementation else { return crate_owner(name) };
    let (of_type, of_trait) = implementation.rsplit_once(" as ").unwrap_or((implementation, ""));
    let mut of_type = of_type.trim_start_matches(['<', '&', '*', '[', '(']);
    for word in ["mut ", "const ", "dyn "] {
        of_type = of_type.strip_prefix(word).unwrap_or(of_type);
    }
    // Only the standard library has methods on types without a path, such as `<[T]>` and `<str>`.
    [of_type, of_trait].into_iter().filter_map(crate_owner).min().or(Some(Owner::System))
}

fn crate_owner(path: &str) -> Option<Owner> {
    let end = path.find(|c: char| !c.is_alphanumeric() && c != '_')?;
    path[end..].starts_with("::").then(|| match &path[..end] {
        name if SYSTEM_CRATES.contains(&name) => Owner::System,
        name if RUNTIME_CRATES.contains(&name) => Owner::Runtime,
        _ => Owner::User,
    })
}

/// The owner of a function whose name has no path: a C function, or an inlined function in a build
/// with line tables only.
fn bare_owner(name: &str, file: &str) -> Owner {
    // Cargo unpacks a crate into a folder named for it and its version.
    let is_runtime_crate = |folder: &str| {
        folder.rsplit_once('-').is_some_and(|(name, version)| {
            version.starts_with(|c: char| c.is_ascii_digit())
                && RUNTIME_CRATES.contains(&name.replace('-', "_").as_str())
        })
    };
    if file.starts_with("/rustc/") || file.starts_with("/rust/deps/") || file.contains("/rustlib/")
    {
        Owner::System
    } else if file.split('/').any(is_runtime_crate) || name.starts_with(LIBUV) {
        Owner::Runtime
    } else if !file.ends_with(".rs")
        && (SYSTEM_FUNCTIONS.contains(&name) || SYSTEM_PREFIXES.iter().any(|p| name.starts_with(p)))
    {
        Owner::System
    } else {
        Owner::User
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_files_tell_whose_code_it_is() {
        for (name, file, expected) in [
            ("app::save", "", Owner::User),
            ("stdx::save", "", Owner::User),
            ("std::thread::sleep", "", Owner::System),
            ("core::ptr::drop_in_place<app::Job>", "", Owner::System),
            ("<app::Job as core::ops::Drop>::drop", "", Owner::User),
            ("<alloc::vec::Vec<u8> as app::Encode>::encode", "", Owner::User),
            ("<&mut F as core::ops::FnOnce<A>>::call_once", "", Owner::System),
            ("<&app::Job as core::fmt::Debug>::fmt", "", Owner::User),
            ("<[T]>::sort", "", Owner::System),
            ("<tokio::time::Sleep as core::future::Future>::poll", "", Owner::Runtime),
            ("lock<()>", "/c/registry/src/i/lock_api-0.4.13/src/mutex.rs", Owner::Runtime),
            ("next<u64>", "/rustc/0123/library/core/src/iter/range.rs", Owner::System),
            ("write", "src/main.rs", Owner::User),
            ("write", "", Owner::System),
            ("runtime.mallocgc", "/go/src/runtime/malloc.go", Owner::Runtime),
            ("sync.(*Mutex).Lock", "", Owner::Runtime),
            ("internal/poll.(*FD).Read", "internal/poll/fd_unix.go", Owner::System),
            ("memeqbody", "/go/src/internal/bytealg/equal_amd64.s", Owner::System),
            ("shop/internal/runtime.Run", "shop/internal/runtime/run.go", Owner::User),
            ("runtime.start", "runtime.js", Owner::User),
            ("SELECT 1", "", Owner::User),
            ("<module>", "app.py", Owner::User),
        ] {
            assert_eq!(function_owner(name, file), expected, "{name}");
        }
    }
}
