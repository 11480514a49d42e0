//! Drops the profiler's own frames from the leaf of each stack, by the profile's [`FrameRule`]s.
//!
//! `Kind::record` and its like are inlined into their callers. A recorded address therefore lies in
//! the caller's code, but resolves to the profiler's functions first. The caller must be the leaf.
//!
//! For a kind whose stacks are taken in a hook, the library layers between the hook and the
//! user's code are dropped too. Other kinds keep them, because time that is spent in them is real.

use super::layers::is_layer;
use super::own_code::OwnCode;
use crate::profile::{FrameRule, Profile};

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
    let own = OwnCode::new(&profile.header.frame_rules, profile);
    let rules = profile.header.frame_rules.in_effect().into_owned();
    let is_hook_kind =
        |kind: &str| rules.iter().any(|rule| matches!(rule, FrameRule::HookKind(it) if it == kind));
    let mut roles = vec![None; profile.functions.len() as usize];
    profile.trim_leaf_frames(is_hook_kind, |profile, leaf| {
        let mut role_of = |function: u32| {
            *roles[function as usize].get_or_insert_with(|| {
                let row = profile.functions.get(function);
                role(&own, profile.strings.get(row.name), profile.strings.get(row.file))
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

fn role(own: &OwnCode, function: &str, file: &str) -> Role {
    if own.contains(function, file) {
        Role::Profiler
    } else if is_layer(function, file) {
        Role::Layer
    } else {
        Role::Caller
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{Line, RawDetail};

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
