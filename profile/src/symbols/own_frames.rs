//! Drops the profiler's own frames from the leaf of each stack, by the profile's [`FrameRule`]s.
//!
//! `Kind::record` and its like are inlined into their callers. A recorded address therefore lies in
//! the caller's code, but resolves to the profiler's functions first. The caller must be the leaf.
//!
//! For a kind whose stacks are taken in a hook, the library layers between the hook and the
//! user's code are dropped too. Other kinds keep them, because time that is spent in them is real.

use super::layers::{crate_of, is_layer};
use crate::profile::{FrameRule, FrameRules, Profile};

/// Whose code a function is.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Profiler,
    Layer,
    Caller,
}

/// Trims every stack. The profiler's frames stay if they are further from the leaf, and so does a
/// stack that would lose all its frames. A second call changes nothing.
pub(super) fn trim(profile: &mut Profile) {
    let rules = with_folders(&profile.header.frame_rules, profile);
    let is_hook_kind =
        |kind: &str| rules.iter().any(|rule| matches!(rule, FrameRule::HookKind(it) if it == kind));
    let mut roles = vec![None; profile.functions.len() as usize];
    profile.trim_leaf_frames(is_hook_kind, |profile, leaf| {
        let mut role_of = |function: u32| {
            *roles[function as usize].get_or_insert_with(|| {
                let row = profile.functions.get(function);
                role(&rules, profile.strings.get(row.name), profile.strings.get(row.file))
            })
        };
        // Beneath a name such as `[one of several branches]`, a stack may have been cut short of its
        // hook. Its layers are only dropped once a frame of the profiler shows that it was not.
        let mut drops_layers = leaf.is_of_chosen_kind && !leaf.has_names_on_top;
        let is_caller = |function: Option<u32>| match function.map_or(Role::Caller, &mut role_of) {
            Role::Profiler => {
                drops_layers = leaf.is_of_chosen_kind;
                false
            }
            Role::Layer => !drops_layers,
            Role::Caller => true,
        };
        profile.functions_in(leaf.locations).position(is_caller).unwrap_or(0)
    });
}

/// The rules in effect, with each [`FrameRule::OwnCrateWith`] turned into the folder that `profile`'s
/// functions reveal.
pub(crate) fn with_folders(rules: &FrameRules, profile: &Profile) -> Vec<FrameRule> {
    let with_folder = |rule: &FrameRule| {
        let FrameRule::OwnCrateWith(known) = rule else { return Some(rule.clone()) };
        let mut files = profile.functions.all().iter().map(|row| profile.strings.get(row.file));
        let folder =
            files.find_map(|file| file.strip_suffix(known).filter(|it| it.ends_with('/')))?;
        Some(FrameRule::OwnSource(format!("{folder}src")))
    };
    rules.in_effect().iter().filter_map(with_folder).collect()
}

/// How many of these frames are the profiler's own, before the first that is not. They are given
/// leaf first, as function and source file. Zero if all of them are the profiler's.
pub(crate) fn count_at_leaf<'a>(
    rules: &[FrameRule],
    mut frames: impl Iterator<Item = (&'a str, &'a str)>,
) -> usize {
    frames.position(|(function, file)| !is_own(rules, function, file)).unwrap_or(0)
}

/// Sets pprof's `drop_frames` if the program's addresses have no names yet. A viewer that symbolizes
/// them will find the profiler's functions inlined at each leaf, and does not know the rules.
pub fn leave_to_viewers(profile: &mut Profile) {
    if profile.mappings().first().is_some_and(|program| !program.has_functions) {
        let rules = profile.header.frame_rules.in_effect();
        let patterns = rules.iter().filter_map(|rule| match rule {
            FrameRule::ViewersDrop(pattern) => Some(pattern.as_str()),
            _ => None,
        });
        profile.header.drop_frames = Vec::from_iter(patterns).join("|");
    }
}

/// Undoes [`leave_to_viewers`], for a profile that is about to be symbolized here after all.
pub fn take_back_from_viewers(profile: &mut Profile) {
    profile.header.drop_frames.clear();
}

fn role(rules: &[FrameRule], function: &str, file: &str) -> Role {
    if is_own(rules, function, file) {
        Role::Profiler
    } else if is_layer(function, file) {
        Role::Layer
    } else {
        Role::Caller
    }
}

/// A function is known by its module path. If its name has none, as when it was inlined in a build
/// with only line tables, it is known by its file.
fn is_own(rules: &[FrameRule], function: &str, file: &str) -> bool {
    // A trait's method is named `<module::Type as Trait>::method`.
    let path = function.trim_start_matches(['<', '&']);
    let source = file.strip_suffix(".rs").filter(|_| crate_of(function).is_none());
    let source =
        source.map(|file| format!("/{}/", file.replace('\\', "/").trim_start_matches('/')));
    rules.iter().any(|rule| match rule {
        FrameRule::OwnFunctions(prefix) => path.starts_with(prefix),
        FrameRule::OwnSource(own) => source.as_ref().is_some_and(|source| is_within(source, own)),
        _ => false,
    })
}

/// Whether `source` is within the path of a [`FrameRule::OwnSource`]. `source` starts and ends with a
/// slash, so that only whole names of folders and files match.
fn is_within(source: &str, own: &str) -> bool {
    let pattern = format!("/{}/", own.trim_start_matches('/'));
    if own.starts_with('/') { source.starts_with(&pattern) } else { source.contains(&pattern) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Line, RawDetail};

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
            ("/r/probe-1.2/src/lib.rs", "record", "/r/probe-1.2/examples/a.rs", false),
            ("/r/probe-1.2/src/lib.rs", "record", "/app/r/probe-1.2/src/a.rs", false),
            ("/r/probe-1.2/src/lib.rs", "record", "/r/probe-1.2/src/a.c", false),
            ("./any/name/src/lib.rs", "record", "/build/./any/name/src/a.rs", true),
            ("any/name/src/lib.rs", "record", "any/name/src/a.rs", true),
            ("any/name/src/lib.rs", "record", "/many/name/src/a.rs", false),
            ("any/name/src/lib.rs", "app::record", "/w/any/name/src/a.rs", false),
            (r"C:\r\probe\src\lib.rs", "record", r"C:\r\probe\src\a.rs", true),
            ("src/hook.rs", "record", "/app/src/hook.rs", true),
            ("src/hook.rs", "record", "/app/src/hook/slow.rs", true),
            ("src/hook.rs", "record", "/app/src/hooked.rs", false),
            ("src/lib.rs", "record", "/app/src/main.rs", false),
        ] {
            let rules = Vec::from_iter(FrameRule::own_module("probe", declared));
            assert_eq!(is_own(&rules, function, file), own, "{function} in {file} by {declared}");
        }
    }

    #[test]
    fn the_frames_of_the_first_release_are_known_without_a_declaration() {
        let mut builder = Profile::builder();
        let leaf = Line::new("here").at("/any/folder/src/unwind/linux/x86_64/mod.rs", 1);
        builder.add_location(None, 1, &[leaf]);
        let rules = with_folders(&FrameRules::default(), &builder.build());
        for (function, file, own) in [
            ("<stack_recorder::kind::Kind<2>>::record", "", true),
            ("stackrec_record", "/usr/include/stack_recorder.h", true),
            ("stackrec_preload::locks::contend", "", true),
            ("stackrec::main", "", false),
            ("record<2>", "/any/folder/src/record/mod.rs", true),
            ("record", "/any/folder/examples/tour.rs", false),
            ("record", "/app/src/record/mod.rs", false),
        ] {
            assert_eq!(is_own(&rules, function, file), own, "{function} in {file}");
        }
    }

    /// Records `frames`, leaf first, in a kind that is taken in a hook and in one that is not. Gives
    /// what is left of them in each. A frame in brackets is only a name.
    fn trimmed(frames: &[&str]) -> [String; 2] {
        let mut builder = Profile::builder();
        let stack = Vec::from_iter((1..).zip(frames).map(|(address, name)| {
            let address = if name.starts_with('[') { 0 } else { address };
            builder.add_location(None, address, &[Line::new(name)])
        }));
        for name in ["hooked", "plain"] {
            let kind = builder.add_kind(name, [(name, "count")]).unwrap();
            builder.add_sample(kind, &[1], &stack, &[]).unwrap();
            builder.add_raw_sample(kind, &[1], &stack, &[], &RawDetail::default()).unwrap();
        }
        let mut profile = builder.build();
        profile.header.frame_rules.add(FrameRule::OwnFunctions("probe::".into()));
        profile.header.frame_rules.add(FrameRule::HookKind("hooked".into()));
        trim(&mut profile);
        trim(&mut profile);
        assert_eq!(profile.totals(), [1, 1]);
        [0, 1].map(|column| {
            let sample = profile.samples().find(|sample| sample.values()[column] == 1).unwrap();
            let names = Vec::from_iter(sample.frames().map(|frame| frame.name()));
            let raw = profile.raw_samples().nth(column).unwrap();
            assert_eq!(Vec::from_iter(raw.frames().map(|frame| frame.name())), names);
            names.join(" ")
        })
    }

    #[test]
    fn only_the_profilers_frames_at_the_leaf_are_dropped() {
        assert_eq!(trimmed(&["probe::a", "probe::b", "app", "probe::c"]), ["app probe::c"; 2]);
        assert_eq!(trimmed(&["app", "probe::c", "main"]), ["app probe::c main"; 2]);
        assert_eq!(trimmed(&["probe::a"]), ["probe::a"; 2]);
    }

    #[test]
    fn one_stack_loses_its_layers_only_in_the_kind_that_has_a_hook() {
        assert_eq!(trimmed(&["probe::a", "malloc", "app"]), ["app", "malloc app"]);
        assert_eq!(trimmed(&["malloc", "app"]), ["app", "malloc app"]);
        assert_eq!(trimmed(&["[x]", "probe::a", "malloc", "app"]), ["[x] app", "[x] malloc app"]);
        assert_eq!(trimmed(&["[x]", "core::poll", "app"]), ["[x] core::poll app"; 2]);
    }
}
