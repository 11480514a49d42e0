//! The system's unwinder does not tell generated code from any other, so it gets no names here.

use std::path::PathBuf;

use crate::Profile;
use crate::profile::Mapping;

pub(crate) struct Hold;

impl Hold {
    pub fn new() -> Self {
        Self
    }
}

pub(crate) fn refresh(_is_urgent: bool) -> bool {
    false
}

pub(crate) fn with_versions(_stack: &[u64], _time: Option<u64>) -> Option<Vec<u64>> {
    None
}

pub(crate) fn mapping_of(_version: u32) -> Option<Mapping> {
    None
}

pub(crate) fn may_have_frames() -> bool {
    false
}

pub(crate) fn name(_: &mut Profile) {}

/// None are looked for on this platform.
pub fn jitdump_paths() -> Vec<PathBuf> {
    Vec::new()
}
