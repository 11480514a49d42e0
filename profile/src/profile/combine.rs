//! Adds one profile to another, or subtracts it.

use foldhash::{HashMap, HashSet};

use super::copy::Copier;
use super::scale::{CommonScale, count_exponent};
use super::{Mapping, Period, Profile, SampleType, invalid_input};
use crate::Error;

impl Profile {
    /// Adds another profile's samples to this one, which grows only by what is new to it.
    ///
    /// Sample types are matched by name, and those that one side lacks are zero there. A file that
    /// two processes loaded at different addresses becomes one mapping. The start is the earlier
    /// one, durations add up, and raw samples keep their absolute times. Counts with different
    /// [exponents](SampleType::exponent) are brought to one.
    ///
    /// ```no_run
    /// use stack_recorder_profile::Profile;
    ///
    /// let mut day = Profile::default();
    /// for hour in 0..24 {
    ///     day.merge(&Profile::read(format!("{hour}.pb.gz"))?)?;
    /// }
    /// # Ok::<(), stack_recorder_profile::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a sample type has different units in the two. This profile is then as it was.
    pub fn merge(&mut self, other: &Profile) -> Result<(), Error> {
        let mut columns = matching_columns(self.sample_types(), other.sample_types())?;
        let scale = CommonScale::of(self, other);
        scale.apply(self);
        let other = &*scale.applied_to(other);
        let mut added = Vec::new();
        for (column, sample_type) in columns.iter_mut().zip(other.sample_types()) {
            if column.is_none() {
                *column = Some(self.sample_types().len() + added.len());
                added.push(sample_type.clone());
            }
        }
        self.merge_frame_rules(other);
        self.merge_header(other);
        self.add_sample_types(added);
        self.merge_unseen(other);
        let later_by_nanos = nanos_after(other.header.time_nanos, self.header.time_nanos);
        let mut copier = self.copier_from(other, columns);
        copier.samples(i64::saturating_add, |_| true);
        copier.raw_samples(later_by_nanos, |_, _| true);
        Ok(())
    }

    /// What changed since `base`: values are negative where the base had more, and stacks that did
    /// not change are gone. The sample types, time and raw samples are this profile's.
    ///
    /// Stacks are matched by address and line. Between two builds little of that matches, but the
    /// values still cancel by name in [`top`](Self::top), folded stacks and flame graphs.
    ///
    /// # Errors
    ///
    /// If the two have no sample type in common, or one with different units. A sample type that
    /// only the base lacks gives a warning.
    pub fn subtract(&self, base: &Profile) -> Result<Profile, Error> {
        let columns = matching_columns(self.sample_types(), base.sample_types())?;
        let lacking = (0..self.sample_types().len()).filter(|&at| !columns.contains(&Some(at)));
        let lacking: Vec<&str> = lacking.map(|at| self.sample_types()[at].name()).collect();
        let is_foreign = |name: &&str| base.unseen(name).is_none();
        if lacking.len() == self.sample_types().len() && lacking.iter().any(is_foreign) {
            let has: Vec<&str> = base.sample_types().iter().map(SampleType::name).collect();
            return Err(invalid_input(format!(
                "the base has the sample types {has:?} and the profile {lacking:?}: \
                 compare profiles of the same kind"
            )));
        }
        let scale = CommonScale::of(self, base);
        let (profile, base) = (&*scale.applied_to(self), &*scale.applied_to(base));
        let mut difference = Profile { header: profile.header.clone(), ..Profile::default() };
        let mut copier =
            difference.copier_from(profile, (0..self.sample_types().len()).map(Some).collect());
        copier.samples(i64::saturating_add, |_| true);
        copier.raw_samples(0, |_, _| true);
        difference.merge_frame_rules(base);
        difference.copier_from(base, columns).samples(i64::saturating_sub, |_| true);
        difference.header.add_input(&base.header);
        if !lacking.is_empty() {
            difference.add_warning(format!(
                "the base lacks {lacking:?}, so nothing was subtracted there"
            ));
        }
        let warnings = base.warnings().iter().map(|warning| format!("in the base: {warning}"));
        add_new(&mut difference.header.warnings, &warnings.collect::<Vec<_>>());
        difference.drop_indexes();
        Ok(difference.copy_all(None, None))
    }

    /// Adds the mappings that are new, and gives a copier that knows where each one went.
    fn copier_from<'a>(&'a mut self, from: &'a Profile, columns: Vec<Option<usize>>) -> Copier<'a> {
        let mut known: HashMap<Identity<'_>, u32> = HashMap::default();
        let mut added = Vec::new();
        for (id, mapping) in (0..).zip(&self.mappings) {
            known.entry(identity(mapping)).or_insert(id);
        }
        let place = |mapping: &'a Mapping| {
            *known.entry(identity(mapping)).or_insert_with(|| {
                added.push(mapping.clone());
                (self.mappings.len() + added.len() - 1) as u32
            })
        };
        let mappings: Vec<u32> = from.mappings.iter().map(place).collect();
        self.mappings.append(&mut added);
        for (&id, theirs) in mappings.iter().zip(&from.mappings) {
            let ours = &mut self.mappings[id as usize];
            ours.has_functions &= theirs.has_functions;
            ours.has_filenames &= theirs.has_filenames;
            ours.has_line_numbers &= theirs.has_line_numbers;
            ours.has_inline_frames &= theirs.has_inline_frames;
        }
        let mut copier = Copier::new(from, self);
        (copier.columns, copier.mappings) = (columns, mappings);
        copier
    }

    fn merge_header(&mut self, other: &Profile) {
        // Without a name the default is the last sample type, which new ones must not displace.
        let default =
            self.default_sample_type_index().map(|at| self.sample_types()[at].name.clone());
        let (ours, theirs) = (&mut self.header, &other.header);
        ours.default_sample_type = default.unwrap_or_else(|| theirs.default_sample_type.clone());
        if theirs.time_nanos != 0 && (ours.time_nanos == 0 || theirs.time_nanos < ours.time_nanos) {
            let later_by = nanos_after(ours.time_nanos, theirs.time_nanos);
            for row in &mut self.raw.rows {
                row.time_nanos = row.time_nanos.saturating_add(later_by);
            }
            ours.time_nanos = theirs.time_nanos;
        }
        ours.duration_nanos = ours.duration_nanos.saturating_add(theirs.duration_nanos);
        if ours.period == Period::default() {
            ours.period = theirs.period.clone();
        }
        for (ours, theirs) in [
            (&mut ours.drop_frames, &theirs.drop_frames),
            (&mut ours.keep_frames, &theirs.keep_frames),
            (&mut ours.doc_url, &theirs.doc_url),
        ] {
            if ours.is_empty() {
                ours.clone_from(theirs);
            }
        }
        for (kind, timeline) in &theirs.timelines {
            ours.timelines.entry(kind.clone()).or_insert_with(|| timeline.clone());
        }
        ours.add_input(theirs);
        add_new(&mut ours.comments, &theirs.comments);
        add_new(&mut ours.warnings, &theirs.warnings);
    }
}

/// What makes two mappings the same code: the file, the part of it, and for memory that no file
/// backs, the address.
type Identity<'a> = (&'a str, u64, Option<u64>, Option<(u64, u64)>);

fn identity(mapping: &Mapping) -> Identity<'_> {
    let Mapping { path, build_id, start, limit, file_offset, .. } = mapping;
    let size = limit.checked_sub(*start);
    let moves = size.is_some() && (!build_id.is_empty() || path.starts_with('/'));
    let file = if build_id.is_empty() { path } else { build_id };
    (file, *file_offset, size, (!moves).then_some((*start, *limit)))
}

/// For each of `theirs`, the column of `ours` with its name.
fn matching_columns(
    ours: &[SampleType],
    theirs: &[SampleType],
) -> Result<Vec<Option<usize>>, Error> {
    // Some producers repeat a name, so each column is matched once.
    let mut taken = vec![false; ours.len()];
    let find = |SampleType { name, unit, .. }: &SampleType| {
        let mut named = (0..ours.len()).filter(|&at| !taken[at] && ours[at].name == *name);
        let Some(first) = named.clone().next() else { return Ok(None) };
        let are_counts = |own: &str| count_exponent(own).and(count_exponent(unit)).is_some();
        let column = named
            .find(|&at| ours[at].unit == *unit || are_counts(&ours[at].unit))
            .ok_or_else(|| {
                invalid_input(format!(
                    "sample type {name:?} is in {:?} in one profile and in {unit:?} in the other: \
                 leave it out of one",
                    ours[first].unit
                ))
            })?;
        taken[column] = true;
        Ok(Some(column))
    };
    theirs.iter().map(find).collect()
}

/// How long after `start` a profile began. Zero if its `time` is not known.
fn nanos_after(time: i64, start: i64) -> u64 {
    if time == 0 { 0 } else { time.abs_diff(start) }
}

/// Appends the lines of `theirs` that `ours` lacks.
fn add_new(ours: &mut Vec<String>, theirs: &[String]) {
    let mut known: HashSet<&String> = ours.iter().collect();
    let new: Vec<String> = theirs.iter().filter(|&line| known.insert(line)).cloned().collect();
    ours.extend(new);
}
