//! What a recorder declares about the frames of its stacks, for whoever symbolizes them.
//!
//! Frames can only be told apart once they have names, which may be much later and on another machine.
//! So the rules travel with the profile, and files store each as one line of text.
//! `symbols::own_frames` and `symbols::async_frames` apply them.

use std::borrow::Cow;
use std::fmt;

use super::Profile;

/// Each rule is tried on each function at a leaf, so a file must not bring any number of them.
const MAX_RULES: usize = 256;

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
    /// path. A relative path matches at any depth.
    OwnSource(String),
    /// Like [`OwnSource`](Self::OwnSource), for a crate whose folder is not known. This is the path of
    /// one of its files, from `src` on, and a frame in that file reveals the folder.
    OwnCrateWith(String),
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
    pub fn own_module(module_path: &str, file: &str) -> impl Iterator<Item = Self> + use<> {
        let file = file.replace('\\', "/");
        let file = file.trim_start_matches("./");
        let source = match file.rsplit_once('/') {
            Some((folder, "lib.rs" | "main.rs" | "mod.rs")) => folder,
            _ => file.strip_suffix(".rs").unwrap_or(file),
        };
        // A lone `src` would match the files of every crate.
        let source = source.contains('/').then(|| Self::OwnSource(source.into()));
        [Self::OwnFunctions(format!("{module_path}::"))].into_iter().chain(source)
    }

    /// Reads what `Display` wrote. `None` for any other text, such as a later release's rule.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let (name, value) = line.split_once(": ").filter(|(_, value)| !value.is_empty())?;
        Some(match name {
            "own functions" => Self::OwnFunctions(value.into()),
            "own source" => Self::OwnSource(value.into()),
            "own crate with" => Self::OwnCrateWith(value.into()),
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

impl fmt::Display for FrameRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnFunctions(prefix) => write!(f, "own functions: {prefix}"),
            Self::OwnSource(path) => write!(f, "own source: {path}"),
            Self::OwnCrateWith(file) => write!(f, "own crate with: {file}"),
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
    /// Adds a rule, unless it is there already or there are too many.
    pub(crate) fn add(&mut self, rule: FrameRule) {
        if self.0.len() < MAX_RULES && !self.0.contains(&rule) {
            self.0.push(rule);
        }
    }

    /// Adds the rules that are in effect in `other`.
    pub(crate) fn add_all(&mut self, other: &Self) {
        other.in_effect().iter().for_each(|rule| self.add(rule.clone()));
    }

    /// The rules that were declared, which are the ones to store in a file.
    pub(crate) fn declared(&self) -> &[FrameRule] {
        &self.0
    }

    /// The rules to apply.
    pub(crate) fn in_effect(&self) -> Cow<'_, [FrameRule]> {
        if self.0.is_empty() { rules_of_first_release().into() } else { self.declared().into() }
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
        if self.header.frame_rules.0.is_empty() && other.header.frame_rules.0.is_empty() {
            return;
        }
        let mut merged = FrameRules::default();
        for Profile { header, mappings, .. } in [self, other] {
            // A profile without mappings has no frames that are still to be named, so it needs no
            // rules that it has not declared.
            if !mappings.is_empty() || !header.frame_rules.0.is_empty() {
                merged.add_all(&header.frame_rules);
            }
        }
        self.header.frame_rules = merged;
    }
}

/// The first release stored no rules in its files, so these hold for a profile that declares none.
/// They describe that release, and do not change when today's code moves.
fn rules_of_first_release() -> Vec<FrameRule> {
    let functions = ["stack_recorder::", "stackrec_"];
    // Every recorded stack began in one of these files, which read the registers.
    let files = ["src/unwind/linux/x86_64/mod.rs", "src/unwind/linux/aarch64/mod.rs"];
    let hook_kinds = ["allocations", "live_heap", "lock_wait", "lock_delay", "await"];
    let pattern = "<?stack_recorder::(kind|markers|record|unwind)::.*|stackrec_.*";

    let mut rules = Vec::from(functions.map(|prefix| FrameRule::OwnFunctions(prefix.into())));
    rules.extend(files.map(|file| FrameRule::OwnCrateWith(file.into())));
    rules.extend(hook_kinds.map(|kind| FrameRule::HookKind(kind.into())));
    rules
        .push(FrameRule::NeedsDebugInfo { kind: "await".into(), wrapper: "::poll_tracked".into() });
    rules.push(FrameRule::ViewersDrop(pattern.into()));
    rules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mapping;

    #[test]
    fn every_rule_comes_back_from_its_text() {
        let odd = FrameRule::NeedsDebugInfo { kind: "a: b in c".into(), wrapper: "poll".into() };
        for rule in rules_of_first_release().into_iter().chain([odd]) {
            assert_eq!(FrameRule::parse(&rule.to_string()), Some(rule));
        }
        // An empty prefix would make every function the profiler's own.
        assert_eq!(["own functions: ", "new rule: x"].map(FrameRule::parse), [None, None]);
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
            [vec![rule], rules_of_first_release()].concat()
        );
    }
}
