//! Makes a profile by hand.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::raw::RawRow;
use super::{
    FrameRule, Label, Line, LocationRow, Mapping, Period, Profile, RawDetail, SampleType, Timeline,
    invalid_input,
};
use crate::Error;

/// A kind of sample in one [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindId(u32);

/// A mapping in one [`ProfileBuilder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingId(u32);

/// A location in one [`ProfileBuilder`] or [`Profile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(pub(crate) u32);

impl LocationId {
    /// Its position in [`Profile::locations`], for tables that hold something for each location.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Makes a [`Profile`] from your own data. Adding an equal mapping or location again gives the same
/// ID, and samples with equal stacks and labels are summed.
///
/// ```
/// use stack_recorder_profile::Profile;
/// use stack_recorder_profile::Label;
///
/// let mut builder = Profile::builder();
/// let queries = builder.add_kind("queries", [("queries", "count"), ("rows", "count")])?;
/// let stack = ["SELECT * FROM users", "main"].map(|name| builder.add_named_location(name));
/// builder.add_sample(queries, &[1, 250], &stack, &[Label::text("tenant", "acme")])?;
/// assert_eq!(builder.build().total("rows"), Some(250));
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ProfileBuilder {
    profile: Profile,
    /// For each [`KindId`], its name and its columns.
    kinds: Vec<(u32, std::ops::Range<usize>)>,
    stack: Vec<u32>,
}

impl Profile {
    /// Starts a profile that is made by hand.
    pub fn builder() -> ProfileBuilder {
        ProfileBuilder::default()
    }

    /// Opens this profile again, to add to it or to change its time, period or comments.
    pub fn into_builder(self) -> ProfileBuilder {
        ProfileBuilder { profile: self, ..ProfileBuilder::default() }
    }
}

impl ProfileBuilder {
    /// Adds a kind of sample, with the name and unit of each of its values. Adding the same kind
    /// again gives the same ID.
    ///
    /// # Errors
    ///
    /// If a sample type's name is empty or taken, or the kind already has other sample types.
    pub fn add_kind<'a>(
        &mut self,
        name: &str,
        sample_types: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<KindId, Error> {
        let own = |(type_name, unit): (&str, &str)| SampleType {
            name: type_name.to_owned(),
            unit: unit.to_owned(),
            kind: name.to_owned(),
        };
        let new: Vec<SampleType> = sample_types.into_iter().map(own).collect();
        let old = &self.profile.header.sample_types;
        let first = old.iter().position(|old| old.kind == name).unwrap_or(old.len());
        let columns = first..first + new.len();
        if first == old.len() {
            check_names(old, &new)?;
            self.profile.add_sample_types(new);
        } else if old.get(columns.clone()) != Some(&new)
            || old[columns.end..].iter().any(|old| old.kind == name)
        {
            return Err(invalid_input(format!(
                "there are two kinds named {name:?}, with different sample types: rename one"
            )));
        }
        let kind = (self.profile.strings.intern(name), columns);
        let id = self.kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
            self.kinds.push(kind);
            self.kinds.len() - 1
        });
        Ok(KindId(id as u32))
    }

    /// Adds a program or library. Viewers take the first for the main program.
    pub fn add_mapping(&mut self, mapping: Mapping) -> MappingId {
        let mappings = &mut self.profile.mappings;
        let id = mappings.iter().position(|known| *known == mapping).unwrap_or_else(|| {
            mappings.push(mapping);
            mappings.len() - 1
        });
        MappingId(id as u32)
    }

    /// Adds a location. The address is symbolized as it is, so give a return address minus one.
    /// `lines` go from the innermost inlined function outwards; leave them empty to symbolize later.
    pub fn add_location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[Line<'_>],
    ) -> LocationId {
        let mapping = mapping.map(|id| id.0);
        let mapping = mapping.filter(|&id| (id as usize) < self.profile.mappings.len());
        let lines = self.profile.intern_lines(lines.iter().copied());
        let row = LocationRow { address, mapping, lines, is_folded: false };
        LocationId(self.profile.locations.intern(row))
    }

    /// Adds a location that is only a name, such as `[lost]`, a script's function or a SQL statement.
    pub fn add_named_location(&mut self, name: &str) -> LocationId {
        self.add_location(None, 0, &[Line::new(name)])
    }

    /// Adds a kind's values to the sums of this stack (leaf first) and these labels. Sums saturate.
    ///
    /// # Errors
    ///
    /// If the number of values is not the kind's, or this builder has no such kind or location.
    pub fn add_sample(
        &mut self,
        kind: KindId,
        values: &[i64],
        stack: &[LocationId],
        labels: &[Label<'_>],
    ) -> Result<(), Error> {
        let (_, first) = self.check_kind(kind, values)?;
        let stack = self.intern_stack(stack)?;
        let labels = self.profile.intern_labels(labels.iter().copied());
        for (sum, value) in self.profile.sums_mut(stack, labels)[first..].iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
        Ok(())
    }

    /// Keeps one event by itself. The sums do not change: add it with
    /// [`add_sample`](Self::add_sample) too.
    ///
    /// # Errors
    ///
    /// As for [`add_sample`](Self::add_sample).
    pub fn add_raw_sample(
        &mut self,
        kind: KindId,
        values: &[i64],
        stack: &[LocationId],
        labels: &[Label<'_>],
        detail: &RawDetail<'_>,
    ) -> Result<(), Error> {
        let row = RawRow {
            kind: self.check_kind(kind, values)?.0,
            stack: self.intern_stack(stack)?,
            time_nanos: nanos(detail.time) as u64,
            duration_nanos: nanos(detail.duration) as u64,
            thread_id: detail.thread_id,
            thread_name: self.profile.strings.intern(detail.thread_name),
            cpu: detail.cpu,
            labels: self.profile.intern_labels(labels.iter().copied()),
            values: self.profile.raw.values.push(values),
            payload: self.profile.raw.payloads.push(detail.payload),
            timing: detail.timing,
        };
        self.profile.raw.rows.push(row);
        Ok(())
    }

    /// Sets when recording began.
    pub fn set_start_time(&mut self, time: SystemTime) -> &mut Self {
        self.profile.header.time_nanos = time.duration_since(UNIX_EPOCH).map_or(0, nanos);
        self
    }

    /// Sets how long recording lasted.
    pub fn set_duration(&mut self, duration: Duration) -> &mut Self {
        self.profile.header.duration_nanos = nanos(duration);
        self
    }

    /// Sets how often samples were taken. It describes the values and does not scale them.
    pub fn set_period(&mut self, name: &str, unit: &str, value: i64) -> &mut Self {
        self.profile.header.period = Period { name: name.to_owned(), unit: unit.to_owned(), value };
        self
    }

    /// Sets the sample type that viewers show first. Without this it is the last one.
    pub fn set_default_sample_type(&mut self, name: &str) -> &mut Self {
        name.clone_into(&mut self.profile.header.default_sample_type);
        self
    }

    /// Sets how the kind's raw samples appear on a timeline. A kind of another builder is ignored.
    pub fn set_timeline(&mut self, kind: KindId, timeline: Timeline) -> &mut Self {
        if let Some(&(name, _)) = self.kinds.get(kind.0 as usize) {
            self.profile.header.timelines.insert(self.profile.strings.get(name).into(), timeline);
        }
        self
    }

    /// Sets the address of a page that explains the profile.
    pub fn set_doc_url(&mut self, url: &str) -> &mut Self {
        url.clone_into(&mut self.profile.header.doc_url);
        self
    }

    /// Makes the frame rules about the kind named `old` hold for `new` too.
    pub(crate) fn copy_frame_rules(&mut self, old: &str, new: &str) {
        self.profile.header.frame_rules.copy_to_kind(old, new);
    }

    /// Adds to [`Profile::frame_rules`], unless the rule is there already or there are 256. A rule
    /// with an absolute path, or with more than 1,024 bytes of text, is left out too.
    pub fn add_frame_rule(&mut self, rule: FrameRule) -> &mut Self {
        self.profile.header.frame_rules.add(rule);
        self
    }

    /// Adds a line to [`Profile::comments`].
    pub fn add_comment(&mut self, comment: impl Into<String>) -> &mut Self {
        self.profile.header.comments.push(comment.into());
        self
    }

    /// Adds a line to [`Profile::warnings`], unless it is there already.
    pub fn add_warning(&mut self, warning: impl Into<String>) -> &mut Self {
        self.profile.add_warning(warning);
        self
    }

    /// As [`Profile::apply_payload_labels`].
    pub(crate) fn apply_payload_labels(&mut self) {
        self.profile.apply_payload_labels();
    }

    /// Finishes the profile.
    pub fn build(mut self) -> Profile {
        self.profile.drop_indexes();
        self.profile
    }

    /// The kind's name and its first column.
    fn check_kind(&self, kind: KindId, values: &[i64]) -> Result<(u32, usize), Error> {
        let (name, columns) =
            self.kinds.get(kind.0 as usize).ok_or_else(|| from_other_builder("kind"))?;
        if columns.len() != values.len() {
            return Err(invalid_input(format!(
                "kind {:?} has {} sample types, but a sample has {} values: give one for each",
                self.profile.strings.get(*name),
                columns.len(),
                values.len()
            )));
        }
        Ok((*name, columns.start))
    }

    fn intern_stack(&mut self, stack: &[LocationId]) -> Result<u32, Error> {
        let known = self.profile.locations.len();
        if stack.iter().any(|id| id.0 >= known) {
            return Err(from_other_builder("location"));
        }
        self.stack.clear();
        self.stack.extend(stack.iter().map(|id| id.0));
        Ok(self.profile.stacks.intern(&self.stack))
    }
}

fn check_names(old: &[SampleType], new: &[SampleType]) -> Result<(), Error> {
    for (index, SampleType { name, kind, .. }) in new.iter().enumerate() {
        if name.is_empty() {
            return Err(invalid_input(format!(
                "kind {kind:?} has an empty sample type name: name it"
            )));
        }
        if let Some(other) = old.iter().chain(&new[..index]).find(|other| other.name == *name) {
            return Err(invalid_input(format!(
                "sample type {name:?} of kind {kind:?} is already in kind {:?}: rename one",
                other.kind
            )));
        }
    }
    Ok(())
}

fn from_other_builder(what: &str) -> Error {
    invalid_input(format!("a sample's {what} comes from another builder: add it to this one"))
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
