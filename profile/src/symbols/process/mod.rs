//! What the kernel tells a process about its own code and about files. The platform is chosen here.

use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub(crate) mod maps;
pub(crate) mod maps_line;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

pub use platform::loaded_file;
pub(super) use platform::{identity_and_change, map_memory, open_without_blocking, vdso};

/// The file behind a mapping that this process has now.
#[derive(Debug)]
pub struct LoadedFile {
    /// Where the file is, or was.
    pub path: PathBuf,
    /// Paths that lead to this very file, even if it was deleted or replaced. Opening them may need
    /// a privilege.
    pub exact_paths: Vec<PathBuf>,
}
