//! Sample types that were asked for but have no totals, because their source could not see what it
//! measures. A zero would look like an answer, so they are not columns of the profile.
//!
//! The profile only remembers their names: to explain their absence, and because pprof's viewers
//! refuse a file without any sample type.

use super::{Profile, SampleType, invalid_input};
use crate::Error;

impl Profile {
    /// Removes the sample types and raw samples of these kinds, and remembers the types as unseen.
    pub(crate) fn withhold_kinds(&mut self, kinds: &[impl AsRef<str>]) {
        if kinds.is_empty() {
            return;
        }
        let is_withheld = |kind: &str| kinds.iter().any(|it| it.as_ref() == kind);
        let types = self.header.sample_types.clone();
        let kept = Vec::from_iter((0..types.len()).filter(|&at| !is_withheld(&types[at].kind)));
        self.header.unseen.extend(types.into_iter().filter(|of| is_withheld(&of.kind)));
        *self = self.keep_columns(&kept, |kind| !is_withheld(kind));
    }

    /// The unseen sample type with this name.
    pub(crate) fn unseen(&self, name: &str) -> Option<&SampleType> {
        self.header.unseen.iter().find(|of| of.name == name)
    }

    /// Adds the unseen sample types of a profile that was merged into this one. A type that either
    /// profile has seen has totals.
    pub(super) fn merge_unseen(&mut self, other: &Profile) {
        let new = other.header.unseen.iter().filter(|of| self.unseen(&of.name).is_none());
        let new = Vec::from_iter(new.cloned());
        let header = &mut self.header;
        header.unseen.extend(new);
        header.unseen.retain(|of| header.sample_types.iter().all(|seen| seen.name != of.name));
    }

    /// The error for asking about an unseen sample type. Its cause is in the warnings.
    pub(super) fn no_totals(&self, name: &str) -> Error {
        invalid_input(format!("{name:?} was not measured: {}", self.warnings().join("; ")))
    }
}
