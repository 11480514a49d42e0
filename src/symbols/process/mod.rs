//! What the running process knows of its own code. The platform is chosen here.

use std::path::PathBuf;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

pub(super) use platform::{loaded_file, open_without_blocking, vdso};

/// The file behind a mapping that this process has now.
pub(super) struct LoadedFile {
    /// Where the file is, or was.
    pub path: PathBuf,
    /// Paths that lead to this very file, though it may be deleted or replaced. They may need
    /// privileges that we lack.
    pub handles: Vec<PathBuf>,
}
