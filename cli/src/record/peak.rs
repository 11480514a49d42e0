//! The heap's peak in a recording of several processes.
//!
//! Each process has a peak of its own, at a time of its own. The file keeps them all, and so its total
//! is their sum, which may never have been live at once. What we print is the largest.

use std::collections::BTreeMap;

use stack_recorder::profile::Sample;
use stack_recorder::{LabelValue, Profile};
use stack_recorder_profile::internal::printable;

pub const SAMPLE_TYPE: &str = "peak_space";

/// The peak of the process that had the largest.
pub struct LargestPeak {
    /// Has only that process's samples, and only [`SAMPLE_TYPE`].
    pub profile: Profile,
    /// Words to follow the total, which name the process. Empty if no other has a peak.
    pub whose: String,
}

impl LargestPeak {
    /// `None` if the profile has no peak.
    pub fn of(profile: &Profile) -> Option<Self> {
        let peaks = profile.keep_sample_types(&[SAMPLE_TYPE]).ok()?;
        let mut totals = BTreeMap::new();
        for sample in peaks.samples().filter(|sample| sample.values()[0] != 0) {
            *totals.entry(process_of(&sample)).or_insert(0) += i128::from(sample.values()[0]);
        }
        let (process, _) = totals.iter().max_by_key(|&(_, total)| total)?;
        let whose = match (totals.len(), process) {
            (1, _) => String::new(),
            (count, [id, name]) => {
                format!(
                    " in process {id} ({}), the largest of {count}",
                    printable(&name.to_string())
                )
            }
        };
        Some(Self { profile: peaks.filter(|sample| process_of(&sample) == *process), whose })
    }
}

/// The ID and the name. A process that calls `exec` keeps its ID, but starts a new heap.
fn process_of<'a>(sample: &Sample<'a>) -> [LabelValue<'a>; 2] {
    ["process_id", "process_name"].map(|key| sample.label(key).unwrap_or(LabelValue::Text("")))
}
