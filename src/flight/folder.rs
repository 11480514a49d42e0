//! The folder of the dumps that triggers ask for. Their names sort by time.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::dump::{Dumper, io_error};
use crate::Error;
use crate::background::with_own_descriptors;

const PREFIX: &str = "flight-";
const SUFFIX: &str = ".pftrace";
/// Follows the name of a dump that is being written.
const UNFINISHED: &str = ".part";

pub(super) struct Folder {
    /// Absolute, since the program may change its working directory.
    path: PathBuf,
    max_files: usize,
}

/// Whether [`Folder::add`] may have made a file of this name. No other is ever removed.
fn is_dump(name: &str) -> bool {
    let name = name.strip_suffix(UNFINISHED).unwrap_or(name);
    let middle = name.strip_prefix(PREFIX).and_then(|name| name.strip_suffix(SUFFIX));
    match Vec::from_iter(middle.unwrap_or_default().split('-'))[..] {
        [time, process, "slow" | "panic"] => time.ends_with('Z') && process.parse::<u32>().is_ok(),
        _ => false,
    }
}

impl Folder {
    pub fn create(path: &Path, max_files: usize) -> Result<Self, Error> {
        let created =
            std::path::absolute(path).and_then(|path| fs::create_dir_all(&path).map(|()| path));
        let what = format!("dumps to {}", path.display());
        Ok(Self { path: created.map_err(|cause| io_error(&what, cause))?, max_files })
    }

    /// Dumps to a new file, and then removes the oldest. `trigger` is `slow` or `panic`.
    pub fn add(&self, dumper: &Dumper, trigger: &str, reason: &str) -> Result<(), Error> {
        let now = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let time = humantime::format_rfc3339_millis(now).to_string().replace(['-', ':'], "");
        let name = format!("{PREFIX}{time}-{}-{trigger}{SUFFIX}", std::process::id());
        let (path, unfinished) = (self.path.join(&name), self.path.join(name.clone() + UNFINISHED));
        let failed = |cause| io_error(&path.to_string_lossy(), cause);
        fs::create_dir_all(&self.path).map_err(failed)?;
        let dumped = dumper.dump_to_file(&unfinished, Some(reason));
        let renamed = dumped.and_then(|()| fs::rename(&unfinished, &path).map_err(failed));
        renamed.inspect_err(|_| _ = fs::remove_file(&unfinished))?;

        let list = || {
            fs::read_dir(&self.path)
                .map(|all| Vec::from_iter(all.flatten().map(|it| it.file_name())))
        };
        let names = with_own_descriptors(list).map_err(failed)?;
        let names = names.into_iter().filter_map(|name| name.into_string().ok());
        // The new one stays even if the clock was set back.
        let mut others = Vec::from_iter(names.filter(|other| is_dump(other) && *other != name));
        others.sort_unstable();
        for old in others.iter().rev().skip(self.max_files - 1) {
            // Another process may have removed it.
            let _ = fs::remove_file(self.path.join(old));
        }
        Ok(())
    }
}
