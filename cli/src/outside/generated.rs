//! The generated code of one process: finds its perf map and its jitdump files, in whichever container,
//! and reads them in step with the samples.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use stack_recorder::expert::now;
use stack_recorder_profile::internal::generated::{
    CodeVersion, FilePlace, GeneratedCode, process_start_time,
};

use super::folders::{Folders, owner};
use super::output::{Frame, MappingId, Output, Stacks, Who};
use super::procfs::{self, Task};

/// A process that has ended before we could look at it is taken to be this old.
const BRIEF_LIFE: Duration = Duration::from_secs(1);

pub struct Generated {
    pub code: GeneratedCode,
    /// The thread that gets the markers.
    who: Who,

    /// When we learned of the code. That stands for the time of what a perf map had by its first reading.
    found: u64,
    refreshed: u64,
    mappings: HashMap<CodeVersion, MappingId>,
}

impl Generated {
    pub fn new(task: Task, who: Who, folders: &mut Folders) -> Self {
        let started = process_start_time(task.process);
        let started = started.unwrap_or_else(|| SystemTime::now() - BRIEF_LIFE);
        let mut code = GeneratedCode::new(task.process, started);
        let own_id = procfs::status(task.process).map_or(task.process, |status| status.own_id);
        let map = PathBuf::from(format!("/tmp/perf-{own_id}.map"));
        // The process has no say in this path, so root may trust a file of its own there.
        let place = FilePlace::new(&map, owner(task).unwrap_or(0));
        code.add_perf_map(folders.of(task, &map).into_iter().fold(place, FilePlace::in_folder));
        Self { code, who, found: now(), refreshed: 0, mappings: HashMap::default() }
    }

    pub fn add_jitdump(&mut self, task: Task, path: &Path, folders: &mut Folders) {
        if let Some((user, folder)) = owner(task).zip(folders.of(task, path)) {
            self.code.add_jitdump(FilePlace::new(path, user).in_folder(folder));
        }
    }

    /// Whether any sample has a frame here.
    pub fn has_frames(&self) -> bool {
        !self.mappings.is_empty()
    }

    pub fn refresh(&mut self) {
        self.refreshed = now();
        self.code.refresh(self.refreshed);
    }

    /// The frame that was at `address` at `time`.
    pub fn frame(&mut self, address: u64, time: u64, stacks: &mut Stacks) -> Frame {
        if self.refreshed < time {
            self.refresh();
        }
        let version = self.code.version_at(address, time);
        let add = || stacks.add_mapping(self.code.mapping(version));
        Frame::Code(Some(*self.mappings.entry(version).or_insert_with(add)), address)
    }

    /// Records a marker for each function that is new since the last call.
    pub fn record_loads(&mut self, output: &mut Output) {
        self.refresh();
        for load in self.code.take_loads() {
            let time = if load.time == 0 { self.found } else { load.time };
            output.add_marker(self.who, &format!("JIT: {}", load.name), time..time);
        }
    }
}
