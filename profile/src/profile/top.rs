//! Sums a profile by function, line or label.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::table::{Lists, Strings};
use super::{Frame, Profile, Sample, saturate, stand_in};
use crate::Error;

/// What a row of [`Profile::top`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy<'a> {
    /// A function. One without a name is its file and its start, such as `libc.so.6+0x271d0`. Addresses
    /// whose function is not known make one row for each file, such as `[libc.so.6]`.
    Function,
    /// A line, as `function file:line`, or an address without a name.
    Line,
    /// A value of the label with this key. Samples without it are under `[no label]`.
    Label(&'a str),
}

/// One row of [`Profile::top`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopRow {
    /// The function, line or label value.
    pub name: String,
    /// The sum of the samples in which it is the leaf.
    pub flat: i64,
    /// The sum of the samples in which it appears, each counted once.
    pub cumulative: i64,
}

/// Where the default view puts a sample. `Profile::charges` decides that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    /// At one of its frames, which then counts as its leaf.
    Frame {
        /// How many of [`Sample::frames`] come before that one. They are left out.
        cut: usize,
    },
    /// In the one row [`Charge::IDLE_NAME`], and in no function: its thread was waiting for work.
    Idle,
}

impl Charge {
    /// What the row of the idle threads is called.
    pub const IDLE_NAME: &str = "[idle threads]";
}

/// The name for a sample that has no frames.
pub const NO_STACK: &str = "[no stack]";

#[derive(Clone, Copy, Default)]
struct Sums {
    flat: i128,
    cumulative: i128,
    /// The number, counted from 1, of the last sample that was added to `cumulative`. It keeps a
    /// recursive function from being counted twice in one sample.
    last_sample: u32,
}

impl Profile {
    /// Flat and cumulative values of one sample type, the largest flat magnitude first.
    ///
    /// ```
    /// # let mut builder = stack_recorder_profile::Profile::builder();
    /// # let kind = builder.add_kind("writes", [("written", "bytes")])?;
    /// # let stack = ["app::save", "main"].map(|name| builder.add_named_location(name));
    /// # builder.add_sample(kind, &[4096], &stack, &[])?;
    /// # let profile = builder.build();
    /// use stack_recorder_profile::GroupBy;
    ///
    /// let top = profile.top("written", GroupBy::Function)?;
    /// assert_eq!((top[0].name.as_str(), top[0].flat), ("app::save", 4096));
    /// # Ok::<(), stack_recorder_profile::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no such sample type. The message lists those that exist.
    pub fn top(&self, sample_type: &str, by: GroupBy<'_>) -> Result<Vec<TopRow>, Error> {
        let column = self.sample_type_index(sample_type)?;
        let groups = match by {
            GroupBy::Function => Groups::of_frames(self, function_name),
            GroupBy::Line => Groups::of_frames(self, line_name),
            GroupBy::Label(key) => Groups::of_labels(self, key),
        };
        let mut sums = vec![Sums::default(); groups.names.len() as usize];
        for (number, sample) in (1..).zip(self.samples()).filter(|(_, s)| s.values[column] != 0) {
            let value = i128::from(sample.values[column]);
            let mut flat = value;
            groups.visit(sample, |group| {
                let sums = &mut sums[group as usize];
                sums.flat += std::mem::take(&mut flat);
                if std::mem::replace(&mut sums.last_sample, number) != number {
                    sums.cumulative += value;
                }
            });
        }
        let rows = (0..).zip(sums).filter(|(_, sums)| sums.flat != 0 || sums.cumulative != 0);
        let mut rows: Vec<TopRow> = rows
            .map(|(group, sums)| TopRow {
                name: groups.names.get(group).to_owned(),
                flat: saturate(sums.flat),
                cumulative: saturate(sums.cumulative),
            })
            .collect();
        let rank = |row: &TopRow| Reverse((row.flat.unsigned_abs(), row.cumulative.unsigned_abs()));
        rows.sort_unstable_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
        Ok(rows)
    }
}

/// Gives a number to each name under which samples are summed: a function, a line or a label value.
pub(crate) struct Groups {
    pub(crate) names: Strings,
    lists: Lists<u32>,
    /// For each location, or each label set if `by_label` is set, the number of its names in `lists`.
    members: Vec<u32>,
    by_label: bool,
    /// The name for a sample that has no frames, or lacks the label.
    fallback: u32,
}

impl Groups {
    fn new(by_label: bool, fallback: &str) -> Self {
        let mut names = Strings::default();
        let fallback = names.intern(fallback);
        Self { names, lists: Lists::default(), members: Vec::new(), by_label, fallback }
    }

    pub(crate) fn of_frames(profile: &Profile, name: fn(Frame<'_>) -> Cow<'_, str>) -> Self {
        let mut groups = Self::new(false, NO_STACK);
        profile.locations().for_each(|location| groups.add(location.frames().map(name)));
        groups
    }

    fn of_labels(profile: &Profile, key: &str) -> Self {
        let mut groups = Self::new(true, "[no label]");
        for set in 0..profile.label_sets.len() {
            let labels = profile.label_set(set).filter(|label| label.key == key);
            groups.add(labels.map(|label| label.value_with_unit()));
        }
        groups
    }

    fn add(&mut self, names: impl Iterator<Item = impl AsRef<str>>) {
        let list: Vec<u32> = names.map(|name| self.names.intern(name.as_ref())).collect();
        self.members.push(self.lists.push(&list));
    }

    /// Calls `each` with the number of each of the sample's names, leaf first, or else with `fallback`.
    #[inline]
    pub(crate) fn visit(&self, sample: Sample<'_>, mut each: impl FnMut(u32)) {
        let labels = [sample.row.labels];
        let parts =
            if self.by_label { &labels } else { sample.profile.stacks.get(sample.row.stack) };
        let mut named = false;
        for &name in parts.iter().flat_map(|&part| self.lists.get(self.members[part as usize])) {
            named = true;
            each(name);
        }
        if !named {
            each(self.fallback);
        }
    }
}

/// The name of the frame's row under [`GroupBy::Function`].
pub fn function_name(frame: Frame<'_>) -> Cow<'_, str> {
    match (frame.name(), frame.location().mapping().filter(|it| !it.file_name().is_empty())) {
        (Cow::Borrowed(name), _) => name.into(),
        (_, None) => "[unknown]".into(),
        (_, Some(mapping)) => stand_in::for_file(mapping),
    }
}

/// The name of the frame's row under [`GroupBy::Line`].
pub fn line_name(frame: Frame<'_>) -> Cow<'_, str> {
    match (frame.source().file, frame.source().line) {
        _ if frame.location().stand_in().is_some() => frame.location().address_name(),
        ("", 0) => frame.name(),
        (file, 0) => format!("{} {file}", frame.name()).into(),
        (file, line) => format!("{} {file}:{line}", frame.name()).into(),
    }
}
