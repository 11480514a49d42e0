//! Tells the profiler's functions from all others, by a profile's [`FrameRule`]s.
//!
//! A function is known by its module path. If its name has none, as when it was inlined in a build with
//! only line tables, it is known by its file. Rules do not say where a build had its source, so some
//! folders are learned from the profile's own frames. What is learned is never written to a file.

use super::layers::{crate_of, is_in_standard_library};
use crate::profile::{FrameRule, FrameRules, Profile, first_release};

/// Each folder is tried on each function at a leaf, so a file must not reveal any number of them.
const MAX_FOLDERS: usize = 512;

/// No file with a longer path is the profiler's. This limits the cost of each comparison, and the length
/// of a learned folder.
const MAX_PATH_BYTES: usize = 1024;

/// The functions and source files that are the profiler's own, in one profile.
#[derive(Default)]
pub(crate) struct OwnCode {
    prefixes: Vec<String>,
    sources: Vec<Source>,
    has_first_release: bool,
}

/// A folder, or a file with the folder of the same name.
#[derive(PartialEq)]
struct Source {
    /// In the form that [`delimited`] gives.
    path: String,
    /// The path may begin anywhere in a file's path, and not only at its start.
    is_at_any_depth: bool,
}

impl OwnCode {
    /// Prepares `rules` for `profile`, whose functions may reveal the folders of several builds.
    pub(crate) fn new(rules: &FrameRules, profile: &Profile) -> Self {
        let mut own = Self::default();
        let mut landmarks = Vec::new();
        let rules = rules.in_effect();
        for rule in rules.iter() {
            match rule {
                FrameRule::OwnFunctions(prefix) => own.prefixes.push(prefix.clone()),
                FrameRule::OwnSource(path) => own.add(delimited(path), true),
                FrameRule::OwnSourceNear { source, function, file } => {
                    landmarks.push((delimited(source), function, delimited(file)));
                }
                FrameRule::FirstReleaseSource => own.has_first_release = true,
                _ => {}
            }
        }
        for row in profile.functions.all() {
            let (name, file) = (profile.strings.get(row.name), profile.strings.get(row.file));
            for (source, function, landmark) in &landmarks {
                if own.sources.len() < MAX_FOLDERS
                    && has_prefix(name, function)
                    && let Some(path) = rust_source(file)
                    && path.contains(landmark)
                    && let Some((folder, _)) = path.rsplit_once(landmark)
                {
                    // A folder that was remapped to a relative path appears beneath the folder of each
                    // crate into which its functions were inlined.
                    let is_relative = !folder.is_empty() && !file.starts_with('/');
                    own.add([folder, source].concat(), is_relative);
                }
            }
        }
        own
    }

    fn add(&mut self, path: String, is_at_any_depth: bool) {
        let source = Source { path, is_at_any_depth };
        if !self.sources.contains(&source) {
            self.sources.push(source);
        }
    }

    /// Whether the function with this name and source file is the profiler's.
    pub(crate) fn contains(&self, function: &str, file: &str) -> bool {
        if self.prefixes.iter().any(|prefix| has_prefix(function, prefix)) {
            return true;
        }
        let Some(path) = crate_of(function).is_none().then(|| rust_source(file)).flatten() else {
            return false;
        };
        let has_file = |source: &Source| match source.is_at_any_depth {
            true => path.contains(&source.path),
            false => path.starts_with(&source.path),
        };
        self.sources.iter().any(has_file)
            || (self.has_first_release && first_release::has_source(&path))
    }

    /// How many of these frames are the profiler's own, before the first that is not. They are given
    /// leaf first, as function and source file. Zero if all of them are the profiler's.
    pub(crate) fn count_at_leaf<'a>(
        &self,
        mut frames: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> usize {
        frames.position(|(function, file)| !self.contains(function, file)).unwrap_or(0)
    }
}

fn has_prefix(function: &str, prefix: &str) -> bool {
    // A trait's method is named `<module::Type as Trait>::method`.
    let path = function.strip_prefix('<').unwrap_or(function);
    path.strip_prefix('&').unwrap_or(path).starts_with(prefix)
}

/// The [`delimited`] path of a Rust file, without its `.rs`. `None` for a file that cannot be the
/// profiler's. That includes the standard library's, whose folders have such common names as `core/src`.
fn rust_source(file: &str) -> Option<String> {
    let file = file.strip_suffix(".rs").filter(|file| file.len() <= MAX_PATH_BYTES)?;
    Some(delimited(file)).filter(|path| !is_in_standard_library(path))
}

/// The path with one slash before and after each name, so that only whole names match.
fn delimited(path: &str) -> String {
    let names = path.split(['/', '\\']).filter(|name| !matches!(*name, "" | "."));
    names.fold("/".into(), |path, name| path + name + "/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Line;

    /// What `rules` make of a profile with these functions and files.
    fn own_code(rules: impl IntoIterator<Item = FrameRule>, frames: &[(&str, &str)]) -> OwnCode {
        let mut builder = Profile::builder();
        for (function, file) in frames {
            builder.add_location(None, 1, &[Line::new(function).at(file, 1)]);
        }
        OwnCode::new(&rules.into_iter().collect(), &builder.build())
    }

    #[test]
    fn a_declared_module_is_known_by_name_or_by_file() {
        // What `file!` gave in the module, a function, its file in the debug info, and the answer.
        for (declared, function, file, own) in [
            ("/r/probe-1.2/src/lib.rs", "probe::Kind<_>::record", "", true),
            ("/r/probe-1.2/src/lib.rs", "<probe::Hold as core::ops::drop::Drop>::drop", "", true),
            ("/r/probe-1.2/src/lib.rs", "probe_demo::main", "", false),
            ("/r/probe-1.2/src/lib.rs", "<app::Mine as probe::Source>::start", "", false),
            ("/r/probe-1.2/src/lib.rs", "app::run<probe::Wall>", "", false),
            ("/r/probe-1.2/src/lib.rs", "record<2>", "/r/probe-1.2/src/a/b.rs", true),
            ("/r/probe-1.2/src/lib.rs", "record<2>", "/remapped/probe-1.2/src/a.rs", true),
            ("/r/probe-1.2/src/lib.rs", "record", "/r/probe-1.2/examples/a.rs", false),
            ("/r/probe-1.2/src/lib.rs", "record", "/r/probe-1.2/src/a.c", false),
            ("./any/name/src/lib.rs", "record", "/build/./any/name/src/a.rs", true),
            ("any/name/src/lib.rs", "record", "any/name/src/a.rs", true),
            ("any/name/src/lib.rs", "record", "/any/surname/src/a.rs", false),
            ("any/name/src/lib.rs", "app::record", "/w/any/name/src/a.rs", false),
            (r"C:\r\probe\src\lib.rs", "record", r"C:\r\probe\src\a.rs", true),
            ("alloc/src/lib.rs", "push", "/rustc/59/library/alloc/src/vec/mod.rs", false),
            ("src/lib.rs", "record", "/app/src/main.rs", false),
        ] {
            let code = own_code(FrameRule::own_module("probe", declared), &[(function, file)]);
            assert_eq!(code.contains(function, file), own, "{function} in {file} by {declared}");
        }
    }

    #[test]
    fn a_module_of_the_root_package_covers_no_other_crates_files() {
        let files = [
            ("/app/src/sync.rs", true),
            ("/app/src/sync/slow.rs", true),
            ("/app/src/synced.rs", false),
            ("/rustc/59/library/std/src/sync/poison/mutex.rs", false),
            ("/u/.cargo/registry/src/index/tokio-1.55.0/src/sync/mutex.rs", false),
            ("/app/vendor/tokio/src/sync/mutex.rs", false),
        ];
        for landmark in [("app::run", "/app/src/jobs.rs"), ("tour::main", "/app/examples/tour.rs")]
        {
            let frames = [&files.map(|(file, _)| ("lock", file))[..], &[landmark]].concat();
            let code = own_code(FrameRule::own_module("app::sync", "src/sync.rs"), &frames);
            assert_eq!(files.map(|(file, _)| (file, code.contains("lock", file))), files);
        }
    }

    #[test]
    fn the_frames_of_the_first_release_are_known_without_a_declaration() {
        let builds = [
            ("here", "/one/src/unwind/linux/x86_64/mod.rs"),
            ("here", "/two/src/unwind/linux/x86_64/mod.rs"),
        ];
        let code = own_code([], &builds);
        for (function, file, own) in [
            ("<stack_recorder::kind::Kind<2>>::record", "", true),
            ("stackrec_record", "/usr/include/stack_recorder.h", true),
            ("stackrec_preload::locks::contend", "", true),
            ("stackrec::main", "", false),
            ("record<2>", "/one/src/record/mod.rs", true),
            ("record<2>", "/two/src/record/mod.rs", true),
            ("record<2>", "/u/.cargo/registry/src/x/stack-recorder-0.1.0/src/kind.rs", true),
            ("record<2>", "/u/.cargo/git/checkouts/stack-recorder-0f3a/9c1d/src/a/b.rs", true),
            ("record<2>", "/app/vendor/stack-recorder/src/kind.rs", true),
            ("record", "/u/stack-recorder-demo/src/main.rs", false),
            ("record", "/one/examples/tour.rs", false),
            ("record", "/app/one/src/record/mod.rs", false),
        ] {
            assert_eq!(code.contains(function, file), own, "{function} in {file}");
        }
    }

    #[test]
    fn the_learned_folders_are_limited_in_number_and_length() {
        let long = "a".repeat(MAX_PATH_BYTES);
        let folders = [long].into_iter().chain((0..2 * MAX_FOLDERS).map(|it| it.to_string()));
        let files = Vec::from_iter(folders.map(|it| format!("/{it}/src/a.rs")));
        let frames = Vec::from_iter(files.iter().map(|file| ("here", file.as_str())));
        let code = own_code([FrameRule::own_source_near("src", "here", "src/a")], &frames);
        assert_eq!((code.sources.len(), &*code.sources[0].path), (MAX_FOLDERS, "/0/src/"));
    }
}
