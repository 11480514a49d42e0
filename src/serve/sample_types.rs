//! Gives sample types the names of Go's, which Pyroscope, Parca and Alloy expect.

use foldhash::HashMap;

use crate::profile::{Label, Line, Location, ProfileBuilder, Sample};
use crate::{Error, Profile};

/// The period's type and unit in a Go profile that ends with this sample type. Pyroscope and Parca
/// make both a part of a profile's name, so they must be set and never change.
pub(super) fn period_type<'a>(last_sample_type: &'a str, unit: &'a str) -> (&'a str, &'a str) {
    match last_sample_type {
        "alloc_space" | "inuse_space" => ("space", "bytes"),
        "delay" => ("contentions", "count"),
        other => (other, unit),
    }
}

/// The waiter's side of contention under the names of Go's `block` profile, which are the only ones
/// that Alloy turns into deltas.
pub(super) const BLOCK_SAMPLE_TYPES: [(&str, &str); 2] =
    [("contentions", "count"), ("delay", "nanoseconds")];

/// Some sample types of a profile, and their names in a copy that has no others.
#[derive(Clone, Copy)]
pub(super) struct Renaming<'a> {
    /// The position of the first of them in the profile. The others follow it.
    pub first_column: usize,
    pub kind: &'a str,
    pub sample_types: &'a [(&'a str, &'a str)],
    /// Whether the copy's functions keep their mangled names beside the readable ones.
    pub keeps_system_names: bool,
}

impl<'a> Renaming<'a> {
    /// For a profile that has only these sample types.
    #[cfg(any(feature = "http", test))]
    pub fn of_all((kind, sample_types): (&'a str, &'a [(&'a str, &'a str)])) -> Self {
        Self { first_column: 0, kind, sample_types, keeps_system_names: true }
    }

    /// Copies `samples`, which are from the profile `from`. `labels_of` gives each copy's labels.
    pub fn copy<'p>(
        self,
        from: &'p Profile,
        samples: impl Iterator<Item = Sample<'p>>,
        mut labels_of: impl FnMut(Sample<'p>) -> Vec<Label<'p>>,
    ) -> Result<ProfileBuilder, Error> {
        let columns = self.first_column..self.first_column + self.sample_types.len();
        let mut to = Profile::builder();
        for rule in from.frame_rules() {
            let mut old = from.sample_types().iter().take(columns.end).skip(columns.start);
            let renamed = old.find_map(|of| rule.for_renamed_kind(of.kind(), self.kind));
            to.add_frame_rule(renamed.unwrap_or_else(|| rule.clone()));
        }
        let kind = to.add_kind(self.kind, self.sample_types.iter().copied())?;
        to.set_duration(from.duration());
        if let Some(start) = from.start_time() {
            to.set_start_time(start);
        }
        for warning in from.warnings() {
            to.add_warning(warning);
        }
        // pprof takes the first mapping for the main program, so it is copied even if no stack has it.
        if let Some(program) = from.mappings().first() {
            to.add_mapping(program.clone());
        }
        let mut mappings = HashMap::default();
        let mut locations = vec![None; from.locations().len()];
        let (mut stack, mut lines) = (Vec::new(), Vec::new());
        for sample in samples {
            let copy = |at: Location<'p>| {
                *locations[at.id().index()].get_or_insert_with(|| {
                    let mapping = at.mapping().map(|mapping| {
                        let entry = mappings.entry(std::ptr::from_ref(mapping));
                        *entry.or_insert_with(|| to.add_mapping(mapping.clone()))
                    });
                    lines.clear();
                    lines.extend(at.lines().map(|line| self.copy_line(line)));
                    to.add_location(mapping, at.address(), &lines)
                })
            };
            stack.clear();
            stack.extend(sample.locations().map(copy));
            // `add_sample` refuses values that are too few.
            let values = sample.values().get(columns.clone()).unwrap_or_default();
            to.add_sample(kind, values, &stack, &labels_of(sample))?;
        }
        Ok(to)
    }

    fn copy_line(self, mut line: Line<'_>) -> Line<'_> {
        if !self.keeps_system_names && !line.function.is_empty() {
            line.system_name = "";
        }
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::FrameRule;

    #[test]
    fn a_renamed_kind_is_still_known_as_a_hook() {
        let mut from = Profile::builder();
        from.add_kind("lock_wait", [("waits", "count"), ("wait", "nanoseconds")]).unwrap();
        let own = FrameRule::OwnFunctions("probe::".into());
        from.add_frame_rule(own.clone()).add_frame_rule(FrameRule::HookKind("lock_wait".into()));
        let from = from.build();
        let to = Renaming::of_all(("block", &BLOCK_SAMPLE_TYPES)).copy(
            &from,
            from.samples(),
            |_| vec![],
        );
        assert_eq!(to.unwrap().build().frame_rules(), [own, FrameRule::HookKind("block".into())]);
    }
}
