//! Recognizes the library code through which a program reaches a hook.
//!
//! An allocation or a wait for a lock passes through layers that are not the user's: the allocator's
//! entry points, the standard collections, `lock_api`, the code that drops a guard.

/// Crates and C++ namespaces that stand between the user's code and a hook.
const LAYER_CRATES: [&str; 9] = [
    "alloc",
    "core",
    "std",
    "hashbrown",
    "dashmap",
    "lock_api",
    "parking_lot",
    "parking_lot_core",
    "__gnu_cxx",
];

/// The source folders of the layers outside the standard library, for inlined functions whose names have
/// no module path.
const LAYER_FOLDERS: [&str; 7] = [
    "/hashbrown-",
    "/dashmap-",
    "/lock_api-",
    "/parking_lot-",
    "/parking_lot_core-",
    "/vendor/lock_api/",
    "/include/c++/",
];

/// The prefixes of the entry points of allocators and locks.
const ENTRY_PREFIXES: [&str; 8] = [
    "__rustc::",
    "__rust_alloc",
    "__rust_realloc",
    "operator new",
    "__gthread_",
    "pthread_mutex_",
    "pthread_rwlock_",
    "pthread_cond_",
];

/// The entry points of C's allocator. A name must equal one, since `malloc_rows` is the user's.
const C_ALLOCATORS: [&str; 15] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "memalign",
    "posix_memalign",
    "valloc",
    "pvalloc",
    "strdup",
    "strndup",
    "__strdup",
    "__strndup",
    "__GI___strdup",
    "__GI___strndup",
];

/// Whether the function with this name and source file is such a layer.
pub(super) fn is_layer(function: &str, file: &str) -> bool {
    // These functions start a thread, so none of their callers is the user's code. They stay as the
    // leaf, since the user's code was inlined into them or has not begun.
    if ["begin_short_backtrace", "thread_start", "lang_start"]
        .iter()
        .any(|at| function.contains(at))
    {
        return false;
    }
    if ENTRY_PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || function.contains("::__rust_alloc")
        || function.ends_with("::__rust_realloc")
        || C_ALLOCATORS.contains(&function)
        || function == "syscall"
    {
        return true;
    }
    let is_other_crate = |name: &str| !LAYER_CRATES.contains(&name);
    match function.strip_prefix('<').and_then(type_and_trait) {
        // An allocator or a raw lock is a layer even if the user wrote it.
        Some((_, name))
            if name.ends_with("::GlobalAlloc") || crate_of(name) == Some("lock_api") =>
        {
            true
        }
        Some((implementor, name)) => {
            !crate_of(implementor).into_iter().chain(crate_of(name)).any(is_other_crate)
        }
        None => match crate_of(function) {
            Some(name) => !is_other_crate(name),
            None => {
                is_in_standard_library(file) || LAYER_FOLDERS.iter().any(|it| file.contains(it))
            }
        },
    }
}

/// Whether a source file belongs to Rust's standard library.
pub(super) fn is_in_standard_library(file: &str) -> bool {
    ["/library/alloc/src/", "/library/core/src/", "/library/std/src/"]
        .iter()
        .any(|it| file.contains(it))
}

/// The crate that a path begins with. `T`, `[u8]` and `push<app::Row>` have none.
pub(super) fn crate_of(path: &str) -> Option<&str> {
    let path = path.trim_start_matches(['<', '&', '[']);
    let path = path.strip_prefix("mut ").unwrap_or(path);
    let end = path.find(|c: char| !c.is_alphanumeric() && c != '_')?;
    path[end..].starts_with("::").then_some(&path[..end])
}

/// Gives the type and the trait in `Type as Trait>::method`.
fn type_and_trait(qualified: &str) -> Option<(&str, &str)> {
    let (mut depth, mut split) = (0_usize, None);
    for (at, byte) in qualified.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' if qualified[..at].ends_with('-') => {}
            b'>' if depth == 0 => {
                return qualified.get(..split?).zip(qualified.get(split? + 4..at));
            }
            b'>' => depth -= 1,
            b' ' if depth == 0 && qualified[at..].starts_with(" as ") => split = Some(at),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_layers_and_the_users_code_is_not() {
        let vec = "/rustc/59807616e/library/alloc/src/vec/mod.rs";
        for (function, file, expected) in [
            ("__rustc::__rust_alloc", "/app/src/main.rs", true),
            ("__rust_realloc", "/app/src/main.rs", true),
            ("app::_::__rust_alloc_zeroed", "/app/src/main.rs", true),
            ("alloc::raw_vec::RawVec<T,A>::grow_one", "", true),
            ("<alloc::vec::Vec<app::Row>>::push", "", true),
            ("<T as alloc::string::ToString>::to_string", "", true),
            ("<alloc::vec::Vec<fn() -> u8> as core::clone::Clone>::clone", "", true),
            ("<app::Counting<A> as core::alloc::global::GlobalAlloc>::alloc", "", true),
            ("push<app::Row>", vec, true),
            ("core::ptr::drop_in_place<app::Transaction>", "", true),
            ("lock_api::mutex::Mutex<R,T>::lock", "", true),
            ("operator new(unsigned long)", "", true),
            ("malloc", "", true),
            ("malloc_rows", "/app/rows.c", false),
            ("push<alloc::string::String>", "/app/src/queue.rs", false),
            ("<app::Row as core::clone::Clone>::clone", "", false),
            ("<&mut app::Row as core::fmt::Debug>::fmt", "", false),
            ("<alloc::vec::Vec<T> as app::Load>::load", "", false),
            ("allocator::grow", "", false),
            ("std::sys::backtrace::__rust_begin_short_backtrace", "", false),
            ("<é as", "", false),
            ("", "", false),
        ] {
            assert_eq!(is_layer(function, file), expected, "{function}");
        }
    }
}
