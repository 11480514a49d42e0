//! Tells which of a command's processes the preload library records, so that the others can be sampled
//! from outside.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use stack_recorder_profile::internal::symbols::read_maps;

use super::{library, program, session};

/// The answer for a process holds for this part of the time that it has run its program, at most.
const PART_OF_AGE: u32 = 16;
const LONGEST_VALIDITY: Duration = Duration::from_millis(250);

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
        let is_recorded = program::preload_problem(&path).is_none() && has_library(process);
        if self.answers.len() >= MAX_ANSWERS {
            self.answers.retain(|_, answer| answer.expires > now);
        }
        self.answers.insert(process, Answer { program, first_seen, expires, is_recorded });
        is_recorded
    }
}

/// Whether the process has loaded the library, or is about to.
fn has_library(process: u32) -> bool {
    let read = |name| fs::read(format!("/proc/{process}/{name}")).unwrap_or_default();
    // The command line is empty in the middle of an `exec`, and so is the environment.
    let is_about_to = read("cmdline").is_empty() || {
        let environment = read("environ");
        let mut variables = environment.split(|&byte| byte == 0);
        variables.any(|variable| variable.starts_with(session::VARIABLE.as_bytes()))
    };
    // A server may overwrite its environment, to change its title.
    is_about_to
        || read_maps(Some(process)).into_iter().flatten().any(|mapped| {
            mapped
                .path
                .file_name()
                .and_then(|it| it.to_str())
                .is_some_and(library::has_library_name)
        })
}
