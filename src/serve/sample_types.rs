//! Gives sample types the names of Go's, which Pyroscope, Parca and Alloy expect.

use std::collections::HashMap;

use crate::profile::{Label, Location, LocationId, ProfileBuilder, Sample};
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

/// Copies `samples`, which are from the profile `from`, into a profile with one kind of the given
/// name and sample types. `from` must have as many sample types. `labels_of` gives each copy's
/// labels.
pub(super) fn rename_sample_types<'a>(
    from: &'a Profile,
    (kind, sample_types): (&str, &[(&str, &str)]),
    samples: impl Iterator<Item = Sample<'a>>,
    mut labels_of: impl FnMut(Sample<'a>) -> Vec<Label<'a>>,
) -> Result<ProfileBuilder, Error> {
    let mut to = Profile::builder();
    for rule in from.frame_rules() {
        let renamed =
            from.sample_types().iter().find_map(|of| rule.for_renamed_kind(of.kind(), kind));
        to.add_frame_rule(renamed.unwrap_or_else(|| rule.clone()));
    }
    let kind = to.add_kind(kind, sample_types.iter().copied())?;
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
    let mut copies = HashMap::<usize, LocationId>::new();
    for sample in samples {
        let copy = |at: Location<'_>| {
            *copies.entry(at.id().index()).or_insert_with(|| {
                let mapping = at.mapping().map(|mapping| to.add_mapping(mapping.clone()));
                to.add_location(mapping, at.address(), &at.lines().collect::<Vec<_>>())
            })
        };
        let stack: Vec<_> = sample.locations().map(copy).collect();
        to.add_sample(kind, sample.values(), &stack, &labels_of(sample))?;
    }
    Ok(to)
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
        let to =
            rename_sample_types(&from, ("block", &BLOCK_SAMPLE_TYPES), from.samples(), |_| vec![]);
        assert_eq!(to.unwrap().build().frame_rules(), [own, FrameRule::HookKind("block".into())]);
    }
}
