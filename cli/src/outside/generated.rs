//! The generated code of one process: finds its perf map and its jitdump files, in whichever container,
//! and reads them in step with the samples.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use stack_recorder::expert::now;
use stack_recorder_profile::internal::generated::{
    CodeVersion, FilePlace, GeneratedCode, process_start_time,
};

use super::output::{Frame, MappingId, Output, Stacks, Who};
use super::procfs::{self, Task};

/// A process that has ended before we could look at it is taken to be this old.
const BRIEF_LIFE: Duration = Duration::from_secs(1);

pub struct Generated {
    pub code: GeneratedCode,
    /// The thread that gets the markers.
    who: Who,
    user: u32,
    /// When we learned of the code. That stands for the time of what a perf map had by its first reading.
    found: u64,
    refreshed: u64,
    mappings: HashMap<CodeVersion, MappingId>,
}

impl Generated {
    pub fn new(task: Task, who: Who) -> Self {
        let status = procfs::status(task.thread).or_else(|| procfs::status(task.process));
        let ours = (task.process, nix::unistd::geteuid().as_raw());
        let (own_id, user) = status.map_or(ours, |status| (status.own_id, status.user));
        let started = process_start_time(task.process);
        let started = started.unwrap_or_else(|| SystemTime::now() - BRIEF_LIFE);
        let mut code = GeneratedCode::new(task.process, started);
        code.add_perf_map(place(task, Path::new(&format!("/tmp/perf-{own_id}.map")), user));
        Self { code, who, user, found: now(), refreshed: 0, mappings: HashMap::default() }
    }

    pub fn add_jitdump(&mut self, task: Task, path: &Path) {
        self.code.add_jitdump(place(task, path, self.user));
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

    /// Records a marker for each function that has been read since the last call.
    pub fn record_loads(&mut self, output: &mut Output) {
        for load in self.code.take_loads() {
            let time = if load.time == 0 { self.found } else { load.time };
            output.add_marker(self.who, &format!("JIT: {}", load.name), time..time);
        }
    }
}

/// Where the file is that the process knows by `path`. Its folder is opened now, since a container's
/// cannot be reached once the process has ended.
fn place(task: Task, path: &Path, user: u32) -> FilePlace {
    let open = |thread| {
        let folder = procfs::in_root_of(thread, path.parent()?);
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(folder).ok()
    };
    match open(task.thread).or_else(|| open(task.process)) {
        Some(folder) => FilePlace::new(path, user).in_folder(Arc::new(folder)),
        None => FilePlace::new(path, user),
    }
}
