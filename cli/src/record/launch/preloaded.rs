//! Tells which of a command's processes the preload library records, so that the others can be sampled
//! from outside.

use std::collections::HashMap;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stack_recorder_profile::internal::symbols::read_maps;

use super::{library, program};

/// The answer for a process holds for this part of the time that it has run its program, at most.
const PART_OF_AGE: u32 = 16;
const LONGEST_VALIDITY: Duration = Duration::from_secs(2);

/// How long the loader gets to map the library.
const LOADING_TIME: Duration = Duration::from_millis(50);

const SANITIZERS: [&str; 3] = ["libasan.so", "libtsan.so", "libclang_rt.asan"];

/// The answers for processes that have ended are dropped once there are this many.
const MAX_ANSWERS: usize = 4096;

#[derive(Default)]
pub struct PreloadedProcesses {
    answers: HashMap<u32, Answer>,
}

struct Answer {
    /// The inode of the process's program.
    program: u64,
    first_seen: Instant,
    expires: Instant,
    is_recorded: bool,
}

impl PreloadedProcesses {
    /// One that we cannot inspect counts as recorded, since we could not sample it either.
    pub fn contains(&mut self, process: u32) -> bool {
        let path = PathBuf::from(format!("/proc/{process}/exe"));
        let known = self.answers.get(&process);
        let Ok(program) = path.metadata().map(|file| file.ino()) else {
            return known.is_none_or(|known| known.is_recorded);
        };
        let (now, known) = (Instant::now(), known.filter(|known| known.program == program));
        if let Some(known) = known.filter(|known| now < known.expires) {
            return known.is_recorded;
        }
        let first_seen = known.map_or(now, |known| known.first_seen);
        let expires = now + ((now - first_seen) / PART_OF_AGE).min(LONGEST_VALIDITY);
        let is_recorded = program::preload_problem(&path).is_none()
            && (now - first_seen < LOADING_TIME || has_active_library(process));
        if self.answers.len() >= MAX_ANSWERS {
            self.answers.retain(|_, answer| answer.expires > now);
        }
        self.answers.insert(process, Answer { program, first_seen, expires, is_recorded });
        is_recorded
    }
}

/// Whether the process has loaded the library, and no sanitizer that makes the library stay idle.
fn has_active_library(process: u32) -> bool {
    let Ok(mapped) = read_maps(Some(process)) else { return true };
    let names =
        Vec::from_iter(mapped.filter_map(|it| Some(it.path.file_name()?.to_str()?.to_owned())));
    let is_sanitizer = |name: &String| SANITIZERS.iter().any(|start| name.starts_with(start));
    // A process that is exiting has no mappings.
    names.is_empty()
        || names.iter().any(|name| library::has_library_name(name))
            && !names.iter().any(is_sanitizer)
}
