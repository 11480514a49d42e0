//! A profile's samples as a view shows them: each is a list of numbered names, leaf first.

use std::borrow::Cow;

use stack_recorder::Profile;
use stack_recorder::profile::Frame;
use stack_recorder_profile::internal::table::{Lists, Strings};
use stack_recorder_profile::internal::view::{self, Charge, NO_STACK, function_name};

use crate::terminal;

/// The number of the name that is an idle sample's whole stack. A frame with the same text gets the same
/// number, and so joins that row.
pub const IDLE: u32 = 1;
const EMPTY: u32 = 2;

/// One frame of a stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry {
    pub name: u32,
    /// Whether it is worth showing as a caller. In the default view, a runtime's frames are not.
    pub is_shown: bool,
}

pub struct Stacks<'a> {
    profile: &'a Profile,
    names: Strings,
    entries: Lists<Entry>,
    /// For each location, the number of its list in `entries`.
    lists: Vec<u32>,
    charges: Vec<Charge>,
}

/// Where each sample goes. In the raw view, each stays at its leaf.
///
/// The function `subject` counts as the user's even if it is a runtime's, so that asking about `malloc`
/// gives an answer.
pub fn charges(profile: &Profile, is_raw: bool, subject: Option<&str>) -> Vec<Charge> {
    if is_raw {
        return vec![Charge::Frame { cut: 0 }; profile.samples().len()];
    }
    let mut charges = view::charges(profile);
    let Some(subject) = subject else { return charges };
    // For each location, how many frames it has, and which is the first of the subject's.
    let places = Vec::from_iter(profile.locations().map(|location| {
        (location.frames().len(), location.frames().position(|it| function_name(it) == subject))
    }));
    for (sample, charge) in profile.samples().zip(&mut charges) {
        let Charge::Frame { cut } = charge else { continue };
        let mut depth = 0;
        for (frames, place) in sample.locations().map(|location| places[location.id().index()]) {
            *cut = place.map_or(*cut, |place| (depth + place).min(*cut));
            depth += frames;
            if depth >= *cut {
                break;
            }
        }
    }
    charges
}

/// Says that the view is not the raw one, if that makes a difference.
pub fn note_view(charges: &[Charge]) {
    if charges.iter().any(|&charge| charge != Charge::Frame { cut: 0 }) {
        let idle =
            if charges.contains(&Charge::Idle) { ", and idle threads towards none" } else { "" };
        terminal::note(&format!(
            "std, libc, lock and executor frames count towards their caller{idle}: --raw shows them"
        ));
    }
}

impl<'a> Stacks<'a> {
    /// Stacks of functions. See [`charges`] for the arguments.
    pub fn of_functions(profile: &'a Profile, is_raw: bool, subject: Option<&str>) -> Self {
        Self::new(profile, charges(profile, is_raw, subject), |frame| {
            let name = function_name(frame);
            let is_shown = is_raw || Some(&*name) == subject || view::is_users(frame);
            (name, is_shown)
        })
    }

    /// `describe` gives a frame's name, and its [`Entry::is_shown`].
    pub fn new(
        profile: &'a Profile,
        charges: Vec<Charge>,
        describe: impl Fn(Frame<'a>) -> (Cow<'a, str>, bool),
    ) -> Self {
        let (mut names, mut entries) = (Strings::default(), Lists::default());
        assert_eq!([Charge::IDLE_NAME, NO_STACK].map(|name| names.intern(name)), [IDLE, EMPTY]);
        let lists = profile.locations().map(|location| {
            let frames = location.frames().map(&describe);
            let list = frames.map(|(name, is_shown)| Entry { name: names.intern(&name), is_shown });
            entries.push(&Vec::from_iter(list))
        });
        let lists = lists.collect();
        Self { profile, names, entries, lists, charges }
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// All names have numbers below this.
    pub fn name_count(&self) -> usize {
        self.names.len() as usize
    }

    pub fn name(&self, number: u32) -> &str {
        self.names.get(number)
    }

    pub fn number_of(&mut self, name: &str) -> u32 {
        self.names.intern(name)
    }

    /// Calls `each` with the value and the stack of every sample that has a value at `index`. No stack is
    /// empty, and its first entry is the one that the sample is charged to.
    pub fn visit(&self, index: usize, mut each: impl FnMut(i128, &[Entry])) {
        let mut stack = Vec::new();
        for (sample, &charge) in self.profile.samples().zip(&self.charges) {
            let value = i128::from(sample.values()[index]);
            match charge {
                _ if value == 0 => {}
                Charge::Idle => each(value, &[Entry { name: IDLE, is_shown: true }]),
                Charge::Frame { .. } if sample.locations().len() == 0 => {
                    each(value, &[Entry { name: EMPTY, is_shown: true }]);
                }
                Charge::Frame { cut } => {
                    stack.clear();
                    for location in sample.locations() {
                        stack
                            .extend_from_slice(self.entries.get(self.lists[location.id().index()]));
                    }
                    each(value, &stack[cut..]);
                }
            }
        }
    }

    /// Like [`visit`](Self::visit), but without the callers that are not shown. A function then follows
    /// the one that called it through an iterator or an executor.
    pub fn visit_calls(&self, index: usize, mut each: impl FnMut(i128, &[u32])) {
        let mut names = Vec::new();
        self.visit(index, |value, stack| {
            names.clear();
            names.push(stack[0].name);
            names.extend(stack[1..].iter().filter(|entry| entry.is_shown).map(|entry| entry.name));
            each(value, &names);
        });
    }
}

/// A sum to which each sample adds at most once, however often a recursion offers it.
#[derive(Clone, Copy, Default)]
pub struct OncePerSample {
    pub sum: i128,
    last_sample: Option<usize>,
}

impl OncePerSample {
    /// `sample` is any number that differs from sample to sample.
    pub fn add(&mut self, sample: usize, value: i128) {
        if self.last_sample.replace(sample) != Some(sample) {
            self.sum += value;
        }
    }
}
