//! What the running process knows of its own code. The platform is chosen here.

use std::path::PathBuf;

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

pub use platform::loaded_file;
pub(super) use platform::{open_without_blocking, vdso};

/// The file behind a mapping that this process has now.
#[derive(Debug)]
pub struct LoadedFile {
    /// Where the file is, or was.
    pub path: PathBuf,
    /// Paths that lead to this very file, though it may be deleted or replaced. They may need
    /// privileges that we lack.
    pub handles: Vec<PathBuf>,
}
