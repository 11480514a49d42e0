//! For the portable fallback, which keeps no file open. A module's file is found only by its path.

use std::path::Path;
use std::sync::Arc;

use stack_recorder_profile::internal::symbols::{Binary, MissingFile};

use crate::profile::Mapping;

pub(crate) struct OpenFiles;

impl OpenFiles {
    pub fn hold() -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn update() {}
}

/// Would copy the programs and libraries whose files are gone. On this platform it does nothing.
pub fn save_deleted_files(_folder: &Path) {}

pub(super) fn file(_: &Mapping) -> Option<Result<Binary, MissingFile>> {
    None
}

pub(super) fn exports(_: &Mapping) -> Option<Binary> {
    None
}
