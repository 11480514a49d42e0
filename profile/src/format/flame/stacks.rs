//! Numbers the functions, frames and stacks of a profile and its base, which then share them.

use crate::format::runtime::{Owner, owner};
use crate::profile::table::{Lists, Rows, Strings};
use crate::profile::top::{NO_STACK, function_name};
use crate::profile::{Charge, Profile};

/// A line in a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    pub function: u32,
    pub file: u32,
    pub line: i64,
}

pub(super) struct Stacks {
    /// Each function's name, which is that of its row in `Profile::top`, in the order of those names.
    pub functions: Vec<(String, Owner)>,
    pub files: Strings,
    pub frames: Rows<Frame>,
    /// For each frame, the line on which its function starts.
    pub first_lines: Vec<i64>,
    /// Lists of frames, root first.
    pub lists: Lists<u32>,
    /// The list for each sample of each profile, one profile after the other.
    pub of_samples: Vec<u32>,
    /// The list whose one frame stands for all idle threads.
    pub idle: u32,
}

impl Stacks {
    pub fn new(profiles: &[&Profile]) -> Self {
        let mut stacks = Self {
            functions: functions_by_name(profiles),
            files: Strings::default(),
            frames: Rows::default(),
            first_lines: Vec::new(),
            lists: Lists::default(),
            of_samples: Vec::new(),
            idle: 0,
        };
        let [idle, no_stack] = [Charge::IDLE_NAME, NO_STACK].map(|name| {
            let frame = stacks.frame(name, "", 0, 0);
            stacks.lists.intern(&[frame])
        });
        profiles.iter().for_each(|profile| stacks.add_samples(profile, no_stack));
        stacks.lists.drop_index();
        Self { idle, ..stacks }
    }

    fn frame(&mut self, name: &str, file: &str, line: i64, first_line: i64) -> u32 {
        let function = self.functions.partition_point(|(other, _)| other.as_str() < name) as u32;
        let frame = self.frames.intern(Frame { function, file: self.files.intern(file), line });
        self.first_lines.resize(self.frames.len() as usize, first_line);
        frame
    }

    fn add_samples(&mut self, profile: &Profile, no_stack: u32) {
        let at_locations = Vec::from_iter(profile.locations().map(|location| {
            Vec::from_iter(location.frames().rev().map(|frame| {
                let source = frame.source();
                self.frame(&function_name(frame), source.file, source.line, source.start_line)
            }))
        }));
        let (mut known, mut list) = (vec![None; profile.stacks.len() as usize], Vec::new());
        for row in profile.samples.all() {
            self.of_samples.push(*known[row.stack as usize].get_or_insert_with(|| {
                list.clear();
                let locations = profile.stacks.get(row.stack).iter().rev();
                list.extend(locations.flat_map(|&location| &at_locations[location as usize]));
                if list.is_empty() { no_stack } else { self.lists.intern(&list) }
            }));
        }
    }
}

fn functions_by_name(profiles: &[&Profile]) -> Vec<(String, Owner)> {
    let mut owners = foldhash::HashMap::default();
    owners.extend([Charge::IDLE_NAME, NO_STACK].map(|name| (name.into(), Owner::System)));
    let locations = profiles.iter().flat_map(|profile| profile.locations());
    for frame in locations.flat_map(|location| location.frames()) {
        owners.entry(function_name(frame)).or_insert_with(|| owner(&frame));
    }
    let mut functions =
        Vec::from_iter(owners.into_iter().map(|(name, owner)| (name.into_owned(), owner)));
    functions.sort_unstable();
    functions
}

/// The numbers of the lists that are not empty, in the order of their contents. Lists that begin alike
/// are then neighbours.
pub(super) fn sorted(lists: &Lists<u32>) -> Vec<u32> {
    let mut order = Vec::from_iter(1..lists.len());
    order.sort_unstable_by_key(|&list| lists.get(list));
    order
}
