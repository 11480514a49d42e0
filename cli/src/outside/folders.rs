//! Opens the folders in which processes leave files for a profiler.
//!
//! A folder is held open, since a container's cannot be reached once its processes have ended. The process
//! chooses the path and we may be root, so nothing is opened or deleted by a whole path afterwards.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::geteuid;

use super::procfs::{self, Task};

/// The open folders, by their devices and inodes.
#[derive(Default)]
pub struct Folders(HashMap<(u64, u64), Arc<File>>);

/// The user who must own the files of `task`. If it has ended, that can only be known to be us where we
/// could sample no other user.
pub fn owner(task: Task) -> Option<u32> {
    let status = procfs::status(task.thread).or_else(|| procfs::status(task.process));
    status.map(|status| status.user).or(Some(geteuid().as_raw()).filter(|&user| user != 0))
}

impl Folders {
    /// The folder of the file that `task` knows by `path`, or that we do if the process has ended.
    pub fn of(&mut self, task: Task, path: &Path) -> Option<Arc<File>> {
        let open =
            |root: String| File::options().read(true).custom_flags(libc::O_PATH).open(root).ok();
        let roots = [task.thread, task.process].map(|id| format!("/proc/{id}/root"));
        let root = roots.into_iter().chain(["/".into()]).find_map(open)?;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let how = how.resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let folder = File::from(openat2(&root, path.parent()?, how).ok()?);
        let found = folder.metadata().ok()?;
        Some(self.0.entry((found.dev(), found.ino())).or_insert_with(|| folder.into()).clone())
    }

    pub fn close_unused(&mut self) {
        self.0.retain(|_, folder| Arc::strong_count(folder) > 1);
    }
}
