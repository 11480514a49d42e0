//! Lets a profile whose format has no build IDs be named from the files that are at its paths.
//!
//! In any other profile, a mapping without a build ID was of a file that had none, and so a file that has
//! one is known to be another.

use super::binary::{is_unsafe_to_open, read_build_id};
use crate::Profile;
use crate::host::with_private_descriptors;

/// The comment that marks such a profile.
pub(crate) const COMMENT: &str = "read from a format without build IDs";

/// Whether the profile was read from a format that has no build IDs, such as those of gperftools.
pub fn lacks_build_ids(profile: &Profile) -> bool {
    profile.comments().iter().any(|comment| comment == COMMENT)
}

/// Gives each mapping that still needs names the build ID of the file at its path.
pub(super) fn adopt_build_ids(profile: &mut Profile) {
    if !lacks_build_ids(profile) {
        return;
    }
    for mapping in &mut profile.mappings {
        let path = mapping.file();
        if mapping.build_id.is_empty() && !mapping.has_functions && path.is_absolute() {
            let read = || (!is_unsafe_to_open(&path)).then(|| read_build_id(&path).ok()).flatten();
            mapping.build_id = with_private_descriptors(read).unwrap_or_default();
        }
    }
}
