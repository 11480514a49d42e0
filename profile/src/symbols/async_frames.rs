//! Makes async functions readable in builds with little debug information.
//!
//! An optimized build inlines nearly every async function into its caller, so only debug information
//! has its frame. With none, the profile gets a warning. With only line tables, an inlined function
//! has no module path, and every async function is called `{async_fn#0}`. Viewers group frames by
//! name, so the place in the source becomes part of the name.

use foldhash::{HashMap, HashSet};

use super::demangle::is_mangled;
use super::module::Module;
use super::source::OwnedLine;
use crate::profile::{FrameRule, Line, Profile};

/// Tells apart the Rust functions whose names have no module path, by adding their place in the source.
///
/// Line tables do not say where a function begins. So a function without a name of its own, such as
/// `{closure#0}`, gets the file and line that it has reached. Any other function, such as `poll`, gets
/// its file if another file has a function of that name.
pub(super) fn add_places(addresses: &mut [Vec<OwnedLine>]) {
    let is_bare = |line: &OwnedLine| !is_mangled(&line.system_name) && line.file.ends_with(".rs");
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

/// The end of a path, from its package's folder on. That folder is the parent of `src`. Without a
/// `src`, as for `tests` and `examples`, it is the parent of the file's folder.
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

/// Warns if a kind that [needs debug information](FrameRule::NeedsDebugInfo) has samples from code
/// without any.
///
/// The rule's wrapper is generic, so it is compiled with the user's code. Whether its frame has a file
/// thus tells about the user's crate, even where the standard library has debug information.
pub(super) fn warn_if_missing(profile: &mut Profile) {
    let warning_for = |rule: &FrameRule| {
        let FrameRule::NeedsDebugInfo { kind, wrapper } = rule else { return None };
        profile.columns_of(kind).find(|&column| profile.column_total(column) != 0)?;
        let lacks_file = |line: Line<'_>| line.file.is_empty() && line.function.contains(wrapper);
        let mut locations = profile.locations();
        let mapping =
            locations.find_map(|at| at.mapping().filter(|_| at.lines().any(lacks_file)))?;
        // The warning starts with the module, so that a later lookup with a debug file removes it.
        Some(format!(
            "{} has no debug information, so `{kind}` stacks lack the async functions that were \
             inlined. Put `debug = \"limited\"` under `[profile.release]` in Cargo.toml",
            Module(mapping)
        ))
    };
    let rules = profile.header.frame_rules.in_effect();
    for warning in Vec::from_iter(rules.iter().filter_map(warning_for)) {
        profile.add_warning(warning);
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
            vec![OwnedLine {
                function: name.into(),
                system_name: name.into(),
                file: file.into(),
                line: 7,
                ..OwnedLine::default()
            }]
        });
        add_places(&mut lines);
        assert_eq!(lines.map(|lines| lines[0].function.clone()), cases.map(|(.., name)| name));
    }
}
