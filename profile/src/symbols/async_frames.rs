//! Makes async functions readable in builds with little debug information.
//!
//! An optimized build inlines nearly every async function into its caller, so only debug information
//! has its frame. With none, the profile gets a warning. With only line tables, an inlined function
//! has no module path, and every async function is called `{async_fn#0}`. Viewers group frames by
//! name, so the place in the source becomes part of the name.

use foldhash::{HashMap, HashSet};

use super::demangle::is_mangled;
use super::module::Module;
use super::names::Names;
use crate::profile::{FrameRule, Line, LineRow, Profile};

/// Tells apart the Rust functions whose names have no module path, by adding their place in the source.
///
/// Line tables do not say where a function begins. So a function without a name of its own, such as
/// `{closure#0}`, gets the file and line that it has reached. Any other function, such as `poll`, gets
/// its file if another file has a function of that name.
pub(super) struct Places {
    /// For each function of the [`Names`], whether it is in use and has no module path.
    is_bare: Vec<Option<bool>>,
    /// The names that such functions have in more than one file.
    ambiguous: HashSet<u32>,
}

/// A function's name with its place.
pub(super) struct PlacedName {
    pub name: String,
    pub depends_on_line: bool,
}

impl Places {
    /// `lines` are all those of one module in one profile.
    pub fn new<'a>(names: &Names, lines: impl Iterator<Item = &'a LineRow>) -> Self {
        let (mut is_bare, mut ambiguous) = (vec![None; names.counts().1], HashSet::default());
        let mut first_files = HashMap::default();
        for line in lines {
            is_bare[line.function as usize].get_or_insert_with(|| {
                let row = names.function(line.function);
                let is_bare = !is_mangled(names.string(row.system_name))
                    && names.string(row.file).ends_with(".rs");
                if is_bare && *first_files.entry(row.name).or_insert(row.file) != row.file {
                    ambiguous.insert(row.name);
                }
                is_bare
            });
        }
        Self { is_bare, ambiguous }
    }

    /// `None` if the function of this line keeps its name.
    pub fn name(&self, names: &Names, row: &LineRow) -> Option<PlacedName> {
        self.is_bare[row.function as usize].filter(|&is_bare| is_bare)?;
        let Line { function, file, line, .. } = names.line(row);
        let depends_on_line = function.starts_with('{');
        let name = match (depends_on_line, line) {
            (true, 1..) => format!("{function} at {}:{line}", from_package(file)),
            (false, _) if !self.ambiguous.contains(&names.function(row.function).name) => {
                return None;
            }
            _ => format!("{function} at {}", from_package(file)),
        };
        Some(PlacedName { name, depends_on_line })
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
        let mut names = Names::default();
        let lines = cases.map(|(name, file, _)| {
            names.intern_line(&Line { system_name: name, ..Line::new(name).at(file, 7) })
        });
        let places = Places::new(&names, lines.iter());
        let name =
            |row| places.name(&names, &row).map_or(names.line(&row).function.into(), |it| it.name);
        assert_eq!(lines.map(name), cases.map(|(.., name)| name));
    }
}
