//! Makes async functions readable in builds with little debug information.
//!
//! An optimized build inlines nearly every async function into its caller, so only debug information
//! has its frame. With none, the profile gets a warning. With only line tables, an inlined function
//! has no module path, and every async function is called `{async_fn#0}`. Viewers group frames by
//! name, so the place in the source becomes part of the name.

use foldhash::{HashMap, HashSet};

use super::demangle::is_mangled;
use super::{Module, SourceLine};
use crate::profile::{Line, Profile};

/// Adds to the names of Rust functions that have no path enough of their place to tell them apart.
///
/// Line tables do not say where a function begins. So one that has no name of its own, such as
/// `{closure#0}`, is known by the line that it has reached. Any other, such as `poll`, gets its file
/// if another file has a function of that name.
pub(super) fn add_places(addresses: &mut [Vec<SourceLine>]) {
    let is_bare = |line: &SourceLine| !is_mangled(&line.symbol) && line.file.ends_with(".rs");
    let mut first_files = HashMap::default();
    let mut ambiguous = HashSet::default();
    for line in addresses.iter().flatten().filter(|line| is_bare(line)) {
        if *first_files.entry(&line.function).or_insert(&line.file) != &line.file {
            ambiguous.insert(line.function.clone());
        }
    }
    for line in addresses.iter_mut().flatten().filter(|line| is_bare(line)) {
        let file = from_package(&line.file);
        line.function = match (line.function.starts_with('{'), line.line) {
            (true, number @ 1..) => format!("{} at {file}:{number}", line.function),
            (false, _) if !ambiguous.contains(&line.function) => continue,
            _ => format!("{} at {file}", line.function),
        };
    }
}

/// The end of a path, from its package's folder on. That is the one above `src`, or else above the
/// file's own, as for `tests` and `examples`.
fn from_package(file: &str) -> &str {
    let is_separator = |c| c == '/' || c == '\\';
    let mut separators = file.rmatch_indices(is_separator).map(|(at, _)| at);
    let is_before_src = |&at: &usize| file[at + 1..].split(is_separator).next() == Some("src");
    // Cargo's own `registry/src` is far above the package.
    let src =
        separators.clone().find(is_before_src).filter(|&at| !file[..at].ends_with("registry"));
    let package_end = src.or_else(|| separators.nth(1));
    let start = package_end.and_then(|end| file[..end].rfind(is_separator));
    start.map_or(file, |start| &file[start + 1..])
}

/// Warns if the profile has `await` samples from code without debug information.
///
/// `poll_tracked` is generic, so it is compiled with the future that it wraps. Whether its frame has
/// a file thus tells about the user's crate, even where the standard library has debug information.
pub(super) fn warn_if_missing(profile: &mut Profile) {
    if profile.total("await").is_none_or(|total| total == 0) {
        return;
    }
    let is_bare_wrapper = |Line { function, file, .. }: Line<'_>| {
        file.is_empty()
            && function.contains("stack_recorder::")
            && function.contains("poll_tracked")
    };
    let bare =
        profile.locations().find_map(|at| at.mapping().filter(|_| at.lines().any(is_bare_wrapper)));
    if let Some(mapping) = bare {
        // It starts with the module, so that a later lookup with a debug file takes it away.
        profile.add_warning(format!(
            "{} has no debug information, so `await` stacks lack the async functions that were \
             inlined. Put `debug = \"limited\"` under `[profile.release]` in Cargo.toml",
            Module(mapping)
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_functions_without_a_path_are_told_apart_by_their_place() {
        let registry = "/u/.cargo/registry/src/index/tokio-1.55.0/src/sync/mod.rs";
        let cases = [
            ("{async_fn#0}", "/w/shop/src/main.rs", "{async_fn#0} at shop/src/main.rs:7"),
            ("{closure#1}<u8>", "src/db/mod.rs", "{closure#1}<u8> at src/db/mod.rs:7"),
            ("{async_block#0}", "/w/shop/tests/a.rs", "{async_block#0} at shop/tests/a.rs:7"),
            ("{closure#0}", r"C:\w\shop\src\a.rs", r"{closure#0} at shop\src\a.rs:7"),
            ("poll", registry, "poll at tokio-1.55.0/src/sync/mod.rs"),
            ("poll", "/u/.cargo/registry/src/index/a-1.0.7/lib.rs", "poll at index/a-1.0.7/lib.rs"),
            ("poll", "é.rs", "poll at é.rs"),
            ("poll", "/glibc/sysdeps/poll.c", "poll"),
            ("append", "/w/shop/src/db.rs", "append"),
            ("append", "/w/shop/src/db.rs", "append"),
            ("{closure#0}", "", "{closure#0}"),
        ];
        let mut lines = cases.map(|(name, file, _)| {
            vec![SourceLine {
                function: name.into(),
                symbol: name.into(),
                file: file.into(),
                line: 7,
            }]
        });
        add_places(&mut lines);
        assert_eq!(lines.map(|lines| lines[0].function.clone()), cases.map(|(.., name)| name));
    }
}
