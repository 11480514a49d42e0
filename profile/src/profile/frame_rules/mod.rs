//! What a recorder declares about the frames of its stacks, for whoever symbolizes them.
//!
//! Frames can only be told apart once they have names, which may be much later and on another machine.
//! So the rules travel with the profile, and files store each as one line of text.
//! `symbols::own_frames` and `symbols::async_frames` apply them.
//!
//! Profiles are shared, even those of stripped programs, so no rule holds an absolute path.

pub(crate) mod first_release;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::Profile;

/// Each rule is tried on each function at a leaf, so a file must not bring any number of them.
const MAX_RULES: usize = 256;

/// The most text that one rule may hold, for the same reason.
const MAX_RULE_BYTES: usize = 1024;

/// One fact about the frames in a profile, for whoever symbolizes it.
///
/// A recorder declares these for its sources. They say which frames to drop from the leaf of each stack
/// once the frames have names. A profile without any gets the rules of the first release.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrameRule {
    /// Functions whose names start with this are the profiler's own.
    OwnFunctions(String),
    /// Rust functions in this folder, or in this file without its `.rs`, are the profiler's own.
    /// It identifies inlined functions in a build with only line tables, whose names have no module
    /// path. The path is relative and matches at any depth, so it should start with the name of the
    /// crate's folder, as `pool-1.2.0/src/hook` does.
    OwnSource(String),
    /// Like [`OwnSource`](Self::OwnSource), in a folder that a frame reveals. Wherever the profile has
    /// `function` in `FOLDER/file`, the Rust functions in `FOLDER/source` are the profiler's own.
    OwnSourceNear {
        /// A folder, or a file without its `.rs`.
        source: String,
        /// The start of a function's name. If it is empty, any function will do.
        function: String,
        /// A folder, or a file without its `.rs`.
        file: String,
    },
    /// Rust functions in the folders where Cargo puts release 0.1.0 of `stack-recorder` are the
    /// profiler's own. A profile gets this rule when one of that release is merged into it.
    FirstReleaseSource,
    /// The stacks of the kind with this name are taken in a hook, such as an allocator.
    HookKind(String),
    /// The stacks of `kind` are of little use without inlined frames. They pass through a generic
    /// function whose name contains `wrapper`, which is compiled with the user's code.
    NeedsDebugInfo {
        /// The name of the kind.
        kind: String,
        /// A part of the function's name, without spaces.
        wrapper: String,
    },
    /// pprof's `drop_frames` pattern, for a viewer that symbolizes the profile itself.
    ViewersDrop(String),
}

impl FrameRule {
    /// The rules that make a module and all its submodules the profiler's own. `module_path` and
    /// `file` are what the macros of those names give in the module's top file.
    ///
    /// Of the folders above the crate's source, the rules name only the crate's own.
    pub fn own_module(module_path: &str, file: &str) -> impl Iterator<Item = Self> + use<> {
        let mut rules = vec![Self::OwnFunctions(format!("{module_path}::"))];
        let (crate_name, modules) = module_path.split_once("::").unwrap_or((module_path, ""));
        let names = source_from_crate_folder(modules, file);
        let source = names.join("/");
        match names[..] {
            // A lone `src` has the package's programs too, and any other lone name could be anybody's.
            [] | [_] => {}
            // In the root package of a workspace, `file!` names no folder, and `src/sync` alone would
            // match other crates' files. The folder is revealed by a function of the crate, or by one
            // of the package's programs, since Cargo links in no program of a dependency.
            ["src", second, ..] if second != "src" => {
                rules.push(Self::own_source_near(&source, &format!("{crate_name}::"), "src"));
                let programs = ["src/main", "src/bin", "examples", "tests", "benches"];
                rules.extend(programs.map(|file| Self::own_source_near(&source, "", file)));
            }
            _ => rules.push(Self::OwnSource(source)),
        }
        rules.into_iter()
    }

    /// Makes an [`OwnSourceNear`](Self::OwnSourceNear).
    pub fn own_source_near(source: &str, function: &str, file: &str) -> Self {
        Self::OwnSourceNear { source: source.into(), function: function.into(), file: file.into() }
    }

    /// If this rule is about the kind named `old`, gives the same rule about `new`. Code that moves
    /// samples to a kind of another name must add these rules.
    pub fn for_renamed_kind(&self, old: &str, new: &str) -> Option<Self> {
        match self {
            Self::HookKind(kind) if kind == old => Some(Self::HookKind(new.into())),
            Self::NeedsDebugInfo { kind, wrapper } if kind == old => {
                Some(Self::NeedsDebugInfo { kind: new.into(), wrapper: wrapper.clone() })
            }
            _ => None,
        }
    }

    /// Whether a profile may hold this rule: it is short, and its paths are relative and not empty.
    fn is_allowed(&self) -> bool {
        let is_relative = |path: &str| {
            !path.is_empty() && !path.starts_with(['/', '\\']) && path.get(1..2) != Some(":")
        };
        let (bytes, is_valid) = match self {
            // An empty prefix would make every function the profiler's own.
            Self::OwnFunctions(text) | Self::ViewersDrop(text) => (text.len(), !text.is_empty()),
            Self::OwnSource(path) => (path.len(), is_relative(path)),
            Self::OwnSourceNear { source, function, file } => (
                source.len() + function.len() + file.len(),
                is_relative(source) && is_relative(file),
            ),
            Self::FirstReleaseSource => (0, true),
            Self::HookKind(kind) => (kind.len(), true),
            Self::NeedsDebugInfo { kind, wrapper } => (kind.len() + wrapper.len(), true),
        };
        is_valid && bytes <= MAX_RULE_BYTES
    }

    /// Reads what `Display` wrote. `None` for any other text, such as a later release's rule.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let (name, value) = line.split_once(": ")?;
        Some(match name {
            "own functions" => Self::OwnFunctions(value.into()),
            "own source" => Self::OwnSource(value.into()),
            "own source near" => {
                let (function, paths) = value.split_once("* in ")?;
                let (file, source) = paths.split_once(": ")?;
                Self::own_source_near(source, function, file)
            }
            "own source of release" if value == "0.1.0" => Self::FirstReleaseSource,
            "hook kind" => Self::HookKind(value.into()),
            "needs debug info" => {
                let (kind, wrapper) = value.rsplit_once(" in ")?;
                Self::NeedsDebugInfo { kind: kind.into(), wrapper: wrapper.into() }
            }
            "viewers drop" => Self::ViewersDrop(value.into()),
            _ => return None,
        })
    }
}

/// The names in the path of a module's source, from the crate's folder on. The source is the module's
/// `file` without its `.rs`, or the folder of a file such as `mod.rs`. `modules` is the module's path
/// without the crate's name.
fn source_from_crate_folder<'a>(modules: &str, file: &'a str) -> Vec<&'a str> {
    let file = file.strip_suffix(".rs").unwrap_or(file);
    let mut names = Vec::from_iter(file.split(['/', '\\']).filter(|it| !matches!(*it, "" | ".")));
    let is_folder = names.pop_if(|last| matches!(*last, "lib" | "main" | "mod")).is_some();
    // Go up through the names of modules, to the folder of the crate's top file. That folder is
    // either the crate's own or its `src`. With `#[path]`, a file need not have its module's name.
    let mut above = &names[..names.len().saturating_sub(usize::from(!is_folder))];
    for module in modules.rsplit("::") {
        above = above.strip_suffix(&[module.trim_start_matches("r#")]).unwrap_or(above);
    }
    let start = above.strip_suffix(&["src"]).unwrap_or(above).len().saturating_sub(1);
    names.split_off(start)
}

impl fmt::Display for FrameRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnFunctions(prefix) => write!(f, "own functions: {prefix}"),
            Self::OwnSource(path) => write!(f, "own source: {path}"),
            Self::OwnSourceNear { source, function, file } => {
                write!(f, "own source near: {function}* in {file}: {source}")
            }
            Self::FirstReleaseSource => write!(f, "own source of release: 0.1.0"),
            Self::HookKind(kind) => write!(f, "hook kind: {kind}"),
            Self::NeedsDebugInfo { kind, wrapper } => {
                write!(f, "needs debug info: {kind} in {wrapper}")
            }
            Self::ViewersDrop(pattern) => write!(f, "viewers drop: {pattern}"),
        }
    }
}

/// The rules of one profile, each once.
#[derive(Clone, Debug, Default)]
pub(crate) struct FrameRules(Vec<FrameRule>);

impl FrameRules {
    /// Adds a rule, unless it is there already, is not allowed, or there are too many.
    pub(crate) fn add(&mut self, rule: FrameRule) {
        if self.0.len() < MAX_RULES && rule.is_allowed() && !self.0.contains(&rule) {
            self.0.push(rule);
        }
    }

    /// Adds the rules that are in effect in `other`.
    pub(crate) fn add_all(&mut self, other: &Self) {
        other.in_effect().iter().for_each(|rule| self.add(rule.clone()));
    }

    /// Makes the rules about the kind named `old` hold for `new` too.
    pub(crate) fn copy_to_kind(&mut self, old: &str, new: &str) {
        let rules = self.in_effect().into_owned();
        let copies =
            Vec::from_iter(rules.iter().filter_map(|rule| rule.for_renamed_kind(old, new)));
        if !copies.is_empty() {
            *self = rules.into_iter().chain(copies).collect();
        }
    }

    /// The rules that were declared, which are the ones to store in a file.
    pub(crate) fn declared(&self) -> &[FrameRule] {
        &self.0
    }

    /// The rules to apply.
    pub(crate) fn in_effect(&self) -> Cow<'_, [FrameRule]> {
        if self.0.is_empty() { first_release::rules().into() } else { self.declared().into() }
    }
}

impl FromIterator<FrameRule> for FrameRules {
    fn from_iter<I: IntoIterator<Item = FrameRule>>(rules: I) -> Self {
        let mut all = Self::default();
        rules.into_iter().for_each(|rule| all.add(rule));
        all
    }
}

impl Profile {
    /// Adds the rules of a profile whose samples are about to be added to this one.
    pub(super) fn merge_frame_rules(&mut self, other: &Profile) {
        if !(self.header.frame_rules.0.is_empty() && other.header.frame_rules.0.is_empty()) {
            let mut merged = FrameRules::default();
            for Profile { header, mappings, .. } in [&*self, other] {
                // A profile without mappings has no frames that are still to be named, so it needs no
                // rules that it has not declared.
                if !mappings.is_empty() || !header.frame_rules.0.is_empty() {
                    merged.add_all(&header.frame_rules);
                }
            }
            self.header.frame_rules = merged;
        }
        for (theirs, ours) in self.kinds_renamed_from(other) {
            self.header.frame_rules.copy_to_kind(theirs, &ours);
        }
    }

    /// Sample types are matched by name, so a kind of `other` may have another name in this profile.
    /// Gives both names of each such kind, unless the kind here has further sample types.
    fn kinds_renamed_from<'a>(&self, other: &'a Profile) -> Vec<(&'a str, String)> {
        let their_kinds = other.sample_types().iter().map(|of| (of.name(), of.kind()));
        let their_kinds: HashMap<&str, &str> = their_kinds.collect();
        let mut pairs = BTreeMap::new();
        for ours in self.sample_types() {
            let theirs = their_kinds.get(ours.name()).copied();
            pairs.entry(ours.kind()).or_insert(theirs).take_if(|first| Some(*first) != theirs);
        }
        let renamed = pairs.into_iter().filter(|&(ours, theirs)| theirs != Some(ours));
        renamed.filter_map(|(ours, theirs)| Some((theirs?, ours.into()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mapping;

    #[test]
    fn every_rule_comes_back_from_its_text() {
        let odd = FrameRule::NeedsDebugInfo { kind: "a: b in c".into(), wrapper: "poll".into() };
        for rule in first_release::rules().into_iter().chain([odd]) {
            assert_eq!(FrameRule::parse(&rule.to_string()), Some(rule));
        }
        assert_eq!(FrameRule::parse("new rule: x"), None);
    }

    #[test]
    fn a_rule_that_is_empty_or_long_or_has_an_absolute_path_is_left_out() {
        let long = format!("own source: {}", "a".repeat(MAX_RULE_BYTES + 1));
        let near = "own source near: here* in /home/ann/src/a: src";
        for line in ["own functions: ", &long, "own source: /home/ann", r"own source: C:\a", near] {
            let rules = FrameRules::from_iter([FrameRule::parse(line).unwrap()]);
            assert_eq!(rules.declared(), [], "{line}");
        }
    }

    #[test]
    fn a_modules_rules_name_no_folder_above_the_crates() {
        for (module, file, source) in [
            ("pool", "/home/ann/.cargo/registry/src/index/pool-1.2/src/lib.rs", "pool-1.2/src"),
            ("pool::a::b", "/home/ann/pool/src/a/b.rs", "pool/src/a/b"),
            ("pool::a::r#await", "/home/ann/pool/src/a/await/mod.rs", "pool/src/a/await"),
            ("pool::a::inline", "/home/ann/pool/src/a.rs", "pool/src/a"),
            ("pool::hook", "/home/ann/src/pool/hook.rs", "pool/hook"),
            ("pool::hook", r"C:\Users\ann\pool\src\hook.rs", "pool/src/hook"),
        ] {
            let rules = Vec::from_iter(FrameRule::own_module(module, file).skip(1));
            assert_eq!(rules, [FrameRule::OwnSource(source.into())]);
        }
    }

    #[test]
    fn a_hook_kinds_rule_follows_its_samples_into_a_kind_of_another_name() {
        let with_kind = |name: &str, sample_types: &[&str]| {
            let mut builder = Profile::builder();
            builder.add_kind(name, sample_types.iter().map(|name| (*name, "count"))).unwrap();
            builder
        };
        let mut hooked = with_kind("pool", &["taken"]);
        hooked.add_frame_rule(FrameRule::HookKind("pool".into()));
        let (hooked, rule) = (hooked.build(), FrameRule::HookKind("arena".into()));
        for (sample_types, follows) in [(&["taken"][..], true), (&["taken", "cpu"], false)] {
            let mut sum = with_kind("arena", sample_types).build();
            assert_eq!(sum.subtract(&hooked).unwrap().frame_rules().contains(&rule), follows);
            sum.merge(&hooked).unwrap();
            assert_eq!(sum.frame_rules().contains(&rule), follows);
        }
    }

    #[test]
    fn a_merge_with_a_profile_of_the_first_release_keeps_the_rules_of_both() {
        let rule = FrameRule::HookKind("pool".into());
        let mut new = Profile::default();
        new.header.frame_rules.add(rule.clone());
        let mut old = Profile::builder();
        old.add_mapping(Mapping::new("/app", 0x1000..0x2000, 0, "ab"));

        let mut sum = Profile::default();
        sum.merge(&new).unwrap();
        assert_eq!(sum.header.frame_rules.declared(), std::slice::from_ref(&rule));
        sum.merge(&old.build()).unwrap();
        assert_eq!(
            sum.header.frame_rules.declared(),
            [vec![rule], first_release::rules()].concat()
        );
    }
}
