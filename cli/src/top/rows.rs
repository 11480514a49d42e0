//! Adds up one sample type by function, line, library or label.

use std::borrow::Cow;

use stack_recorder::Profile;
use stack_recorder::profile::{Frame, GroupBy, TopRow};
use stack_recorder_profile::internal::view::{Charge, is_users, line_name};

use crate::failure::Result;
use crate::report::Column;
use crate::report::stacks::{IDLE, OncePerSample, Stacks, charges};

/// What frames must share to be in one row.
#[derive(Clone, Copy)]
pub enum FrameGroup {
    Function,
    Line,
    Library,
}

impl FrameGroup {
    pub const ALL: [Self; 3] = [Self::Function, Self::Line, Self::Library];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Line => "line",
            Self::Library => "library",
        }
    }

    pub fn stacks(self, profile: &Profile, is_raw: bool) -> Stacks<'_> {
        match self {
            Self::Function => Stacks::of_functions(profile, is_raw, None),
            Self::Line => Stacks::new(profile, charges(profile, is_raw, None), |frame| {
                (line_name(frame), is_raw || is_users(frame))
            }),
            Self::Library => {
                // Whoever asks for libraries wants to see libc and the kernel, so no frame is cut.
                let uncut = |charge| match charge {
                    Charge::Idle => Charge::Idle,
                    Charge::Frame { .. } => Charge::Frame { cut: 0 },
                };
                let charges = charges(profile, is_raw, None).into_iter().map(uncut).collect();
                Stacks::new(profile, charges, |frame| (library_name(frame), true))
            }
        }
    }
}

fn library_name(frame: Frame<'_>) -> Cow<'_, str> {
    match frame.location().mapping().map_or("", |mapping| mapping.file_name()) {
        // A frame such as `[not sampled]` says why there is no library.
        "" if frame.name().starts_with('[') => frame.name(),
        "" => "[unknown]".into(),
        name => name.into(),
    }
}

pub struct Row {
    pub name: String,
    pub flat: i128,
    pub cumulative: i128,
    /// The fewest frames that are between it and a leaf.
    pub distance: usize,
    pub is_idle: bool,
}

#[derive(Clone, Copy)]
struct Sums {
    flat: i128,
    cumulative: OncePerSample,
    distance: usize,
    is_shown: bool,
}

/// A row for each name with a flat value, and for each caller that is shown.
pub fn of_frames(stacks: &Stacks<'_>, column: &Column) -> Vec<Row> {
    let empty = Sums {
        flat: 0,
        cumulative: OncePerSample::default(),
        distance: usize::MAX,
        is_shown: false,
    };
    let (mut sums, mut sample) = (vec![empty; stacks.name_count()], 0);
    stacks.visit(column.index, |value, stack| {
        sample += 1;
        sums[stack[0].name as usize].flat += value;
        for (distance, entry) in stack.iter().enumerate() {
            let sums = &mut sums[entry.name as usize];
            sums.cumulative.add(sample, value);
            sums.distance = sums.distance.min(distance);
            sums.is_shown |= entry.is_shown;
        }
    });
    let has_row = |sums: &Sums| sums.flat != 0 || sums.is_shown && sums.cumulative.sum != 0;
    let rows = (0..).zip(sums).filter(|(_, sums)| has_row(sums)).map(|(name, sums)| Row {
        name: stacks.name(name).to_owned(),
        flat: sums.flat,
        cumulative: sums.cumulative.sum,
        distance: sums.distance,
        is_idle: name == IDLE,
    });
    rows.collect()
}

/// A row for each value of the label.
pub fn of_label(profile: &Profile, column: &Column, key: &str) -> Result<Vec<Row>> {
    let row = |TopRow { name, flat, cumulative, .. }| Row {
        name,
        flat: flat.into(),
        cumulative: cumulative.into(),
        distance: 0,
        is_idle: false,
    };
    Ok(profile.top(column.sample_type.name(), GroupBy::Label(key))?.into_iter().map(row).collect())
}
