//! Tells this library's own frames at the leaf of a stack from the caller's.
//!
//! `Kind::record` and its like are inlined into their callers, so a recorded address lies in the
//! caller's code but resolves to our functions first. The caller must be the leaf.
//!
//! An allocation or a wait for a lock reaches us through more layers that are not the user's: the
//! allocator's entry points, the standard collections, `lock_api`, the code that drops a guard.
//! Those go too, but only from a stack that one of the hooks took. Time spent in them is real.

/// The modules in which the stacks of wakers, the heap and locks are taken, and their files.
const HOOKS: [(&str, &str); 4] = [
    ("stack_recorder::source::await::waker::", "/src/source/await/waker.rs"),
    ("stack_recorder::source::heap::record::", "/src/source/heap/record.rs"),
    ("stack_recorder::source::contention::hook::", "/src/source/contention/hook.rs"),
    ("stack_recorder::source::contention::brief::", "/src/source/contention/brief.rs"),
];

/// Crates and C++ namespaces that stand between the user and a hook.
const LAYERS: [&str; 7] =
    ["alloc", "core", "std", "hashbrown", "lock_api", "parking_lot_core", "__gnu_cxx"];

/// The same as folders, for inlined functions that have no path.
const LAYER_FOLDERS: [&str; 8] = [
    "/library/alloc/src/",
    "/library/core/src/",
    "/library/std/src/",
    "/hashbrown-",
    "/lock_api-",
    "/parking_lot_core-",
    "/vendor/lock_api/",
    "/include/c++/",
];

/// How the entry points of allocators and locks begin, and the C ones that a name must equal.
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
const C_ALLOCATORS: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "aligned_alloc",
    "memalign",
    "posix_memalign",
    "valloc",
    "pvalloc",
];

/// How many of a stack's frames, given leaf first as function and source file, should be dropped.
/// Our frames further up stay, and so does a stack that is ours throughout.
pub(crate) fn count_at_leaf<'a>(mut frames: impl Iterator<Item = (&'a str, &'a str)>) -> usize {
    let mut is_from_hook = false;
    let is_callers = |(function, file)| {
        if is_own(function, file) {
            is_from_hook |= is_hook(function, file);
            return false;
        }
        !(is_from_hook && is_layer(function, file))
    };
    frames.position(is_callers).unwrap_or(0)
}

fn is_hook(function: &str, file: &str) -> bool {
    let path = function.trim_start_matches('<');
    HOOKS.iter().any(|(module, source)| path.starts_with(module) || file.ends_with(source))
}

fn is_layer(function: &str, file: &str) -> bool {
    // Above these there is no user's code: it was inlined into them, or has not begun.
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
    {
        return true;
    }
    let is_foreign = |root: &str| !LAYERS.contains(&root);
    match function.strip_prefix('<').and_then(type_and_trait) {
        // Whoever wrote it, an allocator or a raw lock is no caller.
        Some((_, name)) if name.ends_with("::GlobalAlloc") || root(name) == Some("lock_api") => {
            true
        }
        Some((implementor, name)) => {
            !root(implementor).into_iter().chain(root(name)).any(is_foreign)
        }
        None => match root(function) {
            Some(root) => !is_foreign(root),
            None => LAYER_FOLDERS.iter().any(|folder| file.contains(folder)),
        },
    }
}

/// The crate that a path begins with. `T`, `[u8]` and `push<app::Row>` have none.
fn root(path: &str) -> Option<&str> {
    let path = path.trim_start_matches(['<', '&', '[']);
    let path = path.strip_prefix("mut ").unwrap_or(path);
    let end = path.find(|c: char| !c.is_alphanumeric() && c != '_')?;
    path[end..].starts_with("::").then_some(&path[..end])
}

/// Splits `Type as Trait>::method`.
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

/// Whoever names the program's frames later will find ours inlined at each leaf, and is told to
/// drop them.
pub fn leave_to_viewers(profile: &mut crate::Profile) {
    if profile.mappings().first().is_some_and(|program| !program.has_functions) {
        profile.header.drop_frames =
            "<?stack_recorder(_core)?::(kind|markers|record|registers|unwind)::.*|stackrec_.*"
                .into();
    }
}

/// Undoes [`leave_to_viewers`], for a profile that is about to be symbolized here after all.
pub fn take_back_from_viewers(profile: &mut crate::Profile) {
    profile.header.drop_frames.clear();
}

fn is_own(function: &str, file: &str) -> bool {
    // A method of one of our types is `<stack_recorder::X as Trait>::method`. With only line
    // tables, an inlined function has no path at all, and its file must tell.
    let path = function.trim_start_matches(['<', '&']);
    // The C API's functions, those of its header and those of the preload library share a prefix.
    let prefixes =
        ["stack_recorder::", "stack_recorder_core::", "stack_recorder_profile::", "stackrec_"];
    prefixes.iter().any(|prefix| path.starts_with(prefix)) || is_own_source(file)
}

/// This crate's folder as the debug info of this build spells it. `file!` follows
/// `--remap-path-prefix`, but is relative within the crate's own workspace.
const FOLDER: &str = {
    let (folder, _) = file!().split_at(file!().len() - "src/symbols/own_frames.rs".len());
    if matches!(folder.as_bytes(), [b'/', ..]) { folder } else { env!("CARGO_MANIFEST_DIR") }
};

fn is_own_source(file: &str) -> bool {
    let Some((folder, _)) = file.rsplit_once("/src/") else { return false };
    let workspace = FOLDER.trim_end_matches('/').trim_end_matches("/profile");
    let folder =
        ["/core", "/profile"].iter().find_map(|it| folder.strip_suffix(it)).unwrap_or(folder);
    if folder == workspace {
        return true;
    }
    // Another build's profile: Cargo's folders are NAME-VERSION, vendor/NAME and
    // checkouts/NAME-HASH/COMMIT.
    let mut names = folder.rsplit('/');
    let mut next = || names.next().unwrap_or_default();
    let (last, above, top) = (next(), next(), next());
    let last =
        last.replace("-recorder-core", "-recorder").replace("-recorder-profile", "-recorder");
    let version = last.strip_prefix("stack-recorder-").and_then(|rest| rest.split_once('.'));
    last == "stack-recorder"
        || version.is_some_and(|(major, _)| major.parse::<u32>().is_ok())
        || (top == "checkouts"
            && above.rsplit_once('-').is_some_and(|(name, _)| name == "stack-recorder"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_frames_are_known_by_name_or_by_file() {
        let here = concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs");
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tour.rs");
        let member = concat!(env!("CARGO_MANIFEST_DIR"), "/cli/src/main.rs");
        for (function, file, own) in [
            ("stack_recorder::kind::Kind<_>::record", "", true),
            ("<stack_recorder::kind::Kind<2>>::record", "", true),
            ("<stack_recorder::kind::Hold as core::ops::drop::Drop>::drop", "", true),
            ("stackrec_record", "/usr/include/stack_recorder.h", true),
            ("stackrec_preload::locks::contend", "", true),
            ("stackrec::main", "", false),
            ("record<2>", here, true),
            ("record<2>", "/home/u/.cargo/registry/src/x/stack-recorder-1.2.0/src/kind.rs", true),
            ("record<2>", "/u/.cargo/git/checkouts/stack-recorder-0f3a/9c1d/src/a/b.rs", true),
            ("record<2>", "/app/vendor/stack-recorder/src/kind.rs", true),
            ("record", "/app/src/main.rs", false),
            ("record", "/home/u/stack-recorder-demo/src/main.rs", false),
            ("record", example, false),
            ("record", member, false),
            ("stack_recorder_demo::main", "", false),
            ("<app::Probe as stack_recorder::Source>::start", "", false),
            ("app::run<stack_recorder::Wall>", "", false),
        ] {
            assert_eq!(is_own(function, file), own, "{function} in {file}");
        }
    }

    #[test]
    fn only_the_frames_at_the_leaf_go() {
        let count = |names: &[&str]| count_at_leaf(names.iter().map(|name| (*name, "")));
        assert_eq!(
            count(&["stack_recorder::a", "stack_recorder::b", "app", "stack_recorder::c"]),
            2
        );
        assert_eq!(count(&["app", "stack_recorder::c", "main"]), 0);
        assert_eq!(count(&["stack_recorder::a"]), 0);
    }

    #[test]
    fn the_layers_above_a_hook_go_and_the_users_code_stays() {
        let vec = "/rustc/59807616e/library/alloc/src/vec/mod.rs";
        for (function, file, goes) in [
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
            let count = |leaf| count_at_leaf([leaf, (function, file), ("main", "")].into_iter());
            let wait = "<stack_recorder::source::contention::hook::LockWait>::begin";
            for hook in ["stack_recorder::source::heap::record::keep", wait] {
                assert_eq!(count((hook, "")), 1 + usize::from(goes), "{function}");
            }
            // A CPU sample in the allocator's fast path, or a user's record in a closure.
            for other in ["stack_recorder::source::heap::allocator::key", "stack_recorder::a"] {
                assert_eq!(count((other, "")), 1, "{function}");
            }
            assert_eq!(count(("_int_malloc", "")), 0, "{function}");
        }
    }
}
